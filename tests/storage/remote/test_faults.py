"""Servers that are slow, flaky, limited or secretive."""

import gzip
import itertools
import os
import threading
import time
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import modelconv
from benchmarks.archives import write_archive
from modelconv.cli import main
from modelconv.errors import ModelConvError, OptionError, OutputError
from modelconv.migration import tasks
from modelconv.storage import locate
from tests.migration.stores import MODEL, SAMPLES, TRUNCATED, fill, outputs_in, run, statuses
from tests.storage.remote.servers import PASSWORD, WebHandler, client_environment, ftp_server

DATA = bytes(range(256)) * 4096


def answering(*statuses):
    """For a web server's `before`: these first, and then the files."""
    left = list(statuses)
    return lambda handler: left and not handler.send_error(left.pop(0))


def once(command, answer):
    """For an FTP server's `before`."""
    left = [answer]
    return lambda given, argument: left.pop() if given == command and left else None


def test_a_folder_that_cannot_be_listed_fails_by_name(ftp, tmp_path):
    fill(ftp.folder, {"old/a.pt": MODEL, "old/sub/shut/b.pt": MODEL})
    ftp.before = lambda c, path: "550 Denied." if c == "MLSD" and path.endswith("shut") else None
    reports = run(f"{ftp.url}/old", tmp_path / "new")
    assert statuses(reports) == {"a.pt": "converted", "sub/shut": "failed"}
    assert reports["sub/shut"].cause == "cannot list it: 550 Denied."
    with pytest.raises(ModelConvError, match="shut: cannot list it"):
        modelconv.inspect(f"{ftp.url}/old")


def test_a_denial_is_no_absence(ftp):
    fill(ftp.folder, {"mine.pt": b"mine"})
    ftp.before = lambda command, path: "550 Failed." if command == "MLST" else None
    with pytest.raises(OutputError, match="550 Failed"):
        modelconv.convert(SAMPLES / "old.pb", f"{ftp.url}/mine.pt")
    assert locate(f"{ftp.url}/none.pt").info() is None


def test_one_path_on_two_servers(ftp, tmp_path):
    fill(ftp.folder, {"my models/a.pt": MODEL})
    with ftp_server(fill(tmp_path / "other", {"notes": b""})) as other:
        reports = run(f"{ftp.url}/my%20models", f"{other.url}/my%20models")
    assert statuses(reports) == {"a.pt": "converted"}
    assert outputs_in(other.folder / "my models") == ["a.pt"]


def test_a_job_needs_one_connection(ftp):
    fill(ftp.folder, {f"old/{number}.pt": MODEL for number in range(20)})
    ftp.server.max_cons_per_ip = 2
    assert set(statuses(run(f"{ftp.url}/old", f"{ftp.url}/new")).values()) == {"converted"}


@pytest.mark.parametrize("command", ["MLST", "STOR", "RNFR", "RNTO", "RETR"])
@pytest.mark.parametrize("answer", ["", "421 Control connection timed out."])
def test_a_lost_connection_loses_nothing(ftp, command, answer):
    fill(ftp.folder, {"net.pt": MODEL})
    ftp.before = once(command, answer)
    modelconv.convert(f"{ftp.url}/net.pt", f"{ftp.url}/out.pt")
    assert modelconv.verify(ftp.folder / "net.pt", ftp.folder / "out.pt").ok
    assert sorted(os.listdir(ftp.folder)) == ["net.pt", "out.pt"]
    assert ftp.commands.count("STOR") == 1 + (command == "STOR")


def test_a_file_that_is_replaced_during_its_download_is_read_again(ftp):
    def replace(command, path):
        if command == "MLST" and ftp.commands.count("MLST") == 2:
            fill(ftp.folder, {"file": b"the second"})

    fill(ftp.folder, {"file": b"first"})
    ftp.before = replace
    assert locate(f"{ftp.url}/file").read() == b"the second"


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (403, 1), (429, 5), (503, 5)])
def test_a_status_is_named(web, status, tries):
    web.before = answering(*[status] * 9)
    with pytest.raises(ModelConvError, match=f"cannot read it: the server answers {status}"):
        modelconv.load_state_dict(f"{web.url}/net.pt")
    assert len(web.requests) == tries


def test_a_passing_fault_is_tried_again(web):
    fill(web.folder, {"net.pt": MODEL})
    web.before = answering(503, 502, 429)
    assert modelconv.inspect(f"{web.url}/net.pt").tensors


