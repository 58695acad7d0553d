"""The classes of model.py. Modules that differ only in their sizes share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from modelconv.decompiler import syntax
from modelconv.decompiler.emit import statements
from modelconv.decompiler.emit.constructors import Construction, Constructor, as_given, container
from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.expressions import SELF, Expressions
from modelconv.decompiler.emit.support import layer_class
from modelconv.decompiler.emit.ties import Ties
from modelconv.decompiler.identifiers import class_name, unused
from modelconv.decompiler.plan import Node, Setting
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal
from modelconv.decompiler.spelling.source import INDENT, Code, lines
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Function

# What torch called a class whose name it did not keep.
UNNAMED = ("Module", "PlaceholderModule", "ScriptModule")
_MAX_ARGUMENTS = 6
# Containers nested deeper than this get a class, which starts again at the margin.
_MAX_NESTING = 4


@dataclass(frozen=True)
class _Draft:
    node: Node
    constructor: Constructor
    methods: tuple[str, ...]
    settings: tuple[Setting, ...]
    # Equal for the modules that can share a class.
    skeleton: tuple[str, ...]


class Classes:
    def __init__(self, data: Data) -> None:
        self._data, self._plan, self._names = data, data.plan, data.names
        self._constructions: dict[Node, Construction] = {}

    def records(self) -> Iterator[tuple[str, str]]:
        """The file's enums, named tuples and script classes."""
        names = self._names
        for name, values in self._plan.program.enums.items():
            spelled = names.fields[name]
            fields = [f"{INDENT}{spelled[key]} = {literal(x).text}" for key, x in values.items()]
            yield names.classes[name], _class(f"{names.classes[name]}(Enum)", ["\n".join(fields)])
        for name, kind in self._plan.program.named_tuples.items():
            if names.classes[name] == "PackedSequence":
                continue
            fields = [
                f"{INDENT}{names.fields[name][field]}: {names.annotation(item)}"
                for field, item in zip(kind.names, kind.args, strict=True)
            ]
            members = ["\n".join(fields)] * bool(fields)
            yield names.classes[name], _class(f"{names.classes[name]}(NamedTuple)", members)
        for name, methods in self._plan.classes.items():
            members = self._methods(None, methods, names.fields[name])
            yield names.classes[name], _class(names.classes[name], members)

    def modules(self, root_name: str) -> Iterator[str]:
        """Each class after those that it uses."""
        ties = Ties(self._data, is_loaded=False)
        root_ending = [*ties.modules(), *ties.members()]
        by_height = defaultdict(list)
        heights: dict[Node, int] = {}
        for node in self._plan.root.bottom_up():
            heights[node] = max((heights[child] + 1 for child in node.children.values()), default=0)
            by_height[heights[node]].append(node)
        for height in sorted(by_height):
            groups = defaultdict(list)
            originals = (node for node in by_height[height] if not node.original)
            for draft in filter(None, map(self._draft, originals)):
                groups[draft.skeleton].append(draft)
            for group in groups.values():
                for merger in _mergers(group, self._names.globals):
                    is_root = not group[0].node.path
                    name = root_name if is_root else self._names.new_class(*_wishes(merger.drafts))
                    yield self._shared(merger, name, root_ending if is_root else [])

    def functions(self) -> dict[str, str]:
        """Each free function is printed after its callers, which show what arguments vary."""
        printer, texts = Expressions(self._data, None), {}
        for name, function in reversed(self._plan.library.items()):
            own = self._plan.function_names[name]
            texts[own] = "\n".join(statements.free_function(own, function, printer))
        return dict(reversed(texts.items()))

    def _methods(
        self, node: Node | None, methods: dict[str, Function], names: dict[str, str]
    ) -> list[str]:
        printer = Expressions(self._data, node)
        return [
            "\n".join(statements.method(names[name], function, printer))
            for name, function in methods.items()
        ]

    def _draft(self, node: Node) -> _Draft | None:
        """The class of a module; None where a class of torch's stands for it as it is."""
        children = {name: self._constructions[x.original or x] for name, x in node.children.items()}
        base = Construction("nn.Module")
        if node.layer is not None:
            base = Construction(layer_class(node.layer.name), node.layer.settings)
        elif node.container:
            base = container(node, children)
        methods = node.methods
        is_bare = not (node.attributes or node.finals or node.tensors.keys() - node.items.keys())
        is_plain = node.is_empty or (not methods and (node.layer or (node.container and is_bare)))
        if is_plain and node.path and base.depth <= _MAX_NESTING:
            self._constructions[node] = base
            return None
        if base.keys and node.children:
            base = Construction(base.name)
        # The methods come first: printing them finds the constants that the module must hold.
        texts = self._methods(node, methods, self._names.members[node].methods)
        constructor = Constructor(node, base, children, self._data)
        settings: list[Setting] = []

        def record(setting: Setting) -> Code:
            settings.append(setting)
            return source.raw("_")

        skeleton = (constructor.bases, *constructor.body(record), *texts)
        return _Draft(node, constructor, tuple(texts), tuple(settings), skeleton)

    def _shared(self, merger: _Merger, name: str, ending: list[str]) -> str:
        first = merger.drafts[0]
        for draft, settings in zip(merger.drafts, merger.settings, strict=True):
            self._constructions[draft.node] = Construction(name, tuple(settings))
        body = merger.body(first, lambda setting, name: source.raw(name)) + ending
        signature = source.call("__init__", SELF, *map(_parameter, *merger.settings))
        constructor = "\n".join([*lines(1, "def ", signature, " -> None:"), *body])
        is_inherited = body == [f"{INDENT * 2}super().__init__()"]
        members = [*([] if is_inherited else [constructor]), *first.methods]
        return _class(f"{name}({first.constructor.bases})", members)


