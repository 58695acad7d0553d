"""What commit f798a7f wrote, which every later release must take up. Never regenerate it.

It migrated `attributes_bools.pt` to a state_dict, and then the others, with a truncated `cut.pt`,
to python. No test here needs today's model.py to have the text that it had then.
"""

import shutil

import pytest

import modelconv
from modelconv.errors import OutputError
from modelconv.writers import python
from tests.api.archives import sample, snapshot
from tests.migration.stores import MODEL, ROOT, fill, run, statuses

FOLDERS = ["extra_files", "attributes_tensor_list"]


@pytest.fixture(autouse=True)
def stores(old, new):
    shutil.copytree(ROOT / "tests/data/first-release", new)
    fill(old, {f"{name}.pt": sample(name).source.read_bytes() for name in FOLDERS})


@pytest.fixture
def later_text(monkeypatch):
    write = python.write

    def reworded(model, destination, options):
        written = write(model, destination, options)
        with (destination / "model.py").open("a") as code:
            code.write("# as a later release writes it\n")
        return written

    monkeypatch.setattr(python, "write", reworded)


def test_migrate_has_nothing_to_do(old, new):
    fill(new, {"extra_files/train.py": b"mine"})
    assert set(statuses(run(old, new, to="python")).values()) == {"unchanged"}
    fill(old, {"attributes_bools.pt": sample("attributes_bools").source.read_bytes()})
    assert run(old, new, include="*bools.pt")["attributes_bools.pt"].status == "unchanged"


@pytest.mark.parametrize(
    ("name", "to"), [*((name, "python") for name in FOLDERS), ("attributes_bools", "state-dict")]
)
def test_migrate_replaces_the_output_of_a_changed_source(old, new, name, to):
    report = run(fill(old, {f"{name}.pt": MODEL}), new, to=to, include=f"{name}.pt")[f"{name}.pt"]
    assert report.status == "converted"
    assert modelconv.verify(old / report.source, new / report.output).ok
    assert not [*new.glob(f"{name}/extra"), *new.glob(f"{name}/constants.pt")]


@pytest.mark.parametrize("name", FOLDERS)
def test_an_edit_goes_only_with_force(old, new, name):
    with (new / name / "model.py").open("a") as code:
        code.write("# mine\n")
    assert "was changed" in run(old, new, to="python")[f"{name}.pt"].cause
    assert run(old, new, to="python", force=True)[f"{name}.pt"].status == "converted"


@pytest.mark.parametrize("force", [False, True])
def test_a_claim_shows_no_ownership(old, new, force):
    fill(new, {"cut/model.py": b"mine"})
    report = run(fill(old, {"cut.pt": MODEL}), new, to="python", force=force)["cut.pt"]
    assert "did not write: 'model.py'" in report.cause
    assert (new / "cut/model.py").read_bytes() == b"mine"


@pytest.mark.parametrize("name", FOLDERS)
def test_verify_compares_the_weights_and_runs_no_other_text(new, name, later_text):
    with (new / name / "model.py").open("a") as code:
        code.write("raise SystemExit\n")
    report = modelconv.verify(sample(name).source, new / name)
    assert (report.ok, report.tensors) == (True, len(sample(name).state))
    assert "not imported" in report.warnings[0]
    assert not modelconv.verify(sample("net_gru").source, new / name).ok


@pytest.mark.parametrize("name", FOLDERS)
def test_verify_accepts_the_folder(new, name):
    case = sample(name)
    assert modelconv.verify(case.source, new / name).ok
    assert modelconv.verify(case.source, new / name, example_inputs=case.calls[0].args).ok


@pytest.mark.parametrize("name", FOLDERS)
def test_force_replaces_the_folder(new, name, later_text):
    modelconv.convert(sample(name).source, new / name, to="python", force=True)
    assert modelconv.verify(sample(name).source, new / name).warnings == ()


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("file", ["constants7.pt", "constants2.pt", "extra/labels.txt", "train.py"])
def test_force_keeps_what_the_folder_cannot_show_to_be_ours(new, name, file):
    before = snapshot(fill(new, {f"{name}/{file}": b"mine"}))
    with pytest.raises(OutputError, match=f"may be yours.*'{file}'"):
        modelconv.convert(sample(name).source, new / name, to="python", force=True)
    assert snapshot(new) == before
