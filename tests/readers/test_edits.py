"""Slips in editing an archive are told, and so is a source that changes while it is read."""

import io
import os

import pytest

import modelconv
from modelconv.errors import CodeError, DamagedError
from tests import cases
from tests.readers.archives import opened, records_of, unzipped, write_folder, zipped

OLD, NEW = "models/1.2.0/net_double.pt", "later/1.4.0/net_gru.pt"
LATER = "weights-only/1.5.1/members_mixed.pt"


def replaced(sample, old, new, count=-1):
    records = unzipped(sample)
    edited = {key: data.replace(old, new, count) for key, data in records.items()}
    assert edited != records
    return edited


def added(sample, key, data):
    return {**unzipped(sample), key: data}


SLIPS = {
    "empty_code": (added(OLD, "code/net_double.py", b""), "no code in 'code/net_double.py'"),
    "header_alone": (added(OLD, "code/net_double.py", b"op_version_set = 1\n"), "no code in"),
    "parameters": (replaced(OLD, b'"parameters"', b'"params"'), "'tensor 0', 'tensor 1'"),
    "submodules": (replaced(OLD, b'"submodules"', b'"children"'), "'tensor 0', 'tensor 1'"),
    "arena": (replaced(OLD, b'"torchscriptArena"', b'"code"'), "'code/net_double.py'"),
    "offset": (replaced(OLD, b'"offset"', b'"ofset"'), "misspelt, and are ignored: 'ofset'"),
    "case": (replaced(OLD, b'"requiresGrad"', b'"RequiresGrad"'), "'RequiresGrad'"),
    "attributes": (
        replaced("models/1.2.0/attributes_plain.pt", b'"attributes"', b'"other"'),
        "'entry 0 of attributes.pkl'",
    ),
    "constant": (
        replaced("models/1.2.0/net_constants.pt", b"CONSTANTS.c0", b"CONSTANTS.c1"),
        "'tensor 0'",
    ),
    "tensor_record": (added(OLD, "tensors/7", b"1234"), "'tensors/7'"),
    "data_record": (added(NEW, "data/77", b"1234"), "'data/77'"),
    "class_list": (replaced(NEW, b"__parameters__", b"__params__"), "declares '__params__'"),
    "listed_name": (replaced(LATER, b'__parameters__ = ["', b'__parameters__ = ["x'), "res 'x"),
}


@pytest.mark.parametrize(("records", "words"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_warned_of(records, words, tmp_path):
    report = modelconv.convert(io.BytesIO(zipped(records)), tmp_path / "new.pt", constants=True)
    assert words in "\n".join(report.warnings)


def test_weights_are_not_written_without_any_of_the_tensors(tmp_path):
    old, new = tmp_path / "old.pt", tmp_path / "new.pt"
    old.write_bytes(zipped(SLIPS["parameters"][0]))
    for attempt in (lambda: modelconv.convert(old, new), lambda: modelconv.load_state_dict(old)):
        with pytest.raises(DamagedError, match="none of its tensors"):
            attempt()
    assert not new.exists()
    assert modelconv.convert(old, new, constants=True).tensors == 2
    assert "belong to nothing" in modelconv.verify(old, new, constants=True).warnings[-1]


@cases.each("models", "cpp", "packagings", "later", "weights-only", "hidden-weights")
def test_a_sound_file_is_quiet(case):
    with opened(case.source) as model:
        assert model.warnings == ()


def test_a_name_that_macos_has_respelled_is_quiet():
    records = replaced(OLD, b"code/net_double", "code/\u00e9".encode())
    records["code/e\u0301.py"] = records.pop("code/net_double.py")
    with opened(records) as model:
        assert model.warnings == ()


def test_notes_and_backups_are_quiet():
    records = replaced(OLD, b'"producerName"', b'"comment": "retrained", "producerName"')
    with opened({**records, "code/net_double.py~": b"", "tensors/0.bak": b""}) as model:
        assert model.warnings == ()


@pytest.mark.parametrize("name", ["_modules", "training", "forward", "_buffers"])
@pytest.mark.parametrize("old", [b'"name":"1"', b'"name":"bias"'])
def test_a_reserved_name_refuses_only_the_code(name, old, tmp_path):
    data = zipped(replaced(OLD, old, f'"name":"{name}"'.encode()))
    with pytest.raises(CodeError, match=f"keeps the name of '(0.)?{name}'"):
        modelconv.convert(io.BytesIO(data), tmp_path / "new.ts")
    report = modelconv.convert(io.BytesIO(data), tmp_path / "new.pt")
    assert (report.tensors, report.lost) == (2, {})
    assert "keeps the name" in report.warnings[0]


def test_some_names_are_reserved_only_for_submodules():
    with opened(replaced(OLD, b'"name":"bias"', b'"name":"_c"')) as model:
        assert model.warnings == ()
    with opened(replaced(OLD, b'"name":"1"', b'"name":"_c"')) as model:
        assert "'_c'" in model.code_refusal


def test_a_checkpoint_without_code_may_use_a_reserved_name():
    with opened(records_of({"parameters": [{"name": "forward", "tensorId": 0}]})) as model:
        assert [key for key, _ in model.root.state()] == ["forward"]
        assert "'forward'" in model.warnings[0]


def overwrite(path, data):
    """In place, and as later than the file was, however coarse the clock is."""
    modified = path.stat().st_mtime_ns
    path.write_bytes(data)
    os.utime(path, ns=(modified, modified + 2 * 10**9))


@pytest.mark.parametrize("key", ["tensors/1", "code/net_double.py"])
def test_a_record_of_a_folder_that_is_overwritten_with_the_same_size(key, tmp_path):
    records = unzipped(OLD)
    with opened(write_folder(tmp_path, records)) as model:
        overwrite(tmp_path / key, bytes(len(records[key])))
        with pytest.raises(DamagedError, match=f"record {key} changed"):
            model.root.code.read(), model.constants[1].storage.read()


def test_a_record_that_is_overwritten_while_it_is_read(tmp_path):
    with opened(write_folder(tmp_path, unzipped(OLD))) as model:
        chunks = model.constants[1].storage.chunks()
        overwrite(tmp_path / "tensors/1", bytes(len(next(chunks))))
        with pytest.raises(DamagedError, match="changed"):
            list(chunks)


def test_a_zip_that_is_overwritten_is_not_called_corrupt(tmp_path):
    path = tmp_path / "old.pt"
    path.write_bytes(zipped(unzipped(OLD)))
    with opened(path) as model:
        overwrite(path, zipped(added(OLD, "tensors/1", bytes(24))))
        with pytest.raises(DamagedError, match="the file changed"):
            model.constants[1].storage.read()


@pytest.mark.parametrize("version", [11, 99])
def test_a_version_from_the_future_refuses_only_the_code(version, tmp_path):
    data = zipped(added(LATER, "version", b"%d\n" % version))
    with pytest.raises(CodeError, match=f"has version {version}"):
        modelconv.load(io.BytesIO(data))
    report = modelconv.convert(io.BytesIO(data), tmp_path / "new.pt")
    assert report.tensors
    assert f"has version {version}" in report.warnings[0]


def test_a_misspelt_list_of_a_class_is_named_once(tmp_path):
    data = zipped(replaced(NEW, b"__parameters__", b"__paramters__"))
    with pytest.raises(CodeError, match="__paramters__: no saved class sets"):
        modelconv.load(io.BytesIO(data))
    data = zipped(replaced(OLD, b"torch.", b"torch.no_", 1))
    notes = modelconv.convert(io.BytesIO(data), tmp_path / "new.pt").notes
    assert " ".join(notes).count("code is refused") == 1
