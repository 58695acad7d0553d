"""Write the two pages of operators, by sending every saved overload through the rules.

usage: generate_operator_docs.py
"""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from modelconv.model import Model, Module
from modelconv.releases import VERSIONS, Release, Releases, Version
from modelconv.script.ir import tree
from modelconv.script.ir.tree import Call, Schema, Var
from modelconv.script.ir.types import Kind, Type, required
from modelconv.script.operators.refused import refusal
from modelconv.script.operators.schemas import (
    LATER,
    later_names,
    later_schemas,
    old_names,
    old_schemas,
)
from modelconv.script.passes.site import Site, Upgrade
from modelconv.script.quantization.lowering import is_taken
from modelconv.script.rules.cautions import TEXTS
from modelconv.script.rules.engine import apply_rules
from modelconv.script.rules.renames import RENAMES
from modelconv.script.rules.rule import RULES

TOOLS = Path(__file__).parent
TEMPLATES = {
    TOOLS.parent / "docs/operators.md": TOOLS / "operators_template.md",
    TOOLS.parent / "docs/refused-operators.md": TOOLS / "refused_operators_template.md",
}
RELEASES = tuple(release for release in VERSIONS if release < (1, 5))
# The typer reads these as syntax, so no rule sees them.
_SYNTAX = ("aten::wait", "prim::RaiseException", "prim::unchecked_unwrap_optional")
_NAMES_SHOWN = 24


@dataclass(frozen=True)
class Account:
    """What becomes of a call of one overload, whose operands are known only at run time."""

    schema: Schema
    release: Version
    refusal: str | None = None
    # Today's call, if the operator and its operands are still the same.
    unchanged: Call | None = None


def _operand(name: str, kind: Type, release: Version) -> tree.Expr:
    # A generator, which saved code leaves out where it can, and at first always did.
    if required(kind).kind is Kind.OPAQUE and (kind.kind is Kind.OPTIONAL or release not in LATER):
        return tree.Const(None, Type(Kind.NONE))
    return Var(name, kind)


def account(schema: Schema, release: Version) -> Account:
    if reason := refusal(schema.name, Releases(release, release)):
        return Account(schema, release, reason)
    if is_taken(schema.name):
        return Account(schema, release)
    operands = tuple(_operand(x.name, x.type, release) for x in schema.arguments)
    result = Var("result", schema.returns)
    body = tree.Assign(result, Call(schema, operands, schema.returns)), tree.Return(result)
    parameters = tuple(tree.Parameter(x) for x in operands if isinstance(x, Var))
    upgrade = Upgrade(Model(Module()), Release(Releases(release, release)))
    site = Site(upgrade, tree.Function("forward", parameters, schema.returns, body))
    function = apply_rules(site)
    if upgrade.offences:
        return Account(schema, release, upgrade.offences[0].reason)
    match function.body:
        case [tree.Assign(_, Call() as call), _] if not upgrade.changes:
            return Account(schema, release, unchanged=call)
    return Account(schema, release)


@cache
def accounts() -> tuple[Account, ...]:
    return tuple(
        account(schema, release)
        for name in sorted(old_names().difference(_SYNTAX))
        for release in RELEASES
        for schema in old_schemas(name, release)
    )


@cache
def later_accounts() -> tuple[Account, ...]:
    """Each overload from 1.5 on, as the first and the last release that had it."""
    releases: dict[Schema, list[Version]] = defaultdict(list)
    for name in sorted(later_names().difference(_SYNTAX)):
        for release in (found for found in VERSIONS if found in LATER):
            for schema in later_schemas(name, Releases(release, release)):
                releases[schema].append(release)
    return tuple(
        account(schema, release)
        for schema, found in releases.items()
        for release in sorted({found[0], found[-1]})
    )


def later_kinds() -> dict[str, str]:
    """Each name from 1.5 on as "unchanged", "rewritten", or the reason that refuses all of it."""
    by_name = defaultdict(list)
    for found in later_accounts():
        by_name[found.schema.name].append(found)
    kinds = dict.fromkeys(later_names(), "rewritten")
    for name, all_found in by_name.items():
        if not (taken := [found for found in all_found if not found.refusal]):
            kinds[name] = str(all_found[0].refusal)
        elif all(found.unchanged for found in taken):
            kinds[name] = "unchanged"
    return kinds


def _later_rows() -> Iterator[str]:
    names = defaultdict(list)
    for name, kind in sorted(later_kinds().items()):
        names[kind].append(name)
    for kind, found in sorted(names.items(), key=lambda pair: (" " in pair[0], -len(pair[1]))):
        title = f"Refused: {kind}" if " " in kind else kind.capitalize()
        public = [name for name in found if "::_" not in name] or found
        yield f"| {title} | {len(found):,} | {_listed(public[:: len(public) // 4 + 1])} |"


def _listed(names: Iterable[str], most: int | None = None) -> str:
    short = [f"`{name.removeprefix('aten::')}`" for name in names]
    if most and len(short) > most:
        return f"{', '.join(short[:3])} and {len(short) - 3} more"
    return ", ".join(short)


def _rules() -> Iterator[str]:
    for rule in RULES:
        if rule.summary:
            operators = _listed(rule.operators, _NAMES_SHOWN)
            yield f"| {rule.summary} | {rule.releases} | {operators} |"


def _cautions() -> Iterator[str]:
    for rule in RULES:
        if rule.name in TEXTS:
            yield f"| {_listed(rule.operators)} | {rule.releases} | {TEXTS[rule.name]} |"


def _refusals() -> Iterator[str]:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for found in accounts():
        if found.refusal:
            names[found.refusal][found.schema.name] = None
    for reason, refused in names.items():
        line = f"- **{reason[0].upper()}{reason[1:]}:** {_listed(refused)}"
        yield textwrap.fill(line, 100, subsequent_indent="  ", break_long_words=False)


def pages() -> dict[Path, str]:
    refused = {name for name in old_names() if refusal(name)}
    rewritten = {x.schema.name for x in accounts() if not x.unchanged} - refused
    fields = {
        "names": f"{len(old_names()):,}",
        "refused": len(refused),
        "rewritten": len(rewritten),
        "unchanged": len(old_names() - refused - rewritten),
        "later_names": f"{len(later_names()):,}",
        "later": "\n".join(_later_rows()),
        "rules": "\n".join(_rules()),
        "renames": "\n".join(f"| `{old}` | `{new}` |" for old, new in RENAMES.items()),
        "cautions": "\n".join(_cautions()),
        "refusals": "\n".join(_refusals()),
    }
    return {page: template.read_text().format(**fields) for page, template in TEMPLATES.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
