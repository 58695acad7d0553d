"""What is run: a method, on real data or on inputs that the search finds."""

import numpy as np
import pytest
import torch

import modelconv
from modelconv import script
from modelconv.errors import OptionError, UnsupportedError
from modelconv.runtime.examples import Question, examples
from modelconv.verification.original import Original
from tests import cases
from tests.runtime.models import forward, recent_torch, write
from tests.script.upgrading import model_of

NO_FORWARD = cases.load("callers/1.12.1/no_forward")
TWO = script.upgrade(forward("x: Tensor, n: int", "return torch.mul(x, n)"))
X = np.arange(6, dtype=">f4").reshape(2, 3)


def exported(path):
    return torch.export.load(path).module()


@recent_torch
def test_export_finds_the_one_image_size_and_keeps_the_batch_dynamic(tmp_path):
    case = cases.load("fixed-sizes/1.2.0/image_size_from_width")
    report = modelconv.convert(case.source, tmp_path / "out.pt2")
    assert "--input batch=2,3,48,48:float32 and kept these axes dynamic: batch" in report.notes[0]
    case.check_calls(exported(tmp_path / "out.pt2"))


@recent_torch
def test_an_axis_that_a_graph_cannot_keep_dynamic_is_fixed(tmp_path):
    lines = ("parts = torch.split(x, 1, 1)", "return torch.add(x, torch.len(parts))")
    written = write(forward("x: Tensor", *lines), tmp_path / "out.pt2", "export")
    assert "--input batch=2,16:float32 " in written.notes[0]
    assert exported(tmp_path / "out.pt2")(torch.zeros(5, 16)).tolist() == [[16] * 16] * 5


def test_running_finds_what_shapes_alone_cannot():
    model = forward("x: Tensor", "return torch.cross(x, x, 1)")
    assert str(Original(model, Question()).outcome.example) == "float32[1, 3]"


def test_a_search_in_vain_says_what_it_tried():
    model = forward("x: Tensor", "return torch.view(torch.sum(x), [2])")
    with pytest.raises(
        OptionError, match=r"(?s)none of \d+ inputs.*furthest on --input.*code shows"
    ):
        Original(model, Question())
    with pytest.raises(OptionError, match="no value can be made up for 'text'"):
        Original(forward("text: str", "return text", returns="str"), Question())


@recent_torch
def test_a_method_is_exported_and_verified(tmp_path):
    source, call = NO_FORWARD.source, next(x for x in NO_FORWARD.calls if x.method == "decode")
    modelconv.convert(source, tmp_path / "out.pt2", method="decode", inputs=["n,2"])
    NO_FORWARD.check_result(exported(tmp_path / "out.pt2")(*call.args), call.result)
    for to in ("python", "torchscript"):
        modelconv.convert(source, tmp_path / to, to=to)
    for name in ("out.pt2", "python", "torchscript"):
        assert modelconv.verify(source, tmp_path / name, method="decode", inputs=["n,2"]).ok


def test_a_method_may_call_forward():
    model = model_of("""
        def forward(self, x: Tensor) -> Tensor:
          return torch.add(x, 1)
        def twice(self, x: Tensor) -> Tensor:
          return self.forward(self.forward(x))
    """)
    assert Original(model, Question((), (torch.zeros(1),), "twice")).outcome.result.item() == 2


def test_without_a_method_the_others_are_listed(tmp_path):
    with pytest.raises(UnsupportedError, match="--method: decode, encode"):
        modelconv.convert(NO_FORWARD.source, tmp_path / "out.pt2")
    with pytest.raises(OptionError, match="--method has no meaning for state-dict"):
        modelconv.convert(NO_FORWARD.source, tmp_path / "out.pt", method="decode")


@pytest.mark.parametrize(
    ("name", "save", "rest"),
    [
        ("a.npy", lambda path: np.save(path, X), ["4"]),
        ("a.npz", lambda path: np.savez(path, n=4, x=X), []),
        ("a.npz", lambda path: np.savez(path, X, 4), []),
        ("a.pt", lambda path: torch.save((torch.tensor(X.tolist()), 4), path), []),
        ("a.pt", lambda path: torch.save(torch.tensor(X.tolist()), path), ["4"]),
    ],
)
def test_real_data(name, save, rest, tmp_path):
    save(tmp_path / name)
    x, n = examples(TWO, [str(tmp_path / name), *rest], None)[0][0].arguments()
    assert (x.dtype, x.tolist(), n, type(n)) == (torch.float32, X.tolist(), 4, int)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("a.npy", lambda path: None, "cannot read it"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "no plain data"),
        ("a.pt", lambda path: torch.save(torch.nn.ReLU(), path), "no plain data"),
        ("a.npz", lambda path: np.savez(path, a=X, b=X), "the parameters are 'x', 'n'"),
    ],
)
def test_data_that_is_refused(name, save, message, tmp_path):
    save(tmp_path / name)
    with pytest.raises(OptionError, match=message):
        examples(TWO, [str(tmp_path / name)], None)
