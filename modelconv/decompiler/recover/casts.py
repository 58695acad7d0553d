"""Lets a trace run after `.half()` or `.double()`.

A trace names a dtype both where its author did and where the author wrote `x.dtype`. Every such
cast stays. Where its result meets the weights in a call that takes only one dtype, it is cast to
the dtype of that call's other operand, which changes nothing wherever the call worked.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from enum import Flag, auto
from functools import reduce
from operator import or_

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import Node, Plan
from modelconv.model import FLOATING_DTYPES, DType
from modelconv.script.analysis.aliases import Aliases
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Call, Expr, Function, Var
from modelconv.script.operators import build
from modelconv.script.operators.records import record

# The operators whose floating operands must have one dtype, but for the arguments that follow.
_STRICT = words("""
    _convolution addbmm addmm addmv baddbmm batch_norm bilinear bmm conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d convolution dot embedding_bag grid_sampler
    group_norm gru gru_cell index_add index_copy index_put index_reduce instance_norm layer_norm
    linear lstm lstm_cell matmul mm mv prelu rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell
    scaled_dot_product_attention scatter scatter_add scatter_reduce tensordot
    torchvision::deform_conv2d torchvision::ps_roi_align torchvision::ps_roi_pool
    torchvision::roi_align torchvision::roi_pool
""")
_OF_ANY_DTYPE = words("attn_mask batch_sizes index indices offsets")
# Layers that take an input of another dtype than their weights.
_LENIENT = ("Embedding", "RMSNorm")
_CODES = frozenset(dtype.code for dtype in FLOATING_DTYPES)
_HALVES = frozenset({DType.float16.code, DType.bfloat16.code})


class _Source(Flag):
    """What decides a floating value's dtype. With both, it is the wider of the two."""

    NAMED = auto()
    MODEL = auto()


_NEITHER = _Source(0)
# A tuple has one for each item.
_Sources = _Source | tuple["_Sources", ...]


def reconcile(plan: Plan) -> None:
    tensors = (tensor for node in plan.nodes.values() for tensor in node.tensors.values())
    has_weights = any(tensor.dtype in FLOATING_DTYPES for tensor in tensors)
    if has_weights and plan.is_traced and any(map(_names_a_dtype, plan.operations())):
        casts = _Casts(plan)
        for name, function in list(plan.root.methods.items()):
            casts.call(plan.root, name, (_Source.MODEL,) * len(function.parameters))
        plan.change(casts.made_once)


def _names_a_dtype(expr: Expr, codes: frozenset[int] = _CODES) -> bool:
    return isinstance(expr, Call) and syntax.constant(expr.get("dtype")) in codes


def _joined(sources: _Sources) -> _Source:
    if isinstance(sources, _Source):
        return sources
    return reduce(or_, map(_joined, sources), _NEITHER)