def test_a_download_goes_on_where_it_broke_off(web):
    fill(web.folder, {"file": DATA * 32})
    web.cut = itertools.cycle([False] * 64 + [True]).__next__
    assert locate(f"{web.url}/file").read() == DATA * 32
    assert any(span for _, span in web.requests)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_download_does_not_go_on_in_another_version(web, ranges):
    pieces = itertools.count()

    def cut():
        if next(pieces) == 3:
            os.replace(fill(web.folder, {"next": DATA[::-1]}) / "next", web.folder / "file")
            return True

    fill(web.folder, {"file": DATA})
    web.ranges, web.cut = ranges, cut
    assert locate(f"{web.url}/file").read() == DATA[::-1]


def test_only_silence_times_out(web, monkeypatch):
    import aiohttp

    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.01))
    fill(web.folder, {"file": DATA})
    web.cut = lambda: time.sleep(0.005)
    assert locate(f"{web.url}/file").read() == DATA and len(web.requests) == 1

    monkeypatch.setattr("modelconv.storage.remote.web.SILENCE_SECONDS", 0.02)
    over = threading.Event()
    web.before = lambda handler: over.wait()
    with pytest.raises(ModelConvError, match="fallen silent"):
        modelconv.inspect(f"{web.url}/file")
    over.set()


def test_a_server_that_compresses_anyway(web):
    def compress(handler):
        handler.send_response(200)
        handler.send_header("Content-Encoding", "gzip")
        handler.send_header("Content-Length", len(body := gzip.compress(MODEL)))
        handler.end_headers()
        return handler.wfile.write(body)

    web.before = compress
    assert modelconv.inspect(f"{web.url}/net.pt").tensors


def test_a_signed_url_is_sent_as_it_is_also_after_a_redirect(web):
    signed = "/a%2Fb%7E.pt?sig=x%2Fy%3D%2b&at=1::2"

    def redirect(handler):
        if handler.path == "/moved":
            handler.send_response(302)
            handler.send_header("Location", signed)
            return not handler.end_headers()

    fill(web.folder, {"a/b~.pt": MODEL})
    web.before = redirect
    for path in (signed, "/moved"):
        assert modelconv.inspect(web.url + path).tensors
    assert {path for path, _ in web.requests} == {signed, "/moved"}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("to", ["state-dict", "safetensors", "torchscript"])
def test_converting_moves_each_byte_once(web, tmp_path, ranges, to):
    path = write_archive(web.folder / "net.pt", modules=100, tensor_bytes=60_000)
    web.ranges = ranges
    modelconv.convert(f"{web.url}/net.pt", tmp_path / "out", to=to)
    with pytest.raises(OutputError, match="already exists"):
        modelconv.convert(f"{web.url}/net.pt", tmp_path / "out", to=to)
    assert web.sent == path.stat().st_size


def test_looking_into_a_zip_moves_little_of_it(web):
    path = write_archive(web.folder / "net.pt", modules=100, tensor_bytes=60_000)
    assert modelconv.inspect(f"{web.url}/net.pt").tensors == 100
    assert web.sent < path.stat().st_size / 50 and len(web.requests) < 12


def test_a_web_server_is_migrated_only_from_a_zip(web, tmp_path):
    with zipfile.ZipFile(web.folder / "all.zip", "w") as archive:
        archive.writestr("net.pt", MODEL)
    assert statuses(run(f"zip://::{web.url}/all.zip", tmp_path / "new")) == {"net.pt": "converted"}
    with pytest.raises(OptionError, match="no listing"):
        modelconv.Migration(web.url, tmp_path / "new")


