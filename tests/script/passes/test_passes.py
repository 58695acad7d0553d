"""Folding, sizes, strides and devices: what must not change, and before and after."""

import struct
import textwrap

import pytest

from modelconv.model import DType, Storage, Tensor, contiguous_strides
from tests.script.upgrading import program_of, upgraded


def saved(value, dtype=DType.float32, shape=(), device="cpu"):
    letter = {DType.float32: "f", DType.float64: "d", DType.int64: "q"}[dtype]
    storage = Storage.of("a", struct.pack(f"<{letter}", value) * 64)
    return Tensor(storage, dtype, shape, contiguous_strides(shape), device=device)


WEIGHTS = {"w": saved(1.0, shape=(2, 2))}
NUMBERS = [saved(2, DType.int64), saved(1.5), saved(0.7), saved(1.0, shape=(2,))]


def code(body, returns="Tensor"):
    return f"def forward(self, x: Tensor) -> {returns}:\n" + textwrap.indent(body, "  ")


def after(body, returns="Tensor", weights=WEIGHTS):
    return upgraded(code(body, returns), "1.2", NUMBERS, parameters=weights)


SIZE = "n = ops.prim.NumToTensor(torch.size(x, 0))\n"
CPU, GPU, MODULE = 'torch.device("cpu")', 'torch.device("cuda:0")', "ops.prim.device(self.w)"


@pytest.mark.parametrize(
    "body",
    [
        "return torch.view(x, [-1])",
        "return torch.view(torch.mm(x, self.w), [-1])",
        "return torch.relu(torch.t(x))",
        "return torch.sigmoid(torch.mm(x, self.w))",
        "return torch.to(x, dtype=6, layout=0, device=DEVICE, pin_memory=False,"
        " non_blocking=False, copy=False)".replace("DEVICE", CPU),
        "return torch.as_strided(torch.__getitem__([x], torch.dim(x)), [2], [1], 0)",
        "if self.training:\n  torch.relu_(x)\nreturn x",
    ],
)
def test_must_not_change(body):
    assert after(body) == body


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ('if torch.eq("zeros", "circular"):\n  y = torch.neg(x)\nelse:\n  y = x\nreturn y', "x"),
        ("unused = torch.neg(x)\nsame = x\nreturn same", "x"),
        ("if torch.__is__(self.w, None):\n  x = torch.neg(x)\nreturn x", "x"),
        (
            "_0 = torch.mm(x, x)\nif torch.ne(torch.dim(_0), 2):\n  _0 = x\nreturn _0",
            "torch.mm(x, x)",
        ),
        ("return torch.sigmoid(x)", "torch.contiguous(torch.sigmoid(x))"),
        ("return torch.view(torch.sigmoid(x), [-1])", "torch.reshape(torch.sigmoid(x), [-1])"),
        (
            "return torch.as_strided(torch.exp(x), [2], [1], 0)",
            "torch.as_strided(torch.contiguous(torch.exp(x)), [2], [1], 0)",
        ),
        (f"return torch.to(x, {GPU}, 6, False, False)", f"torch.to(x, {MODULE}, 6, False, False)"),
        (f"return torch.to(x, {CPU}, 6, False, False)", f"torch.to(x, {MODULE}, 6, False, False)"),
        ("return torch.cuda(x)", f"torch.to(x, {MODULE})"),
    ],
)
def test_before_and_after(before, expected):
    assert after(before) == f"return {expected}"


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("int(n)", "n_1"),
        ("int(torch.mul_(n, CONSTANTS.c0))", "torch.mul(n_1, 2)"),
        ("int(torch.div(n, CONSTANTS.c0))", "torch.floordiv(n_1, 2)"),
        (
            "int(torch.div(torch.neg(n), CONSTANTS.c0))",
            "torch.Int(torch.div(torch.neg(n_1), 2))",
        ),
        # As a second operand, 1.5 was cast to the size's int64.
        ("int(torch.mul(n, CONSTANTS.c1))", "torch.mul(n_1, 1)"),
        (
            "int(torch.floor(torch.mul(n, torch.detach(CONSTANTS.c1))))",
            "torch.floordiv(torch.mul(n_1, 3), 2)",
        ),
        (
            "int(torch.mul(CONSTANTS.c2, n))",
            "torch.Int(round_to_float32(torch.mul(0.699999988079071, torch.Float(n_1))))",
        ),
    ],
)
def test_sizes_become_numbers(before, expected):
    assert after(f"{SIZE}return {before}", "int") == f"n_1 = torch.size(x, 0)\nreturn {expected}"


