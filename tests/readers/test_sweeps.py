"""Damage anywhere in a zip gives a refusal or the right model, and nothing else."""

import random
import zipfile
from functools import cache

import pytest

from modelconv.errors import ModelConvError
from modelconv.readers.modeldef import descriptor
from tests.readers import archives
from tests.readers.archives import contents, flipped, opened

NAME = "models/1.2.0/extra_files.pt"
ZIPS = {
    "as_written": archives.sample_bytes(NAME),
    "deflated": archives.zipped(archives.unzipped(NAME), method=zipfile.ZIP_DEFLATED),
}
TRUTH = contents(ZIPS["as_written"])

each_zip = pytest.mark.parametrize("data", ZIPS.values(), ids=ZIPS)


@pytest.fixture(autouse=True)
def parse_each_descriptor_once(monkeypatch):
    """Damage to it fails its CRC, so the parser would get the same bytes thousands of times."""
    monkeypatch.setattr(descriptor, "_from_json", cache(descriptor._from_json))


def outcome(data):
    try:
        return contents(data)
    except ModelConvError:
        return None


def bit_flips(data):
    """Every bit of the directory, and a random one of each other byte."""
    choose = random.Random(0).randrange
    directory = data.index(b"PK\1\2")
    for position in range(len(data)):
        for bit in range(8) if position >= directory else [choose(8)]:
            yield position, flipped(data, position, bit)


@each_zip
def test_every_truncation_is_refused(data):
    assert [size for size in range(len(data)) if outcome(data[:size])] == []


@each_zip
def test_no_flipped_bit_changes_the_model(data):
    assert TRUTH["extra_files"] and TRUTH["state"] and TRUTH["code"]
    assert [at for at, broken in bit_flips(data) if outcome(broken) not in (None, TRUTH)] == []


@each_zip
def test_salvage_accounts_for_every_tensor_and_gives_no_wrong_one(data):
    choose = random.Random(1).randrange
    saved = 0
    for position in range(len(data)):
        for broken in (data[:position], flipped(data, position, choose(8))):
            if (found := salvaged(broken)) is not None:
                assert list(found) == list(TRUTH["state"])
                assert all(found[key] in (None, TRUTH["state"][key][-1]) for key in found)
                saved += any(found.values())
    assert saved > len(data) / 2


def salvaged(data):
    try:
        with opened(data, salvage=True) as model:
            return archives.intact_weights(model)
    except ModelConvError:
        return None
