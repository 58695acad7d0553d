"""A stand-in for the ONNX writer, which writes the companions that a test asks for."""

from contextlib import contextmanager
from unittest import mock

from modelconv.api.formats import Format
from modelconv.writers.options import Written


@contextmanager
def writing(beside):
    """`beside` has the content of each companion by its suffix."""

    def write(self, model, path, options):
        path.write_bytes(b"\x08\x0a")
        for suffix, data in beside.items():
            path.with_suffix(suffix).write_bytes(data)
        return Written()

    with mock.patch.object(Format, "write", write):
        yield


def contents(folder):
    """All but the main files and the journal."""
    files = (x for x in folder.rglob("*") if x.is_file() and x.suffix not in (".onnx", ".jsonl"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
