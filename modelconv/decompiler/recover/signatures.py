"""Takes out of a trace's methods the parameters and results that only the tracer put there."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import INVENTED, stem, unused
from modelconv.decompiler.plan import Node, Plan
from modelconv.script.analysis.aliases import Aliases
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Expr, Function, MethodCall, Statement, Var
from modelconv.script.operators import build


class _Method:
    """A method of a submodule, and the statements that call it."""

    def __init__(self, node: Node, name: str, callers: list[Node]) -> None:
        self.node, self.name, self.callers = node, name, callers
        bodies = (x.body for caller in callers for x in caller.methods.values())
        self.sites = [x for body in bodies for x in body if self._is_site(x)]
        self.calls = [x for x in walk.all_operations(tuple(self.sites)) if self._is_call(x)]

    def _is_call(self, expr: Expr) -> bool:
        if type(expr) is not MethodCall or expr.name != self.name:
            return False
        return syntax.path_of(expr.owner) == self.node.path

    def _is_site(self, statement: Statement) -> bool:
        return any(map(self._is_call, walk.all_operations((statement,))))

    @property
    def function(self) -> Function:
        return self.node.methods[self.name]

    def given(self, index: int) -> set[Expr]:
        return {walk.children(call)[1 + index] for call in self.calls}

    def change(self, function: Function, site: Callable[[Statement], Block]) -> None:
        self.node.methods[self.name] = function
        changed = {id(statement): site(statement) for statement in self.sites}
        for caller in self.callers:
            for name, old in caller.methods.items():
                body = syntax.replace_statements(old.body, lambda x: changed.get(id(x)))
                caller.methods[name] = old.having(body)


def tidy(plan: Plan) -> None:
    parameters = (x.variable.name for function in plan.functions() for x in function.parameters)
    if not (any(map(INVENTED.fullmatch, parameters)) and plan.is_traced):
        return
    if any(node.original or node.hooks for node in plan.nodes.values()):
        return
    callers = defaultdict[object, list[Node]](list)
    for node in plan.nodes.values():
        for called in plan.methods_called(node.methods.values()):
            callers[called].append(node)
    effects = Effects(plan)
    steps = (partial(_use_own_weights, plan), partial(_return_less, effects), _name_results)
    for step in (*steps, _name_parameters):
        for node in list(plan.nodes.values())[1:]:
            for name in node.methods:
                method = _Method(node, name, callers[node.path, name])
                if method.calls and method.calls == [walk.expressions(x)[0] for x in method.sites]:
                    step(method)


def _use_own_weights(plan: Plan, method: _Method) -> None:
    """A tied weight is read where the trace first met it, and handed down from there."""
    own: dict[str, Expr] = {}
    for index, parameter in enumerate(method.function.parameters):
        first, *others = method.given(index)
        if not others and (weight := plan.weight(first)):
            homes = (
                (x, key) for x in method.node.walk() for key, y in x.tensors.items() if y is weight
            )
            if (home := next(homes, None)) and home[1] not in plan.assigned:
                own[parameter.variable.name] = tree.GetAttr(
                    syntax.module(home[0].path), home[1], first.type
                )
    kept = [parameter.variable.name not in own for parameter in method.function.parameters]

    def shortened(call: Expr) -> Expr:
        assert isinstance(call, MethodCall)
        return replace(call, operands=tuple(compress(call.operands, kept)))

    if own:
        body = tuple(syntax.substitute(statement, own) for statement in method.function.body)
        parameters = tuple(compress(method.function.parameters, kept))
        function = replace(method.function, parameters=parameters, body=body)
        method.change(function, lambda site: (walk.map_expressions(site, shortened),))


def _results(method: _Method) -> tuple[Expr, ...]:
    """The items of the tuple that it returns, if each caller takes that apart."""
    match method.function.body[-1]:
        case tree.Return(tree.MakeTuple(items)) if not method.function.returns.name:
            return items if all(isinstance(x, tree.Unpack) for x in method.sites) else ()
    return ()


def _return_less(effects: Effects, method: _Method) -> None:
    """Let the caller cast its own tensor. A trace returns a cast that did nothing as a result."""
    function, results = method.function, _results(method)
    if len(results) < 2 or effects.of_block(function.body) is Effect.WRITES:
        return
    aliases, parameters = Aliases(function), [x.variable for x in function.parameters]
    for index, result in enumerate(results):
        cast, rest = aliases.definition(result), results[:index] + results[index + 1 :]
        if not syntax.calls(cast, "to") or not {*walk.variables(cast)} <= {*parameters}:
            continue
        operands = (x for call in method.calls for x in walk.children(call)[1:])
        if all(isinstance(x, Var) for x in operands) and all(
            aliases.groups(result).isdisjoint(aliases.groups(other)) for other in rest
        ):
            value = build.make_tuple(*rest) if rest[1:] else rest[0]
            body = (*function.body[:-1], tree.Return(value))
            site = partial(_casting_itself, index, cast, parameters, value.type)
            return method.change(replace(function, returns=value.type, body=body), site)


def _casting_itself(
    index: int, cast: Expr, parameters: list[Var], kind: types.Type, site: Statement
) -> Block:
    assert isinstance(site, tree.Unpack) and isinstance(site.value, MethodCall)
    targets, call = list(site.targets), replace(site.value, type=kind)
    given = {x.name: y for x, y in zip(parameters, call.operands, strict=True)}
    own = syntax.substitute(Assign(targets.pop(index), cast), given)
    return tree.Unpack(tuple(targets), call) if targets[1:] else Assign(targets[0], call), own


def _name_results(method: _Method) -> None:
    """Call each of several results what the method calls it."""
    names = {
        target.name: f"{stem(result.name)}.{target.name}"
        for site in method.sites
        for target, result in zip(walk.targets(site), _results(method), strict=False)
        if isinstance(result, Var) and stem(result.name) and re.fullmatch(r"_[\d._]+", target.name)
    }
    for caller in method.callers if names else ():
        caller.methods = {name: _renamed(x, names) for name, x in caller.methods.items()}


def _name_parameters(method: _Method) -> None:
    """Call each parameter but the first what its callers call it."""
    names: dict[str, str] = {}
    for index, parameter in list(enumerate(method.function.parameters))[1:]:
        wish, *others = {stem(x.name) if isinstance(x, Var) else "" for x in method.given(index)}
        if wish and not others and INVENTED.fullmatch(parameter.variable.name):
            names[parameter.variable.name] = unused(f"{wish}.", names.values())
    if names:
        method.node.methods[method.name] = _renamed(method.function, names)


def _renamed(function: Function, names: dict[str, str]) -> Function:
    def rename(variable: Var) -> Var:
        return Var(names.get(variable.name, variable.name), variable.type)

    parameters = tuple(replace(x, variable=rename(x.variable)) for x in function.parameters)
    return replace(
        function, parameters=parameters, body=walk.rename_variables(function.body, rename)
    )
