"""Takes out of a module what torch.fx left in it: its old text, and a name for every step."""

from __future__ import annotations

from modelconv.decompiler.plan import Plan
from modelconv.script.ir import walk
from modelconv.script.ir.tree import Function, Var

_CODE_GETTER = "__code_getter"
_BOOKKEEPING = ("_code", "_lineno_map", "_prologue_start", "_tracer_cls", "shape_env")


def tidy(plan: Plan) -> None:
    nodes = [node for node in plan.nodes.values() if node.is_from_fx]
    called = plan.methods_called() if nodes else set()
    for node in nodes:
        kept = (x for x in node.methods if x != _CODE_GETTER or (node.path, x) in called)
        node.methods = {name: _unnamed(node.methods[name]) for name in kept}
    used = plan.members_read() | plan.members_set() if nodes else set()
    for node in nodes:
        for name in _BOOKKEEPING:
            if name in node.attributes and (node.path, name) not in used:
                del node.attributes[name], node.attribute_types[name]


def _unnamed(function: Function) -> Function:
    parameters = {parameter.variable.name for parameter in function.parameters}

    def rename(variable: Var) -> Var:
        return variable if variable.name in parameters else Var(f"_.{variable.name}", variable.type)

    return function.having(walk.rename_variables(function.body, rename))
