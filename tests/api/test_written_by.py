import io
import struct
import zipfile

import pytest
import torch
from click.testing import CliRunner

import modelconv
from modelconv.api.prepare import open_source
from modelconv.cli import main
from modelconv.errors import CodeError, OptionError
from modelconv.releases import Releases
from tests.migration.stores import JOURNAL, MODEL, SAMPLES, fill, outputs_in, run, statuses

LATER = min((SAMPLES / "hidden-weights/1.12.1").glob("*.pt"))
OF_1_4 = min((SAMPLES / "later/1.4.0").glob("*.pt"))


def without_signs():
    """An archive that 1.3 or 1.4 may have written."""
    for path in sorted((SAMPLES / "later/1.4.0").glob("*.pt")):
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
            for name in old.namelist():
                if not name.endswith(".debug_pkl"):
                    new.writestr(name, old.read(name))
        if read(io.BytesIO(data.getvalue())).releases == Releases.of("1.3-1.4"):
            return data.getvalue()


def read(source, written_by=None):
    with open_source(source, written_by=written_by) as opened:
        return opened.model


@pytest.mark.parametrize("release", ["1.12", "1.12.1", "1.12.1+cpu"])
def test_it_narrows_the_range(release):
    model = read(LATER, release)
    assert model.releases == Releases.of("1.12") and model.warnings == read(LATER).warnings


def test_a_doubt_that_does_not_matter_is_not_told():
    assert not modelconv.inspect(io.BytesIO(without_signs())).warnings


def unsigned(tmp_path, body):
    """A file that any of 1.8 to 2.0 may have written: a plain tensor `table`, and `body`."""
    code = f"""class M(Module):
  __parameters__ = []
  __buffers__ = []
  training : bool
  _is_full_backward_hook : Optional[bool]
  table : {"Optional[Tensor]" if body else "Tensor"}
  def forward(self: __torch__.M, x: Tensor) -> Tensor:
    return {body or "torch.add(x, self.table)"}
"""
    root = "c__torch__\nM\n)\x81}(X\x08\0\0\0training\x89X\x16\0\0\0_is_full_backward_hookN"
    table = (
        "X\x05\0\0\0tablectorch._utils\n_rebuild_tensor_v2\n((X\x07\0\0\0storagectorch\n"
        "FloatStorage\nX\x01\0\0\x000X\x03\0\0\0cpuK\x01tQK\0(K\x01t(K\x01t\x89"
        "ccollections\nOrderedDict\n)RtR"
    )
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/version", "3\n")
        archive.writestr("m/code/__torch__.py", code)
        archive.writestr("m/data.pkl", f"\x80\x02{root}{table}ub.".encode("latin-1"))
        archive.writestr("m/data/0", struct.pack("<f", 5))
        archive.writestr("m/constants.pkl", b"\x80\x02).")
    return tmp_path / "m.pt"


@pytest.mark.parametrize("to", ["state-dict", "safetensors", "torchscript", "python"])
def test_keys_that_depend_on_the_release_are_not_guessed(to, tmp_path):
    source = unsigned(tmp_path, "")
    with pytest.raises(OptionError, match=r"(?s)up to 1\.8 it held 'table'.*--written-by"):
        modelconv.convert(source, tmp_path / "out", to=to)
    assert modelconv.convert(source, tmp_path / "a", to=to, written_by="1.8").tensors == 1
    assert modelconv.convert(source, tmp_path / "b", to=to, written_by="1.9").tensors == 0


def test_inspect_and_the_loaders_tell_of_those_keys(tmp_path):
    source = unsigned(tmp_path, "")
    assert "--written-by" in modelconv.inspect(source).warnings[0]
    assert modelconv.load_state_dict(source, written_by="1.8")["table"].tolist() == [5]
    with pytest.warns(UserWarning, match="no part of a state_dict: 'table'"):
        assert not modelconv.load_state_dict(source, written_by="1.9")
    with pytest.warns(UserWarning, match="last loader"):
        module = modelconv.jit.load(source)
    assert not module.state_dict() and module(torch.ones(1)).tolist() == [6]


