"""However an archive is packed or handed over, it is the same model."""

import io
import json
import os
import unicodedata
import zipfile

import pytest
from google.protobuf import json_format

from modelconv._protos.modeldef_pb2 import ModelDef
from modelconv.errors import DamagedError, ModelConvError, OptionError, UnknownFormatError
from modelconv.readers import open_model
from tests import cases
from tests.readers import archives
from tests.readers.archives import contents, opened, records_of, write_folder, zipped

OLD = archives.sample_bytes("old.pb")
RECORDS = archives.unzipped("old.pb")
JSON = RECORDS["model.json"]
BINARY = json_format.Parse(JSON, ModelDef()).SerializeToString()
REST = {key: data for key, data in RECORDS.items() if key != "model.json"}

each_descriptor = pytest.mark.parametrize("descriptor", [JSON, BINARY], ids=["json", "binary"])


@pytest.mark.parametrize("root", ["", "a/", "a/b/c/", "./", "é 1/", "tensors/"])
@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_any_root_folder(root, method):
    assert contents(zipped(RECORDS, root, method)) == contents(OLD)


@each_descriptor
@pytest.mark.parametrize("name", ["model.json", "model.pb", "old.pb"])
def test_the_descriptor_in_a_zip_is_told_by_content(descriptor, name):
    assert contents({**REST, "notes.json": b'{"a": 1}', name: descriptor}) == contents(OLD)


def test_files_beside_the_root_folder_are_ignored():
    records = {f"model/{key}": data for key, data in RECORDS.items()}
    beside = {"README.txt": b"", "docs/a.txt": b"", "__MACOSX/model/._model.json": b""}
    assert contents(zipped({**beside, **records}, "")) == contents(OLD)


def test_a_zip_with_a_comment_and_padding():
    buffer = io.BytesIO(zipped(RECORDS))
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = b"trained on Tuesday"
    assert contents(buffer.getvalue() + bytes(500)) == contents(OLD)


def test_litter_is_no_extra_file():
    extra = {"extra/a": b"1", "extra/.DS_Store": b"", "extra/._a": b"", "extra/Thumbs.db": b""}
    assert contents({**RECORDS, **extra})["extra_files"] == {"a": b"1"}


def test_names_that_macos_has_decomposed():
    records = records_of({"torchscriptArena": {"key": "code/é.py"}})
    records[unicodedata.normalize("NFD", "code/é.py")] = b"text"
    assert contents(records)["code"] == {(): "text"}


def test_a_zip_of_two_models_is_refused():
    records = {f"{root}/{key}": data for root in "ab" for key, data in RECORDS.items()}
    with pytest.raises(UnknownFormatError, match="2 models, among them a/ and b/"):
        contents(zipped(records, ""))


@each_descriptor
@pytest.mark.parametrize("place", ["old.zip", "old", "."])
def test_records_beside_a_bare_descriptor(tmp_path, descriptor, place):
    if place == "old.zip":
        (tmp_path / place).write_bytes(zipped(REST))
    else:
        write_folder(tmp_path / place, REST)
    (tmp_path / "old.pb").write_bytes(descriptor)
    assert contents(tmp_path / "old.pb") == contents(OLD)
    with open_model(tmp_path / "old.pb") as model:
        assert not model.checksummed
        assert {str(tmp_path / "old.pb"), str(tmp_path / place)} <= set(model.inputs)


def test_the_zip_wins_over_the_folder_with_a_warning(tmp_path):
    write_folder(tmp_path, {**RECORDS, "tensors/0": b"", "model.zip": OLD})
    assert contents(tmp_path / "model.json") == contents(OLD)
    with open_model(tmp_path / "model.json") as model:
        assert "read from model.zip" in model.warnings[0]


@each_descriptor
def test_records_at_a_named_path(tmp_path, descriptor):
    (tmp_path / "records.bin").write_bytes(OLD)
    for path in (tmp_path / "records.bin", write_folder(tmp_path / "folder" / "m", REST).parent):
        assert contents(descriptor, records=path) == contents(OLD)


@each_descriptor
def test_a_bare_descriptor_without_records_asks_for_them(tmp_path, descriptor):
    (tmp_path / "old.pb").write_bytes(descriptor)
    for source in (tmp_path / "old.pb", descriptor):
        with pytest.raises(DamagedError, match=r"(?s)bare ModelDef.*--records"):
            contents(source)


def test_records_that_are_no_zip_or_folder(tmp_path):
    (tmp_path / "text").write_text("hello")
    with pytest.raises(OptionError, match="neither a zip nor a folder"):
        contents(BINARY, records=tmp_path / "text")


def test_only_a_zip_is_checksummed(tmp_path):
    with opened(OLD) as from_zip, opened(write_folder(tmp_path, RECORDS)) as from_folder:
        assert from_zip.checksummed and not from_folder.checksummed


def test_the_records_of_a_folder_are_among_the_inputs(tmp_path):
    with opened(write_folder(tmp_path, RECORDS)) as model:
        assert {str(tmp_path / "model.json"), str(tmp_path / "tensors/0")} <= set(model.inputs)


def test_extra_files_of_a_folder(tmp_path):
    name = "edges/1.2.0/extra_folders"
    write_folder(tmp_path, archives.unzipped(f"{name}.pt"))
    assert contents(tmp_path)["extra_files"] == cases.load(name).extra_files


def test_a_file_object_is_read_from_its_position_and_left_there():
    file = io.BytesIO(b"header" + OLD)
    file.seek(6)
    assert contents(file) == contents(OLD)
    assert file.tell() == 6


def test_a_buffer_that_was_just_written():
    file = io.BytesIO()
    file.write(OLD)
    assert contents(file) == contents(OLD)


def test_a_stream_that_cannot_seek():
    class Stream:
        read = io.BytesIO(OLD).read

    assert contents(Stream()) == contents(OLD)


@pytest.mark.parametrize("source", [io.StringIO(json.dumps({})), OLD, 3], ids=type)
def test_a_source_of_the_wrong_type(source):
    with pytest.raises(OptionError, match="not a path or a binary file object"), open_model(source):
        pass


def test_a_closed_file_object():
    file = io.BytesIO(OLD)
    file.close()
    with pytest.raises(OptionError, match="closed file"):
        contents(file)


def test_a_missing_file(tmp_path):
    with pytest.raises(ModelConvError, match="No such file"):
        contents(tmp_path / "absent.pt")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_record_that_is_a_pipe_is_not_waited_for(tmp_path):
    write_folder(tmp_path, records_of())
    (tmp_path / "tensors/0").unlink()
    os.mkfifo(tmp_path / "tensors/0")
    with pytest.raises(DamagedError, match="tensors/0 is no regular file"):
        contents(tmp_path)
