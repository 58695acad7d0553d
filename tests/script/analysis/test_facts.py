"""Rules leave a helper out on the strength of a fact, so no fact may be wrong."""

import math

import pytest
import torch
import torch.nn.functional as F

from modelconv import script
from modelconv.readers import open_model
from modelconv.runtime.tensors import TensorBuilder
from modelconv.script.ir import tree, types, walk
from tests import cases

DTYPES = {0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64}
DTYPES |= {5: torch.float16, 6: torch.float32, 7: torch.float64, 11: torch.bool}


class Interpreter:
    """Runs code without control flow, and holds each value against its facts."""

    def __init__(self, program):
        self.program = program
        self.tensors = TensorBuilder()
        self.helpers = {"math": math, "torch": torch, "F": F, "Tensor": torch.Tensor}
        self.helpers["Number"] = float
        for helper in program.helpers.values():
            exec(helper.source, self.helpers)
        self.checked = 0

    def call(self, path, name, arguments):
        function = self.program.modules[path].methods[name]
        names = [parameter.variable.name for parameter in function.parameters]
        values = dict(zip(names, arguments, strict=True))
        for statement in function.body:
            result = self.value(statement.value, values)
            targets = [target.name for target in walk.targets(statement)]
            several = isinstance(statement, tree.Unpack)
            values.update(zip(targets, result if several else [result], strict=False))
        return result

    def value(self, node, values):
        operands = [self.value(child, values) for child in walk.children(node)]
        match node:
            case tree.Var():
                return self.checked_value(values[node.name], node)
            case tree.Const():
                return DTYPES[node.value] if node.type == types.DTYPE else node.value
            case tree.TensorConstant():
                return self.tensors.tensor(self.program.constants[node.index])
            case tree.GetAttr() if node.type == types.TENSOR:
                module = self.program.modules[node.owner.type.names].module
                return self.tensors.tensor({**module.parameters, **module.buffers}[node.name])
            case tree.TupleItem():
                return operands[0][node.index]
            case tree.Cast():
                return operands[0]
            case tree.HelperCall():
                return self.helpers[node.name](*operands)
            case tree.MethodCall():
                return self.call(node.owner.type.names, node.name, operands[1:])
            case tree.Call():
                return self.operator(node, operands)
        return operands

    def operator(self, call, operands):
        if call.schema.name == "prim::dtype":
            return operands[0].dtype
        namespace, name = call.schema.name.split("::")
        packet = getattr(getattr(torch.ops, namespace), name)
        given = [a for a, x in zip(call.schema.arguments, call.operands, strict=True) if x]
        named = {argument.name: value for argument, value in zip(given, operands, strict=True)}
        return getattr(packet, call.schema.overload or "default")(**named)

    def checked_value(self, value, variable):
        if isinstance(value, torch.Tensor):
            facts = variable.type.facts
            assert str(value.dtype)[6:] in {dtype.name for dtype in facts.dtypes}, variable
            assert facts.rank in (None, value.dim()), variable
            assert value.dim() > 0 or not facts.has_dims, variable
            steps = [s for s, n in zip(value.stride(), value.shape, strict=True) if s and n > 1]
            assert not facts.unpermuted or steps == sorted(steps, reverse=True), variable
            self.checked += 1
        return value


def permuted(value):
    if not isinstance(value, torch.Tensor) or value.dim() < 2:
        return value
    return value.movedim(1, -1).contiguous().movedim(-1, 1)


def check_facts(case):
    with open_model(case.source) as model, torch.no_grad():
        interpreter = Interpreter(script.upgrade(model))
        arguments = case.calls[0].args
        interpreter.call((), "forward", arguments)
        try:
            interpreter.call((), "forward", list(map(permuted, case.calls[0].args)))
        except RuntimeError as error:
            assert "view size is not compatible" in str(error)  # as it was not then
    return interpreter.checked


@pytest.mark.filterwarnings("ignore")
@cases.each("models", "later", where=lambda case: case.traced)
def test_facts_hold_at_run_time(case):
    assert check_facts(case) > 0


@cases.each("models", where=lambda case: case.name.endswith(("residual", "unet", "gru")))
def test_a_float_network_needs_no_helper(case):
    with open_model(case.source) as model:
        assert not script.upgrade(model).helpers
