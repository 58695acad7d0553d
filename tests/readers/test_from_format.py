"""A wrong --from is the option's fault, not the file's."""

import pytest

from modelconv.errors import DamagedError, OptionError
from tests.cases import SAMPLES
from tests.readers import archives
from tests.readers.archives import opened, sample_bytes

STATE = "pysyft/state_params.pb"


@pytest.mark.parametrize(
    ("name", "from_format", "found"),
    [
        ("old.pb", "pysyft", "ModelDef archive"),
        ("old.pb", "pysyft-state", "ModelDef archive"),
        ("packagings", "pysyft", "folder"),
        (STATE, "modeldef", "PySyft State"),
        (STATE, "pysyft-plan", "PySyft State"),
        (STATE, "pysyft-tensor", "PySyft State"),
        (STATE, "pysyft-script-module", "PySyft State"),
    ],
)
def test_the_refusal_says_what_the_file_is(name, from_format, found):
    message = f"is a {found}, not of the kind that --from {from_format} names\nTry without"
    with pytest.raises(OptionError, match=message):
        archives.contents(SAMPLES / name, from_format=from_format)


def test_damage_is_still_damage_under_the_right_name():
    with pytest.raises(DamagedError, match="cut short") as caught:
        archives.contents(sample_bytes(STATE)[:-5], from_format="pysyft-state")
    assert "--from" not in caught.value.advice


def test_a_file_that_fails_either_way_casts_doubt_on_the_option():
    with pytest.raises(DamagedError, match="try without it"):
        archives.contents(sample_bytes(STATE)[:-5], from_format="modeldef")


def test_a_message_that_parses_as_another_gives_a_warning():
    with opened(SAMPLES / "pysyft/dataset.pb", from_format="pysyft-object-message") as model:
        assert "looks like pysyft-dataset" in model.warnings[-1]
