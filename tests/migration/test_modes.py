"""Nothing in NEW is more open than it was in OLD."""

import os

import pytest

from tests.migration.stores import MODEL, OTHER_MODEL, fill, run


@pytest.fixture(autouse=True)
def usual_umask():
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def modes(folder, *names):
    return [(folder / name).stat().st_mode & 0o777 for name in names]


def test_files_and_folders_follow_their_sources(old, new):
    fill(old, {"private.pt": MODEL, "open.pt": MODEL, "team/a.pt": MODEL, "key.txt": b"text"})
    (old / "empty").mkdir()
    given = {"private.pt": 0o600, "open.pt": 0o644, "key.txt": 0o600}
    given |= {"team": 0o750, "empty": 0o700, ".": 0o711}
    for name, mode in given.items():
        (old / name).chmod(mode)
    run(old, new, copy_others=True)
    assert modes(new, *given) == list(given.values())


def test_a_package_follows_its_source(old, new):
    (fill(old, {"net.pt": MODEL}) / "net.pt").chmod(0o640)
    run(old, new, to="python")
    assert modes(new, "net", "net/model.py", "net/weights.pt") == [0o750, 0o640, 0o640]


def test_an_output_that_is_made_again_stays_private(old, new):
    run(fill(old, {"net.pt": MODEL}), new)
    (new / "net.pt").chmod(0o600)
    assert run(fill(old, {"net.pt": OTHER_MODEL}), new)["net.pt"].status == "converted"
    assert modes(new, "net.pt") == [0o600]
