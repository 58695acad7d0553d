"""Each kind of damage has its error, which names the record or tensor and the cause."""

import pickle
import zipfile

import pytest

from modelconv.errors import DamagedError, UnsafeError, UnsupportedError
from tests.readers import archives
from tests.readers.archives import (
    FLOATS,
    contents,
    flipped,
    opened,
    records_of,
    tensor_def,
    with_table,
    zipped,
)

OLD = archives.sample_bytes("old.pb")
BINARY = archives.sample_bytes("packagings/bare_beside_zip/old.pb")


def refused(source, pattern, error=DamagedError):
    with pytest.raises(error, match=pattern) as refusal:
        contents(source)
    assert refusal.value.advice


def with_central_field(data, name, offset, value):
    """Overwrite bytes of the directory's entry for a record."""
    at = data.rindex(name) - 46 + offset
    return data[:at] + value + data[at + len(value) :]


def test_truncated_download():
    refused(OLD[:3000], "truncated: it ends after 3,000 bytes")


def test_truncated_after_a_zip_that_is_stored_inside():
    inner = zipped(records_of())
    data = zipped({"extra/inner.zip": inner, **records_of()})
    refused(data[: data.index(inner) + len(inner)], "directory|truncated")


def test_a_part_missing_from_the_middle():
    refused(OLD[:1000] + OLD[2000:], "directory")


@pytest.mark.parametrize("key", ["tensors/0", "model.json", "attributes.pkl", "code/old.py"])
def test_flipped_bit_in_a_record(key):
    data = archives.unzipped("old.pb")[key]
    refused(flipped(OLD, OLD.index(data) + 2), f"record {key} is corrupt: its CRC")


def test_flipped_bit_in_a_deflated_record():
    data = zipped(records_of(), method=zipfile.ZIP_DEFLATED)
    refused(flipped(data, data.index(b"m/tensors/0") + 14), "record tensors/0")


def test_damaged_code_does_not_block_the_weights():
    with opened(flipped(OLD, OLD.index(b"op_version_set"))) as model:
        assert all(tensor.storage.read() for _, tensor in model.root.state())


def test_missing_record():
    refused(records_of(tensors=[tensor_def("tensors/7")]), "weight: record tensors/7 is missing")


def test_missing_code():
    refused(records_of({"torchscriptArena": {"key": "code/m.py"}}), "record code/m.py is missing")


def test_missing_attribute_table():
    records = with_table(b"", ("count", "int", 0))
    del records["attributes.pkl"]
    refused(records, "record attributes.pkl is missing")


def test_short_record():
    refused({**records_of(), "tensors/0": FLOATS[:20]}, "weight.*24 bytes.*tensors/0 is short")


def test_record_with_part_of_an_element():
    refused({**records_of(), "tensors/0": FLOATS + b"\0"}, "tensors/0 are no whole number")


def test_record_that_changes_while_the_model_is_open(tmp_path):
    with opened(archives.write_folder(tmp_path, records_of())) as model:
        (tmp_path / "tensors/0").write_bytes(b"")
        with pytest.raises(DamagedError, match="tensors/0 changed"):
            model.root.parameters["weight"].storage.read()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_different_records_of_one_name():
    refused(zipped([*records_of().items(), ("tensors/0", bytes(24))]), "2 different.*tensors/0")


def test_overlapping_records():
    data = zipped(records_of())
    refused(with_central_field(data, b"m/version", 20, b"\x40"), "version and .*0 overlap")


@pytest.mark.parametrize("text", [b"", b'{"protoVersion": 5, "mainM', b"{'a': 1}", b"\0\0"])
def test_broken_json(text):
    refused({**records_of(), "model.json": text}, r"model\.json is broken JSON.*line 1")


def test_bare_json_with_a_comment_in_front():
    refused(b"// exported\n" + records_of()["model.json"], "broken JSON.*line 1 column 1")


def test_json_that_is_not_utf8():
    refused({**records_of(), "model.json": b'{"name": "\xe9"}'}, "model.json is not UTF-8")


