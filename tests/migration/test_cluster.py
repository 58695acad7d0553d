import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.migration.stores import (
    MODEL,
    TRUNCATED,
    fill,
    free_ports,
    outputs_in,
    records_in,
    run,
    start_command,
    statuses,
    waiting_at,
    with_faults,
)
from tests.storage.remote.servers import ftp_server

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """The address of a real scheduler, and its two worker processes."""
    port, *http_ports = free_ports(4)
    address = f"tcp://127.0.0.1:{port}"
    # No inherited setting may name another host or address.
    env = {k: v for k, v in with_faults(tmp_path / "gate").items() if not k.startswith("DASK_")}
    with ExitStack() as stack:

        def start(program, http_port, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments]
            command += ["--host=127.0.0.1", "--no-dashboard"]
            command += [f"--dashboard-address=127.0.0.1:{http_port}"]  # it still serves /health
            log = stack.enter_context(open(tmp_path / f"{program}-{http_port}.log", "w"))
            process = subprocess.Popen(command, env=env, cwd=tmp_path, stdout=log, stderr=log)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", http_ports[0], f"--port={port}")
        options = ["--nthreads=1", "--no-nanny", f"--local-directory={tmp_path}"]
        workers = [start("worker", http_port, address, *options) for http_port in http_ports[1:]]
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, scheduler, workers


def test_a_migration_outlives_a_worker(old, new, tmp_path, cluster):
    address, _, workers = cluster
    good = [f"{number}.pt" for number in range(10)] + ["waits.pt"]
    fill(old, {**dict.fromkeys([*good, "kills.pt"], MODEL), "cut.pt": TRUNCATED})
    with start_command(old, new, "--scheduler", address, "--json") as command:
        try:
            _, busy_worker = waiting_at(tmp_path / "gate")
            assert busy_worker in [worker.pid for worker in workers]
            os.kill(busy_worker, signal.SIGKILL)
            stdout, stderr = command.communicate(timeout=120)
        finally:
            command.kill()
    assert command.returncode == 1 and "Traceback" not in stderr
    assert {name: record["status"] for name, record in records_in(stdout).items()} == {
        **dict.fromkeys(good, "converted"),
        "cut.pt": "failed",
        "kills.pt": "failed",
    }
    assert outputs_in(new) == good
    assert [worker.poll() for worker in workers].count(None) == 1


def interrupt(old, new, address, gate, how):
    """What a migration says when `how` is done to it while a worker holds its file."""
    gate.unlink(missing_ok=True)
    with start_command(old, new, "--scheduler", address) as command:
        try:
            child, _ = waiting_at(gate)
            how(command)
            stdout, stderr = command.communicate(timeout=120)
        finally:
            command.kill()
    assert command.returncode == 1 and "Traceback" not in stderr
    return child, stdout + stderr


def test_no_worker_goes_on_after_ctrl_c_or_the_loss_of_the_scheduler(old, tmp_path, cluster):
    address, scheduler, _ = cluster
    fill(old, {"waits.pt": MODEL})
    gate, served = tmp_path / "gate", tmp_path / "served"
    served.mkdir()
    with ftp_server(served) as server:
        new = f"{server.url}/new"
        child, said = interrupt(old, new, address, gate, lambda c: c.send_signal(signal.SIGTERM))
        assert "interrupted" in said
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)

        fill(old, {f"waits{number}.pt": MODEL for number in range(3)})
        _, said = interrupt(old, new, address, gate, lambda _: scheduler.kill())
        assert said.count("Error") == 1 and "scheduler is lost" in said
        assert set(statuses(run(old, new)).values()) <= {"converted", "unchanged"}
        assert len(outputs_in(served / "new")) == 4


def test_a_scheduler_that_does_not_answer(old, new):
    env = {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.2s"}
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        command = start_command(old, new, "--scheduler", address, env=env)
        stderr = command.communicate(timeout=120)[1]
    assert command.returncode == 1 and not new.exists()
    assert stderr.startswith(f"Error: {address}: cannot reach the scheduler")
