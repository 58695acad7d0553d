"""Recognizes nn.MultiheadAttention, whose code differs in almost every release.

The saved code is worked out on random arrays, and must give what the layer's formula gives.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import words
from modelconv.decompiler.plan import Layer, Node, Plan, Setting, option
from modelconv.decompiler.recover import stock, transformers
from modelconv.decompiler.recover.probing import Probe, softmax
from modelconv.decompiler.recover.weighted import NoMatchError, finished, require
from modelconv.model import DType
from modelconv.script.evaluate.machine import RaisedError
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Const, MethodCall, Statement, Var
from modelconv.script.ir.types import required

_OPTIONS = {
    "key_padding_mask": None,
    "need_weights": True,
    "attn_mask": None,
    "average_attn_weights": True,
    "is_causal": False,
}
# Today's layer has these too.
_ATTRIBUTES = words("_qkv_same_embed_dim dropout embed_dim head_dim kdim num_heads training vdim")
_FUSED = "scaled_dot_product_attention"
_Mask = tuple[str, Any, Any, frozenset[DType]]
_MAX_WIDTH = 2048
_BATCH, _TARGETS, _SOURCES = 2, 3, 5


@dataclass(frozen=True)
class _Found:
    layer: Layer
    # A script: for each mask, the dtypes that today's layer would not take as the file's did.
    unsafe: dict[str, frozenset[DType]] | None = None
    # And the masks that could be bytes, which today's layer takes only as booleans.
    took_bytes: tuple[str, ...] = ()
    # A trace: which operands are the query, key and value, and which results it gives.
    roles: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    # The name of the mask that its one other operand is.
    mask: str = ""
    is_fused: bool = False

    @property
    def masks_as_today(self) -> bool:
        return self.is_fused and not (self.took_bytes or any((self.unsafe or {}).values()))


def recognize(plan: Plan) -> None:
    nodes = [node for node in plan.nodes.values() if node.torch_class == "MultiheadAttention"]
    nodes = [node for node in nodes if node.path and "forward" in node.methods and not node.hooks]
    known: dict[Hashable, _Found | None] = {}
    matches: dict[Node, _Found] = {}
    arrays = _Arrays()
    for node in nodes:
        key = tuple(map(stock.class_of, node.walk()))
        if key not in known:
            known[key] = None
            with suppress(NoMatchError, RaisedError):
                known[key] = _Attention(plan, node, arrays).found()
        if found := known[key]:
            matches[node] = found
    transformers.recognize(plan, {x: (y.layer, y.masks_as_today) for x, y in matches.items()})
    uses = stock.uses_from_outside(plan, nodes)
    accepted: dict[object, _Found] = {}
    for node, found in matches.items():
        if all(_is_supported(*use, node, found) for use in uses[node]):
            accepted[node.path] = found
            for inner in node.walk():
                inner.become(found.layer if inner is node else Layer("Linear"))

    def replacement(statement: Statement) -> Block | None:
        call = walk.expressions(statement)[0]
        if isinstance(call, MethodCall) and (found := accepted.get(syntax.path_of(call.owner))):
            return _calls(plan, statement, call, found)
        return None

    plan.replace_statements(replacement)


def _is_supported(use: stock.Reach, statement: Statement, node: Node, found: _Found) -> bool:
    if isinstance(use, tree.GetAttr):
        return use.name in _ATTRIBUTES or use.name not in node.attributes
    if isinstance(use, syntax.LayerCall):  # of its `out_proj`
        return True
    if not isinstance(use, MethodCall) or use is not walk.expressions(statement)[0]:
        return False
    if (use.owner.type.names, use.name) != (node.path, "forward"):
        return False
    if found.unsafe is None:
        return all(isinstance(operand, Var) for operand in use.operands)
    given = dict(zip(_OPTIONS, use.operands[3:], strict=False))
    masks = [name for name in found.unsafe if syntax.constant(given[name]) is not None]
    if masks and not (found.is_fused or isinstance(given["need_weights"], Const)):
        return False
    return all(found.unsafe[x].isdisjoint(required(given[x].type).facts.dtypes) for x in masks)


def _calls(plan: Plan, statement: Statement, call: MethodCall, found: _Found) -> Block:
    results = plan.temporary(types.TENSOR), plan.temporary(types.TENSOR, "weights")
    if found.unsafe is not None:
        pairs = zip(_OPTIONS, call.operands[3:], strict=False)
        given = {name: x for name, x in pairs if syntax.constant(x) is not _OPTIONS[name]}
        for name in given.keys() & found.took_bytes:
            if DType.uint8 in required(given[name].type).facts.dtypes:
                given[name] = syntax.make_call("python::as_mask", given[name].type, of=given[name])
        # Without its weights, today's layer gives 0 for a row that is all masked, and not NaN.
        is_masked = not (found.is_fused or given.keys().isdisjoint(found.unsafe))
        drops_weights = given.pop("need_weights", None) if is_masked else None
        operands = (*call.operands[:3], *given.values())
        new = syntax.LayerCall(call.owner, "forward", operands, call.type, tuple(given))
        if drops_weights:
            alone = tree.MakeTuple((results[0], syntax.NONE), call.type)
            return tree.Unpack(results, new), walk.map_expressions(statement, lambda _: alone)
        return (walk.map_expressions(statement, lambda _: new),)
    others = [x for n, x in enumerate(call.operands) if n not in found.roles]
    given = {found.mask: others[0]} if others else {}
    if 1 not in found.results and (found.is_fused or not found.mask):
        given["need_weights"] = Const(False, types.BOOL)
    operands = (*(call.operands[role] for role in found.roles), *given.values())
    pair = types.tuple_of(types.TENSOR, types.TENSOR)
    new = syntax.LayerCall(call.owner, "forward", operands, pair, tuple(given))
    items = tuple(results[index] for index in found.results)
    value = items[0] if syntax.is_tensor(call) else tree.MakeTuple(items, call.type)
    return tree.Unpack(results, new), walk.map_expressions(statement, lambda _: value)


class _Arrays:
    """Random arrays, each made once."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._random = np.random.default_rng(0)

    def get(self, name: Hashable, *shape: int, scale: float = 1.0) -> Any:
        if (name, shape) not in self._made:
            array = (self._random.random(shape, np.float32) - 0.5) * (4 * scale)
            array.flags.writeable = False
            self._made[name, shape] = array
        return self._made[name, shape]


