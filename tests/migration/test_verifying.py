import shutil
from uuid import uuid4

import pytest

from modelconv.migration import tasks
from tests import cases
from tests.migration.stores import run


@pytest.fixture
def store(tmp_path):
    """In memory, so that the files are converted in this process."""
    fsspec = pytest.importorskip("fsspec")
    (old := tmp_path / "old").mkdir()
    for name in ("script_counter", "tensors_views"):
        shutil.copy(cases.load(f"models/1.2.0/{name}").source, old)
    yield old, f"memory://{uuid4()}"
    fsspec.filesystem("memory").store.clear()


def outcomes(*places, **options):
    return [(x.status, x.verified) for x in run(*places, **options).values()]


def test_an_output_is_verified_once_even_if_it_is_older(store):
    assert outcomes(*store, to="python") == [("converted", "")] * 2
    reports = run(*store, to="python", verify=True)
    assert [x.verified for x in reports.values()] == ["run", "weights"]
    assert "only its weights were verified" in reports["tensors_views.pt"].warnings[-1]
    assert outcomes(*store, to="python", verify=True) == [
        ("unchanged", "run"),
        ("unchanged", "weights"),
    ]


def test_an_output_that_differs_fails_and_is_not_written(store, monkeypatch):
    convert = tasks.convert

    def faulty(source, staged, **options):
        report, code = convert(source, staged, **options), staged / "model.py"
        code.write_text(code.read_text().replace("add_(1)", "add_(2)"))
        return report

    monkeypatch.setattr(tasks, "convert", faulty)
    report = run(*store, to="python", verify=True)["script_counter.pt"]
    assert (report.status, report.output) == ("failed", None)
    assert report.cause.startswith("its output does not match it: the result differs")
    assert outcomes(*store, to="python")[0] == ("converted", "")


def test_weights_are_verified_in_a_worker(store, tmp_path):
    found = outcomes(store[0], tmp_path / "new", verify=True, rename={"seen": "count"}, jobs=1)
    assert found == [("converted", "weights")] * 2
