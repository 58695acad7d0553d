"""The definitions in a model's code records, parsed on first use."""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Hashable, Iterator

from modelconv import limits
from modelconv.frozen import frozen
from modelconv.model import Model, Module, Source
from modelconv.script.frontend.parser import parse, spelled, unparse
from modelconv.script.frontend.refusals import WEIGHTS_ADVICE

_MANGLING = re.compile(r"\.___torch_mangle_\d+")
# The number in the class of `self` or of a member, which compiling takes from the module itself.
_MODULE_TYPE = re.compile(
    r"(\n  (?:def \w+\(self:|\w+ :|__annotations__\[.*\] =) __torch__[\w.]*?)\.___torch_mangle_\d+"
)
Definition = ast.FunctionDef | ast.ClassDef
# With its weights as plain members, a quantized layer has nothing to pack or unpack.
_PACKING_METHODS = frozenset(
    "__getstate__ __setstate__ _pack _unpack _weight _weight_bias bias get_bias get_weight"
    " set_weight set_weight_bias weight".split()
)


@frozen
class Record:
    name: str
    text: str
    tree: ast.Module
    definitions: dict[str, Definition]


def methods_in(body: list[ast.stmt]) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef)}


def bases_of(definition: ast.ClassDef) -> list[str]:
    return [base.id if isinstance(base, ast.Name) else "?" for base in definition.bases]


def is_forked(name: str) -> bool:
    """Whether this is the body of a fork, which 1.0 and 1.1 saved as a method."""
    return name.startswith(("__forked_function", "__awaitable_function"))


class Archive:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._records: dict[Source, Record] = {}
        self._trees: dict[str, ast.Module] = {}
        self._code_keys: dict[str, Hashable] = {}
        self._bytes = self._lines = self._symbols = 0

    def record(self, source: Source) -> Record:
        if source not in self._records:
            text = source.read()
            self._count(text)
            tree = source.restated or self._parsed(text, source.name)
            found = {node.name: node for node in tree.body if isinstance(node, Definition)}
            self._records[source] = Record(source.name, text, tree, found)
        return self._records[source]

    def _parsed(self, text: str, name: str) -> ast.Module:
        """A trace has a class for each module. Those with the same code share their tree."""
        key = _MODULE_TYPE.sub(lambda found: found[1], text)
        if (tree := self._trees.get(key)) is None:
            tree = parse(text, name)
            if all(isinstance(x, ast.ClassDef) and bases_of(x) == ["Module"] for x in tree.body):
                self._trees[key] = tree
        return tree

    def _count(self, text: str) -> None:
        """Check the limits before parsing, as Python's parser takes hundreds of bytes a symbol."""
        self._bytes += len(text)
        limits.require(self._bytes, limits.MAX_CODE_BYTES, "the code's size", WEIGHTS_ADVICE)
        self._lines += text.count("\n")
        limits.require(
            self._lines, limits.MAX_STATEMENTS, "the number of lines of code", WEIGHTS_ADVICE
        )
        self._symbols += limits.code_symbols(text)
        what = "the number of symbols in the code"
        limits.require(self._symbols, limits.MAX_CODE_SYMBOLS, what, WEIGHTS_ADVICE)

    def find(self, qualified: str) -> Definition | None:
        """A class or function of the libraries."""
        qualifier, _, name = qualified.rpartition(".")
        source = self.model.libraries.get(qualifier)
        return self.record(source).definitions.get(name) if source else None

    def methods(self, module: Module) -> dict[str, ast.FunctionDef]:
        body = self.record(module.code).tree.body if module.code else self.class_body(module)
        dropped = _PACKING_METHODS if module.handles else ()
        return {name: method for name, method in methods_in(body).items() if name not in dropped}

    def class_body(self, module: Module) -> list[ast.stmt]:
        found = self.find(module.class_name) if module.class_name else None
        return found.body if isinstance(found, ast.ClassDef) else []

    def code_of(self, module: Module, members_read: Container[str]) -> Hashable:
        """Equal for modules with the same code, though torch gave each size of a layer a class."""
        if module.code or not module.class_name or not (body := self.class_body(module)):
            return self.record(module.code).text if module.code else None
        qualifier, _, name = module.class_name.rpartition(".")
        key = self._code_keys.get(module.class_name)
        if key is None:
            lines = self.record(self.model.libraries[qualifier]).text.split("\n")
            if any("\r" in line for line in lines):  # Python's parser would number them otherwise
                return module.class_name
            texts = (
                "\n".join(lines[node.lineno - 1 : node.end_lineno]).replace(module.class_name, "")
                for node in body
                if not isinstance(node, ast.AnnAssign | ast.Pass)
                or (
                    isinstance(node, ast.AnnAssign)
                    and node.value
                    and spelled(getattr(node.target, "id", "")) in members_read
                )
            )
            key = self._code_keys[module.class_name] = (_MANGLING.sub("", qualifier), name, *texts)
        return key

    def classes(self) -> Iterator[tuple[str, ast.ClassDef]]:
        for qualifier, source in self.model.libraries.items():
            for name, found in self.record(source).definitions.items():
                if isinstance(found, ast.ClassDef):
                    yield f"{qualifier}.{name}", found

    def signatures(self, module: Module) -> list[str]:
        methods = [node for name, node in self.methods(module).items() if not is_forked(name)]
        return [_signature(node, bool(module.state_argument)) for node in methods]


def _signature(method: ast.FunctionDef, takes_state: bool) -> str:
    given = method.args.args[1 : -1 if takes_state and method.name == "forward" else None]
    try:
        arguments = unparse(ast.arguments([], given, None, [], [], None, method.args.defaults))
        returns = f" -> {unparse(method.returns)}" if method.returns else ""
    except (RecursionError, ValueError):
        arguments, returns = "...", ""
    return f"{spelled(method.name)}({arguments}){returns}"
