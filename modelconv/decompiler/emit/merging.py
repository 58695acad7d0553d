"""One class for several modules. What differs among them is an argument of its `__init__`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any

from modelconv.decompiler import syntax
from modelconv.decompiler.emit.constructors import (
    NOTHING,
    Construction,
    Constructor,
    as_given,
    spelled,
)
from modelconv.decompiler.identifiers import unused
from modelconv.decompiler.plan import Node, Setting
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.source import Code
from modelconv.frozen import frozen, unique
from modelconv.model import parts

# For modules that only look alike, and for those that the file says are of one class.
_MAX_ARGUMENTS, _MAX_IN_FAMILY = 6, 16
_WIDTHS = ("in_features", "out_features", "in_channels", "out_channels")
_BLANK = source.raw("_")
# The value of a setting in each module.
_Column = tuple[object, ...]


@unique
class Draft:
    node: Node
    constructor: Constructor
    methods: tuple[str, ...]

    def skeleton(self) -> tuple[str, ...]:
        """Equal for the modules that can share a class. In a family, any child may differ."""
        self.constructor.passed = self.constructor.children if self.node.family else ()
        body = self.constructor.body(lambda _: _BLANK)
        return self.node.family, self.constructor.bases, *body, *self.methods

    def settings(self) -> list[Setting]:
        found: list[Setting] = []

        def note(setting: Setting) -> Code:
            found.append(setting)
            return _BLANK

        self.constructor.body(note)
        return found


def mergers(group: list[Draft], reserved: Container[str]) -> Iterator[Merger]:
    """The classes for a group. Each module gets its own, if a shared one does not expand to it."""
    merger = Merger(group, reserved)
    if len(merger.arguments) > (_MAX_IN_FAMILY if group[0].node.family else _MAX_ARGUMENTS):
        equal = defaultdict(list)
        for draft in group:
            equal[tuple(draft.constructor.body(as_given))].append(draft)
        for drafts in equal.values():
            yield from mergers(drafts, reserved)
    elif len(group) == 1 or all(map(merger.expands_to, group)):
        yield merger
    else:
        yield from (Merger([draft], reserved) for draft in group)


@frozen
class _Argument:
    name: str
    values: dict[Draft, object]
    default: object
    by_name: bool


class Merger:
    def __init__(self, drafts: list[Draft], reserved: Container[str]) -> None:
        self.drafts = drafts
        _pass_children_that_differ(drafts)
        rows = list(zip(*(draft.settings() for draft in drafts), strict=True))
        # A class that derives from a layer takes its widths, as that does.
        node = drafts[0].node
        named = _WIDTHS if node.layer and node.path and not node.methods else ()
        self._columns = [_column(row, row[0].name in named) for row in rows]
        self.arguments: dict[_Column, _Argument] = {}
        for settings, column in zip(rows, self._columns, strict=True):
            if not column or column in self.arguments:
                continue
            alike = [x[0] for x, y in zip(rows, self._columns, strict=True) if y == column]
            # An attribute has the author's own name for a size.
            is_size = settings[0].name in ("rows", "columns") or settings[0].name.endswith("_size")
            first = next((x for x in alike if x.by_name and is_size), settings[0])
            wish, default = first.name, _common_default(settings)
            wish = _by_role(wish, {x.name for x in alike}, column, rows, self._columns)
            name = unused(wish, ("constants", *(x.name for x in self.arguments.values())), reserved)
            by_name = default is not syntax.UNKNOWN or (first.by_name and wish != "kernel_size")
            values = {draft: x.value for draft, x in zip(drafts, settings, strict=True)}
            self.arguments[column] = _Argument(name, values, default, by_name)
        self._signature = sorted(
            self.arguments.values(), key=lambda x: (x.by_name, x.default is not syntax.UNKNOWN)
        )

    def parameters(self) -> Iterator[Code]:
        for argument in self._signature:
            # A module as a default would be one object for all who take it.
            default = None if isinstance(argument.default, Construction) else argument.default
            values = (*argument.values.values(), *[default] * (default is None))
            kinds = sorted(set(map(_annotation, values)), key=lambda kind: (kind == "None", kind))
            code = source.raw(f"{argument.name}: {' | '.join(kinds)}")
            yield code if default is syntax.UNKNOWN else source.join(code, " = ", spelled(default))

    def given(self, draft: Draft) -> tuple[Setting, ...]:
        """What the module is made with."""
        settings = (Setting(x.name, x.values[draft], x.default, x.by_name) for x in self._signature)
        return tuple(
            x for x in settings if not (isinstance(x.value, Construction) and x.value == x.default)
        )

    def body(self) -> list[str]:
        def read(argument: _Argument) -> Code:
            if not isinstance(argument.default, Construction):
                return source.raw(argument.name)
            return source.conditional(
                spelled(argument.default),
                source.raw(f"{argument.name} is None"),
                source.raw(argument.name),
            )

        return self._body(self.drafts[0], read)

    def _body(self, draft: Draft, read: Callable[[_Argument], Code | None]) -> list[str]:
        remaining = iter(self._columns)

        def fill(setting: Setting) -> Code | None:
            column = next(remaining)
            return read(self.arguments[column]) if column else as_given(setting)

        return draft.constructor.body(fill)

    def expands_to(self, draft: Draft) -> bool:
        """Whether the class, with its arguments bound as Python does, is the module's own."""
        first, signature = self.drafts[0], self._signature
        passed = [(setting, code) for setting in self.given(draft) if (code := as_given(setting))]
        bound = {x.name: spelled(x.default) for x in signature if x.default is not syntax.UNKNOWN}
        by_place = (code for setting, code in passed if not setting.by_name)
        bound.update(zip((x.name for x in signature), by_place, strict=False))
        bound.update((setting.name, code) for setting, code in passed if setting.by_name)
        remaining = iter(self._columns)
        own = draft.constructor.body(lambda x: spelled(x.value) if next(remaining) else as_given(x))
        has_same_bases = first.constructor.bases == draft.constructor.bases
        expanded = self._body(first, lambda argument: bound.get(argument.name))
        return has_same_bases and first.methods == draft.methods and expanded == own