def test_no_secret_is_shown_or_stored(web, ftp, tmp_path):
    fill(ftp.folder, {"old/net.pt": MODEL, "old/cut.pt": TRUNCATED})
    signed = f"{web.url}/old/{{}}?token={PASSWORD}".format
    log, wrong = tmp_path / "log", ftp.url.replace(PASSWORD, f"{PASSWORD}x")
    commands = [
        (0, "inspect", signed("net.pt"), "--json"),
        (0, "convert", signed("net.pt"), f"{ftp.url}/out.pt", "--memory-log", log),
        (0, "convert", signed("net.pt"), f"{ftp.url}/code", "--to", "python"),
        (0, "verify", signed("net.pt"), f"{ftp.url}/out.pt"),
        (1, "convert", signed("net.pt"), f"{ftp.url}/out.pt"),
        (1, "convert", signed("net.pt"), f"{ftp.url}/old", "--to", "python"),
        (1, "convert", signed("net.pt"), f"{ftp.url}/old/"),
        (1, "convert", signed("cut.pt"), tmp_path / "cut.pt", "--salvage"),
        (1, "convert", f"{ftp.url}/old/net.pt", f"{ftp.url}/old/net.pt", "--force"),
        (1, "inspect", signed("none.pt")),
        (1, "inspect", signed("net.pt"), "--names-from", signed("none.pt")),
        (1, "inspect", f"zip://a::{signed('cut.pt')}"),
        (1, "inspect", f"{wrong}/old/net.pt"),
        (1, "inspect", ftp.url.replace(PASSWORD, f"{PASSWORD}/x")),
        (1, "migrate", f"{ftp.url}/old", f"{ftp.url}/new", "--json", "-j1"),
        (1, "migrate", f"{ftp.url}/old", f"{ftp.url}/old/new"),
        (1, "migrate", f"{ftp.url}/none", tmp_path / "new"),
    ]
    for status, *arguments in commands:
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status and PASSWORD not in result.output, result.output
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        assert PASSWORD.encode() not in path.read_bytes() + bytes(path)
    web.before = answering(401)
    with pytest.raises(ModelConvError) as caught:
        modelconv.inspect(signed("net.pt"))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("keeps_lock", [True, False])
def test_a_task_that_outlives_its_round_publishes_nothing(ftp, old, is_local, keeps_lock):
    class Unstoppable(ThreadPoolExecutor):
        def submit(self, task, settings, subject):
            if task is tasks.migrate_file:
                late.append(lambda: tasks._migrate(settings, subject, settings.new.new_scratch()))
                raise KeyboardInterrupt
            return super().submit(task, settings, subject)

    late, new = [], ftp.folder / "new"
    fill(old, {"net.pt": MODEL})
    with Unstoppable(1) as executor:
        url = new if is_local else f"{ftp.url}/new"
        with modelconv.Migration(old, url, executor=executor) as migration:
            with pytest.raises(KeyboardInterrupt):
                migration.next(migration.initialize())
            outcome = late[0]() if keeps_lock else None
        assert "not published" in (outcome or late[0]()).report.cause
    assert [name for name in outputs_in(new) if not name.startswith(".modelconv-tmp")] == []


def redirecting(location):
    def answer(handler):
        if handler.path != "/moved":
            return False
        head = f"HTTP/1.0 302 Found\r\nLocation: {location}\r\nContent-Length: 0\r\n\r\n"
        return handler.wfile.write(head.encode())

    return answer


@pytest.mark.parametrize("name", ["my model.pt", "modèle.pt", "100%.pt"])
def test_a_redirect_need_not_be_escaped(web, name):
    fill(web.folder, {name: MODEL})
    web.before = redirecting(f"/{name}")
    assert modelconv.inspect(f"{web.url}/moved".replace("http", "HTTP")).tensors


@pytest.mark.parametrize(
    "location",
    ["/none?a='b' SECRET", "/moved#SECRET", "other://127.0.0.1/SECRET", "/\0?SECRET", "//:SECRET"],
)
def test_where_a_redirect_led_is_not_told(web, location):
    web.before = redirecting(location)
    with pytest.raises(ModelConvError) as caught:
        modelconv.inspect(f"{web.url}/moved")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_a_bucket_that_may_only_be_written_to(web, monkeypatch):
    s3fs, written = pytest.importorskip("s3fs"), []

    def put(handler):
        written.append(handler.rfile.read(int(handler.headers["Content-Length"])))
        handler.send_response(200)
        handler.send_header("Content-Length", 0)
        handler.end_headers()

    monkeypatch.setattr(WebHandler, "protocol_version", "HTTP/1.1")  # for 100 Continue
    monkeypatch.setattr(WebHandler, "do_PUT", put, raising=False)
    monkeypatch.setattr(WebHandler, "do_HEAD", lambda handler: handler.send_error(403))
    web.before = lambda handler: not handler.send_error(403)
    for name, value in client_environment(web.url.rpartition(":")[2]).items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        with pytest.raises(OutputError, match=r"(?s)403.*--force"):
            modelconv.convert(SAMPLES / "old.pb", "s3://bucket/new.pt")
        report = modelconv.convert(SAMPLES / "old.pb", "s3://bucket/new.pt", force=True)
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
    assert list(map(len, written)) == [report.nbytes]
