"""The range of releases that an archive of 1.5 or later shows."""

import io
import zipfile

import pytest

from modelconv.releases import Releases, version
from tests import cases
from tests.readers.archives import opened


def _is_later(case):
    return version(case.facts["producer"]) >= (1, 5)


def _releases(case, without=".none"):
    data = io.BytesIO()
    with zipfile.ZipFile(case.source) as source, zipfile.ZipFile(data, "w") as copy:
        for name in source.namelist():
            if not name.endswith(without):
                copy.writestr(name, source.read(name))
    with opened(data.getvalue()) as model:
        return model.releases


@cases.each("operators", where=lambda case: _is_later(case) and case.facts.get("traced"))
def test_a_trace_shows_its_very_release(case):
    assert _releases(case) == Releases.of(case.facts["producer"])


@pytest.mark.parametrize("without", [".none", ".debug_pkl"])
@cases.each("operators", "weights-only", where=_is_later)
def test_the_range_holds_the_release_that_wrote_it(case, without):
    assert version(case.facts["producer"]) in _releases(case, without)
