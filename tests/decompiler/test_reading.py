"""Flat traces as code that reads and behaves as if it were written by hand."""

import inspect

import pytest
import torch
from torch import nn

import modelconv
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")
TRANSFORMER = "architectures/1.2.0/transformer"


def source_of(name, tmp_path):
    modelconv.convert(cases.load(name).source, tmp_path / "out", to="python")
    return (tmp_path / "out/model.py").read_text(encoding="utf-8")


def test_each_submodule_gives_what_the_authors_gave():
    case, sums = cases.load(TRANSFORMER), {}
    model = modelconv.load(case.source)
    for name, module in list(model.named_modules())[1:]:
        module.register_forward_hook(
            lambda _, __, y, name=name: sums.update({name: y.abs().sum().item()})
        )
    model(*case.calls[0].args)
    assert sums == pytest.approx(case.facts["inner"], rel=1e-4)


def test_a_transformer_has_its_formulas_and_loops_back(tmp_path):
    source = source_of(TRANSFORMER, tmp_path)
    for text in ("F.gelu(", "nn.LayerNorm(8", "for _ in range(3)", "for layer in self.layers:"):
        assert text in source
    assert source.count(".view(batch, length, heads, head_size)") == 3


def test_the_docs_show_the_block_as_it_is_generated(tmp_path):
    docs = (cases.SAMPLES.parent / "docs/python.md").read_text(encoding="utf-8")
    shown = docs.partition("```python\nclass ")[2].partition("```")[0]
    assert len(shown) > 500
    assert shown in source_of(TRANSFORMER, tmp_path)


def test_an_unrolled_recurrence_is_a_loop_of_cells():
    model = modelconv.load(cases.load("architectures/1.2.0/unrolled").source)
    assert [type(child) for child in model.children()] == [nn.LSTMCell, nn.GRUCell]
    source = inspect.getsource(model.forward)
    assert "for t in range(1, 6):" in source
    assert source.count("self.gru(") == 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_trace_can_be_cast(dtype):
    call = (case := cases.load(TRANSFORMER)).calls[0]
    result = modelconv.load(case.source).to(dtype)(call.args[0].to(dtype))
    assert result.dtype == dtype
    torch.testing.assert_close(result.float(), call.result, atol=0.25, rtol=0)


@pytest.mark.parametrize(
    "capture",
    [torch.fx.symbolic_trace, lambda x: torch.compile(x, backend="eager", fullgraph=True)],
)
def test_fx_and_compile_take_it(capture):
    call = (case := cases.load(TRANSFORMER)).calls[0]
    case.check_result(capture(modelconv.load(case.source))(*call.args), call.result)
