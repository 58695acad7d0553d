"""What each rule must leave alone, and what it makes of the rest. The rows are in tables/."""

import re
import struct
from pathlib import Path

import pytest

from modelconv.errors import CodeError
from modelconv.model import DType, Storage, Tensor, contiguous_strides
from modelconv.script.rules.engine import all_rules
from tests.script.rules.firing import rules_fired
from tests.script.upgrading import model_of, program_of, upgraded

_ROW = re.compile(r"^(\d\.\d+) +(keep|from|warn) (.*)(?:\n +(?:to|of) (.*))?", re.MULTILINE)


def _zeros(dtype, *shape):
    return Tensor(Storage.of("zeros", bytes(64)), dtype, shape, contiguous_strides(shape))


_KNOWN = {
    "buffers": {
        "matrix": _zeros(DType.float32, 2, 2),
        "ints": _zeros(DType.int64, 2),
        "flags": _zeros(DType.bool, 2),
    },
    "constants": [Tensor(Storage.of("two", struct.pack("<q", 2)), DType.int64, (), ())],
}


def _code(snippet):
    """`a`, `b` and `c` are any tensors, `n` is an int and `r` a float."""
    *steps, result = snippet.split("; ")
    head = "def forward(self, a: Tensor, b: Tensor, c: Tensor, n: int, r: float) -> None:"
    return "\n  ".join([head, *steps, f"print({result})", "return None"])


def _rows(kind):
    return [
        (name, release, before, after)
        for path in sorted(Path(__file__).with_name("tables").glob("*.txt"))
        for name, text in re.findall(r"^\[(\w+)\]\n(.*?)(?=^\[|\Z)", path.read_text(), re.M | re.S)
        for release, found, before, after in _ROW.findall(text)
        if found == kind
    ]


def _each(kind):
    rows = _rows(kind)
    ids = [row[0] for row in rows]
    return pytest.mark.parametrize(("rule", "release", "before", "after"), rows, ids=ids)


@_each("keep")
def test_must_not_change(rule, release, before, after):
    assert rule not in rules_fired(model_of(_code(before), release, **_KNOWN))


@_each("from")
def test_before_and_after(rule, release, before, after):
    assert rule in rules_fired(model_of(_code(before), release, **_KNOWN))
    *steps, result, _ = upgraded(_code(before), release, **_KNOWN).splitlines()
    text = "; ".join([*steps, result.removeprefix("print(").removesuffix(")")])
    assert re.sub(r"\b_\d+\b", "_", text) == after


@_each("warn")
def test_warning(rule, release, before, after):
    assert rule in rules_fired(model_of(_code(before), release, **_KNOWN))
    (warning,) = program_of(_code(before), release, **_KNOWN).warnings
    assert re.match(after, warning)


def test_every_rule_is_in_both_tables():
    names = {rule.name for rule in all_rules()}
    assert len(names) == len(all_rules())
    assert {row[0] for row in _rows("keep")} == names
    assert {row[0] for row in _rows("from") + _rows("warn")} == names - {"mkldnn_layout"}


def test_the_mkldnn_layout_is_refused():
    with pytest.raises(CodeError, match="MKL-DNN"):
        program_of(_code("torch.empty([2], layout=2)"), "1.2")
