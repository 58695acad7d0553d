"""What must hold of a plan between any two passes of the decompiler."""

from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.script.ir import tree, walk
from tests.script.ir.verifier import verify_function


def verified_after(step):
    """The pass, followed by a check of each method that it has changed or made."""

    def run(plan):
        before = {id(function): function for function in plan.functions()}
        step.run(plan)
        try:
            for function in plan.functions():
                if id(function) not in before:
                    verify_function(_with_last_rounds(function), (tree.Return, tree.Raise))
                    assert not walk.reads(function.body)[syntax.IGNORED], "`_` is read"
            for expr in plan.expressions():
                _verify_reference(plan, expr)
        except AssertionError as error:
            raise AssertionError(f"after the pass '{step.name}': {error}") from error

    return step._replace(run=run)


def _with_last_rounds(function):
    """A loop that was rolled always runs, so what it assigns may be read after it."""
    body = []
    for statement in function.body:
        body.append(statement)
        if isinstance(statement, tree.For) and not any(walk.variables(statement.count)):
            target = statement.target
            body += [tree.Assign(target, tree.Uninitialized(target.type)), *statement.body]
    return replace(function, body=tuple(body))


def _verify_reference(plan, expr):
    """A pass may break a method that it leaves alone, by removing what that refers to."""
    if not isinstance(expr, tree.MethodCall | tree.GetAttr):
        return
    if (node := plan.nodes.get(syntax.path_of(expr.owner))) is None:
        assert syntax.path_of(expr.owner) is None, f"{expr.owner} is no module"
    elif isinstance(expr, tree.GetAttr):
        tables = node.tensors, node.attributes, node.attribute_types, ("training",)
        assert node.layer or any(expr.name in x for x in tables), f"{expr} is no member"
    elif isinstance(expr, syntax.Element):
        assert node.container in ("ModuleList", "Sequential"), f"{node.path} is no list"
    elif isinstance(expr, syntax.LayerCall) or expr.name not in node.methods:
        is_inherited = node.container == "Sequential" or (
            node.layer and (type(expr) is syntax.LayerCall or node.layer.name == "Identity")
        )
        assert expr.name == "forward" and is_inherited, f"{node.path} has no {expr.name}"
    else:
        count = len(node.methods[expr.name].parameters)
        assert count == len(expr.operands), f"{expr.name} of {node.path} takes {count} operands"