class _Casts:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        # A norm with weights of float32 takes an input of 16 bits.
        self._names_halves = any(_names_a_dtype(x, _HALVES) for x in plan.operations())
        self._results: dict[tuple[Node, str, _Sources], _Sources] = {}
        self._variables: dict[str, _Sources] = {}
        self._added: dict[int, Call] = {}

    def call(self, node: Node, name: str, given: tuple[_Sources, ...]) -> _Sources:
        """Add the casts that the method needs for such arguments."""
        if (node, name, given) not in self._results:
            function, outer = node.methods[name], self._variables
            names = (parameter.variable.name for parameter in function.parameters)
            self._variables = dict(zip(names, given, strict=True))
            body = []
            result: _Sources = _NEITHER
            for statement in function.body:
                statement = walk.map_expressions(
                    statement, lambda x: walk.rewrite(x, self._cast, leaves=False)
                )
                result = self._of(walk.expressions(statement)[0])
                for index, target in enumerate(walk.targets(statement)):
                    is_whole = isinstance(statement, Assign)
                    self._variables[target.name] = result if is_whole else _item(result, index)
                body.append(statement)
            node.methods[name] = function.having(tuple(body))
            self._results[node, name, given], self._variables = result, outer
        return self._results[node, name, given]

    def _of(self, expr: Expr) -> _Sources:
        kind = types.required(expr.type)
        is_plain = kind.kind is not types.Kind.TENSOR and "Tensor" not in str(kind)
        if is_plain or kind.facts.dtypes.isdisjoint(FLOATING_DTYPES):
            return _NEITHER
        operands = walk.children(expr)
        match expr:
            case Var():
                return self._variables.get(expr.name, _Source.MODEL)
            case tree.MakeTuple():
                return tuple(map(self._of, operands))
            case tree.TupleItem():
                return _item(self._of(expr.owner), expr.index)
            case tree.MethodCall() if syntax.path_of(expr.owner) is not None:
                node = self._plan.owner(expr)
                if not isinstance(expr, syntax.LayerCall):
                    return self.call(node, expr.name, tuple(map(self._of, expr.operands)))
                return _Source.MODEL if node.tensors else self._of(expr.operands[0])
            case tree.GetAttr() | tree.TensorConstant():
                return _Source.MODEL
            case Call() if not build.is_none(dtype := expr.get("dtype")):
                return _Source.NAMED if _names_a_dtype(expr) else self._of_dtype(dtype)
            case Call():
                operands = _deciding(expr)
        return _joined(tuple(map(self._of, operands)))

    def _of_dtype(self, dtype: Expr | None) -> _Sources:
        return self._of(walk.children(dtype)[0]) if syntax.calls(dtype, "prim::dtype") else _NEITHER

    def _cast(self, expr: Expr) -> Expr:
        if isinstance(expr, tree.MethodCall) and (weight := self._awaited(expr)):
            operands = (self._as(each, weight) for each in expr.operands)
            return replace(expr, operands=tuple(operands))
        if not isinstance(expr, Call) or not _is_strict(expr):
            return expr
        if expr.short_name.endswith("_norm") and (
            self._names_halves or self._of(expr["input"]) == _Source.MODEL
        ):
            return expr
        pairs = syntax.given(expr)
        strict = {argument.name: x for argument, x in pairs if argument.name not in _OF_ANY_DTYPE}
        items = (x for each in strict.values() for x in syntax.items(each))
        tensors = [x for x in items if syntax.is_tensor(x) and self._of(x)]
        # The tensor that is written to keeps its dtype.
        leaders = expr.written or [x for x in tensors if self._of(x) == _Source.MODEL] or tensors
        if not leaders:
            return expr
        return expr.giving(**{name: self._as(x, leaders[0]) for name, x in strict.items()})

    def _awaited(self, call: tree.MethodCall) -> Expr | None:
        """The weight of the layer that is called, or that alone gets a method's one argument."""
        if (path := syntax.path_of(call.owner)) is None:
            return None
        node = self._plan.nodes[path]
        if not isinstance(call, syntax.LayerCall):
            first = _sole_reader(node.methods[call.name])
            return first and self._awaited(first)
        if node.layer is None or node.layer.name in _LENIENT or not node.tensors:
            return None
        if "Norm" in node.layer.name and self._names_halves:
            return None
        return tree.GetAttr(call.owner, next(iter(node.tensors)), types.TENSOR)

    def _as(self, expr: Expr, leader: Expr) -> Expr:
        if isinstance(expr, tree.MakeList | tree.MakeTuple):
            return walk.map_children(expr, lambda item: self._as(item, leader))
        if not syntax.is_tensor(expr) or self._of(expr) in (_NEITHER, self._of(leader)):
            return expr
        if _Source.NAMED not in _joined((self._of(expr), self._of(leader))):
            return expr
        parts = walk.subexpressions(leader)
        if not all(isinstance(x, Var | tree.GetAttr | tree.Self) for x in parts):
            is_view = isinstance(leader, Call) and record(leader.schema.name).effect == "view"
            return self._as(expr, parts[1]) if is_view else expr
        cast = build.today("to", expr, build.today("prim::dtype", leader))
        self._added[id(cast)] = cast
        return cast

    def made_once(self, function: Function) -> Function:
        """Cast once what goes to several calls. Where those all worked, they took one dtype."""
        found = (self._added.get(id(x)) for x in walk.all_operations(function.body))
        casts = [x for x in found if x and isinstance(x["self"], Var)]
        counts = Counter(cast["self"] for cast in casts)
        if max(counts.values(), default=0) < 2:
            return function
        aliases = Aliases(function)
        made: dict[Expr, Var] = {}
        body: list[tree.Statement] = []

        def once(expr: Expr) -> Expr:
            if (
                id(expr) not in self._added
                or counts[given := walk.children(expr)[0]] < 2
                or aliases.is_changed_in_place(given)
            ):
                return walk.map_children(expr, once)
            if given not in made:
                made[given] = self._plan.temporary(expr.type)
                body.append(Assign(made[given], expr))
            return made[given]

        for statement in function.body:
            body.append(walk.map_expressions(statement, once))
        return function.having(tuple(body))


def _is_strict(call: Call) -> bool:
    if call.short_name != "einsum":
        return syntax.operator(call).removesuffix("_") in _STRICT
    # It promotes, unless it sums over an axis of two operands.
    found = re.fullmatch(r"([^,]*),([^,]*)->(.*)", str(syntax.value(call, "equation")))
    return found is not None and bool(set(found[1]) & set(found[2]) - set(found[3] + ". "))


def _item(sources: _Sources, index: int) -> _Sources:
    return sources[index] if isinstance(sources, tuple) else sources


def _deciding(call: Call) -> tuple[Expr, ...]:
    """The operands that decide the dtype of the result."""
    tensors = tuple(x for x in walk.children(call) if "Tensor" in str(x.type))
    ways = {facts.dtype for facts in record(call.schema.name).facts.values()}
    if call.written or ways == {"first"} or syntax.operator(call) in _STRICT:
        return tensors[:1]
    if ways == {"last"}:
        return tensors[-1:]
    return tuple(x for x in tensors if x.type.facts.rank != 0) or tensors


def _sole_reader(function: Function) -> tree.MethodCall | None:
    """The call that starts a method of one parameter, if nothing else reads that."""
    match function.parameters, function.body:
        case [tree.Parameter(given)], [Assign(_, tree.MethodCall(_, _, [operand]) as call), *_]:
            if operand == given and walk.reads(function.body)[given.name] == 1:
                return call
    return None