def _by_role(
    wish: str,
    names: set[str],
    column: _Column,
    rows: list[tuple[Setting, ...]],
    columns: list[_Column],
) -> str:
    """A width is `in_` only at the first layer and `out_` only at the last; between, `hidden_`."""
    side, _, what = wish.partition("_")
    if side not in ("in", "out") or what not in ("channels", "features"):
        return wish
    ins, outs = (
        [y for x, y in zip(rows, columns, strict=True) if x[0].name == f"{end}_{what}"]
        for end in ("in", "out")
    )
    is_first, is_last = ins[:1] == [column], outs[-1:] == [column]
    if is_first and f"out_{what}" in names:
        return what
    return f"{'in' if is_first else 'out' if is_last else 'hidden'}_{what}"


def _pass_children_that_differ(drafts: list[Draft]) -> None:
    """Make an argument of each child that differs in more than its settings."""
    forms = defaultdict(set)
    for draft in drafts:
        for name, child in draft.constructor.children.items():
            forms[name].add(child.code(lambda _: _BLANK).text)
    for draft in drafts:
        draft.constructor.passed = {name for name, texts in forms.items() if len(texts) > 1}


def _column(settings: tuple[Setting, ...], is_wanted: bool) -> _Column:
    """Empty where one text serves all modules. What can change must be no other argument too."""
    if not is_wanted and len({code and code.text for code in map(as_given, settings)}) == 1:
        return ()
    return tuple(id(x.value) if _can_change(x.value) else repr(x.value) for x in settings)


def _can_change(value: Any) -> bool:
    return isinstance(value, Construction) or any(
        isinstance(x, list | dict) for x, _ in parts(value)
    )


def _common_default(settings: tuple[Setting, ...]) -> object:
    if isinstance(settings[0].value, Construction):
        if any(setting.value == NOTHING for setting in settings):
            return syntax.UNKNOWN  # None stands for the default
        counts = Counter(spelled(setting.value).text for setting in settings)
        usual = max(settings, key=lambda setting: counts[spelled(setting.value).text])
        return usual.value if 2 * max(counts.values()) > len(settings) else syntax.UNKNOWN
    default = settings[0].default
    is_used = any(setting.value == default for setting in settings)
    return default if is_used and all(s.default == default for s in settings) else syntax.UNKNOWN


def _annotation(value: object) -> str:
    value = None if value == NOTHING else value
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        return "tuple[int, ...]"
    names = {
        "NoneType": "None",
        "DType": "torch.dtype",
        "Device": "torch.device",
        "Construction": "nn.Module",
    }
    return names.get(kind := type(value).__name__, kind)
