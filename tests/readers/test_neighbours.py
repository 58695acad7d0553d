"""Other files are refused by their own name, and sorted without being opened as models."""

import gzip
import io
import pickle
import tarfile
from contextlib import suppress

import numpy as np
import pytest
import torch

from modelconv.errors import DamagedError, UnknownFormatError
from modelconv.readers import Kind, identify
from tests import cases
from tests.readers import archives
from tests.readers.archives import contents, zipped

OLD = archives.sample_bytes("old.pb")


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tarred(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"))


def saved(**options):
    return written(lambda file: torch.save({"a": torch.ones(2)}, file, **options))


# The file, what the refusal calls it, and a word of the advice.
NEIGHBOURS = {
    "empty": (b"", "empty", "again"),
    "html": (b"\xef\xbb\xbf\n\n<!DOCTYPE html>\n<html>", "HTML page", "link"),
    "xml": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML", "again"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer", "git lfs pull"),
    "torch_save": (saved(), "ordinary torch.save", "torch.load"),
    "torch_save_before_zip": (
        saved(_use_new_zipfile_serialization=False),
        "ordinary torch.save",
        "torch.load",
    ),
    "pickle": (pickle.dumps({"a": 1}), "Python pickle", "trust"),
    "safetensors": (b"\2" + bytes(7) + b"{}", "safetensors", "load_file"),
    "onnx": (b"\x08\x04\x12\x07pytorch\x1a\x031.1\x3a\x03\x12\x01g", "ONNX", "ONNX Runtime"),
    "graph_def": (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "GraphDef", "TensorFlow"),
    "saved_model": (zipped({"saved_model.pb": b"", "variables/a": b""}), "SavedModel", "Tensor"),
    "tensorflow_js": (b'{"modelTopology": {}}', "TensorFlow.js", "torch.jit.save"),
    "other_json": (b'{"hidden_size": 8}', "JSON, not a PyTorch ModelDef", "torch.jit.save"),
    "hdf5": (b"\x89HDF\r\n\x1a\n", "HDF5", "Keras"),
    "npy": (written(lambda file: np.save(file, np.ones(2))), "NumPy", "numpy.load"),
    "npz": (written(lambda file: np.savez(file, np.ones(2))), "NumPy", "numpy.load"),
    "export": (zipped({"archive_format": b"pt2", "data/a": b""}), "torch.export", "export.load"),
    "export_with_a_model_json": (
        zipped({"archive_format": b"pt2", "models/model.json": b"{}"}),
        "torch.export",
        "export.load",
    ),
    "package": (zipped({".data/version": b"6", "a/data.pkl": b""}), "torch.package", "Importer"),
    "keras": (zipped({"config.json": b"{}", "model.weights.h5": b""}, ""), "Keras", "load_model"),
    "executorch": (b"\x18\0\0\0ET12", "ExecuTorch", "ExecuTorch"),
    "our_python": (zipped({"model.py": b"", "weights.pt": b""}), "Python code", "model.py"),
    "gzip": (gzip.compress(OLD), "gzip", "Unpack"),
    "tar": (written(tarred), "tar archive", "Unpack"),
    "zeros": (bytes(4096), "zeros", "download"),
    "zipped_model_file": (zipped({"old.pb": OLD}, ""), "it holds old.pb", "unzip"),
    "records_alone": (zipped({"tensors/0": b""}), "no model.json", "--records"),
    "empty_zip": (zipped({}), "it holds nothing", "PyTorch 1.0"),
    "text": (b"hello, world", "no model file", "PyTorch 1.0"),
}


@pytest.mark.parametrize(("data", "name", "advice"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbour(data, name, advice):
    with pytest.raises(UnknownFormatError) as refusal:
        contents(data)
    assert name in refusal.value.cause
    assert advice in refusal.value.advice
    assert identify(io.BytesIO(data)).kind is Kind.OTHER


def test_preview_container():
    data = b"PYTORCH1" + bytes(56)
    with pytest.raises(UnknownFormatError, match=r"(?s)PYTORCH1.*preview.*No release reads it"):
        contents(data)
    assert identify(io.BytesIO(data)).kind is Kind.DAMAGED


def test_a_folder_of_model_files_points_to_migrate():
    with pytest.raises(UnknownFormatError, match="modelconv migrate"):
        contents(cases.SAMPLES / "cpp" / "1.1.0")


@cases.each("packagings", where=lambda case: case.source.is_file())
def test_identity_of_packagings(case):
    is_zip = case.source.read_bytes().startswith(b"PK")
    assert identify(case.source).kind is (Kind.MODEL if is_zip else Kind.DESCRIPTOR)


@pytest.mark.parametrize(("version", "kind"), [(b"1\n", Kind.MODEL), (b"3\n", Kind.LATER)])
def test_identity_of_later_torchscript(version, kind):
    data = zipped({"version": version, "data.pkl": b"", "constants.pkl": b""})
    assert identify(io.BytesIO(data)).kind is kind


@pytest.mark.parametrize("size", [1, 4, 35, 200, len(OLD) - 1])
def test_identity_of_a_truncated_archive(size):
    assert identify(io.BytesIO(OLD[:size])).kind is Kind.DAMAGED


@pytest.mark.parametrize("name", ["later/1.4.0/net_gru", "hidden-weights/1.12.1/frozen_trace"])
def test_no_part_of_torchscript_is_taken_for_a_torch_save_file(name):
    data = archives.sample_bytes(f"{name}.pt")
    for size in range(100, len(data), 97):
        with suppress(DamagedError), archives.opened(data[:size], salvage=True) as model:
            assert model.format == "TorchScript archive"
    records = archives.unzipped(f"{name}.pt")
    del records["constants.pkl"]
    with pytest.raises(DamagedError, match=r"constants\.pkl is missing"):
        contents(records)


def test_a_truncated_torch_save_file_is_called_truncated():
    with pytest.raises(DamagedError, match=r"truncated or corrupt torch\.save"):
        contents(saved()[:-30], salvage=True)


def test_identity_of_another_programs_truncated_zip():
    assert identify(io.BytesIO(NEIGHBOURS["npz"][0][:100])).kind is Kind.OTHER
