"""Calls a known formula by its name, where the code spells out exactly that formula."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.plan import Plan
from modelconv.decompiler.simplify.sizes import Known
from modelconv.frozen import frozen
from modelconv.script.analysis.effects import Effect
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Block, Call, Expr, Function, Statement, Var
from modelconv.script.operators import build

_SIGNS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_SYNONYMS = {"unsafe_chunk": "chunk", "true_divide": "div"}
# A method that calls none of these has no formula.
_TELLING = frozenset(("erf", "expand_as", "relu", "rsqrt", "sigmoid", "sqrt", "tanh"))
# How many statements a formula may be spread over.
_REACH = 40
# Marks among what is bound: a number that the code holds as a tensor, and a gate that is
# computed in place, as the kernels of torch's cells do it.
_WRAPPED, _IN_PLACE = "wrapped", "in place"
_NORMALIZE = {"p": 2, "dim": None, "eps": 1e-12}
Bound = dict[str, Expr]
# The call, unless it would refuse a dtype or a shape that the arithmetic may be given.
_Namer = Callable[[Plan, Bound, Known], Call | None]


def _activation(name: str, **options: str) -> _Namer:
    def call(plan: Plan, bound: Bound, sizes: Known) -> Call | None:
        x, facts = bound["x"], bound["x"].type.facts
        # Between 0-dim tensors, a constant's dtype counts.
        is_float = facts.floating and (facts.has_dims or _WRAPPED not in bound)
        is_taken = syntax.is_tensor(x) and (is_float or not plan.promotes)
        return build.today(name, x, **options) if is_taken else None

    return call


def _layer_norm(plan: Plan, bound: Bound, sizes: Known) -> Call | None:
    weight, bias = plan.weight(bound["w"]), plan.weight(bound["b"])
    eps, width = plan.number(bound["eps"]), sizes.of(bound["x"])[-1:]
    if weight is None or bias is None or not isinstance(eps, float) or plan.promotes:
        return None
    if not width or not weight.shape == bias.shape == width:
        return None
    return build.today("layer_norm", bound["x"], [weight.numel], bound["w"], bound["b"], eps)


def _normalize(plan: Plan, bound: Bound, sizes: Known) -> Call | None:
    (dim, *others), x = syntax.items(bound["dims"]) or (None,), bound["x"]
    if others or dim is None:
        return None
    options = {"p": bound["p"], "dim": dim, "eps": bound["eps"]}
    given = {name: x for name, x in options.items() if syntax.constant(x) != _NORMALIZE[name]}
    return syntax.make_call("python::F.normalize", types.TENSOR, input=x, **given)


def _cell(name: str) -> _Namer:
    def call(plan: Plan, bound: Bound, sizes: Known) -> Call | None:
        """The cell's call, if torch's cell was traced. Other code may rely on broadcasting."""
        members = [syntax.member_of(bound[key]) or ((), "") for key in ("wi", "wh")]
        if [member[1] for member in members] != ["weight_ih", "weight_hh"]:
            return None
        is_named = plan.nodes[members[0][0]].torch_class.endswith("Cell")
        if not (is_named if plan.states_boundaries else _IN_PLACE in bound):
            return None
        state = bound["h"]
        if "c" in bound:
            state = tree.MakeList((state, bound["c"]), types.list_of(types.TENSOR))
        return build.today(name, bound["x"], state, *(bound[k] for k in ("wi", "wh", "bi", "bh")))

    return call


def _gelus(share: str, **options: str) -> Iterator[tuple[str, _Namer]]:
    for text in ("x * 0.5 * {}", "x * (0.5 * {})", "0.5 * (x * {})", "x * {} / 2"):
        yield text.format(f"(1 + {share})"), _activation("gelu", **options)


def _all_formulas() -> Iterator[tuple[str, _Namer]]:
    """Each in Python. A name stands for any value, and `(c := ...)` is a result too."""
    yield from _gelus(f"erf(x / {math.sqrt(2)})")
    yield from _gelus(f"erf(x * {math.sqrt(0.5)})")
    for cube in ("x ** 3", "x * x * x"):
        inner = f"{math.sqrt(2 / math.pi)} * (x + 0.044715 * ({cube}))"
        yield from _gelus(f"tanh({inner})", approximate="tanh")
    yield "x * sigmoid(x)", _activation("silu")
    yield "x * tanh(softplus(x))", _activation("mish")
    centred = "(x - mean(x, [-1], True))"
    variance = f"mean({centred} ** 2, [-1], True) + eps"
    yield f"w * ({centred} / sqrt({variance})) + b", _layer_norm
    yield f"w * ({centred} * rsqrt({variance})) + b", _layer_norm
    yield "x / expand_as(clamp_min(norm(x, p, dims, True), eps), x)", _normalize
    given, held = "linear(x, wi, bi)", "linear(h, wh, bh)"
    i, f, g, o = (f"chunk({given} + {held}, 4, 1)[{n}]" for n in range(4))
    state = f"(state := sigmoid({f}) * c + sigmoid({i}) * tanh({g}))"
    yield f"sigmoid({o}) * tanh({state})", _cell("lstm_cell")
    r, z, n = ((f"chunk({given}, 3, 1)[{k}]", f"chunk({held}, 3, 1)[{k}]") for k in range(3))
    new = f"tanh({n[0]} + sigmoid({r[0]} + {r[1]}) * {n[1]})"
    yield f"{new} + sigmoid({z[0]} + {z[1]}) * (h - {new})", _cell("gru_cell")
    for name in ("tanh", "relu"):
        yield f"{name}({given} + {held})", _cell(f"rnn_{name}_cell")


@cache
def _by_operator() -> dict[str, list[tuple[ast.expr, _Namer]]]:
    table: dict[str, list[tuple[ast.expr, _Namer]]] = {}
    for text, namer in _all_formulas():
        pattern = ast.parse(text, mode="eval").body
        table.setdefault(_parts(pattern)[0], []).append((pattern, namer))
    return table


def _parts(pattern: ast.expr) -> tuple[str, list[ast.expr]]:
    if isinstance(pattern, ast.BinOp):
        return _SIGNS[type(pattern.op)], [pattern.left, pattern.right]
    assert isinstance(pattern, ast.Call)
    return ast.unparse(pattern.func), pattern.args


def _operator(expr: Expr) -> str:
    name = syntax.operator(expr).removesuffix("_")
    return _SYNONYMS.get(name, name)


def name_formulas(function: Function, effects: Effects) -> Function:
    values = (walk.expressions(each)[0] for each in walk.statements(function.body))
    telling = _TELLING.intersection(map(_operator, values))
    if not telling - {"relu"} and not (telling and _has_cells(function)):
        return function
    return function.having(_Finder(function, effects).block(function.body))


def _has_cells(function: Function) -> bool:
    members = map(syntax.member_of, walk.all_expressions(function.body))
    return any(member and member[1] == "weight_hh" for member in members)


@frozen
class _Match:
    bound: Bound
    # The statements that it is made of, and its results before the last.
    places: frozenset[int] = frozenset()
    results: tuple[Var, ...] = ()


class _Finder:
    def __init__(self, function: Function, effects: Effects) -> None:
        self._plan, self._effects = effects.plan, effects
        self._uses, self._assignments = walk.reads(function.body), syntax.definitions(function)
        self._sizes = Known(function, effects)
        self._done: list[Statement | None] = []
        self._defined: dict[str, int] = {}

    def block(self, block: Block) -> Block:
        statements = [walk.map_blocks(statement, self.block) for statement in block]
        self._done, self._defined = [], {}
        for statement in statements:
            self._done.append(statement)
            if isinstance(statement, Assign):
                self._name(statement)
                self._sizes.note(self._done[-1] or statement)
            for target in walk.targets(statement):
                self._defined[target.name] = len(self._done) - 1
        return tuple(filter(None, self._done))

    def _name(self, last: Assign) -> None:
        for pattern, namer in _by_operator().get(_operator(last.value), ()):
            for match in self._matches(pattern, last.value, _Match({})):
                call = namer(self._plan, match.bound, self._sizes)
                if not call or not self._stands_alone(match, last):
                    continue
                for place in {*match.places, len(self._done) - 1}:
                    self._uses.subtract(walk.reads(tuple(filter(None, [self._done[place]]))))
                    self._done[place] = None
                self._uses.update(variable.name for variable in walk.variables(call))
                results = (last.target, *match.results)
                self._done[-1] = (
                    tree.Unpack(results, call) if match.results else Assign(last.target, call)
                )
                return

    def _matches(self, pattern: ast.expr, expr: Expr, match: _Match) -> Iterator[_Match]:
        """Each way in which `expr` is the pattern, given what is bound so far."""
        match pattern:
            case ast.Name(name):
                is_atom = isinstance(expr, Var | tree.GetAttr | tree.TensorConstant)
                is_atom |= syntax.constant(expr) is not syntax.UNKNOWN
                if is_atom and match.bound.get(name, expr) == expr:
                    yield replace(match, bound={**match.bound, name: expr})
            case ast.Constant() | ast.List():
                if _equals(ast.literal_eval(pattern), self._plan.number(expr)):
                    wrapped = {_WRAPPED: expr} if isinstance(expr, tree.TensorConstant) else {}
                    yield replace(match, bound=match.bound | wrapped)
            case ast.NamedExpr(_, inner):
                if isinstance(expr, Var):
                    yield from self._matches(inner, expr, replace(match, results=(expr,)))
            case _ if isinstance(expr, Var):
                yield from self._through_variable(pattern, expr, match)
            case ast.BinOp() | ast.Call() if isinstance(expr, Call):
                name, parts = _parts(pattern)
                if _operator(expr) != name or len(expr.schema.arguments) < len(parts):
                    return
                if syntax.calls(expr, "sigmoid_"):
                    match = replace(match, bound=match.bound | {_IN_PLACE: expr})
                names = [argument.name for argument in expr.schema.arguments[: len(parts)]]
                if syntax.only_gives(expr, *names):
                    operands = [syntax.operand(expr, each) for each in names]
                    yield from self._all_match(parts, operands, match)
                    if name in ("add", "mul"):
                        yield from self._all_match(parts, operands[::-1], match)

    def _through_variable(self, pattern: ast.expr, var: Var, match: _Match) -> Iterator[_Match]:
        place = self._defined.get(var.name)
        if place is None or len(self._done) - place > _REACH or self._assignments[var.name] != 1:
            return
        match = replace(match, places=match.places | {place})
        match self._done[place], pattern:
            case tree.Unpack(targets, value), ast.Subscript(whole, ast.Constant(int(index))):
                if targets[index : index + 1] == (var,):
                    yield from self._matches(whole, value, match)
            case Assign(_, Call() as value), _:
                yield from self._matches(pattern, value, match)

    def _all_match(
        self, parts: list[ast.expr], exprs: list[Expr], match: _Match
    ) -> Iterator[_Match]:
        if not parts:
            yield match
            return
        for first in self._matches(parts[0], exprs[0], match):
            yield from self._all_match(parts[1:], exprs[1:], first)

    def _stands_alone(self, match: _Match, last: Assign) -> bool:
        """Whether nothing else sees its steps, and nothing changes what they read."""
        start = min(match.places, default=len(self._done) - 1)
        window = [(n, each) for n, each in enumerate(self._done[start:-1], start) if each]
        own = tuple(each for n, each in window if n in match.places)
        others = tuple(each for n, each in window if n not in match.places)
        inside, made = walk.reads((*own, last)), walk.assignments(own)
        results = {variable.name for variable in match.results}
        calls = (x for x in walk.all_expressions((*own, last)) if isinstance(x, Call))
        written = [x for call in calls for x in call.written if not isinstance(x, Call)]
        operands = Counter(x.name for x in match.bound.values() if isinstance(x, Var))
        return (
            all(self._uses[name] == inside[name] for name in made.keys() - results)
            and all(isinstance(x, Var) and x.name in made for x in written)
            and all(self._uses[x.name] == 1 for x in written if isinstance(x, Var))
            and not operands.keys() & (made.keys() | walk.assignments(others).keys())
            and not results & walk.reads(others).keys()
            and self._effects.of_block(others) is not Effect.WRITES
        )


def _equals(expected: object, found: object) -> bool:
    """Equality within the precision of float32, to which a trace may have rounded."""
    if isinstance(expected, list):
        return found == tuple(expected)
    if isinstance(expected, float) and isinstance(found, float):
        return math.isclose(expected, found, rel_tol=1e-7)
    return found == expected
