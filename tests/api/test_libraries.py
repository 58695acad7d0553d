"""`allow_operators`, with a library that this file registers."""

import runpy
import sys
import zipfile

import pytest
import torch
from click.testing import CliRunner
from torch.jit._serialization import load

import modelconv
from modelconv.cli import main
from modelconv.errors import CodeError, OptionError
from modelconv.jit import loading
from tests import cases

pytestmark = pytest.mark.filterwarnings("ignore")

# Two have the names of torch's operators, and one writes to its operand without saying so.
LIBRARY = torch.library.Library("ours", "DEF")
for schema, function in {
    "relu(Tensor self) -> Tensor": lambda x: x - 1,
    "add(int a, int b) -> int": lambda a, b: a * b,
    "bump(Tensor x, *, bool training=True) -> ()": lambda x, training=True: (x.add_(1), None)[1],
    "pair(Tensor[] xs, float by=2.5) -> (Tensor, int)": lambda xs, by=2.5: (xs[0] * by, len(xs)),
}.items():
    name = LIBRARY.define(schema, alias_analysis="CONSERVATIVE")
    LIBRARY.impl(name, function, "CompositeImplicitAutograd")

BODY = """
    y = torch.clone(x)
    before = torch.neg(y)
    ops.ours.bump(y, training=False)
    z, count = ops.ours.pair([ops.ours.relu(y), y])
    return torch.add(torch.mul(z, ops.ours.add(count, ops.ours.add(1, 3))), before)
"""
X = torch.tensor([[-2.0, 4.0]])
EXPECTED = X * 2.5 * 6 - X


def archive(path, body=BODY):
    """A module without members, whose `forward` has this body."""
    declared = (
        "class Model(Module):\n  __parameters__ = []\n  __buffers__ = []\n  training : bool\n"
    )
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("a/version", "10")
        file.writestr("a/byteorder", "little")
        file.writestr("a/constants.pkl", b"\x80\x02).")
        file.writestr("a/data.pkl", b"\x80\x02c__torch__\nModel\n)\x81}(X\x08\0\0\0training\x89ub.")
        code = f"{declared}  def forward(self: __torch__.Model, x: Tensor) -> Tensor:{body}"
        file.writestr("a/code/__torch__.py", code)
    return path


@pytest.fixture
def source(tmp_path):
    return archive(tmp_path / "model.pt")


def test_without_consent_the_refusal_names_the_option(source):
    for allowed in ([], ["other"]):
        with pytest.raises(CodeError, match="--allow-operators ours"):
            modelconv.load(source, allow_operators=allowed)


def test_every_output_calls_the_library_as_torch_does(source, tmp_path):
    assert torch.equal(load(str(source))(X), EXPECTED)
    assert torch.equal(modelconv.load(source, allow_operators=["ours"])(X), EXPECTED)
    for name, to in (("folder", "python"), ("out.ts", "torchscript")):
        report = modelconv.convert(source, tmp_path / name, to=to, allow_operators=["ours"])
        assert any("operators of ours" in note for note in report.notes)
        found = modelconv.verify(source, tmp_path / name, inputs=["1,2"], allow_operators=["ours"])
        assert found.ok and found.ran
    assert torch.equal(runpy.run_path(str(tmp_path / "folder/model.py"))["load"]()(X), EXPECTED)
    assert torch.equal(load(str(tmp_path / "out.ts"))(X), EXPECTED)


IN_FUNCTIONS = """
    y = torch.clone(x)
    before = torch.neg(y)
    _0 = __torch__.bump(y, )
    between = torch.neg(y)
    _1 = __torch__.collect(x, y, )
    return torch.stack([before, between, y])
def bump(x: Tensor) -> Tensor:
  ops.ours.bump(x)
  return torch.neg(x)
def collect(x: Tensor, out: Optional[Tensor]) -> Tensor:
  index = torch.zeros_like(x, dtype=4)
  total = ops.torch_scatter.scatter_sum(x, index, 1, out, None)
  return torch.neg(total)
"""


def test_a_function_whose_result_is_unused_still_writes_through_a_library(tmp_path):
    module = modelconv.load(archive(tmp_path / "model.pt", IN_FUNCTIONS), allow_operators=["ours"])
    assert module(X).tolist() == [[[2, -4]], [[1, -5]], [[1, 5]]]


def test_consent_given_to_install_holds_for_jit_load(source, monkeypatch):
    monkeypatch.setattr(loading, "ALLOWED", {"ours"})
    with open(source.with_name("saved.pt"), "wb") as file:
        modelconv.jit.load(source).save(file)
    assert torch.equal(modelconv.jit.load(file.name)(X), EXPECTED)


@pytest.mark.parametrize(
    ("call", "namespace", "words"),
    [
        ("ops.this.s(x)", "this", "not registered: import its library"),
        ("ops.ours.relu(x, x)", "ours", r"schema does not take \(Tensor, Tensor\)"),
        ('torch.save(x, "a")', "aten", "reaches files"),
        ("ops.c10d.barrier(x)", "c10d", "other processes"),
    ],
)
def test_what_consent_does_not_admit(call, namespace, words, tmp_path):
    source = archive(tmp_path / "model.pt", f"\n    return {call}\n")
    with pytest.raises(CodeError, match=words):
        modelconv.load(source, allow_operators=[namespace])
    assert "this" not in sys.modules


def test_an_operator_is_no_namespace():
    with pytest.raises(OptionError, match="no namespace"):
        modelconv.load(cases.SAMPLES / "old.pb", allow_operators=["ours::relu"])


def test_the_command_imports_what_the_user_names(tmp_path, monkeypatch):
    monkeypatch.setattr(modelconv.jit, "install", lambda: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = "import torch; torch.library.define('theirs::op', '(Tensor x) -> Tensor')"
    (tmp_path / "their_library.py").write_text(code)
    archive("model.pt", "\n    return ops.theirs.op(x)\n")
    command = ["convert", "model.pt", "out.ts", "--allow-operators", "ours,theirs", "--import"]
    failed = CliRunner().invoke(main, [*command, "absent_library"])
    assert failed.exit_code == 1 and "cannot import absent_library" in failed.stderr
    assert CliRunner().invoke(main, [*command, "their_library"]).exit_code == 0


def test_inspect_takes_the_advised_option(source):
    assert "--allow-operators ours" in CliRunner().invoke(main, ["inspect", str(source)]).stderr
    allowed = CliRunner().invoke(main, ["inspect", str(source), "--allow-operators", "ours"])
    assert (allowed.exit_code, allowed.stderr) == (0, "")


def test_the_workers_of_migrate_import_what_the_user_names(tmp_path, monkeypatch):
    monkeypatch.setattr(modelconv.jit, "install", lambda: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    code = "import torch; torch.library.define('third::op', '(Tensor x) -> Tensor')"
    (tmp_path / "third_library.py").write_text(code)
    (tmp_path / "old").mkdir()
    archive("old/model.pt", "\n    return ops.third.op(x)\n")
    command = "migrate old new -j1 --modern --to torchscript"
    assert "--allow-operators third" in CliRunner().invoke(main, command).stderr
    command += " --import third_library --allow-operators third"
    assert "1 converted" in CliRunner().invoke(main, command).stdout
    assert "1 unchanged" in CliRunner().invoke(main, command).stdout
