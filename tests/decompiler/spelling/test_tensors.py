"""Every public spelling must reach the operator that it stands for, with the same arguments."""

import copy
import math
import warnings
from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from modelconv.decompiler.emit.data import Data
from modelconv.decompiler.emit.expressions import Expressions
from modelconv.decompiler.emit.names import Names
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.spelling.tensors import _CHOICES
from modelconv.model import DType, Module
from modelconv.script.ir import tree, types
from modelconv.script.ir.types import Kind
from modelconv.script.operators.records import record_lines
from modelconv.script.operators.schemas import today_schemas
from tests.cases import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

ENUMS = {
    Kind.DTYPE: (7, torch.float64),
    Kind.LAYOUT: (0, torch.strided),
    Kind.MEMORY_FORMAT: (2, torch.channels_last),
    Kind.DEVICE: ("cpu", torch.device("cpu")),
}


def printed(expr):
    plan = Plan(tree.Program({(): tree.ModuleCode(Module(), {}, {})}))
    names = Names(plan)
    return Expressions(Data(plan, names), plan.root).expr(expr).text


def evaluated(text, variables):
    scope = {"torch": torch, "F": F, "nn": torch.nn, "math": math, "warnings": warnings}
    return eval(text, scope, dict(variables))


def operator_of(schema):
    namespace, _, name = schema.name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), schema.overload or "default")


def is_installed(schema):
    """The table lists overloads that the oldest supported torch does not have yet."""
    try:
        operator_of(schema)
    except AttributeError:
        return False
    return True


class Operands:
    """A call of `schema` with these values, as a tree and as arguments of the operator itself."""

    def __init__(self, schema, values):
        self.schema = schema
        self.variables, self.keywords = {}, {}
        operands = []
        for argument in schema.arguments:
            if argument.name in values:
                expr, self.keywords[argument.name] = self._both(
                    values[argument.name], argument.type
                )
            operands.append(expr if argument.name in values else None)
        self.text = printed(tree.Call(schema, tuple(operands), schema.returns))

    def _both(self, value, kind):
        kind = types.required(kind)
        if isinstance(value, torch.Tensor):
            name = f"t{len(self.variables)}"
            self.variables[name] = value
            return tree.Var(name, types.TENSOR), value
        if isinstance(value, list):
            pairs = [self._both(item, kind.args[0]) for item in value]
            listed = types.list_of(pairs[0][0].type if pairs else kind.args[0])
            return tree.MakeList(tuple(p[0] for p in pairs), listed), [p[1] for p in pairs]
        if kind.kind in ENUMS and value is not None:
            return tree.Const(ENUMS[kind.kind][0], kind), ENUMS[kind.kind][1]
        by_class = {bool: types.BOOL, int: types.INT, float: types.FLOAT, str: types.STR}
        return tree.Const(value, by_class.get(type(value), types.NONE)), value

    def public(self):
        result = evaluated(self.text, self.variables)
        # The operator itself gives a dtype as its code.
        return (
            DType[str(result).removeprefix("torch.")].code
            if isinstance(result, torch.dtype)
            else result
        )

    def direct(self):
        return operator_of(self.schema)(**self.keywords)


class Reached(BaseException):
    pass


