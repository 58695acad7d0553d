"""Small stores of real models, and ways to look at what a migration made of them."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import modelconv

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
FAULTS = Path(__file__).with_name("faults")
CASE = SAMPLES / "models/1.1.0/net_unet.json"
MODEL = CASE.with_suffix(".pt").read_bytes()
OTHER_MODEL = (SAMPLES / "models/1.0.0/net_unet.pt").read_bytes()
TRUNCATED = MODEL[: len(MODEL) // 2]
JOURNAL = ".modelconv-journal.jsonl"


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def snapshot(folder):
    """Changes if any file is added, removed or written again."""
    return {
        path.relative_to(folder).as_posix(): (path.stat().st_ino, path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def outputs_in(folder):
    return sorted(set(snapshot(folder)) - {JOURNAL})


def run(old, new, **options):
    """A whole migration, as source -> report."""
    if "executor" not in options:
        options.setdefault("jobs", 1)
    with modelconv.Migration(old, new, **options) as migration:
        state = migration.initialize()
        result = migration.next(state, state.pending + state.finished + state.skipped)
    return {report.source: report for report in result.outputs}


def statuses(reports):
    return {name: report.status for name, report in reports.items()}


def with_faults(gate):
    path = os.pathsep.join(filter(None, [str(FAULTS), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "MODELCONV_TEST_GATE": str(gate)}


def start_command(*arguments, env=None):
    command = [sys.executable, "-m", "modelconv", "migrate", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env
    )


def records_in(stdout):
    return {record["source"]: record for record in map(json.loads, stdout.splitlines())}


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def waiting_at(gate):
    """The ids of the child process that hangs at the gate, and of its parent."""
    return tuple(map(int, wait_for(lambda: gate.exists() and gate.read_text().split())))


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in sockets]
    for server in sockets:
        server.close()
    return ports
