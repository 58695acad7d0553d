"""Workers that die or hang, runs that are killed, and runs that meet."""

import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import modelconv
from modelconv.errors import OutputError
from tests.migration.stores import (
    JOURNAL,
    MODEL,
    TRUNCATED,
    fill,
    outputs_in,
    records_in,
    run,
    snapshot,
    start_command,
    statuses,
    wait_for,
    waiting_at,
    with_faults,
)


def process_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize(
    "make_executor", [nullcontext, lambda: ThreadPoolExecutor(2), process_pool]
)
def test_a_file_that_kills_its_worker_fails_alone(old, new, faults, make_executor):
    fill(old, dict.fromkeys(["a.pt", "kills.pt", "z.pt"], MODEL))
    with make_executor() as executor:
        reports = run(old, new, executor=executor)
    assert statuses(reports) == {"a.pt": "converted", "kills.pt": "failed", "z.pt": "converted"}
    assert "SIGKILL" in reports["kills.pt"].cause
    assert sorted(os.listdir(new)) == [JOURNAL, "a.pt", "z.pt"]


def test_a_file_that_hangs_or_cannot_be_looked_at_fails_alone(old, new, faults):
    fill(old, dict.fromkeys(["hangs.pt", "kills-on-sight.bin", "z.pt"], MODEL))
    reports = run(old, new, timeout=3)
    assert "timed out" in reports["hangs.pt"].cause
    assert "SIGKILL" in reports["kills-on-sight.bin"].cause
    assert sorted(os.listdir(new)) == [JOURNAL, "z.pt"]


def test_a_broken_executor_is_an_error_and_not_a_failure_of_every_file(old, new):
    fill(old, {"a.pt": MODEL})
    with process_pool() as executor:
        migration = modelconv.Migration(old, new, executor=executor)
        executor.submit(os._exit, 1).exception()
        with pytest.raises(modelconv.ModelConvError, match="executor broke"):
            migration.initialize()


def has_ended(process_id):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True)
    return listing.stdout.strip()[:1] in (b"", b"Z")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_goes_on(old, new, tmp_path, stop):
    fill(old, {"a.pt": MODEL, "cut.pt": TRUNCATED, "waits.pt": MODEL, "z.pt": MODEL})
    gate = tmp_path / "gate"
    with start_command(old, new, "--jobs=1", "--json", env=with_faults(gate)) as first:
        try:
            worker, _ = waiting_at(gate)
            first.stdout.readline()
            with pytest.raises(OutputError, match="another migration"):
                run(old, new)
        finally:
            first.send_signal(stop)
        assert "Traceback" not in first.stderr.read()
    wait_for(lambda: has_ended(worker))
    assert not (new / "waits.pt").exists()
    fill(new, {".modelconv-tmp/left/new/waits.pt": b"half"})
    finished = snapshot(new)["a.pt"]

    second = start_command(old, new, "--jobs=1", "--json")
    records = records_in(second.communicate()[0])
    assert second.returncode == 1
    assert {name: record["status"] for name, record in records.items()} == {
        "a.pt": "unchanged",
        "cut.pt": "failed",
        "waits.pt": "converted",
        "z.pt": "converted",
    }
    assert snapshot(new)["a.pt"] == finished
    assert outputs_in(new) == ["a.pt", "waits.pt", "z.pt"]