class _Attention:
    def __init__(self, plan: Plan, node: Node, arrays: _Arrays) -> None:
        self._plan, self._node, self._arrays = plan, node, arrays
        require(node.children.keys() == {"out_proj"} and "in_proj_weight" in node.tensors)
        projection = node.children["out_proj"]
        self._width = width = math.isqrt(node.tensors["in_proj_weight"].numel // 3)
        require(0 < width <= _MAX_WIDTH and not (projection.children or projection.hooks))
        self._has_bias = "in_proj_bias" in node.tensors
        own = {"in_proj_weight": (3 * width, width), "in_proj_bias": (3 * width,)}
        below = {"weight": (width, width), "bias": (width,)}
        self._members: dict[tuple[syntax.ModulePath, str], Any] = {}
        dtypes = set()
        for owner, shapes in ((node, own), (projection, below)):
            shapes = dict(list(shapes.items())[: 1 + self._has_bias])
            dtypes.add(finished(owner, "", [], shapes).settings)
            for name, attribute in owner.attributes.items():
                if isinstance(attribute.value, int | float | None):
                    self._members[owner.path, name] = attribute.value
            for name, shape in shapes.items():
                scale = width**-0.5 if shape[1:] else 0.5
                self._members[owner.path, name] = arrays.get(name, *shape, scale=scale)
        require(len(dtypes) == 1)
        self._dtype = dtypes.pop()

    def found(self) -> _Found:
        parameters = self._node.methods["forward"].parameters
        if any(parameter.default for parameter in parameters):
            return self._scripted()
        count = len(parameters)
        require(len(self._node.methods) == 1 and count <= 4)
        # After a cast, the trace does not show that its mask was of integers.
        kinds = [x for x in _masks() if x[1].dtype != np.uint8 and not self._calls("to")]
        for masks in ([None], kinds):
            for roles in product(range(count), repeat=3):
                is_whole = len(set(roles)) + (masks is kinds) == count
                for batch_first, mask in product((False, True), masks) if is_whole else ():
                    with suppress(NoMatchError):
                        return self._traced(batch_first, roles, mask)
        raise NoMatchError

    def _calls(self, operator: str) -> bool:
        found = walk.all_expressions(self._node.methods["forward"].body)
        return any(syntax.calls(expr, operator) for expr in found)

    def _layer(self, heads: int, dropout: object, batch_first: bool, mode: bool | None) -> Layer:
        settings = (
            Setting("embed_dim", self._width),
            Setting("num_heads", heads),
            option("dropout", dropout, 0.0),
            option("bias", self._has_bias, True),
            option("batch_first", batch_first, False),
        )
        return Layer("MultiheadAttention", (*settings, *self._dtype), mode)

    def _inputs(self, roles: tuple[int, ...], batch_first: bool) -> dict[int, Any]:
        lengths = dict.fromkeys(roles, _SOURCES if roles[0] not in roles[1:] else _TARGETS)
        lengths[roles[0]] = _TARGETS
        arrays = {x: self._arrays.get(x, n, _BATCH, self._width) for x, n in lengths.items()}
        return {role: x.swapaxes(0, 1) if batch_first else x for role, x in arrays.items()}

    def _run(self, arguments: list[Any], training: bool = False) -> tuple[Any, Probe]:
        probe = Probe(self._plan, {**self._members, (self._node.path, "training"): training})
        return probe.run(self._node.methods["forward"], arguments), probe

    def _traced(self, batch_first: bool, roles: tuple[int, ...], mask: _Mask | None) -> _Found:
        inputs = self._inputs(roles, batch_first)
        name, array, bias = mask[:3] if mask else ("", None, np.zeros((1, _SOURCES), np.float32))
        if roles[0] in roles[1:]:
            array, bias = array if array is None else array[:, :_TARGETS], bias[..., :_TARGETS]
        result, probe = self._run([inputs.get(n, array) for n in range(len(inputs) + bool(name))])
        given = [inputs[role] for role in roles]
        heads = probe.scores // (_TARGETS * given[1].size // self._width)
        output, weights = self._expected(given, heads, batch_first, bias)
        results = result if isinstance(result, list | tuple) else [result]
        order = tuple(int(not _close(each, output)) for each in results)
        require(0 in order and not probe.dropped)
        require(all(_close(x, weights.mean(1)) for x, n in zip(results, order, strict=True) if n))
        layer = self._layer(heads, probe.rate, batch_first, False)
        return _Found(layer, None, (), roles, order, name, self._calls(_FUSED))

    def _scripted(self) -> _Found:
        node = self._node
        options = {x.variable.name: x.default for x in node.methods["forward"].parameters[3:]}
        defaults = {name: syntax.constant(value) for name, value in options.items()}
        require(list(defaults.items()) == list(_OPTIONS.items())[: max(len(defaults), 3)])
        heads, dropout = (self._members.get((node.path, x)) for x in ("num_heads", "dropout"))
        if not isinstance(heads, int) or not isinstance(dropout, float) or not 0 <= dropout <= 1:
            raise NoMatchError
        batch_first = syntax.constant(node.finals.get("batch_first")) is True

        def agrees(
            roles: tuple[int, ...], bias: Any = 0, training: bool = False, **given: Any
        ) -> bool:
            inputs = [self._inputs(roles, batch_first)[role] for role in (0, *roles[1:])]
            (found, found_weights), probe = self._run(
                [*inputs, *(defaults | given).values()], training
            )
            output, weights = self._expected(inputs, heads, batch_first, bias)
            weights = weights.mean(1) if given.get("average_attn_weights", True) else weights
            has_weights = given.get("need_weights", True)
            is_right = _close(found_weights, weights) if has_weights else found_weights is None
            dropped = [dropout] * bool(training and dropout)
            return is_right and _close(found, output) and probe.dropped == dropped

        require(agrees((0, 0, 0)) and agrees((0, 1, 1), training=True))
        require(agrees((0, 1, 2), need_weights=False))
        require(
            "average_attn_weights" not in defaults or agrees((0, 1, 2), average_attn_weights=False)
        )
        unsafe: dict[str, frozenset[DType]] = {}
        took_bytes = []
        for name, mask, bias, dtypes in _masks():
            unsafe.setdefault(name, frozenset())
            with suppress(RaisedError):
                if not agrees((0, 1, 2), bias, **{name: mask}):
                    unsafe[name] |= dtypes
                elif DType.uint8 in dtypes:
                    took_bytes.append(name)
        layer = self._layer(heads, dropout, batch_first, None)
        return _Found(layer, unsafe, tuple(took_bytes), is_fused=self._calls(_FUSED))

    def _expected(
        self, inputs: list[Any], heads: int, batch_first: bool, bias: Any = 0
    ) -> tuple[Any, Any]:
        """The output, and the weights of each head."""
        require(heads > 0 and self._width % heads == 0)
        path, below = self._node.path, (*self._node.path, "out_proj")
        matrices = np.split(self._members[path, "in_proj_weight"], 3)
        shifts = np.split(self._members[path, "in_proj_bias"], 3) if self._has_bias else [0] * 3
        inputs = inputs if batch_first else [x.swapaxes(0, 1) for x in inputs]
        q, k, v = (
            (x @ matrix.T + shift).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
            for x, matrix, shift in zip(inputs, matrices, shifts, strict=True)
        )
        weights = softmax(q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1]) + bias)
        mixed = (weights @ v).swapaxes(1, 2).reshape(inputs[0].shape)
        output = mixed @ self._members[below, "weight"].T
        output += self._members[below, "bias"] if self._has_bias else 0
        return output if batch_first else output.swapaxes(0, 1), weights


def _masks() -> Iterator[_Mask]:
    """A mask of each kind, with what it adds to the scores and the dtypes that it stands for."""
    integers = frozenset(x for x in DType if "int" in x.name)
    floats = frozenset(DType) - integers - {DType.bool}
    for name, rows in (("key_padding_mask", _BATCH), ("attn_mask", _TARGETS)):
        hidden = np.eye(rows, _SOURCES, dtype=bool)
        shape = (rows, 1, 1, _SOURCES) if name == "key_padding_mask" else hidden.shape
        barred = np.where(hidden, -np.inf, 0).astype(np.float32).reshape(shape)
        yield name, hidden, barred, frozenset({DType.bool})
        yield name, hidden.astype(np.uint8), barred, integers
        shifts = hidden.astype(np.float32) * 1.5
        yield name, shifts, shifts.reshape(shape), floats


def _close(found: Any, expected: Any) -> bool:
    is_alike = isinstance(found, np.ndarray) and found.shape == expected.shape
    return is_alike and np.allclose(found, expected, rtol=0, atol=5e-5)