class FirstOperator(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        names = [argument.name for argument in func._schema.arguments]
        raise Reached(func, {**dict(zip(names, args, strict=False)), **(kwargs or {})})


def reached(run):
    """The first operator that `run` dispatches to, and its arguments; tensors by identity."""

    def plain(value):
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return id(value) if isinstance(value, torch.Tensor) and value.dim() else repr(value)

    try:
        with FirstOperator():
            run()
    except Reached as stop:
        operator, arguments = stop.args
        # Python fills these in where the operator takes None for the same.
        usual = {"layout": torch.strided, "device": torch.device("cpu"), "pin_memory": False}
        given = {k: v for k, v in arguments.items() if k not in usual or v != usual[k]}
        return str(operator), {name: plain(value) for name, value in given.items()}
    return None


def invented(argument, index):
    """A value of the argument's type that is not its default, and unlike its neighbours'."""
    kind = types.required(argument.type)
    if kind.kind is Kind.LIST:
        count = argument.size or 2
        is_tensors = types.required(kind.args[0]) == types.TENSOR
        if kind.args[0].kind is Kind.FLOAT:
            return [index + n + 1.5 for n in range(count)]
        if kind.args[0].kind is not Kind.INT and not is_tensors:
            return None
        return [rand(2, 3, 4, 5) if is_tensors else index + n + 2 for n in range(count)]
    if argument.name in _CHOICES:
        return 2
    if argument.name == "pin_memory":
        return False
    return {
        Kind.TENSOR: rand(2, 3, 4, 5),
        Kind.INT: index + 2,
        Kind.FLOAT: 1 / (index + 3),
        Kind.NUMBER: index + 3,
        Kind.BOOL: not argument.default,
        Kind.STR: "text",
        **dict.fromkeys(ENUMS, True),
    }.get(kind.kind)


def rand(*shape):
    return torch.rand(shape, generator=GENERATOR)


GENERATOR = torch.Generator().manual_seed(0)
SCALAR, INTS, CLASSES = torch.tensor(2.5), torch.tensor([[5, -3], [0, 9]]), torch.tensor([2, 0, 1])
SIGNAL, VOLUME = rand(2, 3, 7), rand(1, 2, 9, 9, 9)
# Valid values, where a spelling goes through other operators and so its result must be compared.
VALID = {
    "sparse_coo_tensor": {"indices": CLASSES[None], "values": rand(3), "size": [4]},
    "sparse_csr_tensor": {
        "crow_indices": torch.tensor([0, 1]),
        "col_indices": torch.tensor([1]),
        "values": rand(1),
        "size": [1, 2],
    },
    "sparse_csc_tensor": {
        "ccol_indices": torch.tensor([0, 1]),
        "row_indices": torch.tensor([1]),
        "values": rand(1),
        "size": [2, 1],
    },
    "affine_grid_generator": {"theta": rand(1, 2, 3), "size": [1, 1, 3, 4]},
    "_convolution": {
        "input": rand(1, 2, 9, 9),
        "weight": rand(2, 2, 1, 1),
        "bias": rand(2),
        "padding": [0, 1],
        "output_padding": [1, 0],
        "groups": 1,
    },
    "embedding": {"weight": rand(9, 2), "indices": CLASSES},
    "group_norm": {"weight": rand(3), "bias": rand(3)},
    "layer_norm": {"normalized_shape": [5], "weight": rand(5), "bias": rand(5)},
    "linalg_matrix_rank": {"self": rand(3, 3)},
    "multi_margin_loss": {"self": rand(3, 4), "target": CLASSES, "p": 2, "weight": rand(4)},
    "nll_loss": {"self": rand(3, 4), "target": CLASSES, "weight": rand(4), "ignore_index": 0},
    "nll_loss2d": {"target": torch.ones(2, 4, 5, dtype=torch.int64), "weight": rand(3)},
    "reflection_pad2d": {"padding": [1, 2, 3, 0]},
    "size": {"dim": 1},
    "stride": {"dim": 1},
    **{name: {"a": SCALAR} for name in ("Bool", "Float", "Int")},
    **{
        name: {"self": INTS} for name in ("bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor")
    },
    **{f"{kind}Implicit": {"a": torch.tensor(2)} for kind in ("Int", "Float", "Scalar")},
    **{name: {"rounding_mode": "floor"} for name in ("div", "div_")},
    **{name: {"max_val": 9} for name in ("hardtanh", "hardtanh_")},
    **{f"conv{n}d": {"padding": "same", "stride": [1] * n} for n in (1, 2, 3)},
    **{name: {"dim": [1]} for name in ("all", "any", "norm", "std", "std_mean", "var", "var_mean")},
    **{
        name: {"self": SIGNAL}
        for name in (
            "reflection_pad1d",
            "replication_pad1d",
            "upsample_linear1d",
            "upsample_nearest1d",
        )
    },
    **{
        name: {"self": VOLUME}
        for name in (
            "reflection_pad3d",
            "replication_pad3d",
            "upsample_nearest3d",
            "upsample_trilinear3d",
        )
    },
}
VALID |= {f"bitwise_{x}.Tensor": {"self": INTS, "other": INTS.t()} for x in ("and", "or", "xor")}
VALID |= {name: {"rounding_mode": "floor"} for name in ("divide", "divide_")}
VALID["_upsample_nearest_exact1d"] = {"self": SIGNAL}
VALID["_upsample_nearest_exact3d"] = {"self": VOLUME}
VALID["stft.center"] = {"self": rand(40), "n_fft": 8, "pad_mode": "constant"}
VALID |= {
    f"{name.removeprefix('aten::')}.vec": {
        "input": rand(2, 3, *[5] * axes),
        "output_size": None,
        "scale_factors": [1.5 + axis for axis in range(axes)],
    }
    for name in record_lines()
    for axes in (1, 2, 3)
    if "upsample" in name and f"{axes}d" in name
}


def spelled_schemas():
    for name in record_lines():
        for schema in today_schemas(name):
            is_out = any(a.mutated and a.keyword_only for a in schema.arguments)
            kinds = [schema.returns, *(argument.type for argument in schema.arguments)]
            # These are methods of a list, whose items happen to be tensors.
            if title(schema) in ("count.Tensor", "index.list_Tensor", "remove.Tensor"):
                continue
            if not is_installed(schema):
                continue
            # Called through torch.ops, these can crash torch.
            if title(schema).startswith("to.prim_"):
                continue
            # These need autograd, and have a test of their own.
            if name in ("aten::backward", "aten::grad", "aten::retain_grad"):
                continue
            if name.startswith("aten::") and not is_out and types.TENSOR in kinds:
                yield schema


def title(schema):
    return f"{schema.name.removeprefix('aten::')}.{schema.overload}".rstrip(".")


def invented_calls(schema):
    """One with the required arguments alone, and one for each optional argument in turn."""
    values = {a.name: invented(a, index) for index, a in enumerate(schema.arguments)}
    valid = VALID.get(title(schema)) or VALID.get(title(schema).partition(".")[0], {})
    values |= {k: v for k, v in valid.items() if v is None or type(values.get(k)) is type(v)}
    required = {a.name: values[a.name] for a in schema.arguments if not a.has_default}
    if any(value is None and name not in valid for name, value in required.items()):
        return
    yield Operands(schema, required)
    for name, value in values.items():
        if name not in required and value is not None:
            yield Operands(schema, {**required, name: value})


def outcome(run, call):
    """What `run` returns on tensors that it may change, which are put back afterwards."""
    originals = {name: tensor.clone() for name, tensor in call.variables.items()}
    try:
        result = run()
        # These cannot be copied.
        if getattr(result, "layout", None) in (torch.sparse_csr, torch.sparse_csc):
            return str(result.layout), result.to_dense()
        return copy.deepcopy(result)
    finally:
        for name, tensor in originals.items():
            call.variables[name].copy_(tensor)


def compare(call):
    """True if both forms do the same, and None if the invented arguments do not show it."""
    with suppress(Exception):
        if (expected := reached(call.direct)) and reached(call.public) == expected:
            return True
    try:
        expected = outcome(call.direct, call)
    except (IndexError, RuntimeError, ValueError):
        # The values may be wrong for both forms, but Python must know the names and the types.
        with suppress(IndexError, RuntimeError, ValueError, AssertionError):
            outcome(call.public, call)
        return None
    assert_same(outcome(call.public, call), expected, call.text)
    return True


def test_each_spelling_does_what_its_operator_does():
    compared, unproven = 0, set()
    with torch.inference_mode():
        for schema in spelled_schemas():
            calls = [call for call in invented_calls(schema) if "torch.ops." not in call.text]
            results = [compare(call) for call in calls if schema.name != "aten::cuda"]
            compared += results.count(True)
            if results and True not in results:
                unproven.add(title(schema))
    assert compared > 1000
    assert not unproven


def call_of(name, overload="", **values):
    return Operands(next(x for x in today_schemas(name) if x.overload == overload), values)


def test_gradients_are_spelled_with_autograd():
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    call = call_of("aten::grad", outputs=[(x * x).sum()], inputs=[x], create_graph=True)
    assert "torch.autograd.grad" in call.text
    (gradient,) = call.public()
    assert gradient.tolist() == [2, 4] and gradient.requires_grad
    call_of("aten::backward", self=x * x, gradient=torch.tensor([1.0, 3.0])).public()
    assert x.grad.tolist() == [2, 12]


def test_equal_items_of_a_list_of_any_length_stay_apart():
    assert compare(call_of("aten::roll", self=rand(3, 4), shifts=[1, 1], dims=[0, 1]))
    assert compare(call_of("aten::fft_fftn", self=rand(3, 4), s=[2, 2]))


def test_every_admitted_overload_can_be_reached_through_torch_ops():
    names = (name for name in record_lines() if name.startswith(("aten::", "prim::")))
    schemas = [x for name in names for x in today_schemas(name) if is_installed(x)]
    assert len(schemas) > 2000
    assert [x for x in schemas if not isinstance(operator_of(x), torch._ops.OpOverload)] == []


def test_a_private_name_survives_in_a_class():
    text = call_of("aten::__interpolate", input=rand(1, 1, 2), size=4).text
    scope = {"torch": torch, "t0": rand(1, 1, 2)}
    exec(f"class Model:\n    result = {text}", scope)
    assert scope["Model"].result.shape == (1, 1, 4)
