"""Real servers on the loopback address, which can be told to misbehave."""

import functools
import http.server
import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.migration.stores import free_ports, wait_for

KEY, SECRET = "dummy-key", "dummy-secret"
PASSWORD = "pa55w0rd"


class WebHandler(http.server.SimpleHTTPRequestHandler):
    """Python's own server, with ranges if `ranges`. `before` may answer in its place."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        state = self.server.state
        state.requests.append((self.path, self.headers["Range"]))
        with suppress(ConnectionError):
            if state.before(self):
                return
            path = Path(self.translate_path(self.path))
            if state.ranges and path.is_file():
                return self.send_range(path)
            super().do_GET()

    def send_range(self, path):
        status, span = path.stat(), self.headers["Range"]
        first, _, last = (span or "0-").removeprefix("bytes=").partition("-")
        size = status.st_size
        start, stop = int(first), min(int(last or size) + 1, size)
        is_beyond = span and start >= size
        self.send_response(416 if is_beyond else 206 if span else 200)
        if span:
            part = "*" if is_beyond else f"{start}-{stop - 1}"
            self.send_header("Content-Range", f"bytes {part}/{size}")
        self.send_header("Content-Length", max(0, stop - start))
        self.send_header("ETag", f'"{status.st_ino}-{status.st_mtime_ns}"')
        self.end_headers()
        with open(path, "rb") as file:
            file.seek(start)
            self.copyfile(file, self.wfile, stop - start)

    def copyfile(self, source, target, count=1 << 62):
        state = self.server.state
        while count > 0 and (piece := source.read(min(count, 1 << 16))) and not state.cut():
            state.sent += len(piece)
            count -= len(piece)
            target.write(piece)


@contextmanager
def web_server(folder, ranges=True):
    handler = functools.partial(WebHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.state = SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}",
            folder=folder,
            ranges=ranges,
            requests=[],
            sent=0,
            before=lambda handler: False,
            cut=lambda: False,
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.state
        finally:
            server.shutdown()


@contextmanager
def ftp_server(folder, without=()):
    """It lacks the commands in `without`. `before` may give an answer, or "" to hang up."""
    pytest.importorskip("pyftpdlib")
    from pyftpdlib import authorizers, handlers, ioloop, servers

    state = SimpleNamespace(
        folder=folder, commands=[], sent=0, before=lambda command, argument: None
    )

    class Handler(handlers.FTPHandler):
        authorizer = authorizers.DummyAuthorizer()
        authorizer.add_user("user", PASSWORD, str(folder), perm="elradfmw")
        auth_failed_timeout = 0

        def log_transfer(self, cmd, filename, receive, completed, elapsed, bytes):
            state.sent += 0 if receive else bytes

        def pre_process_command(self, line, command, argument):
            state.commands.append(command)
            answer = "500 Unknown." if command in without else state.before(command, argument)
            if answer is None:
                return super().pre_process_command(line, command, argument)
            self.respond(answer) if answer else self.close()

    state.server = servers.FTPServer(("127.0.0.1", 0), Handler, ioloop=ioloop.IOLoop())
    state.url = f"ftp://user:{PASSWORD}@127.0.0.1:{state.server.address[1]}"
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            state.server.ioloop.loop(timeout=0.01, blocking=False)
        state.server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    # It serves CWD by changing the folder of the whole process for a moment.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Handler.abstracted_fs, "chdir", _enter_folder)
        thread.start()
        try:
            yield state
        finally:
            stop.set()
            thread.join()


def _enter_folder(filesystem, path):
    os.scandir(path).close()
    filesystem.cwd = filesystem.fs2ftp(path)


def server_command(folder, ports):
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{p}.port{end}" for p in ("s3", "master", "volume", "filer") for end in ("", ".grpc")]
    return [
        *("weed", "server", "-filer", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0"),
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


@contextmanager
def s3_server(folder):
    """A client of SeaweedFS, with the bucket "store". Meanwhile the environment leads to it."""
    import s3fs

    ports = free_ports(8)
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
