"""The records of `records.txt`, whose head explains them. Each is parsed on first use."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from modelconv.frozen import frozen
from modelconv.releases import Releases
from modelconv.script.ir.types import Kind
from modelconv.script.operators import qualified
from modelconv.script.operators.schemas import today_schemas


class ResultFacts(NamedTuple):
    dtype: str = "any"
    rank: str = "any"
    strides: str = "any"
    # What the results after the first are.
    rest: str = "any"


@frozen
class Record:
    """The defaults stand for an unknown operator, which may do anything."""

    effect: str = "visible"
    # The result may share memory with the first operand, or be an item of it.
    may_alias: bool = True
    gives_items: bool = True
    facts: Mapping[Releases, ResultFacts] = field(default_factory=dict)
    # The words of each Python form, by its label; that of the usual ones is empty.
    python: Mapping[str, list[list[str]]] = field(default_factory=dict)

    def form(self, label: str) -> str:
        return " ".join(self.python[label][0]) if label in self.python else ""

    def has_rank(self, *words: str) -> bool:
        """Whether one of these gives its result's rank in every release that has facts."""
        return bool(self.facts) and all(facts.rank in words for facts in self.facts.values())


@cache
def record_lines() -> dict[str, str]:
    lines = Path(__file__).with_name("records.txt").read_text().splitlines()
    parts = (line.partition(" | ") for line in lines if not line.startswith("#"))
    return {qualified(name): rest for name, _, rest in parts}


@lru_cache(maxsize=8192)
def record(name: str) -> Record:
    name = qualified(name)
    if name not in record_lines():
        return Record()
    effect, shares, facts, forms = (
        "" if x == "-" else x for x in record_lines()[name].split(" | ")
    )
    is_marked = any(
        schema.aliases and not schema.mutates and schema.returns.holds(Kind.TENSOR)
        for schema in today_schemas(name)
    )
    ranged = (text.split() for text in facts.split("; ") if text)
    python: dict[str, list[list[str]]] = {}
    for words in (text.split() for text in forms.split("; ") if text):
        label = words.pop(0)[:-1] if words[0].endswith(":") else ""
        python.setdefault(label, []).append(words)
    results = {Releases.of(releases): ResultFacts(*words) for releases, *words in ranged}
    return Record(effect, is_marked or "operand" in shares, "items" in shares, results, python)
