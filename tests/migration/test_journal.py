import json
import shutil
from pathlib import Path

import pytest

import modelconv
from modelconv.errors import OutputError
from modelconv.migration.journal import Claim, Journal
from modelconv.storage import open_tree
from tests.migration.stores import JOURNAL, MODEL, fill, run, snapshot, statuses

# A journal of format version 1, which every later release must go on from. Never regenerate it.
VERSION_1 = Path(__file__).with_name("journal-v1.jsonl")


def read(folder):
    journal = Journal(open_tree(folder))
    journal.refresh()
    return journal


def test_a_run_goes_on_from_a_journal_of_version_1(old, new):
    fill(old, {"net.pt": MODEL, "cut-off.pt": MODEL, "notes.txt": b"text"})
    fill(new, {"net.safetensors": b"weights", "cut-off.safetensors": b"?", "notes.txt": b"text"})
    shutil.copyfile(VERSION_1, new / JOURNAL)
    reports = run(old, new, to="safetensors", rename={"module.": ""}, copy_others=True)
    assert statuses(reports) == {
        "net.pt": "unchanged",
        "notes.txt": "unchanged",
        "cut-off.pt": "failed",
    }
    assert (new / "cut-off.safetensors").read_bytes() == b"?"
    assert reports["net.pt"].changes == ("a rule",)
    assert (new / "net.safetensors").read_bytes() == b"weights"


def test_a_journal_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(new):
    data = VERSION_1.read_bytes()
    claim = Claim(source="more.pt", output="more.pt", to="torchscript")
    ends = [index for index, byte in enumerate(data) if byte == ord("\n")]
    for length in {end + step for end in ends for step in (0, 1, 2, 30)}:
        fill(new, {JOURNAL: data[:length]})
        whole = [json.loads(line) for line in data.splitlines()[1 : sum(e <= length for e in ends)]]
        read(new).claim([claim])
        assert set(read(new).owners()) == {"more.pt", *(line["output"] for line in whole)}


def test_a_line_of_the_wrong_shape_is_ignored(new):
    claim = {"event": "claim", "source": "a", "output": "a", "to": "onnx"}
    lines = [[], {**claim, "output": "../a"}, {**claim, "to": 1}, {**claim, "event": "finished"}]
    header = VERSION_1.read_text().splitlines()[0]
    fill(new, {JOURNAL: "\n".join([header, *map(json.dumps, lines)]).encode()})
    assert read(new).owners() == {}


def test_overridden_lines_do_not_pile_up(new):
    for number in range(20):
        read(new).claim([Claim(source=str(number), output="a", to="onnx")])
    assert len((new / JOURNAL).read_text().splitlines()) <= 6
    assert read(new).claims["a"].source == "19"


@pytest.mark.parametrize(
    ("header", "message"),
    [(b'{"format": "modelconv-journal", "version": 2}', "version 2"), (b"x", "not the journal")],
)
def test_an_unknown_journal_is_refused_and_kept(old, new, header, message):
    fill(new, {JOURNAL: header})
    with pytest.raises(OutputError, match=message):
        modelconv.Migration(old, new).initialize()
    assert (new / JOURNAL).read_bytes() == header


def test_without_the_journal_an_equal_output_is_accepted(old, new):
    run(fill(old, {"a.pt": MODEL}), new)
    (new / JOURNAL).unlink()
    assert statuses(run(old, new)) == {"a.pt": "converted"}
    assert set(snapshot(new)) == {"a.pt", JOURNAL}
