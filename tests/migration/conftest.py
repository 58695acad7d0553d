import pytest

from tests.migration.stores import FAULTS


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def faults(monkeypatch):
    monkeypatch.syspath_prepend(FAULTS)
