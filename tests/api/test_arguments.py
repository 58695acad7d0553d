"""A wrong argument is an OptionError, and nothing is written."""

import io

import pytest

import modelconv
from modelconv.errors import OptionError
from tests.cases import SAMPLES

OLD = SAMPLES / "old.pb"
CALLS = {
    "file as destination": lambda: modelconv.convert(OLD, io.BytesIO()),
    "no destination": lambda: modelconv.convert(OLD, None),
    "null in destination": lambda: modelconv.convert(OLD, "a\0.pt"),
    "stdout": lambda: modelconv.convert(OLD, "-"),
    "stdout for a folder": lambda: modelconv.convert(OLD, "-", to="python"),
    "slash": lambda: modelconv.convert(OLD, "new/"),
    "slash and dot": lambda: modelconv.convert(OLD, "new/.", to="torchscript"),
    "bytes as source": lambda: modelconv.inspect(b"PK"),
    "file as converted": lambda: modelconv.verify(OLD, io.BytesIO()),
    "rename as text": lambda: modelconv.convert(OLD, "out.pt", rename="a=b"),
    "rename as one pair": lambda: modelconv.load_state_dict(OLD, rename=("ab", "cd")),
    "rename to a number": lambda: modelconv.load_state_dict(OLD, rename={"a": 1}),
    "shape as input": lambda: modelconv.convert(OLD, "out.onnx", inputs=[(1, 3)]),
    "list as format": lambda: modelconv.convert(OLD, "out.pt", to=["onnx"]),
    "progress": lambda: modelconv.convert(OLD, "out.pt", progress=True),
    "records": lambda: modelconv.inspect(OLD, records=io.BytesIO()),
    "names_from": lambda: modelconv.inspect(OLD, names_from={}),
    "memory_log": lambda: modelconv.convert(OLD, "out.pt", memory_log=True),
    "migration to nothing": lambda: modelconv.Migration(SAMPLES, None),
    "migration to stdout": lambda: modelconv.Migration(SAMPLES, "-"),
    "migration's rename": lambda: modelconv.Migration(SAMPLES, "new", rename="a=b"),
    "migration's include": lambda: modelconv.Migration(SAMPLES, "new", include=[1]),
    "migration's jobs": lambda: modelconv.Migration(SAMPLES, "new", jobs="2"),
    "migration's timeout": lambda: modelconv.Migration(SAMPLES, "new", timeout="2"),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CALLS)
def test_it_is_refused(name, tmp_path):
    with pytest.raises(OptionError):
        CALLS[name]()
    assert not list(tmp_path.iterdir())


def test_a_path_that_cannot_be_looked_up_is_refused(tmp_path):
    bare, too_long = SAMPLES / "packagings/bare_beside_records/old.pb", "n" * 300
    with pytest.raises(modelconv.ModelConvError, match="cannot read the records"):
        modelconv.inspect(bare, records=too_long)
    with pytest.raises(modelconv.ModelConvError, match="too long"):
        modelconv.verify(OLD, too_long)
    (no_room_for_zip := tmp_path / too_long[:254]).write_bytes(bare.read_bytes())
    with pytest.raises(modelconv.ModelConvError, match="bare ModelDef"):
        modelconv.inspect(no_room_for_zip)


def test_a_folder_may_end_in_a_slash_and_a_file_be_called_dash(tmp_path):
    modelconv.convert(OLD, "new/", to="python")
    modelconv.convert(OLD, "./-")
    assert (tmp_path / "new/model.py").is_file() and (tmp_path / "-").is_file()
