import json
import os
import subprocess
import sys

import pytest

import modelconv
from modelconv.errors import OutputError
from modelconv.storage import lock, open_tree
from tests.migration.stores import wait_for


def test_the_lock_lasts_as_long_as_the_with_block(old, new):
    second = modelconv.Migration(old, new)
    with modelconv.Migration(old, new), pytest.raises(OutputError, match="another migration"):
        second.initialize()
    assert second.initialize().pending == ()
    assert os.listdir(new) == []


def test_a_refused_run_leaves_the_memory_log_alone(old, new, tmp_path):
    log = tmp_path / "log"
    with modelconv.Migration(old, new, memory_log=log):
        log.write_text("__LOG_MEMORY__")
        with pytest.raises(OutputError, match="another migration"):
            modelconv.Migration(old, new, memory_log=log).initialize()
    assert log.read_text() == "__LOG_MEMORY__"


def test_a_fork_that_outlives_the_run_does_not_keep_the_lock(old, new):
    script = (
        "import os, sys, modelconv\n"
        "with modelconv.Migration(*sys.argv[1:]):\n"
        "    if not os.fork():\n"
        "        print(flush=True), sys.stdin.read()\n"
        "    os._exit(0)"
    )
    command = [sys.executable, "-c", script, old, new]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"\n" and parent.wait() == 0
        assert modelconv.Migration(old, new).initialize().pending == ()


def test_a_lease_is_renewed_and_its_loss_is_noticed(monkeypatch):
    pytest.importorskip("fsspec")
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.1)
    store = open_tree(f"memory://{os.urandom(4).hex()}")
    filesystem, path = store.backend.filesystem, f"{store.url}/{lock.LOCK_NAME}"
    foreign = json.dumps({"token": "far", "expires": 0}).encode()

    with lock.locked(store) as held:

        def is_lost():
            filesystem.pipe_file(path, foreign)
            try:
                held.check()
            except OutputError:
                return True

        first = filesystem.cat_file(path)
        wait_for(lambda: filesystem.cat_file(path) != first)
        held.check()
        wait_for(is_lost)
    assert filesystem.cat_file(path) == foreign
