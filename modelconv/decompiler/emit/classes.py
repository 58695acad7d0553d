"""The classes of model.py."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from modelconv.decompiler import syntax
from modelconv.decompiler.emit import statements
from modelconv.decompiler.emit.constructors import NOTHING, Construction, Constructor, container
from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.expressions import SELF, Expressions
from modelconv.decompiler.emit.merging import Draft, Merger, mergers
from modelconv.decompiler.emit.support import layer_class
from modelconv.decompiler.emit.ties import Ties
from modelconv.decompiler.identifiers import class_name
from modelconv.decompiler.plan import ABSENT, UNNAMED, Node, Plan
from modelconv.decompiler.spelling import source
from modelconv.decompiler.spelling.literals import literal
from modelconv.decompiler.spelling.source import INDENT, lines
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Function

# Containers nested deeper than this get a class, which starts again at the margin.
_MAX_NESTING = 4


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
            in_order = dict(sorted(methods.items(), key=lambda pair: pair[0] != "__init__"))
            members = self._methods(None, in_order, names.fields[name])
            yield names.classes[name], _class(names.classes[name], members)

    def modules(self, root_name: str) -> list[str]:
        """The classes, in the order in which the model first completes one of each."""
        places = {node: index for index, node in enumerate(self._plan.root.bottom_up())}
        texts: dict[int, str] = {}
        ties = Ties(self._data, is_loaded=False)
        root_ending = [*ties.modules(), *ties.members()]
        for nodes in _in_rounds(self._plan):
            groups = defaultdict(list)
            for draft in filter(None, map(self._draft, nodes)):
                groups[draft.skeleton()].append(draft)
            for merger in (
                x for group in groups.values() for x in mergers(group, self._names.globals)
            ):
                is_root = not merger.drafts[0].node.path
                name = root_name if is_root else self._names.new_class(*_wishes(merger.drafts))
                place = min(places[draft.node] for draft in merger.drafts)
                texts[place] = self._shared(merger, name, root_ending if is_root else [])
        return [texts[place] for place in sorted(texts)]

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

    def _draft(self, node: Node) -> Draft | None:
        """The class of a module; None where a class of torch's stands for it as it is."""
        children = {name: self._constructions[x.original or x] for name, x in node.children.items()}
        base = Construction("nn.Module")
        if node.layer == ABSENT:
            base = NOTHING
        elif node.layer is not None:
            base = Construction(layer_class(node.layer.name), node.layer.settings)
        elif node.container:
            base = container(node, children)
        methods = node.methods
        is_bare = not (node.attributes or node.finals or node.tensors.keys() - node.items.keys())
        is_stock = node.layer and not node.attributes
        is_plain = node.is_empty or (not methods and (is_stock or (node.container and is_bare)))
        if is_plain and node.path and base.depth <= _MAX_NESTING:
            self._constructions[node] = base
            return None
        if base.keys and node.children:
            base = Construction(base.name)
        # The methods come first: printing them finds the constants that the module must hold.
        texts = self._methods(node, methods, self._names.members[node].methods)
        return Draft(node, Constructor(node, base, children, self._data), tuple(texts))

    def _shared(self, merger: Merger, name: str, ending: list[str]) -> str:
        first = merger.drafts[0]
        for draft in merger.drafts:
            self._constructions[draft.node] = Construction(name, merger.given(draft))
        body = merger.body() + ending
        signature = source.call(
            "__init__", SELF, *merger.parameters(), *first.constructor.parameters
        )
        constructor = "\n".join([*lines(1, "def ", signature, " -> None:"), *body])
        is_inherited = body == [f"{INDENT * 2}super().__init__()"]
        members = [*([] if is_inherited else [constructor]), *first.methods]
        return _class(f"{name}({first.constructor.bases})", members)


def _in_rounds(plan: Plan) -> Iterator[list[Node]]:
    """Each module after its children, and if possible together with the others of its class."""
    waiting = dict.fromkeys(node for node in plan.root.bottom_up() if not node.original)
    while waiting:
        ready = [
            x for x in waiting if not any((y.original or y) in waiting for y in x.children.values())
        ]
        late = {node.family for node in waiting.keys() - set(ready)} - {""}
        yield (nodes := [node for node in ready if node.family not in late] or ready)
        for node in nodes:
            del waiting[node]


def _class(header: str, members: list[str]) -> str:
    return f"class {header}:\n" + ("\n\n".join(members) or f"{INDENT}pass")


def _wishes(drafts: list[Draft]) -> Iterator[str]:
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
