"""Gives the modules of one class of the author's the same code, so that they share a class.

A trace, and a script with constants, has code for each module. It differs in the names of its
variables, in sizes, and in the calls of layers that did nothing or were not there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cache
from itertools import product

from modelconv.decompiler import syntax
from modelconv.decompiler.expansion import are_alike
from modelconv.decompiler.identifiers import MODULE_MEMBERS, is_identifier, stem, unused
from modelconv.decompiler.plan import ABSENT, Node, Plan
from modelconv.decompiler.recover.containers import IDENTITY
from modelconv.decompiler.syntax import ModulePath
from modelconv.model import Attribute, Module, Tensor
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Const, Expr, Function
from modelconv.script.operators import build

_MAX_SETTINGS = 4
# How many forms of one class a module is compared with.
_MAX_FORMS = 8
# The arguments whose numbers may become attributes, and what those are called.
_SETTINGS = {
    **dict.fromkeys(("size", "shape", "sizes", "repeats", "pad"), "size"),
    **dict.fromkeys(("split_size", "split_sizes"), "split_size"),
    **{name: name for name in ("start", "end", "length", "chunks", "groups", "eps", "scale")},
}
_OPERANDS = {
    "add": "offset",
    "sub": "offset",
    "mul": "factor",
    "div": "divisor",
    "floordiv": "divisor",
}
# It gets a literal, and the name that it could have as an attribute.
_Change = Callable[[Expr, str], Expr]


def unite(plan: Plan) -> None:
    families = defaultdict(list)
    shared = {node.original for node in plan.nodes.values()}
    for node in plan.nodes.values():
        if node.family and node.path and not (node.original or node in shared or node.hooks):
            families[node.family].append(node)
    read = cache(plan.members_read)
    for nodes in families.values():
        # Those with one saved class have one code already.
        if len({node.module.class_name for node in nodes}) == 1:
            continue
        forms: dict[Node, list[Node]] = {}
        for node in sorted(nodes, key=_richness, reverse=True):
            first = next((x for x in list(forms)[:_MAX_FORMS] if _adopt(plan, node, x, read)), node)
            forms.setdefault(first, []).append(node)
        for alike in forms.values():
            _agree_on_facts(alike)
            _make_settings(plan, alike)
            _guard_absent(alike)
            for name, node in product({name for x in alike for name in x.optional}, alike):
                if name in node.module.parameters:
                    node.optional[name] = node.tensors[name]


def _agree_on_facts(nodes: list[Node]) -> None:
    """Where one module's code has lost its facts, so must the others', to read the same."""
    for name in nodes[0].methods:
        first, *others = (
            [x.type.facts for x in walk.all_expressions(node.methods[name].body)] for node in nodes
        )
        if any(x != first for x in others):
            for node in nodes:
                node.methods[name] = syntax.without_facts(node.methods[name])


def _richness(node: Node) -> tuple[int, ...]:
    names = [name for function in node.methods.values() for name in syntax.definitions(function)]
    return len(node.tensors), len(names), sum(map(bool, map(stem, names)))


def _with_literals(methods: dict[str, Function], change: _Change) -> dict[str, Function]:
    def statement(_: object, old: tree.Statement) -> tree.Block:
        return (walk.map_expressions(old, lambda expr: _changed(change, expr)),)

    return {name: x.having(syntax.rebuild(x.body, statement)) for name, x in methods.items()}


def _changed(change: _Change, expr: Expr, name: str = "") -> Expr:
    if not isinstance(expr, tree.Compound):
        is_literal = type(expr) in (Const, tree.TensorConstant) and not build.is_none(expr)
        return change(expr, name) if is_literal else expr
    if isinstance(expr, Call) and len(expr.operands) == len(expr.schema.arguments):
        pairs = zip(expr.schema.arguments, expr.operands, strict=True)
        new = tuple([x and _changed(change, x, _setting(expr, a.name)) for a, x in pairs])
        return expr if walk.are_same(new, expr.operands) else Call(expr.schema, new, expr.type)
    name *= isinstance(expr, tree.MakeList)
    return walk.map_children(expr, lambda child: _changed(change, child, name))


def _setting(call: Call, argument: str) -> str:
    if argument == "other" or (argument == "b" and call.type == types.INT):
        return _OPERANDS.get(syntax.operator(call), "")
    return _SETTINGS[argument] if argument in _SETTINGS and "Tensor" in str(call.type) else ""


def _literals(node: Node) -> list[tuple[Expr, str]]:
    found: list[tuple[Expr, str]] = []

    def note(literal: Expr, name: str) -> Expr:
        found.append((literal, name))
        return literal

    _with_literals(node.methods, note)
    return found


def _count_literals(node: Node) -> int:
    found = [x for method in node.methods.values() for x in walk.all_expressions(method.body)]
    constants = list(map(type, found)).count(tree.TensorConstant)
    return constants + len([x for x in found if type(x) is Const and x.value is not None])


def _filled(methods: dict[str, Function], values: list[Expr]) -> dict[str, Function]:
    remaining = iter(values)
    return _with_literals(methods, lambda *_: next(remaining))


def _adopt(plan: Plan, node: Node, model: Node, read: Callable[[], Container[object]]) -> bool:
    """Give `node` the code of `model` with its own literals, if that expands to its own code."""
    if list(node.methods) != list(model.methods) or _count_literals(node) != _count_literals(model):
        return False
    literals = [literal for literal, _ in _literals(node)]
    members = {*node.children, *node.tensors, *node.attribute_types, *node.finals}
    nones = {
        name
        for name in model.children
        if _is_none(plan, node, name) and (node.path, name) not in read()
    }
    absent = [
        name for name in model.children if name not in members - nones and is_identifier(name)
    ]
    idle = {(*node.path, name) for name in absent if not node.container}
    idle |= {x.path for x in node.children.values() if x.layer == IDENTITY and not x.methods}

    optional = _optional(plan, node, model)
    unset = {(node.path, name) for name in optional}

    def moved(expr: Expr) -> Expr:
        path = syntax.path_of(expr)
        return expr if path is None else syntax.module(node.path + path[len(model.path) :])

    def without_idle(expr: Expr) -> Expr:
        if unset and syntax.member_of(expr) in unset:
            return syntax.NONE
        return without_idle(walk.children(expr)[1]) if _is_idle(expr, idle) else expr

    methods, used = _filled(model.methods, literals), set[ModulePath]()
    for name, old in node.methods.items():
        new = methods[name].having(walk.rewrite_block(methods[name].body, moved, tree.Self))
        methods[name] = new
        if new is old:
            continue
        used.update(*map(syntax.modules_used, new.body))
        if not used <= plan.nodes.keys() | idle or old.returns != new.returns:
            return False
        ours, theirs = (_typed(function, idle, unset) for function in (old, new))
        kinds = [[(type(x), x.type) for x in each] for each in (ours, theirs)]
        if kinds[0] != kinds[1] or not are_alike(plan, old, new, read_as=without_idle):
            return False
        has_idle = any(_is_idle(x, idle) for x in walk.all_operations(new.body))
        if has_idle or [x.type.facts for x in ours] != [x.type.facts for x in theirs]:
            methods[name] = syntax.without_facts(new)
    node.methods, node.optional = methods, optional
    if added := used - plan.nodes.keys():
        for path in sorted(added):
            plan.add(Node(path, Module(), layer=ABSENT if path[-1] in nones else IDENTITY))
            node.attributes.pop(path[-1], None)
            node.attribute_types.pop(path[-1], None)
        _order_like(node, model)
    return True


def _is_none(plan: Plan, node: Node, name: str) -> bool:
    attribute = node.attributes.get(name)
    return attribute is not None and attribute.value is None and name not in plan.assigned


def _guard_absent(nodes: list[Node]) -> None:
    """Call a submodule that some of the modules lack only `if` it is there."""
    names = {name for node in nodes for name, x in node.children.items() if x.layer == ABSENT}
    paths = {(*node.path, name) for node in nodes for name in names}

    def guarded(statement: tree.Statement) -> tree.Block | None:
        match statement:
            case tree.Assign(target, tree.MethodCall(owner, _, [x]) as call) if _is_idle(
                call, paths
            ):
                is_there = syntax.make_call("python::is_there", types.BOOL, module=owner)
                return (tree.If(is_there, (statement,), (tree.Assign(target, x),)),)
        return None

    for node in nodes if names else ():
        for name, function in node.methods.items():
            node.methods[name] = function.having(syntax.replace_statements(function.body, guarded))


def _optional(plan: Plan, node: Node, model: Node) -> dict[str, Tensor]:
    """A stand-in for the model's last parameter, such as a bias, if this module has None."""
    own, (*names, last) = node.module.parameters, ["", *model.module.parameters]
    if not own or names[1:] != list(own) or not _is_none(plan, node, last):
        return {}
    tensor, first = model.tensors[last], names[1]
    sizes = dict(zip(model.tensors[first].shape[::-1], own[first].shape[::-1], strict=False))
    return {last: replace(tensor, shape=tuple(sizes.get(size, size) for size in tensor.shape))}


