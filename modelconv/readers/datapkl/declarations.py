"""Find what each class of a TorchScript archive declares, without parsing its methods.

Only the lines at a class's own indentation are looked at, so code of any release, and code that
is refused, leaves the weights readable.
"""

import re
from dataclasses import dataclass, field

_CLASS = re.compile(r"class ([^\s(:]+)(?:\((\w+)\))?:")
# torch writes names between quotes as they are, with no escapes.
_NAME_LIST = re.compile(r"  (\w+) *= *\[(.*)\]")
_OTHER_LISTS = ("__annotations__", "__forward_hooks__", "__forward_pre_hooks__")
_QUOTED_MEMBER = re.compile(r'  __annotations__\["(.*)"\] = ([^"]+)')
# A Final has its value in the code, and no slot.
_MEMBER = re.compile(r"  (\S+) : (?!Final\[)(.+)")


@dataclass
class ClassDeclaration:
    is_module: bool
    is_enum: bool = False
    # Name -> type text, in the order of the loaded object's slots.
    members: dict[str, str] = field(default_factory=dict)
    parameters: frozenset[str] = frozenset()
    # None before torch 1.6, where every tensor that is no parameter is a buffer.
    buffers: frozenset[str] | None = None
    has_methods: bool = False
    has_setstate: bool = False
    unknown_lists: list[str] = field(default_factory=list)

    def strays(self) -> list[str]:
        """What no release writes: lists such as `__params__`, and listed names of no member."""
        listed = self.parameters | (self.buffers or frozenset())
        return [*self.unknown_lists, *sorted(listed - self.members.keys())]


def declarations(code: str) -> dict[str, ClassDeclaration]:
    """The classes of one record of code, by their unqualified names."""
    classes: dict[str, ClassDeclaration] = {}
    current = None
    for line in code.split("\n"):
        if line.startswith("  "):
            if current is not None and not line.startswith("   "):
                _declare(current, line.rstrip())
        elif match := _CLASS.match(line):
            current = classes[match[1]] = ClassDeclaration(match[2] == "Module", match[2] == "Enum")
        elif line.strip():
            current = None
    return classes


def _declare(declaration: ClassDeclaration, line: str) -> None:
    if line.startswith("  def "):
        declaration.has_methods = True
        declaration.has_setstate |= line.startswith("  def __setstate__(")
    elif match := _NAME_LIST.fullmatch(line):
        listed = match[2].rstrip(", ")
        names = frozenset(listed[1:-1].split('", "') if listed else ())
        if match[1] == "__parameters__":
            declaration.parameters = names
        elif match[1] == "__buffers__":
            declaration.buffers = names
        elif match[1] not in _OTHER_LISTS:
            declaration.unknown_lists.append(match[1])
    elif match := _QUOTED_MEMBER.fullmatch(line) or _MEMBER.fullmatch(line):
        declaration.members[match[1]] = match[2]