def test_json_with_a_key_twice():
    text = records_of()["model.json"].replace(b'"dims"', b'"dims": [1], "dims"')
    refused({**records_of(), "model.json": text}, "'dims' appears twice")


@pytest.mark.parametrize(
    "fields",
    [{"dims": "2"}, {"dims": [1.5]}, {"dims": [None]}, {"offset": 1 << 63}, {"data": 3}],
    ids=str,
)
def test_json_with_a_value_of_the_wrong_type(fields):
    refused(records_of(tensors=[tensor_def(**fields)]), "model.json is no valid ModelDef")


def test_broken_protobuf():
    refused(BINARY[:100], "broken protobuf")


def test_protobuf_with_a_name_that_is_not_utf8():
    refused(BINARY.replace(b"weight", b"w\xffight"), "not UTF-8|broken protobuf")


def test_no_main_module():
    refused(records_of(mainModule=None), "has no main_module")


@pytest.mark.parametrize("version", [0, 7, -1])
def test_unknown_proto_version(version):
    refused(records_of(protoVersion=version), f"protoVersion {version}", UnsupportedError)


@pytest.mark.parametrize("pickled", [b"", b"\x80\x02(K\x01", b"\x80\x02t.", b"\x80\x02\xff."])
def test_broken_pickle(pickled):
    refused(with_table(pickled), "attributes.pkl is a broken pickle")


def test_attribute_table_that_is_no_table():
    refused(with_table(pickle.dumps(3, 2)), "attributes.pkl holds a int")


def test_attribute_of_another_type_than_declared():
    refused(with_table(pickle.dumps(("a",), 2), ("mean", "Tensor", 0)), "mean.*no Tensor")


def test_typed_list_with_other_items():
    pickled = b"\x80\x02(ctorch.jit._pickle\nbuild_intlist\n(](NetRt."
    refused(with_table(pickled), "a list of int holds something else")


def test_global_in_place_of_a_value():
    refused(with_table(b"\x80\x02(c__main__\nIntList\nt."), "a global in place of a value")


def test_int_wider_than_64_bits():
    refused(with_table(pickle.dumps((1 << 63,), 2)), "overflows 64 bits")


@pytest.mark.parametrize("protocol", [2, 4])
def test_pickle_that_names_another_global(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    records = with_table(pickle.dumps((Payload(),), protocol))
    refused(records, r"attributes\.pkl names the global _?io\.open", UnsafeError)
    assert not list(tmp_path.iterdir())


def test_encrypted_zip():
    data = with_central_field(zipped(records_of()), b"m/model.json", 8, b"\1")
    refused(data, "model.json is encrypted", UnsupportedError)


def test_unusual_compression():
    data = with_central_field(zipped(records_of()), b"m/tensors/0", 10, b"\x09")
    refused(data, "tensors/0 is compressed with Deflate64", UnsupportedError)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [-2, 3]}, "negative dims"),
        ({"strides": [3, -1]}, "negative strides"),
        ({"offset": -1}, "negative offset"),
        ({"strides": [1]}, "2 dims but 1 strides"),
        ({"dims": [1 << 40, 1 << 40], "strides": [0, 0]}, "dims overflowing"),
        ({"dims": [0, 1 << 40, 1 << 40], "strides": [1, 1, 1]}, "dims overflowing"),
        ({"dims": [1, 3], "strides": [1 << 62, 1]}, "strides overflowing"),
        ({"offset": 1 << 62}, "offset overflowing"),
        ({"dims": [3, 3]}, "outside its storage"),
        ({"strides": [4, 1]}, "outside its storage"),
        ({"offset": 1}, "outside its storage"),
        ({"dims": [], "strides": [], "offset": 6}, "outside its storage"),
        ({"data": {}}, "names no record"),
        ({"dataType": "UINT8", "isQuantized": True, "zeroPoint": 256}, "zero point"),
        ({"dataType": "UINT8", "isQuantized": True, "scale": "NaN"}, "scale nan"),
    ],
    ids=str,
)
def test_bad_view(fields, cause):
    refused(records_of(tensors=[tensor_def(**fields)]), f"tensor weight .*{cause}")