def test_a_size_that_is_written_to_stays_a_tensor():
    assert "torch.Int(n)" in after(f"{SIZE}_0 = torch.add_(n, 1, 1)\nreturn int(n)", "int")


def test_lengths_stay_on_the_cpu():
    body = f"""\
_0 = torch.to(torch.sum(torch.to(x, {CPU}, 4, False, False), [0], False), {CPU}, 4, False, False)
_1, _2 = torch.sort(_0, -1, True)
_3, _4 = torch._pack_padded_sequence(x, _1, False)
return _3"""
    assert f"torch.to(x, {MODULE}, 4, False, False), [0], False, dtype=None), {CPU}" in after(body)


def test_in_a_file_from_a_gpu_every_move_to_the_cpu_stays():
    body = f"return torch.to(x, {CPU}, 6, False, False)"
    assert after(body, weights={"w": saved(1.0, device="cuda:0")}) == body


def test_without_weights_the_device_is_the_input_s():
    text = after(f"return torch.zeros([2], dtype=6, layout=0, device={GPU})", weights={})
    assert "device=ops.prim.device(x)" in text


@pytest.mark.parametrize(
    ("operand", "warns"),
    [
        ("torch.add(torch.t(x), x)", True),
        ("torch.constant_pad_nd(x, [-1, 0], 0)", True),
        ("torch.constant_pad_nd(x, [1, 0], 0)", False),
        ("torch.add(torch.t(x), 1)", False),
        ("torch.add(torch.mm(torch.t(x), x), x)", False),
        ("torch.exp(torch.add(torch.t(x), x))", False),
    ],
)
def test_ties_in_a_layout_that_is_not_reproduced_are_reported(operand, warns):
    warnings = program_of(code(f"return torch.argmax({operand}, 1, False)")).warnings
    assert [text.split(": ")[0] for text in warnings] == ["aten::argmax"] * warns


def test_a_size_that_stands_for_a_scalar_is_a_number():
    body = after(f"{SIZE}return torch.mul(x, ops.prim.ImplicitTensorToNum(n))")
    assert "NumToTensor" not in body


def test_a_product_of_sizes_that_is_made_in_place_is_a_number():
    """As einops makes it."""
    half = 'torch.div(n, CONSTANTS.c0, rounding_mode="trunc")'
    body = f"{SIZE}m = torch.mul(torch.mul_(torch.mul({half}, CONSTANTS.c0), {half}), n)"
    source = code(f"{body}\nreturn torch.view(x, [int(m), -1])")
    assert "NumToTensor" not in upgraded(source, "1.12", NUMBERS)


@pytest.mark.parametrize(("release", "is_number"), [("1.12", False), ("1.13", True)])
def test_floor_divide_of_a_size_that_may_be_negative_is_a_number_once_it_floors(release, is_number):
    body = f"{SIZE}m = torch.floor_divide(torch.sub(n, CONSTANTS.c0), CONSTANTS.c0)"
    source = code(f"{body}\nreturn torch.view(x, [int(m), -1])")
    assert ("NumToTensor" not in upgraded(source, release, NUMBERS)) == is_number


def test_changes_are_counted_in_plain_words():
    body = f"_0 = torch.to(x, {GPU}, 4, False, False)\nreturn torch.div(torch.div(_0, 2), 3)"
    assert set(map(str, program_of(code(body)).changes)) >= {
        "integer division kept, 2 places",
        "baked-in device made to follow the module, 1 place",
    }


def test_an_int_that_stands_for_a_float_is_converted():
    assert after("return torch.dim(x)", "float") == "return torch.Float(torch.dim(x))"


def test_a_dtype_that_takes_many_rounds_to_arrive_is_not_ruled_out():
    names = [f"v{number}" for number in range(12)]
    start = "".join(f"{name} = self.w\n" for name in names)
    shift = f"{', '.join(names)} = {', '.join(names[1:])}, x"
    body = f"{start}for i in range(20):\n  {shift}\nreturn torch.div(v0, 2)"
    assert "divide_by_number" in after(body)


@pytest.mark.parametrize(
    ("release", "zero_point", "warns"), [("1.5", 1, True), ("1.5", 2, False), ("1.6", 1, False)]
)
def test_ties_that_rounded_otherwise_are_told(release, zero_point, warns):
    # With a scale of 1 and a zero point of 1, 0.5 gave the integer 2 up to 1.5, and then 1.
    quantized = f"torch.quantize_per_tensor(a, 1., {zero_point}, 13)"
    code = f"def forward(self, a: Tensor) -> Tensor:\n  return torch.dequantize({quantized})"
    assert any("half-way" in text for text in program_of(code, release).warnings) == warns
