"""The fuzzing harnesses work, and what they once found stays fixed."""

from itertools import islice
from pathlib import Path

import pytest

from fuzz import targets

FINDS = sorted(Path(targets.__file__).parent.glob("finds/*/*"))


@pytest.mark.parametrize("name", targets.TARGETS)
def test_seeds_and_finds_raise_nothing_unexpected(name):
    target = targets.TARGETS[name]
    seeds = list(islice(target.seeds(), 5))
    assert any(seeds)
    for data in (*seeds, *(path.read_bytes() for path in FINDS if path.parent.name == name)):
        target.run(data)


def test_every_find_has_its_target():
    assert {path.parent.name for path in FINDS} <= set(targets.TARGETS)
