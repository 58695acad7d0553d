"""Every record has all of its parts, and only a record admits an operator."""

import re
from itertools import combinations
from pathlib import Path

import pytest
import torch

from modelconv.model import DType
from modelconv.script.analysis import effects, facts
from modelconv.script.frontend.typer.helper_library import helper, helper_names
from modelconv.script.ir import tree, types, walk
from modelconv.script.operators import records, refused
from modelconv.script.operators.records import record, record_lines
from modelconv.script.operators.schemas import later_schemas, old_schemas, today_schemas
from tests.script.upgrading import upgraded

EFFECTS = {"plain", "sizes", "view", "state", "random", "statistics", "reshapes", "visible"}
LABELS = {"", "sign", "property", "number", "global", "container", "conversion", "layer", "named"}
WORDS = set(re.findall(r'"(\w+)"', Path(facts.__file__).read_text())) | set(DType.__members__)


def lacks(name, line):
    if len(columns := line.split(" | ")) != 4:
        yield "its five columns"
        return
    found, overloads = record(name), {f".{x.overload}" for x in today_schemas(name)}
    if not (overloads or old_schemas(name) or later_schemas(name)):
        yield "a schema"
    if found.effect not in EFFECTS:
        yield "an effect"
    if not set(columns[1].split()) <= {"-", "operand", "items"}:
        yield "what it shares"
    if not all(word in WORDS or word.isdigit() for words in found.facts.values() for word in words):
        yield "known words for its facts"
    if any(b.first in a and b.last in a for a, b in combinations(found.facts, 2)):
        yield "a range for its facts that no earlier one hides"
    if not found.python.keys() <= LABELS | overloads:
        yield "known labels for its spellings"


def test_no_record_lacks_a_part():
    assert not [(name, x) for name, line in record_lines().items() for x in lacks(name, line)]


def test_no_operator_has_two_records():
    lines = Path(records.__file__).with_name("records.txt").read_text().splitlines()
    assert len(record_lines()) == sum(not line.startswith("#") for line in lines)


def test_what_torch_calls_random_is_so_in_its_record():
    def is_random(name):
        packet = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
        known = {schema.overload or "default" for schema in today_schemas(name)}
        overloads = (getattr(packet, x) for x in known if hasattr(packet, x))
        return any(torch.Tag.nondeterministic_seeded in getattr(x, "tags", ()) for x in overloads)

    names = [name for name in record_lines() if name.startswith("aten::") and is_random(name)]
    assert "aten::dropout" in names
    assert [name for name in names if record(name).effect != "random"] == []


def test_helpers_call_only_operators_with_records():
    nodes = (x for name in helper_names() for x in walk.all_expressions(helper(name).function.body))
    assert {x.schema.name for x in nodes if isinstance(x, tree.Call)} <= record_lines().keys()


def test_a_schema_alone_admits_nothing(monkeypatch):
    monkeypatch.setattr(refused, "record_lines", dict)
    assert refused.refusal.__wrapped__("aten::relu")


def test_an_unknown_operator_has_effects():
    schema = tree.Schema("mine::op", "", (), types.TENSOR)
    assert effects.must_run(tree.Call(schema, (), types.TENSOR))


@pytest.mark.parametrize(
    ("call", "is_kept"),
    [
        ("torch.dropout(x, 0.5, True)", True),
        ("torch.normal(x, 1.)", True),
        ("torch.rand_like(x)", True),
        ("torch.dropout(x, 0.5, False)", False),
        ("torch.relu(x)", False),
    ],
)
def test_an_unused_call_stays_if_it_draws_random_numbers(call, is_kept):
    text = upgraded(f"def forward(self, x: Tensor) -> Tensor:\n  y = {call}\n  return x")
    assert (call.partition("(")[0] in text) == is_kept
