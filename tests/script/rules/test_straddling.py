"""A file whose releases differ on a call is refused, and only such a file."""

from dataclasses import replace

import pytest

from modelconv import script
from modelconv.errors import CodeError
from tests.script.upgrading import model_of, program_of, upgraded


def _code(result):
    head = "def forward(self, a: Tensor, b: Tensor, size: List[int]) -> None:"
    return f"{head}\n  print({result})\n  return None"


@pytest.mark.parametrize(
    ("releases", "call", "earlier"),
    [
        ("1.12-2.0", "torch.floor_divide(a, b)", "towards zero, for 1.12)"),
        ("1.6-1.8", "torch.remainder(a, 2.5)", "integer tensor, for 1.6 to 1.7)"),
        ("1.6-2.0", "torch.randperm(3)", "default dtype, for 1.6 to 1.8)"),
        ("1.9-1.11", "torch.upsample_bilinear2d(a, [1, 4], False)", "first element, for 1.9)"),
        ("1.9-1.11", "torch.cosine_similarity(a, b)", "norms, for 1.9)"),
        ("1.3-1.4", "torch.arange(3)", "default dtype, for 1.3)"),
    ],
)
def test_the_refusal_says_what_differs_and_what_settles_it(releases, call, earlier):
    with pytest.raises(CodeError, match="--written-by") as caught:
        program_of(_code(call), releases)
    assert earlier in caught.value.cause
    for release in releases.split("-"):
        assert not program_of(_code(call), release).warnings


def test_the_last_loader_decides_even_against_every_possible_release():
    model = model_of(_code("torch.cosine_similarity(a, b)"), "1.9-1.11")
    program = script.upgrade(replace(model, follows_last_loader=True))
    assert not program.changes and "last loader" in program.warnings[0]


@pytest.mark.parametrize(
    ("releases", "call"),
    [
        ("1.3-1.4", "torch.relu(a)"),
        ("1.9-1.12", "torch.floor_divide(a, b)"),
        ("1.8-1.11", "torch.remainder(a, 2.5)"),
        ("1.6-2.0", "torch.clamp(a, 0.5, None)"),
        ("1.6-2.0", "torch.upsample_bilinear2d(a, size, False)"),
        ("1.6-2.0", "torch.nll_loss(a, b)"),
        ("1.6-2.0", "torch.upsample_bicubic2d(a, None, False, [2., 2.])"),
    ],
)
def test_nothing_is_said_where_the_answer_is_the_same(releases, call):
    assert not program_of(_code(call), releases).warnings


@pytest.mark.parametrize(
    ("releases", "call", "restated"),
    [
        ("1.12-2.0", "torch.stft(a, 8)", "pairs_unless("),
        ("1.6-2.0", "torch.rfft(a, 1)", "old_rfft("),
        ("1.6-2.15", "torch.masked_select(a, b)", "torch.to(b, 11)"),
    ],
)
def test_a_call_that_only_earlier_releases_took_is_restated_quietly(releases, call, restated):
    assert restated in upgraded(_code(call), releases)
    assert not program_of(_code(call), releases).warnings