def _is_idle(expr: Expr, idle: set[ModulePath]) -> bool:
    is_call = isinstance(expr, tree.MethodCall) and expr.name == "forward"
    if not is_call or syntax.path_of((parts := walk.children(expr))[0]) not in idle:
        return False
    return [expr.type] == [operand.type for operand in parts[1:]]


def _typed(function: Function, idle: set[ModulePath], unset: Container[object]) -> list[Expr]:
    """The nodes whose types the later passes rely on, which the expansion does not compare."""
    kinds = (Call, tree.MethodCall, tree.GetAttr, tree.TensorConstant)
    found = [x for x in walk.all_expressions(function.body) if isinstance(x, kinds)]
    steps = [x for x in found if not (_is_idle(x, idle) or syntax.member_of(x) in unset)]
    return [*(parameter.variable for parameter in function.parameters), *steps]


def _order_like(node: Node, model: Node) -> None:
    """Put the new children in their places, unless that would reorder the weights."""
    if node.children.keys() == model.children.keys():
        own = [
            name for name, child in node.children.items() if child.layer not in (IDENTITY, ABSENT)
        ]
        if own == [name for name in model.children if name in own]:
            node.children = {name: node.children[name] for name in model.children}


def _make_settings(plan: Plan, nodes: list[Node]) -> None:
    """Read from attributes the numbers in which the modules differ, if those are few."""
    if len(nodes) < 2:
        return
    rows = list(map(_literals, nodes))
    columns = [
        tuple(syntax.shell(x) if isinstance(x, Const) else "" for x, _ in each)
        for each in zip(*rows, strict=True)
    ]
    places = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    for row in rows:
        if not all(
            row[n][1]
            and row[n][0].type in (types.INT, types.FLOAT)
            and isinstance(row[n][0], Const)
            for n in places
        ):
            return
    if not 0 < len({columns[index] for index in places}) <= _MAX_SETTINGS:
        return
    known = list(map(_numbers, nodes))
    names = {
        tuple(x.get(name) for x in known): name for name in known[0] if name not in plan.assigned
    }
    for index in places:
        if columns[index] not in names:
            tables = (
                y
                for x in nodes
                for y in (x.children, x.tensors, x.attribute_types, x.finals, x.methods)
            )
            names[columns[index]] = unused(
                rows[0][index][1], MODULE_MEMBERS, plan.assigned, names.values(), *tables
            )
    for node, row in zip(nodes, rows, strict=True):
        values = [literal for literal, _ in row]
        for index in places:
            name, kind = names[columns[index]], values[index].type
            node.attributes[name] = Attribute(str(kind), build.literal(values[index]))
            node.attribute_types[name] = kind
            values[index] = tree.GetAttr(syntax.module(node.path), name, kind)
        node.methods = _filled(node.methods, values)


def _numbers(node: Node) -> dict[str, object]:
    """The text of each attribute and constant, which may be the source of a literal."""
    values = {name: syntax.constant(value) for name, value in node.finals.items()}
    values |= {name: attribute.value for name, attribute in node.attributes.items()}
    return {
        name: repr(x)
        for name, x in values.items()
        if type(x) in (int, float) and is_identifier(name)
    }