def test_one_record_read_as_two_dtypes():
    refused(records_of(tensors=[tensor_def(), tensor_def(dataType="INT32")]), "int32.*float32")


@pytest.mark.parametrize("name", ["STRING", "BYTE", "UINT16", "UNDEFINED", "BFLOAT16", 99])
def test_unsupported_dtype(name):
    with pytest.raises((UnsupportedError, DamagedError), match=r"unsupported dtype|enum value 99"):
        contents(records_of(tensors=[tensor_def(dataType=name)]))


def test_quantized_floats():
    refused(records_of(tensors=[tensor_def(isQuantized=True)]), "quantized FLOAT", UnsupportedError)


def test_unknown_device():
    refused(records_of(tensors=[tensor_def(device='cpu")')]), "unknown device", UnsupportedError)


@pytest.mark.parametrize("index", [1, -1])
def test_tensor_id_outside_its_table(index):
    records = records_of({"parameters": [{"name": "bias", "tensorId": index}]})
    refused(records, f"tensor bias has the id {index}, outside")


def test_parameter_with_no_tensor_id():
    records = records_of({"parameters": [{"name": "bias", "tensorID": 1}]})
    refused(records, "bias has no tensorId")


def test_pickled_tensor_id_outside_its_table():
    pickled = b"\x80\x02(ctorch.jit._pickle\nbuild_tensor_from_id\n(K\xfftRt."
    refused(with_table(pickled), "the id -1, outside")


@pytest.mark.parametrize("index", [1, -1])
def test_attribute_id_outside_its_table(index):
    records = with_table(pickle.dumps((3,), 2), ("count", "int", index))
    refused(records, f"attribute count has the id {index}, outside")


def test_attribute_with_no_id():
    records = records_of({"attributes": [{"name": "count", "type": "int"}]})
    refused(records, "count lacks its type or its id")


@pytest.mark.parametrize(
    "members",
    [
        {"parameters": [{"name": "weight", "tensorId": 0}] * 2},
        {"submodules": [{"name": "weight"}]},
        {"attributes": [{"name": "weight", "type": "int", "id": 0}]},
    ],
    ids=["parameter", "submodule", "attribute"],
)
def test_two_members_with_one_name(members):
    refused(records_of(members), "root module has two members named weight")


def test_two_tensors_with_one_key():
    module = {**archives.nested(1), "parameters": [{"name": "a.weight", "tensorId": 0}]}
    refused(records_of(module), r"two tensors have the name a\.weight")


def test_member_with_no_name():
    refused(records_of({"submodules": [{}]}), "member with no name")


@pytest.mark.parametrize("key", ["../secret", "tensors/../../secret", "/secret", "..\\x", "C:\\x"])
def test_key_that_leaves_the_folder(tmp_path, key):
    (tmp_path / "secret").write_bytes(FLOATS)
    for records in (
        records_of(tensors=[tensor_def(key)]),
        records_of({"torchscriptArena": {"key": key}}),
    ):
        for source in (records, archives.write_folder(tmp_path / "m", records)):
            refused(source, "leaves the archive's folder", UnsafeError)


def test_extra_file_that_leaves_the_folder():
    refused({**records_of(), "extra/../../x": b""}, "leaves the archive's folder", UnsafeError)


@pytest.mark.parametrize("key", ["tensors/0", "extra/notes"])
def test_link_that_leaves_the_folder(tmp_path, key):
    (tmp_path / "secret").write_bytes(FLOATS)
    folder = archives.write_folder(tmp_path / "m", {**records_of(), key: b""})
    (folder / key).unlink()
    (folder / key).symlink_to(tmp_path / "secret")
    refused(folder, f"{key}' leaves the archive's folder", UnsafeError)
