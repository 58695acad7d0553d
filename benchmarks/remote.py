"""Measure the bytes moved and the peak memory for a remote file, and print a Markdown table.

usage: python -m benchmarks.remote [--mib 1024]

It starts the servers of the tests on the loopback address. S3 needs `weed` on PATH.
"""

import argparse
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.archives import MIB, write_archive
from tests.storage.remote.servers import ftp_server, s3_server, web_server

TENSORS = 256
# From a small process, since a child's peak starts at the size of its parent.
PEAK_KIB = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@contextmanager
def counting_s3() -> Iterator[Callable[[], int]]:
    """Lead S3's clients through a relay, and give the count of the bytes that they receive."""
    port, received = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]), []

    def pass_on(source: socket.socket, target: socket.socket, sizes: list[int]) -> None:
        with suppress(OSError):
            while piece := source.recv(MIB):
                target.sendall(piece)
                sizes.append(len(piece))
            target.shutdown(socket.SHUT_WR)

    def relay(client: socket.socket, *_: object) -> None:
        with socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=pass_on, args=(client, server, []), daemon=True).start()
            pass_on(server, client, received)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as server:
        server.daemon_threads = True
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda: sum(received)
        server.shutdown()


def main(scratch: Path, mib: int) -> None:
    served, out = scratch / "served", scratch / "out"
    for folder in (served / "old", scratch / "s3"):
        folder.mkdir(parents=True)
    model = write_archive(served / "old/net.pt", modules=TENSORS, tensor_bytes=mib * MIB // TENSORS)

    def measure(store: str, sent: Callable[[], int], *arguments: object) -> None:
        out.mkdir()
        before = sent()
        command = [sys.executable, "-c", PEAK_KIB, sys.executable, "-m", "modelconv"]
        peak = int(subprocess.check_output([*command, *map(str, arguments)])) >> 10
        share = (sent() - before) / model.stat().st_size
        print(f"| {store} | `{arguments[0]}` | {share:.4f}x | {peak} MiB |", flush=True)
        shutil.rmtree(out)

    print("| Store | Command | Bytes sent by the server, by the file's size | Peak memory |")
    print("| --- | --- | ---: | ---: |")
    with web_server(served) as web:
        url = f"{web.url}/old/net.pt"
        measure("HTTP", lambda: web.sent, "inspect", url)
        measure("HTTP", lambda: web.sent, "convert", url, out / "net.pt")
        web.ranges = False
        measure("HTTP without ranges", lambda: web.sent, "convert", url, out / "net.pt")
    with ftp_server(served) as ftp:
        measure("FTP to FTP", lambda: ftp.sent, "migrate", f"{ftp.url}/old", f"{ftp.url}/new")
    shutil.rmtree(served / "new")
    with s3_server(scratch / "s3") as s3:
        s3.put_file(str(model), "store/old/net.pt", max_concurrency=2)
        with counting_s3() as sent:
            measure("S3", sent, "convert", "s3://store/old/net.pt", out / "net.pt")
            measure("S3 to S3", sent, "migrate", "s3://store/old", "s3://store/new")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args().mib)
