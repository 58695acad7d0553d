"""The old strides, wherever they can be seen.

Most operators gave a contiguous result. Today they keep the strides of a permuted operand, so a
later `view` raises, and a C++ caller that reads the result's memory gets another order. Mending
that where it shows costs nothing: `view` becomes `reshape`, and results are made contiguous. Code
that reads strides, or writes through a view, gets each contiguous result where it arises instead.
So do the results on the way to an `argmax`, whose choice among equal values follows the strides.

The operators changed one by one, from 1.5 to 2.1. For files of those releases no record says which
results were contiguous, so only `view` is mended.
"""

from __future__ import annotations

from dataclasses import replace

from modelconv.script.analysis.aliases import Aliases
from modelconv.script.analysis.facts import may_keep_strides
from modelconv.script.analysis.origins import Origins
from modelconv.script.analysis.ties import Ties, was_new_and_contiguous
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function, Program, Statement
from modelconv.script.ir.types import Kind
from modelconv.script.operators import build
from modelconv.script.passes.site import Site, Upgrade

_RULE = "contiguous_results", "contiguous results kept"
_VIEWS = {"view": "reshape", "view_as": "reshape_as"}
_READ_STRIDES = frozenset(
    "as_strided as_strided_ stride strides is_contiguous storage_offset resize_ resize_as_ set_"
    " is_set_to".split()
)
# Whether these copy depends on the strides.
_VIEW_OR_COPY = frozenset({*_VIEWS, *_VIEWS.values(), "flatten", "contiguous"})


def _depends_on_strides(function: Function) -> bool:
    names = {call.short_name for call in walk.calls(function.body)}
    if names.isdisjoint(_READ_STRIDES | _VIEW_OR_COPY) and not walk.function_calls(function.body):
        return False
    aliases, viewed = Aliases(function), set[str]()
    loops = any(isinstance(x, tree.For | tree.While) for x in walk.statements(function.body))
    for call in walk.all_operations(function.body) * (2 if loops else 1):
        if isinstance(call, tree.FunctionCall):
            given = {group for operand in call.operands for group in aliases.groups(operand)}
            if call.writes and given & viewed:
                return True
            viewed |= given if call.shares else set()
        if not isinstance(call, Call):
            continue
        if call.short_name in _READ_STRIDES:
            return True
        if call.short_name in _VIEW_OR_COPY:
            viewed |= aliases.groups(call["self"])
        if any(not viewed.isdisjoint(aliases.groups(x)) for x in call.written):
            return True
    return False


def keep_strides(program: Program, upgrade: Upgrade) -> Program:
    at_the_source = any(map(_depends_on_strides, walk.functions(program)))
    behind_ties: set[Call] = set()
    if upgrade.release.before("1.6"):  # since then, strides do not decide between equal values
        ties = Ties(Origins(program), upgrade.release)
        upgrade.warnings.update(dict.fromkeys(ties.warnings()))
        behind_ties = ties.sources()
    return upgrade.each(program, lambda site: _keep(site, at_the_source, behind_ties))


def _keep(site: Site, at_the_source: bool, behind_ties: set[Call]) -> Function:
    def must_be_as_it_was(call: Call) -> bool:
        if at_the_source:
            return may_keep_strides(call, site.release)
        is_needed = bool(behind_ties) and call in behind_ties
        return is_needed and (may_keep_strides(call, site.release) or was_new_and_contiguous(call))

    def change(statement: Statement) -> Statement:
        if isinstance(statement, tree.Return) and site.owner == () and not at_the_source:
            return tree.Return(_contiguous(statement.value, site))
        if not isinstance(statement, tree.Assign | tree.Unpack):
            return statement
        call = statement.value
        if not isinstance(call, Call):
            return statement
        if must_be_as_it_was(call):
            return replace(statement, value=_copied(call, site))
        name = call.short_name
        is_view = name in _VIEWS and not call.get("dtype")
        if is_view and not call["self"].type.facts.same_strides and not at_the_source:
            site.note(*_RULE)
            reshape = build.old(_VIEWS[name], *walk.children(call))
            return replace(statement, value=replace(reshape, type=call.type))
        return statement

    return site.rewritten(change)


def _is_lost(kind: types.Type) -> bool:
    """Whether a tensor of this type was contiguous and may no longer be."""
    if kind.kind is Kind.TUPLE:
        return any(map(_is_lost, kind.args))
    return kind.kind is Kind.TENSOR and kind.facts.was_contiguous and not kind.facts.unpermuted


def _contiguous(value: Expr, site: Site) -> Expr:
    if isinstance(value, tree.MakeDict):
        return replace(value, values=tuple(_contiguous(item, site) for item in value.values))
    if isinstance(value, tree.MakeList | tree.MakeTuple):
        return replace(value, items=tuple(_contiguous(item, site) for item in value.items))
    if not _is_lost(value.type):
        return value
    if value.type.kind is Kind.TUPLE:
        items = tuple(build.item(value, index) for index in range(len(value.type.args)))
        return _contiguous(tree.MakeTuple(items, value.type), site)
    site.note(*_RULE)
    return site.bind(build.today("contiguous", value))


def _copied(call: Call, site: Site) -> Expr:
    """The result of `call`, contiguous as it was."""
    if call.type == types.TENSOR and not call.type.facts.was_contiguous:
        # A cast that changes nothing returns its operand, strides and all.
        site.note(*_RULE)
        return site.helper("contiguous_if_copied", site.bind(call), call["self"])
    return _contiguous(site.bind(call), site) if _is_lost(call.type) else call
