"""Archives of PyTorch 1.3 and 1.4."""

import random

import pytest

import modelconv
from modelconv import limits
from modelconv.errors import DamagedError, LimitError, ModelConvError, UnsafeError
from modelconv.model import Attribute
from modelconv.readers import open_model
from modelconv.readers.datapkl.declarations import declarations
from modelconv.releases import Releases
from tests import cases
from tests.readers import archives
from tests.readers.archives import contents, flipped, intact_weights, opened

RELEASES = {"1.3.1": "1.3", "1.4.0": "1.4"}
MIXED = "later/1.4.0/members_mixed.pt"
CODE = "code/__torch__.py"

each_release = pytest.mark.parametrize("release", RELEASES)


def without_debug(name):
    return {key: data for key, data in archives.unzipped(name).items() if "debug" not in key}


def edited(key, old, new):
    records = archives.unzipped(MIXED)
    assert old in records[key]
    return {**records, key: records[key].replace(old, new)}


@cases.each("later")
def test_weights_and_release_are_those_recorded(case):
    case.check_state(modelconv.load_state_dict(case.source))
    with open_model(case.source) as model:
        assert model.releases == Releases.of(RELEASES[case.facts["producer"]])
        assert {name: file.read() for name, file in model.extra_files.items()} == case.extra_files
        assert not model.warnings


@each_release
def test_attributes_have_their_declared_types(release):
    with opened(archives.sample_bytes(f"later/{release}/members_mixed.pt")) as model:
        assert {name: vars(each) for name, each in model.root.attributes.items()} == {
            "steps": vars(Attribute("int", -200))
        }
        assert (model.root.training, model.root.class_name) == (True, "__torch__.Mixed")
        assert list(model.libraries) == ["__torch__"]


@each_release
def test_a_folder_shows_its_release(release, tmp_path):
    archives.write_folder(tmp_path, archives.unzipped(f"later/{release}/members_mixed.pt"))
    with open_model(tmp_path) as model:
        assert (str(model.releases), model.checksummed) == (RELEASES[release], False)
        assert str(tmp_path / "data.pkl") in model.inputs


@each_release
def test_imports_show_the_release_without_debug_records(release):
    with opened(without_debug(f"later/{release}/net_constants.pt")) as model:
        assert (str(model.releases), model.warnings) == (RELEASES[release], ())


def test_keys_that_only_1_3_had_are_not_guessed():
    name = "later/1.3.1/members_mixed"
    records = without_debug(f"{name}.pt")
    with opened(records) as model:
        assert not model.open_keys and not model.warnings
    for key in [key for key in records if key.endswith(".py")]:
        records[key] = records[key].replace(b" : Tensor\n", b" : Optional[Tensor]\n")
    with opened(records) as model:
        assert "up to 1.3" in model.open_keys
    with opened(records, written_by=Releases.of("1.3")) as model:
        assert not model.open_keys
        assert list(dict(model.root.state())) == list(cases.load(name).state)


def test_declarations_are_found_around_any_code():
    code = (
        'class A(Module):\n  __parameters__ = ["a"b", "é", ]\n  __annotations__ = []\n'
        '  __annotations__["a"b"] = Tensor\n  class : __torch__.B\n  n : Final[int] = 1\n'
        "  def forward(self):\n    local : int = ?!\ndef f(x):\n  other : int = 1\n"
    )
    found = declarations(code)["A"]
    assert found.members == {'a"b': "Tensor", "class": "__torch__.B"}
    assert (found.parameters, found.buffers) == ({'a"b', "é"}, None)


def without(key):
    return {name: data for name, data in archives.unzipped(MIXED).items() if name != key}


REFUSALS = {
    "global": (edited("data.pkl", b"collections\nOrderedDict", b"os\ngetcwd"), UnsafeError, "os"),
    "lookalike": (edited("data.pkl", b"__torch__\n", b"__torch__x\n"), UnsafeError, "__torch__x"),
    "class": (edited("data.pkl", b"Mixed", b"Other"), DamagedError, "does not declare"),
    "member": (edited(CODE, b"  steps :", b"  other :"), DamagedError, "disagree"),
    "type": (edited(CODE, b"steps : int", b"steps : Tensor"), DamagedError, "steps .* no tensor"),
    "wrong_kind": (edited(CODE, b"steps : int", b"steps : str"), DamagedError, "steps .* no str"),
    "key": (edited("data.pkl", b"X\1\0\0\0001", b"X\4\0\0\0../1"), UnsafeError, "leaves"),
    "missing": (without("data/1"), DamagedError, "tensor .* data/1 is missing"),
    "short": ({**without("data/1"), "data/1": bytes(8)}, DamagedError, "data/1 is short"),
    "no_code": (without(CODE), DamagedError, "__torch__.py is missing"),
    "no_module": ({**without(""), "data.pkl": b"\x80\2K\1."}, DamagedError, "no module"),
    "version": (edited("version", b"1", b"x"), DamagedError, "version"),
}


@pytest.mark.parametrize(("records", "error", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_defect_is_named(records, error, cause):
    with pytest.raises(error, match=cause):
        contents(records)


@pytest.mark.parametrize(
    "limit", ["MAX_MODULES", "MAX_MEMBERS", "MAX_TENSORS", "MAX_MODULE_DEPTH", "MAX_CODE_BYTES"]
)
def test_limits_hold(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(LimitError):
        contents(archives.sample_bytes("later/1.4.0/tree_tied_weights.pt"))


@pytest.mark.parametrize(("key", "lost"), [("data/1", True), (CODE, False), ("version", False)])
def test_salvage_keeps_what_is_intact(key, lost):
    with opened(without("")) as model:
        truth = intact_weights(model)
    with opened(without(key), salvage=True) as model:
        found = intact_weights(model)
    assert list(found) == list(truth)
    assert all(found[name] in (None, truth[name]) for name in truth)
    assert any(found.values()) and (None in found.values()) == lost


def outcome(data):
    try:
        return contents(data)
    except ModelConvError:
        return None


def test_no_cut_or_flipped_bit_changes_the_model():
    data, choose = archives.sample_bytes(MIXED), random.Random(0).randrange
    truth = contents(data)
    for position in range(len(data)):
        assert outcome(data[:position]) is None
        assert outcome(flipped(data, position, choose(8))) in (None, truth), position