def test_an_answer_that_depends_on_the_release_is_not_guessed(tmp_path):
    source, x = unsigned(tmp_path, "torch.floor_divide(x, 2)"), torch.tensor([-3])
    with pytest.raises(CodeError, match="--written-by"):
        modelconv.load(source)
    assert modelconv.load(source, written_by="1.12")(x).tolist() == [-1]
    assert modelconv.load(source, written_by="1.13")(x).tolist() == [-2]
    with pytest.warns(UserWarning, match="last loader"):
        assert modelconv.jit.load(source)(x).tolist() == [-2]
    if hasattr(torch.jit, "script"):
        assert torch.jit.load(source)(x).tolist() == [-2]


def test_it_is_obeyed_against_the_signs_with_a_warning():
    model = read(OF_1_4, "1.3")
    assert model.releases == Releases.of("1.3") and "signs of PyTorch 1.4" in model.warnings[-1]


@pytest.mark.parametrize("release", ["1.14", "0.4", "2", "1.8-1.9", "new", "", 1.8])
def test_no_release(release):
    with pytest.raises(OptionError, match="no release of PyTorch"):
        modelconv.inspect(LATER, written_by=release)


@pytest.mark.parametrize("function", ["convert", "load", "load_state_dict", "inspect", "verify"])
@pytest.mark.parametrize(
    ("source", "release"), [(LATER, "1.4"), (OF_1_4, "1.2"), (SAMPLES / "old.pb", "1.8")]
)
def test_another_family_is_refused(function, source, release, tmp_path):
    output = [tmp_path / "out.pt"] if function in ("convert", "verify") else []
    with pytest.raises(OptionError, match=f"PyTorch {release} cannot have written it"):
        getattr(modelconv, function)(source, *output, written_by=release)


def test_the_flag():
    def command(release):
        return CliRunner().invoke(main, ["inspect", str(OF_1_4), "--written-by", release])

    assert [command(release).exit_code for release in ("1.4.0", "1.8", "9.9")] == [0, 1, 2]


def test_a_migration_gives_it_only_to_the_files_that_it_settles(tmp_path):
    files = {"a.pt": MODEL, "sure.pt": OF_1_4.read_bytes(), "unsure.pt": without_signs()}
    old, new = fill(tmp_path / "old", files), tmp_path / "new"

    def redone(**options):
        reports = run(old, new, **options).values()
        return {r.source: r.changed_options for r in reports if r.status != "unchanged"}

    assert set(redone()) == set(files)
    assert redone(written_by="1.3") == {"unsure.pt": ("--written-by not given -> 1.3",)}
    journal = (new / JOURNAL).read_bytes()
    assert redone(written_by="1.3.1") == {} and (new / JOURNAL).read_bytes() == journal
    assert redone(written_by="1.8") == {"unsure.pt": ("--written-by 1.3 -> not given",)}
    assert redone() == {}


def test_a_migration_takes_later_torchscript_only_if_it_is_modern(tmp_path):
    old, new = fill(tmp_path / "old", {"later.pt": LATER.read_bytes()}), tmp_path / "new"
    result = CliRunner().invoke(main, ["migrate", str(old), str(new), "-j1"])
    assert result.output.count("--modern") == 1 and "1 skipped" in result.output
    with zipfile.ZipFile(LATER) as archive:
        fill(old / "unzipped", {n.partition("/")[2]: archive.read(n) for n in archive.namelist()})
    result = CliRunner().invoke(main, ["migrate", str(old), str(new), "-j1", "--modern"])
    assert "--modern" not in result.output and "2 files: 2 converted" in result.output
    assert outputs_in(new) == ["later.pt", "unzipped.pt"]
    assert modelconv.verify(LATER, new / "later.pt").ok
    assert set(statuses(run(old, new, modern=True)).values()) == {"unchanged"}
    assert set(statuses(run(old, new)).values()) == {"skipped"}
