"""Against a real S3 server, which these tests start on the loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

import modelconv
from modelconv.api import remote
from modelconv.api.staging import local_destination
from modelconv.cli import main
from modelconv.errors import OutputError
from tests.migration.stores import (
    CASE,
    JOURNAL,
    MODEL,
    OTHER_MODEL,
    SAMPLES,
    TRUNCATED,
    free_ports,
    run,
    start_command,
    statuses,
    wait_for,
    waiting_at,
    with_faults,
)

s3fs = pytest.importorskip("s3fs")
pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's weed on PATH")

KEY, SECRET = "dummy-key", "dummy-secret"
LOCK = ".modelconv-lock"


def server_command(folder, ports):
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{p}.port{end}" for p in ("s3", "master", "volume", "filer") for end in ("", ".grpc")]
    return [
        *("weed", "server", "-filer", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]


def client_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("seaweedfs"), free_ports(8)
    with pytest.MonkeyPatch.context() as patch, open(folder / "log", "w") as log:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_", "WEED_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in client_environment(ports[0]).items():
            patch.setenv(name, value)
        command = server_command(folder, ports)
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

        def is_listening():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                return True

        try:
            wait_for(is_listening)
            s3fs.S3FileSystem.clear_instance_cache()
            filesystem = s3fs.S3FileSystem(use_listings_cache=False)
            filesystem.call_s3("create_bucket", Bucket="store")
            yield filesystem
        finally:
            s3fs.S3FileSystem.clear_instance_cache()
            server.kill()
            server.wait()
            for port in ports:  # it makes these wherever its folder is
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


@pytest.fixture
def base(s3):
    return f"s3://store/{os.urandom(4).hex()}"


def put(s3, url, files):
    s3.pipe({f"{url}/{name}": data for name, data in files.items()})


def etags(s3, url):
    found = s3.find(url, detail=True)
    return {
        key.split("/", 3)[3]: (info["ETag"], info["LastModified"]) for key, info in found.items()
    }


def test_convert_and_inspect(s3, base, tmp_path):
    put(s3, base, {"net.pt": MODEL, "cut.pt": TRUNCATED})
    source, destination = f"{base}/net.pt", f"{base}/out/net.safetensors"

    def command(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    assert "head.weight" in command("inspect", source, "--json").stdout
    assert command("convert", source, destination).exit_code == 0
    s3.get_file(destination, str(tmp_path / "net.safetensors"))
    assert not modelconv.verify(CASE.with_suffix(".pt"), tmp_path / "net.safetensors").differences

    assert "already exists" in command("convert", source, destination).stderr
    assert "is the input" in command("convert", source, source, "--force").stderr
    assert f"{base}/none.pt: cannot read it" in command("inspect", f"{base}/none.pt").stderr
    assert command("convert", f"{base}/cut.pt", f"{base}/out/cut.pt").exit_code == 1
    assert list(etags(s3, f"{base}/out")) == ["net.safetensors"]


def test_migrate_between_buckets_and_folders(s3, base, tmp_path):
    old, new = f"{base}/old", f"{base}/new"
    put(s3, old, {"a.pt": MODEL, "sub/b.pt": MODEL, "cut.pt": TRUNCATED, "notes.txt": b"text"})
    s3.put(str(SAMPLES / "packagings/bare_beside_zip"), f"{old}/bare", recursive=True)
    sources = etags(s3, old)
    assert statuses(run(old, new, copy_others=True)) == {
        **dict.fromkeys(["a.pt", "sub/b.pt", "bare/old.pb"], "converted"),
        "cut.pt": "failed",
        "notes.txt": "copied",
    }
    written = etags(s3, new)
    assert set(written) == {JOURNAL, "a.pt", "sub/b.pt", "bare/old.pt", "notes.txt"}
    assert etags(s3, old) == sources

    put(s3, old, {"a.pt": OTHER_MODEL})
    again = statuses(run(old, new, copy_others=True))
    assert [name for name in again if again[name] == "converted"] == ["a.pt"]
    assert etags(s3, new)["sub/b.pt"] == written["sub/b.pt"]
    assert not modelconv.verify(f"{old}/a.pt", f"{new}/a.pt").differences

    run(old, tmp_path, include="sub")
    assert (tmp_path / "sub/b.pt").read_bytes() == s3.cat_file(f"{new}/sub/b.pt")


def test_a_killed_run_goes_on_at_once_and_a_live_one_keeps_others_out(s3, base, old, tmp_path):
    (old / "waits.pt").write_bytes(MODEL)
    new = f"{base}/new"
    with start_command(old, new, env=with_faults(tmp_path / "gate")) as first:
        try:
            waiting_at(tmp_path / "gate")
            with pytest.raises(OutputError, match="another migration"):
                run(old, new)
        finally:
            first.kill()
    assert set(etags(s3, new)) == {JOURNAL, LOCK}
    assert statuses(run(old, new)) == {"waits.pt": "converted"}
    assert set(etags(s3, new)) == {JOURNAL, "waits.pt"}


def test_the_lease_of_another_machine_holds_until_it_runs_out(s3, base, old):
    def lease(seconds):
        return {LOCK: json.dumps({"token": "far", "expires": time.time() + seconds}).encode()}

    put(s3, base, lease(60))
    with pytest.raises(OutputError, match="runs out in"):
        run(old, base)
    put(s3, base, lease(-1))
    assert run(old, base) == {}
    assert not s3.exists(f"{base}/{LOCK}")


def test_an_upload_that_breaks_off_leaves_no_object(s3, base, monkeypatch):
    filesystem, _ = remote.resolve(base)
    call, parts = filesystem._call_s3, []

    async def breaking(method, *arguments, **options):
        if method == "upload_part":
            parts.append(options["PartNumber"])
            if len(parts) > 1:
                raise ConnectionResetError("the line went dead")
        return await call(method, *arguments, **options)

    monkeypatch.setattr(filesystem, "_call_s3", breaking)
    with (
        pytest.raises(OutputError, match="went dead"),
        local_destination(f"{base}/big.pt", force=False, is_folder=False) as path,
        open(path, "wb") as file,
    ):
        file.truncate(110 << 20)  # s3fs sends parts of 50 MiB
    assert not s3.exists(f"{base}/big.pt")