class _Merger:
    """One class for modules with the same skeleton. What differs among them is an argument."""

    def __init__(self, drafts: list[_Draft], reserved: Container[str]) -> None:
        self.drafts = drafts
        self._columns = _columns(drafts)
        self._arguments: dict[tuple[str, ...], str] = {}
        # What each module is made with.
        self.settings: list[list[Setting]] = [[] for _ in drafts]
        pairs = list(zip(drafts[0].settings, self._columns, strict=True))
        for index, (setting, column) in enumerate(pairs):
            if column is None or column in self._arguments:
                continue
            wish = setting.name
            if {wish, wish.replace("in_", "out_")} <= {s.name for s, x in pairs if x == column}:
                wish = wish.removeprefix("in_")
            name = unused(wish, ("constants", *self._arguments.values()), reserved)
            self._arguments[column] = name
            default = _common_default([draft.settings[index] for draft in drafts])
            for draft, settings in zip(drafts, self.settings, strict=True):
                value = draft.settings[index].value
                settings.append(Setting(name, value, default, default is not syntax.UNKNOWN))
        for settings in self.settings:
            settings.sort(key=lambda setting: setting.by_name)

    def body(self, draft: _Draft, argument: Callable[[Setting, str], Code | None]) -> list[str]:
        """The `__init__` of a module, with what `argument` gives for each setting that is one."""
        remaining = iter(self._columns)

        def fill(setting: Setting) -> Code | None:
            column = next(remaining)
            return argument(setting, self._arguments[column]) if column else as_given(setting)

        return draft.constructor.body(fill)

    def expands_to(self, draft: _Draft, given: list[Setting]) -> bool:
        """Whether the class, with its arguments bound as Python does, is the module's own."""
        first, signature = self.drafts[0], self.settings[0]
        passed = [(setting, code) for setting in given if (code := as_given(setting))]
        bound = {x.name: literal(x.default) for x in signature if x.by_name}
        bound.update(
            zip((x.name for x in signature), (y for x, y in passed if not x.by_name), strict=False)
        )
        bound.update((x.name, code) for x, code in passed if x.by_name)
        expanded = self.body(first, lambda _, name: bound.get(name))
        own = self.body(draft, lambda setting, _: literal(setting.value))
        has_same_bases = first.constructor.bases == draft.constructor.bases
        return has_same_bases and first.methods == draft.methods and expanded == own


def _class(header: str, members: list[str]) -> str:
    return f"class {header}:\n" + ("\n\n".join(members) or f"{INDENT}pass")


def _columns(drafts: list[_Draft]) -> list[tuple[str, ...] | None]:
    """For each setting, its value in each module, or None where one text serves them all."""
    columns: list[tuple[str, ...] | None] = []
    for settings in zip(*(draft.settings for draft in drafts), strict=True):
        written = {code and code.text for code in map(as_given, settings)}
        columns.append(tuple(repr(each.value) for each in settings) if len(written) > 1 else None)
    return columns


def _mergers(group: list[_Draft], reserved: Container[str]) -> Iterator[_Merger]:
    """The classes for a group. Each module gets its own, if a shared one does not expand to it."""
    parts = defaultdict(list)
    is_varied = len(set(filter(None, _columns(group)))) > _MAX_ARGUMENTS
    for draft in group:
        parts[repr(draft.settings) if is_varied else ""].append(draft)
    for drafts in parts.values():
        merger = _Merger(drafts, reserved)
        if len(drafts) == 1 or all(map(merger.expands_to, drafts, merger.settings)):
            yield merger
        else:
            yield from (_Merger([draft], reserved) for draft in drafts)


def _common_default(settings: list[Setting]) -> object:
    default = settings[0].default
    is_used = any(setting.value == default for setting in settings)
    return default if is_used and all(s.default == default for s in settings) else syntax.UNKNOWN


def _parameter(*settings: Setting) -> Code:
    """One parameter of an `__init__`, from its setting in each module."""
    kinds = sorted(
        {_annotation(setting.value) for setting in settings}, key=lambda k: (k == "None", k)
    )
    first = settings[0]
    text = f"{first.name}: {' | '.join(kinds)}"
    return source.join(f"{text} = ", literal(first.default)) if first.by_name else source.raw(text)


def _annotation(value: object) -> str:
    if isinstance(value, tuple):
        return "tuple[int, ...]"
    return {"NoneType": "None", "DType": "torch.dtype"}.get(kind := type(value).__name__, kind)


def _wishes(drafts: list[_Draft]) -> Iterator[str]:
    """The name that the class had, or else one from what its modules are called."""
    node = drafts[0].node
    if node.saved_class not in UNNAMED:
        yield node.saved_class
    if node.name == "self" and node.path[:-1]:
        yield f"self_{node.path[-2]}"
    names = {class_name(draft.node.name).rstrip("0123456789") for draft in drafts}
    if len(names) == 1:
        yield names.pop() if len(drafts) > 1 else node.name
    if node.children:
        yield "Block"
    elif "forward" in node.methods:
        found = walk.all_expressions(node.methods["forward"].body)
        calls = [syntax.operator(expr) for expr in found if "Tensor" in str(expr.type)]
        # A module that does one thing is named for it.
        if len(operators := set(calls) - {"", "contiguous"}) == 1:
            yield operators.pop().rpartition(":")[2]
    yield "Layer" if node.methods else "Weights"
