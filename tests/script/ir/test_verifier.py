import pytest

from modelconv.model import Module
from modelconv.script.ir import tree, types, walk
from modelconv.script.operators import build
from modelconv.writers.torchscript.printer import Printer
from tests.script.ir.verifier import verify

X, Y = tree.Var("x", types.TENSOR), tree.Var("y", types.TENSOR)
GO = build.expression(True)


def program(*body):
    forward = tree.Function("forward", (tree.Parameter(X),), types.TENSOR, body)
    return tree.Program({(): tree.ModuleCode(Module(), {}, {"forward": forward})})


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ([tree.Return(Y)], "before it is assigned"),
        ([tree.If(GO, (tree.Assign(Y, X),), ()), tree.Return(Y)], "before it is assigned"),
        ([tree.While(GO, (tree.Assign(Y, X),)), tree.Return(Y)], "before it is assigned"),
        ([tree.Return(tree.Var("x", types.Type(types.Kind.VARIABLE)))], "no type"),
        ([tree.Return(build.old("relu", X))], "not resolved"),
    ],
)
def test_faults_are_found(body, fault):
    with pytest.raises(AssertionError, match=fault):
        verify(program(*body), is_upgraded=True)


@pytest.mark.parametrize("visit", [walk.children, walk.expressions, Printer({}).expression])
def test_an_unknown_node_is_an_error(visit):
    with pytest.raises(AssertionError, match="unreachable"):
        visit(object())
