"""Finds the containers of torch.nn, so that they answer `len`, `[]` and iteration."""

from __future__ import annotations

import re
from collections.abc import Container

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import MODULE_MEMBERS, words
from modelconv.decompiler.plan import Layer, Node, Plan, is_numbered
from modelconv.decompiler.syntax import ModulePath
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Function

NAMES = words("ModuleDict ModuleList ParameterDict ParameterList Sequential")
_OF_LISTS = words("__delitem__ __getitem__ __len__ __setitem__ append extend insert pop")
_OF_DICTS = _OF_LISTS | words("clear copy fromkeys get items keys popitem setdefault update values")
_BOOKKEEPING = words("_initialized _keys _size")
_DOES_NOTHING_IN_EVAL = re.compile(r"Identity|Drop|StochasticDepth")
IDENTITY = Layer("Identity")


def drop_idle_calls(plan: Plan) -> None:
    """Drop each `forward` without argument or result, which traces make of an idle module."""
    idle: set[tuple[ModulePath | None, str]] = set()

    def without_idle(block: Block) -> Block:
        return tuple(statement for statement in block if _called(statement) not in idle)

    called = {_called(x) for f in plan.functions() for x in f.body if isinstance(x, tree.Evaluate)}
    for node in plan.root.bottom_up():
        for name, function in list(node.methods.items()):
            if idle:
                function = node.methods[name] = function.having(without_idle(function.body))
            is_idle = not function.parameters and function.body == (tree.Return(syntax.NONE),)
            if is_idle and _is_traced_call(node, name) and (node.path, name) in called:
                idle.add((node.path, name))
    still_called = plan.methods_called() if idle else set()
    for path, name in idle - still_called:
        node = plan.nodes[path or ()]
        del node.methods[name]
        if node.is_empty and _DOES_NOTHING_IN_EVAL.match(node.saved_class):
            node.layer = IDENTITY


def _is_traced_call(node: Node, method: str) -> bool:
    return bool(node.path and not node.hooks and re.fullmatch(r"forward\d*", method))


def _called(statement: tree.Statement) -> tuple[ModulePath | None, str] | None:
    match statement:
        case tree.Evaluate(tree.MethodCall(owner, name, [])):
            return syntax.path_of(owner), name
    return None


def find(plan: Plan) -> None:
    called, read = plan.methods_called(), plan.members_read()
    for node in plan.root.bottom_up():
        if node.is_empty and node.torch_class == "Identity":
            node.layer = IDENTITY
        inherited = {name for name in node.methods if _is_inherited(node, name)}
        inherited = {name for name in inherited if (node.path, name) not in called}
        if node.layer is not None or not (name := _container(plan, node, inherited, read)):
            continue
        node.container = name
        for method in inherited:
            del node.methods[method]
        if name.startswith("Parameter"):
            node.attributes, node.attribute_types = {}, {}
        elif name != "ModuleDict" and (forward := node.methods.get("forward")):
            _inherit_forward(node)
            if plan.must_keep(node, forward):
                node.methods["forward"] = forward


def _container(plan: Plan, node: Node, inherited: set[str], read: Container[object]) -> str:
    name = node.torch_class if node.torch_class in NAMES else ""
    if name.startswith("Parameter"):
        used = any((node.path, key) in read for key in node.attributes)
        if used or node.children or node.module.buffers or node.attributes.keys() - _BOOKKEEPING:
            return ""
    elif not name and "__contains__" in inherited:
        name = "ModuleDict"
    elif name not in ("Sequential", "ModuleDict") and node.children and is_numbered(node.children):
        name = "ModuleList" if node.is_list or plan.states_boundaries else ""
    items = node.tensors if name.startswith("Parameter") else node.children
    if name.endswith("List") and not is_numbered(items):
        return ""
    members = {*node.tensors, *node.children, *node.attribute_types, *node.methods, *node.finals}
    if (members - inherited) & (_OF_DICTS if name.endswith("Dict") else _OF_LISTS):
        return ""
    is_awkward = any(
        not key or key in MODULE_MEMBERS or key[0] == "_" or "." in key for key in items
    )
    return "" if is_awkward else name


def _is_inherited(node: Node, method: str) -> bool:
    """Whether the method is a compiled copy of one that torch's container has."""
    body = node.methods[method].body
    if method == "forward":
        is_abstract = node.torch_class in NAMES - {"Sequential"}
        return is_abstract and isinstance(body[0], tree.Raise)
    match method, body:
        case "__len__", [tree.Return(length)]:
            return syntax.constant(length) == len(node.children or node.tensors)
        case "__contains__", [tree.Assign(_, test), tree.Return(tree.Var())]:
            keys = walk.children(test)[0] if syntax.calls(test, "__contains__") else None
            return syntax.constant(keys) == tuple(node.children)
    return False


def _inherit_forward(node: Node) -> None:
    """Make it a Sequential, if its `forward` is that of one."""
    forward = node.methods["forward"]
    if _calls_in_turn(node, forward):
        del node.methods["forward"]
    elif ends_contiguous(forward):
        *chain, finish, last = forward.body
        (result,) = walk.variables(walk.expressions(finish)[0])
        if not _calls_in_turn(node, forward.having((*chain, tree.Return(result)))):
            return
        given = (forward.parameters[0].variable,)
        call = syntax.LayerCall(syntax.module(node.path), "forward", given, result.type)
        node.methods["forward"] = forward.having((tree.Assign(result, call), finish, last))
    else:
        return
    node.container = "Sequential"
    for child in node.children.values():
        if child.is_empty and not child.container:
            child.layer = IDENTITY


def ends_contiguous(function: Function) -> bool:
    """Whether it ends in `return x.contiguous()`, as upgraded code may."""
    match function.body[-2:]:
        case [tree.Assign(target, call), tree.Return(result)] if syntax.calls(call, "contiguous"):
            return result == target and isinstance(call["self"], tree.Var)
    return False


def _passes_through(node: Node) -> bool:
    if node.container == "Sequential" and not node.methods:
        return all(
            x.layer == IDENTITY or (x.container and _passes_through(x))
            for x in node.children.values()
        )
    return node.layer == IDENTITY or (node.is_empty and not node.container)


def _calls_in_turn(node: Node, forward: Function) -> bool:
    if len(forward.parameters) != 1 or forward.parameters[0].default is not None:
        return False
    value, steps = forward.parameters[0].variable, list(reversed(forward.body))
    for child in node.children.values():
        match steps[-1]:
            case tree.Assign(target, tree.MethodCall() as call) if _calls_with(call, child, value):
                value = target
                steps.pop()
            case _ if not _passes_through(child):
                return False
    return steps == [tree.Return(value)]


def _calls_with(call: tree.MethodCall, child: Node, value: tree.Var) -> bool:
    """Whether `call` is `child(value)`."""
    if (syntax.path_of(call.owner), call.name) != (child.path, "forward") or child.hooks:
        return False
    if "forward" not in child.methods:
        return call.operands == (value,)
    # A layer with a `forward` of its own is no longer what calling it would run.
    defaults = (parameter.default for parameter in child.methods["forward"].parameters[1:])
    return not isinstance(call, syntax.LayerCall) and call.operands == (value, *defaults)
