"""Runs, failures, kills and a user's work in a seeded order. None may cost the user a file."""

import errno
import itertools
import os
import random
import sys
import traceback

import pytest

import modelconv
from modelconv.migration import isolation
from tests.api.archives import sample
from tests.migration.stores import TRUNCATED, fill, run

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="kills a forked copy of itself"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

NAMES = ("extra_files", "attributes_tensor_list", "attributes_bools")
MODELS = [sample(name).source.read_bytes() for name in NAMES]
IN_FOLDER = ["model.py", "weights.pt", "constants.pt", "extra/labels.txt", "train.py"]
PLACES = ["a.pt", "b.pt", *(f"{folder}/{name}" for folder in "ab" for name in IN_FOLDER)]
CHANGES_OF_THE_DISK = ("os.mkdir", "os.rename", "os.link", "os.remove", "os.rmdir")


def die():
    os._exit(0)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left")


def in_child(work, mishap=None, at=0):
    """Do `work` in a process of its own, where `mishap` precedes change number `at`."""
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    count = itertools.count(1)

    def hook(event, arguments):
        if event in CHANGES_OF_THE_DISK and next(count) == at and mishap:
            mishap()

    try:
        sys.addaudithook(hook)
        work()
    except (modelconv.ModelConvError, OSError):
        pass
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


class User:
    def __init__(self, old, new, seed):
        self.old, self.new, self.random = old, new, random.Random(seed)
        # Its own files, and its changes to ours, which --force may undo.
        self.own, self.edits = {}, {}
        self.written_by_us = set()
        self.has_converted = False

    def change_source(self):
        data = self.random.choice([*MODELS, TRUNCATED])
        fill(self.old, {self.random.choice(["a.pt", "b.pt"]): data})

    def write(self):
        name, data = self.random.choice(PLACES), self.random.randbytes(8)
        fill(self.new, {name: data})
        (self.edits if name in self.written_by_us else self.own)[name] = data

    def delete(self, name=None):
        name = name or self.random.choice([*self.own, *self.edits] * 4 + PLACES)
        (self.new / name).unlink(missing_ok=True)
        self.own.pop(name, None)
        self.edits.pop(name, None)

    def migrate(self):
        to = self.random.choice(["python", "python", "state-dict", "torchscript"])
        self.start(lambda force: run(self.old, self.new, to=to, force=force))

    def convert(self):
        source, folder = self.old / "a.pt", self.new / self.random.choice("ab")
        self.has_converted = True
        self.start(lambda force: modelconv.convert(source, folder, to="python", force=force))

    def start(self, work):
        force, mishap = self.random.random() < 0.4, self.random.choice([None, die, fill_the_disk])
        in_child(lambda: work(force), mishap, self.random.randint(1, 40))
        paths = {name: self.new / name for name in PLACES}
        found = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
        if force:
            self.edits = dict(self.edits.items() & found.items())
        assert (self.own | self.edits).items() <= found.items()
        self.written_by_us |= set(found) - set(self.own)


@pytest.mark.parametrize("seed", range(12))
def test_no_file_of_the_users_is_lost_and_none_of_ours_is_orphaned(old, new, seed, monkeypatch):
    monkeypatch.setattr(isolation, "call", lambda _, function, *given, **__: function(*given))
    # This also imports what the children need.
    run(fill(old, {"a.pt": MODELS[0], "b.pt": MODELS[1]}), old.parent / "first", to="python")
    user = User(old, new, seed)
    steps = [user.migrate] * 4 + [user.change_source, user.write, user.delete] * 2
    for step in user.random.choices(steps + [user.convert] * (seed % 2), k=40):
        step()

    for name in [*user.own, *user.edits]:
        user.delete(name)
    fill(old, {"a.pt": MODELS[2], "b.pt": MODELS[0]})
    for to, force in [("state-dict", False), ("python", user.has_converted)]:
        assert [report.cause for report in run(old, new, to=to, force=force).values()] == ["", ""]
