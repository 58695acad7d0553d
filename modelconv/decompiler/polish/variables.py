"""Gives variables the names that a person would, using a name again once its value is dead."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterator
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.identifiers import INVENTED, identifier, stem, unused
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.simplify.liveness import Liveness
from modelconv.decompiler.syntax import IGNORED
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Block, Function, Statement, Var
from modelconv.script.ir.types import Kind, required

# What is computed from one of these is something else.
_INDICES = re.compile(r"(^|_)(ids?|idx|index|indices|tokens|lengths|positions)\d*$")
_FAR = 2
_WITH_INDICES = ("kthvalue", "max", "median", "min", "mode", "sort", "topk")
_BY_OPERATOR = {"softmax": "weights", "sigmoid": "gate", "arange": "positions", "mean": "mean"}
_TELLING_LAYER = re.compile(r"[qkv]|query|key|value|gate|shortcut|branch\w*|\w+_embeddings?")
_BY_KIND = {
    Kind.TENSOR: ("x", "out", "y", "z"),
    Kind.INT: ("n", "m", "k"),
    Kind.BOOL: ("flag",),
    Kind.LIST: ("items",),
    Kind.TUPLE: ("results",),
    Kind.DEVICE: ("device",),
    Kind.DTYPE: ("dtype",),
}


def rename(function: Function, effects: Effects) -> Function:
    liveness = Liveness(function, effects)
    function = liveness.function
    called = {effects.plan.function_names[x.name] for x in walk.function_calls(function.body)}
    names = _Names(liveness, effects.plan.reserved | called, effects.plan.came_as_trace)
    statements = list(walk.statements(function.body))
    for parameter in function.parameters:
        names.keep(parameter.variable.name)
    for statement in statements:
        match statement:
            case Assign(target, Var() as original):
                names.unite(target.name, original.name)
            case Assign(target, tree.Call(schema, [Var() as original, *_])) if schema.mutates:
                if target.type == original.type:
                    names.unite(target.name, original.name)
    for statement in reversed(statements):
        match statement:
            case Assign(target, tree.Call(_, [Var() as original, *_]) as call):
                if syntax.calls(call, *syntax.RESHAPES):
                    names.lend(target.name, original.name)
    for expr in walk.all_expressions(function.body):
        for operand, name in _named_operands(effects.plan, expr):
            if isinstance(operand, Var) and not syntax.is_tensor(operand):
                names.lend(name, operand.name)
    match function.body[-1:]:
        case [tree.Return(tree.MakeTuple(items))]:
            for result, name in zip(items, _result_names(effects.plan, function), strict=False):
                if isinstance(result, Var) and not syntax.is_tensor(result):
                    names.lend(name, result.name)
    names.spread_parameters()
    targets = [(target, each) for each in statements for target in walk.targets(each)]
    # The author's names get the first choice.
    for target, statement in sorted(targets, key=lambda pair: not stem(pair[0].name)):
        names.choose(target, statement)
    assert names.are_apart(), "two values that are live at once have one name"
    parameters = tuple(replace(p, variable=names.of(p.variable)) for p in function.parameters)
    body = syntax.rebuild(walk.rename_variables(function.body, names.of), _drop_self_copy)
    return replace(function, parameters=parameters, body=body)


def _passing(function: Function) -> Iterator[str]:
    """The temporaries that the very next statement uses up, of which no two are ever live."""
    uses, counts = walk.reads(function.body), syntax.definitions(function)
    for first, second in itertools.pairwise(walk.statements(function.body)):
        if isinstance(first, Assign) and isinstance(second, Assign):
            name = first.target.name
            if not stem(name) and counts[name] == uses[name] == walk.reads((second,))[name] == 1:
                yield name


def _skipping(function: Function) -> set[str]:
    """The variables that the next statement reads, and one far after it too."""
    body = function.body
    last = {x.name: n for n, statement in enumerate(body) for x in walk.variables(statement)}
    made = ((n, x) for n, statement in enumerate(body) for x in walk.targets(statement))
    return {
        x.name
        for n, x in made
        if last.get(x.name, n) > n + _FAR and x in walk.variables(body[n + 1])
    }


def _result_names(plan: Plan, function: Function) -> list[str]:
    """What a caller of a free function calls its several results."""
    for caller in plan.functions() if function.name in plan.library else ():
        for statement in walk.statements(caller.body):
            match statement:
                case tree.Unpack(targets, tree.FunctionCall(_, function.name)):
                    return [target.name for target in targets]
    return []


def _named_operands(plan: Plan, call: tree.Expr) -> Iterator[tuple[tree.Expr, str]]:
    """The operands of a method or a function, each with the name of its parameter."""
    if isinstance(call, tree.MethodCall) and (callee := plan.callee(call)):
        yield from zip(call.operands, (x.variable.name for x in callee.parameters), strict=False)


def _drop_self_copy(_: object, statement: Statement) -> Block | None:
    match statement:
        case Assign(target, Var() as source) if target.name == source.name:
            return ()
    return None


class _Names:
    def __init__(self, liveness: Liveness, reserved: Container[str], is_traced: bool) -> None:
        self._is_traced = is_traced
        self._skipping = _skipping(liveness.function)
        self._passing = set(_passing(liveness.function)) if liveness.crowded else set()
        self._passing_name = ""
        self._clashes = liveness.clashes
        self._crowded = liveness.crowded
        # The names that belong to one crowded variable each.
        self._exclusive: set[str] = set()
        self._used: set[str] = set()
        self._numbers = itertools.count(2)
        self._reserved = reserved
        self._chosen = {IGNORED: IGNORED}
        self._parameters: set[str] = set()
        self._lent: dict[str, str] = {}
        # Variables that are copies of each other, and get one name.
        self._groups: dict[str, list[str]] = {}

    def keep(self, parameter: str) -> None:
        name = "x" if INVENTED.fullmatch(parameter) else identifier(parameter, "argument")
        name = f"{name}_" if name in self._reserved or name == IGNORED else name
        self._chosen[parameter] = unused(name, self._reserved, self._parameters)
        self._parameters.add(self._chosen[parameter])
        self._used.add(self._chosen[parameter])
        if parameter in self._crowded:
            self._exclusive.add(self._chosen[parameter])

    def lend(self, reshaped: str, original: str) -> None:
        """Offer the name of a reshaped value or a parameter to the value that it is made from."""
        self._lent[original] = stem(reshaped) or self._lent.get(reshaped, "")

    def unite(self, first: str, second: str) -> None:
        if first in self._crowded or second in self._crowded:
            return
        left, right = self._group(first), self._group(second)
        if left is not right and not any(self._clashes[name].intersection(right) for name in left):
            left.extend(right)
            self._groups.update(dict.fromkeys(right, left))

    def spread_parameters(self) -> None:
        """Name the copies of each parameter at once, so that no other takes the name from them."""
        for variable, name in list(self._chosen.items()):
            self._chosen.update(dict.fromkeys(self._group(variable), name))

    def choose(self, variable: Var, statement: Statement) -> None:
        group = self._group(variable.name)
        name = next((self._chosen[member] for member in group if member in self._chosen), None)
        if name is None and variable.name in self._crowded:
            name = self._exclusive_name(variable)
        elif name is None:
            taken = {self._chosen.get(other) for member in group for other in self._clashes[member]}
            if isinstance(statement, tree.For):
                taken |= self._parameters
            barred = taken, self._reserved, self._exclusive
            wishes = self._wishes(variable, group, statement)
            name = next(wish for wish in wishes if not any(wish in names for names in barred))
        self._used.add(name)
        self._chosen.update(dict.fromkeys(group, name))

    def _exclusive_name(self, variable: Var) -> str:
        is_passing = variable.name in self._passing
        if is_passing and self._passing_name:
            return self._passing_name
        wish = "partial" if is_passing else identifier(stem(variable.name) or "x", "x")
        wishes = itertools.chain([wish], (f"{wish}_{n}" for n in self._numbers))
        name = next(w for w in wishes if w not in self._used and w not in self._reserved)
        self._exclusive.add(name)
        self._passing_name = name if is_passing else self._passing_name
        return name

    def are_apart(self) -> bool:
        named = ((name, self._clashes[variable]) for variable, name in self._chosen.items())
        return all(name not in map(self._chosen.get, others) for name, others in named)

    def of(self, variable: Var) -> Var:
        return Var(self._chosen[variable.name], variable.type)

    def _group(self, name: str) -> list[str]:
        return self._groups.setdefault(name, [name])

    def _wishes(self, variable: Var, group: list[str], statement: Statement) -> Iterator[str]:
        stems = [identifier(found, "value") for found in map(stem, group) if found]
        if stems:
            usual = stems[:1]
            # A trace names a value after the function that it is handed to.
            if self._is_traced and isinstance(statement, Assign):
                yield from _of_layer(statement.value)
            yield stems[0]
            yield from self._carried_on(variable, statement) if self._is_traced else ()
        elif isinstance(statement, tree.For):
            usual = ["item"] if statement.count.type.kind is Kind.LIST else ["i", "j", "k"]
        else:
            usual = list(_BY_KIND.get(required(variable.type).kind, ("value",)))
            if lent := self._lent.get(variable.name):
                yield identifier(lent, "value")
            yield from self._of_stage(variable, statement)
            yield from _of_result(variable, statement)
            yield from _of_question(statement)
            yield from self._carried_on(variable, statement)
            if syntax.is_tensor(variable) and isinstance(statement, Assign):
                yield from usual[:1]
                yield from _of_value(statement.value)
        yield from usual
        yield from (f"{usual[0]}{number}" for number in itertools.count(2))

    def _of_stage(self, variable: Var, statement: Statement) -> Iterator[str]:
        """`x4` for what the module 4 of a list gives, where that is kept for a skip connection."""
        match statement:
            case Assign(_, tree.MethodCall(owner)) if variable.name in self._skipping:
                if (path := syntax.path_of(owner)) and path[-1].isdecimal() and path[-1].isascii():
                    yield f"x{path[-1]}"

    def _carried_on(self, variable: Var, statement: Statement) -> Iterator[str]:
        """The name of the one tensor that the new one is made from, as in `h = f(h)`."""
        if not isinstance(statement, Assign) or not syntax.is_tensor(variable):
            return
        sources = {v.name for v in walk.variables(statement.value) if syntax.is_tensor(v)}
        names = [self._chosen.get(source, "") for source in sources]
        if len(names) == 1 and (stem(names[0]) or names[0] == "x"):
            is_same = syntax.calls(statement.value, "to", "unsqueeze", "squeeze", *syntax.RESHAPES)
            yield from names if is_same or not _INDICES.search(names[0]) else ()


def _of_value(value: tree.Expr) -> Iterator[str]:
    yield from filter(None, [_BY_OPERATOR.get(syntax.operator(_unreshaped(value)))])
    yield from _of_layer(value)


def _unreshaped(value: tree.Expr) -> tree.Expr:
    is_reshaped = syntax.calls(value, *syntax.RESHAPES)
    return _unreshaped(walk.children(value)[0]) if is_reshaped else value


def _of_layer(value: tree.Expr) -> Iterator[str]:
    """The name of the layer that made it, where that says more than its kind."""
    call = _unreshaped(value)
    if isinstance(call, tree.MethodCall) and (path := syntax.path_of(call.owner)):
        name = re.sub(r"_(lin|linear|proj|layer)$", "", path[-1])
        if _TELLING_LAYER.fullmatch(name):
            yield name


def _of_question(statement: Statement) -> Iterator[str]:
    """`cutoff` for `self.get_cutoff()`, and `is_complex` for `x.is_complex()`."""
    if isinstance(statement, Assign) and not syntax.is_tensor(value := statement.value):
        name = value.name if isinstance(value, tree.MethodCall) else syntax.operator(value)
        if name == "size" and value.type.kind is Kind.LIST:
            yield "shape"
        if found := re.fullmatch(r"(?:.*[.:])?_*(?:get_([a-z]\w*)|((?:is|has)_\w+))", name):
            yield identifier(found[1] or found[2], "value")


def _of_result(variable: Var, statement: Statement) -> Iterator[str]:
    """What the results of some calls are usually named."""
    if not isinstance(statement, tree.Unpack):
        return
    index, kind = statement.targets.index(variable), statement.value.type
    if kind.kind is Kind.TUPLE and kind.names:
        yield identifier(kind.names[index], "field")
    if len(statement.targets) != 2:
        return
    if syntax.calls(statement.value, *_WITH_INDICES):
        yield ("values", "indices")[index]
    elif isinstance(statement.value, syntax.LayerCall):
        yield ("x", "weights" if statement.value.operands[2:] else "hidden")[index]
    elif isinstance(statement.value, Var) and stem(statement.value.name) == "hidden":
        yield ("h", "c")[index]
