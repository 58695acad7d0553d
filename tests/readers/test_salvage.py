"""With salvage, damage costs only the tensors that it touches."""

import io
import json
import tarfile
import zipfile

import pytest

from modelconv.errors import DamagedError
from modelconv.readers import Kind, identify
from tests.readers import archives
from tests.readers.archives import flipped, opened, zipped

OLD = archives.sample_bytes("old.pb")
RECORDS = archives.unzipped("old.pb")
BUFFERS = ["norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]


def lost(source):
    """The keys of the lost weights. All others must be right."""
    with opened(OLD) as sound, opened(source, salvage=True) as model:
        truth, found = archives.intact_weights(sound), archives.intact_weights(model)
    assert list(found) == list(truth)
    assert all(found[key] in (None, truth[key]) for key in truth)
    return [key for key in found if found[key] is None]


def without(key):
    return {name: data for name, data in RECORDS.items() if name != key}


def test_flipped_bit():
    assert lost(flipped(OLD, OLD.index(RECORDS["tensors/0"]))) == ["conv.weight"]


def test_missing_record():
    assert lost(without("tensors/1")) == ["conv.bias"]


def test_short_record(tmp_path):
    assert lost(archives.write_folder(tmp_path, {**RECORDS, "tensors/1": b"\0"})) == ["conv.bias"]


@pytest.mark.parametrize("fields", [{"offset": -1}, {"dataType": "STRING"}], ids=str)
def test_bad_description(fields):
    descriptor = json.loads(RECORDS["model.json"])
    descriptor["tensors"][0].update(fields)
    assert lost({**RECORDS, "model.json": json.dumps(descriptor)}) == ["conv.weight"]


def test_a_broken_attribute_table_costs_only_the_buffers():
    assert lost({**RECORDS, "attributes.pkl": b"\x80\x02("}) == BUFFERS
    assert lost(without("attributes.pkl")) == BUFFERS


def test_a_header_that_names_another_record():
    assert lost(OLD.replace(b"old/tensors/1", b"old/tensors/3", 1)) == ["conv.bias"]


def test_a_zip_without_its_directory():
    data = OLD[: OLD.index(b"PK\1\2")]
    assert lost(data) == []
    with opened(data, salvage=True) as model:
        assert "directory or headers are damaged" in model.warnings[0]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_cut_inside_its_last_tensor(method):
    data = zipped({**without("tensors/0"), "tensors/0": RECORDS["tensors/0"]}, method=method)
    assert lost(data[: data.index(b"PK\1\2") - 5]) == ["conv.weight"]


def test_nothing_is_left_without_the_descriptor():
    with pytest.raises(DamagedError, match="lost its descriptor"):
        lost(OLD[: OLD.index(b"old/model.json") + 200])


def test_a_lost_tensor_says_why():
    with opened(without("tensors/1"), salvage=True) as model:
        storage = dict(model.root.state())["conv.bias"].storage
        with pytest.raises(DamagedError, match="tensors/1 is missing"):
            storage.read()


@pytest.mark.parametrize(
    "start",
    [
        bytes(600),
        b"<html>",
        b"\x1f\x8b",
        b"\x80\x02",
        b'{"a"',
        b"\x08\x01\x12",
        b"PK\3\4" + b"x" * 34,
    ],
    ids=["zeros", "html", "gzip", "pickle", "json", "protobuf", "name"],
)
@pytest.mark.parametrize("comment", [b"", b"a comment"])
def test_a_sound_directory_outweighs_whatever_damage_left_at_the_start(start, comment):
    sound = zipped(
        {"version": b"1\n", "tensors/0": RECORDS["tensors/0"], "pad": bytes(600), **RECORDS}
    )
    data = start + sound[len(start) : -2] + len(comment).to_bytes(2, "little") + comment
    assert identify(io.BytesIO(data)).kind is Kind.DAMAGED
    with pytest.raises(DamagedError, match="--salvage"):
        archives.contents(data)
    assert lost(data) == (["conv.weight"] if len(start) == 600 else [])


def test_a_tar_that_holds_an_archive_is_not_a_damaged_one():
    data = tarfile.TarInfo("old.pb").tobuf() + OLD
    assert identify(io.BytesIO(data)) == (Kind.OTHER, "a tar archive")


def test_another_program_s_zip_with_a_damaged_start_is_no_model():
    data = bytes(40) + zipped({"word/document.xml": bytes(100)})[40:]
    assert identify(io.BytesIO(data)).kind is Kind.OTHER
