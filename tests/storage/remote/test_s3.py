"""Against a real S3 server, which these tests start on the loopback interface."""

import json
import os
import time
import tracemalloc

import pytest
from click.testing import CliRunner

import modelconv
from modelconv.cli import main
from modelconv.errors import OutputError
from modelconv.storage import locate
from tests.migration.stores import (
    CASE,
    JOURNAL,
    MODEL,
    OTHER_MODEL,
    SAMPLES,
    TRUNCATED,
    run,
    start_command,
    statuses,
    waiting_at,
    with_faults,
)

LOCK = ".modelconv-lock"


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


@pytest.fixture
def large(tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.truncate(40 << 20)
    return tmp_path / "large"


@pytest.fixture
def calls(s3, base, monkeypatch):
    """Each of its functions is told of every request to S3."""
    filesystem, listeners = locate(base).backend.filesystem, []
    call = filesystem.call_s3

    def telling(method, **options):
        for listener in listeners:
            listener(method, options)
        return call(method, **options)

    monkeypatch.setattr(filesystem, "call_s3", telling)
    return listeners


def test_an_upload_that_breaks_off_leaves_no_object(s3, base, large, calls):
    def break_off(method, options):
        if options.get("PartNumber") == 2:
            raise ConnectionResetError("the line went dead")

    calls.append(break_off)
    with pytest.raises(OutputError, match="went dead"):
        (locate(base) / "big.pt").put(large)
    assert not s3.exists(f"{base}/big.pt")
    assert not s3.call_s3("list_multipart_uploads", Bucket="store").get("Uploads")


def test_an_upload_is_checked_after_its_last_part(s3, base, large, calls):
    methods = []
    calls.append(lambda method, options: methods.append(method))
    (locate(base) / "big.pt").put(large, lambda: methods.append("check"))
    assert methods[-3:] == ["upload_part", "check", "complete_multipart_upload"]


def test_a_transfer_holds_little_of_the_file(base, large):
    place = locate(base) / "big.pt"
    place.write(b"the client is set up")
    os.truncate(large, 120 << 20)
    tracemalloc.start()
    try:
        place.put(large)
        place.fetch([""], large)
        assert tracemalloc.get_traced_memory()[1] < 80 << 20
    finally:
        tracemalloc.stop()
    assert large.stat().st_size == 120 << 20


def test_a_wrong_key_is_told_by_its_status(base, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-but-wrong")
    with start_command(f"{base}/old", f"{base}/new") as command:
        assert "the server answers 403" in command.communicate()[1]
