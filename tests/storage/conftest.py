import shutil

import pytest

from modelconv.storage.remote import place
from tests.storage.remote.servers import ftp_server, s3_server, web_server


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(place, "PAUSES", (0,) * len(place.PAUSES))


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def web(served):
    pytest.importorskip("aiohttp")
    with web_server(served) as server:
        yield server


@pytest.fixture
def ftp(served):
    with ftp_server(served) as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    with s3_server(tmp_path_factory.mktemp("seaweedfs")) as filesystem:
        yield filesystem
