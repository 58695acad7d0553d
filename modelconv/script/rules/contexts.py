"""Giving the code the facts that the rules ask for.

A free function gets those that hold for all its callers. So the rules are also tried on it as each
caller would have it. If they find more to do there, or less to warn of, it has to be pasted.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace

from modelconv.script.analysis.inference import Inference, all_facts
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Expr, Function, FunctionCall, Program
from modelconv.script.passes.simplify import simplify
from modelconv.script.passes.site import Site, Upgrade
from modelconv.script.rules.engine import apply_rules

_MOST_CONTEXTS = 64


def infer_facts(program: Program, upgrade: Upgrade) -> Program:
    inference = Inference(program, upgrade.release, upgrade.assigned_members)
    # The calls of each function, and those among them and in the trials that differ.
    calls: dict[str, list[FunctionCall]] = defaultdict(list)
    contexts: dict[str, dict[Hashable, FunctionCall]] = defaultdict(dict)

    def annotated(site: Site, function: Function, callers: list[FunctionCall]) -> Function:
        for is_first in (True, False):
            if callers:
                function = inference.annotate_for(function, callers)
            else:
                function = inference.annotate(function, is_entry=site.owner == ())
            # With fewer branches, more is known.
            if not is_first or (simpler := simplify(function)) == function:
                break
            function = simpler
        for call in walk.function_calls(function.body):
            key = [(all_facts(x.type), _is_literal(x) and repr(x)) for x in call.operands]
            contexts[call.name].setdefault(tuple(key), call)
        return function

    def step(site: Site) -> Function:
        for node in walk.all_expressions(site.function.body):
            if isinstance(node, tree.TensorConstant) and site.aliases.is_written(node):
                upgrade.written_constants.add(node.index)
        name = site.function.name if site.owner == types.LIBRARY.name else ""
        function = annotated(site, site.function, calls[name])
        for call in walk.function_calls(function.body):
            calls[call.name].append(call)
        ways = list(contexts[name].values())
        if ways[_MOST_CONTEXTS:]:
            upgrade.to_paste.add(name)
        elif ways[1:] or any(_is_literal(x) for call in ways for x in call.operands):
            fired, warned = _outcome(site, function)
            each = [_outcome(site, annotated(site, _given(function, x), [x])) for x in ways]
            if any(x - fired for x, _ in each) or warned != {x for _, told in each for x in told}:
                upgrade.to_paste.add(name)
        return function

    return upgrade.each(program, step)


def _is_literal(operand: Expr) -> bool:
    nodes = walk.subexpressions(operand)
    return all(isinstance(x, tree.Const | tree.MakeList | tree.MakeTuple) for x in nodes)


def _given(function: Function, call: FunctionCall) -> Function:
    """The function with the literals of this call written in."""
    pairs = zip(function.parameters, call.operands, strict=True)
    known: dict[Expr, Expr] = {
        x.variable: y for x, y in pairs if _is_literal(y) and x.variable.type == y.type
    }
    body = walk.rewrite_block(
        function.body, lambda x: known.get(x, x) if type(x) is tree.Var else x
    )
    return function.having(body)


def _outcome(site: Site, function: Function) -> tuple[Counter[str], set[str]]:
    """The rules that would fire, and the warnings."""
    trial = replace(site.upgrade, offences=[], changes=Counter(), warnings={})
    apply_rules(tried := Site(trial, function, site.owner))
    return tried.fired, set(trial.warnings)
