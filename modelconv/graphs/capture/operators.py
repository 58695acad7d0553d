"""The evaluator on fake tensors, as far as operators go. `tracer.py` adds control flow."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from modelconv import model
from modelconv.graphs.capture import containers
from modelconv.graphs.capture.merging import UNSET, Rows, rows_in
from modelconv.graphs.capture.numbers import SymbolTape
from modelconv.graphs.capture.tape import CaptureError, traced
from modelconv.graphs.restated import attention, packed
from modelconv.graphs.symbols import DTYPES, SYMBOLS, kind_of
from modelconv.runtime.reference import SILENCED, TEXTS, Reference
from modelconv.runtime.tensors import TensorBuilder
from modelconv.runtime.values import DTYPES_BY_CODE, map_leaves
from modelconv.script.evaluate import plain
from modelconv.script.evaluate.machine import PYTHON_TYPES, Scope
from modelconv.script.evaluate.plain import Table
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Program
from modelconv.script.ir.types import Kind, Type
from modelconv.text import printable

_READS_A_NUMBER = frozenset(
    "Int Float Bool IntImplicit FloatImplicit ScalarImplicit item is_nonzero".split()
)
# Exporters lack most of these, but models often apply them to constants.
_IS_ALGEBRA = re.compile("linalg_(?!.*norm)|inverse|matrix_exp|pinverse|svd|cholesky")
_NORM_MODES = ("training", "use_input_stats")


class _Message(str):
    """A text with a value in it that only a call will know. It can be raised, and no more."""


@dataclass(frozen=True, eq=False, repr=False)
class Nested:
    padded: torch.Tensor
    present: torch.Tensor


class OnFakes(Reference):
    """`restated` has functions to call in place of operators, by name or by name and overload.

    The last that takes a call has it.
    """

    def __init__(
        self, program: Program, builder: TensorBuilder, restated: Sequence[Table], tape: SymbolTape
    ) -> None:
        self.tape = tape
        self._real, self._restated = builder, restated
        # The code has switched gradients off.
        self.detaches = False
        # By the id of a packed sequence's `batch_sizes`: which steps of which rows it holds.
        self._masks: dict[int, torch.Tensor] = {}
        # Where each operator was first called.
        self.places: dict[str, str] = {}
        super().__init__(program)

    def tensor(self, saved: model.Tensor) -> Any:
        with self.tape.really():
            real = self._real.tensor(saved)
        return self.tape.constant(real)

    def knows(self, value: object) -> bool:
        return not isinstance(value, (*SYMBOLS, _Message))

    def value(self, expr: Expr, scope: Scope) -> Any:
        return UNSET if isinstance(expr, tree.Uninitialized) else super().value(expr, scope)

    def has_type(self, value: Any, kind: Type) -> Any:
        return super().has_type(kind_of(value)() if isinstance(value, SYMBOLS) else value, kind)

    def items(self, whole: Any, targets: Any) -> Any:
        containers.spread(whole, self.tape, "unpacks")
        return [UNSET] * len(targets) if whole is UNSET else super().items(whole, targets)

    def to_list(self, tensor: Any) -> Any:
        if self.tape.is_constant(tensor):
            return self.tape.computed(torch.Tensor.tolist, tensor)
        if not tensor.dim():
            return self.tape.from_tensor(tensor, None)
        return [*map(self.to_list, self.tape.record(torch.unbind, tensor))]

    def compute(self, call: Call, operands: list[Any]) -> Any:
        name, lists = call.short_name, [x for x in operands if isinstance(x, list | dict)]
        self.tape.read(lists)
        if call.schema.mutates and lists and lists[0] is operands[0] and plain.find(call.schema):
            self.tape.write(operands[0])
        if name in ("__is__", "__isnot__") and any(x is None for x in operands):
            return (operands[0] is operands[1]) == (name == "__is__")
        if name == "_unwrap_optional" and operands[0] is not None:
            return operands[0]
        if not any(map(rows_in, lists)):
            return super().compute(call, operands)
        if name in ("tensor", "as_tensor") and (rows := rows_in(operands[0])):
            return self.tape.record(torch.Tensor.to, rows.tensor, _made_dtype(call, operands))
        if (result := containers.on_rows(name, operands, self.tape)) is not NotImplemented:
            return result
        for items in lists:
            containers.spread(items, self.tape, f"calls `{name}` on")
        return super().compute(call, operands)

    def operator(self, call: Call, operands: list[Any]) -> Any:
        schema, name, given = call.schema, call.short_name, traced(operands)
        if schema.name in SILENCED:
            return None
        if any(isinstance(x, _Message) for x in operands) or (given and schema.name in TEXTS):
            if call.type != types.STR:
                raise CaptureError("it works on a text that the input decides")
            return _Message(operands[0] if isinstance(operands[0], str) else "")
        if schema.foreign:
            raise CaptureError(
                printable(f"it calls {schema.name}, which belongs to another library")
            )
        if name == "is_grad_enabled":
            return torch.is_grad_enabled() and not self.detaches
        if name == "set_grad_enabled":
            self.detaches = not operands[0]
            return None
        if name in _READS_A_NUMBER and isinstance(operands[0], torch.Tensor):
            return self.tape.from_tensor(operands[0], PYTHON_TYPES.get(call.type.kind))
        kinds = (*(x.type for x in schema.arguments), call.type)
        if plain.find(schema) or not any(x.holds(Kind.TENSOR) for x in kinds):
            return self._on_plain_values(call, operands)
        if name in ("tensor", "as_tensor") and not isinstance(operands[0], torch.Tensor):
            return self._from_numbers(operands[0], _made_dtype(call, operands))
        return self._on_tensors(call, operands)

    def _on_plain_values(self, call: Call, operands: list[Any]) -> Any:
        name, result = call.short_name, None
        if not any(isinstance(x, SYMBOLS) for x in traced(operands)):
            with self.tape.really():
                return super().operator(call, operands)
        if isinstance(operands[0], list):
            result = containers.on_symbols(name, operands, self.tape)
        elif all(kind_of(x) in DTYPES for x in operands):
            result = self.tape.compute(name, PYTHON_TYPES.get(call.type.kind), *operands)
        if result is not None:
            return result
        # What is left works on real numbers only, so the graph is held to those of the example.
        follow, mutates = partial(map_leaves, self.tape.follow), call.schema.mutates
        known = [x if mutates and isinstance(x, list | dict) else follow(x) for x in operands]
        return super().compute(call, known)

    def _from_numbers(self, data: Any, dtype: torch.dtype) -> Any:
        if isinstance(data, int | float):
            return self.tape.record(partial(torch.scalar_tensor, dtype=dtype), data)
        if not traced(data):  # torch cannot export a constant that is made inside a branch.
            return self.tape.folded(partial(torch.tensor, dtype=dtype), data)
        if isinstance(data, list):
            return self.tape.record(torch.stack, [self._from_numbers(x, dtype) for x in data])
        return self.tape.record(lambda x: x.to(dtype, copy=True), self.tape.as_tensor(data))

    def _on_tensors(self, call: Call, operands: list[Any]) -> Any:
        schema, name, tape = call.schema, call.short_name, self.tape
        self.places.setdefault(name, tape.place)
        if self.detaches:
            operands = map_leaves(self._detached, operands)
        named = dict(zip(schema.positions, operands, strict=False))
        writes = traced([named[x.name] for x in schema.arguments if x.mutated])
        if any(named.get(mode) is True for mode in _NORM_MODES):
            writes += traced([named.get("running_mean"), named.get("running_var")])
        if "nested_tensor_from_mask" in name or any(isinstance(x, Nested) for x in operands):
            return self._on_nested(call, operands)
        if name == "unbind" and isinstance(operands[0].size(operands[1]), SYMBOLS):
            return [Rows(tape.record(torch.movedim, *operands, 0), None)]
        if name == "_pack_padded_sequence":
            data, batch_sizes, mask = tape.record(packed.pack, *operands)
            self._masks[id(batch_sizes)] = mask
            return data, batch_sizes
        if "batch_sizes" in named:
            if (mask := self._masks.get(id(named["batch_sizes"]))) is None:
                raise CaptureError("it works on a packed sequence that it has not packed itself")
            return tape.record(packed.FUNCTIONS[name], mask, *operands)
        function = literal = partial(_literally, self, call)
        for key in (name, f"{name}.{schema.overload}") if "out" not in named else ():
            for restated in (table[key] for table in self._restated if key in table):
                function = partial(_first_of, restated, function)
        if [x.name for x in schema.arguments if x.mutated] == ["out"]:
            function = partial(_first_of, partial(_into, schema), function)
        if _IS_ALGEBRA.match(name) and not writes and all(map(tape.is_constant, traced(operands))):
            return tape.folded(literal, *operands)
        is_kept = name == "backward" or is_random(call, named)
        result = tape.record(function, *operands, writes=writes, is_kept=is_kept)
        if isinstance(result, torch.Tensor) and call.type == types.BOOL:
            return self.tape.from_tensor(result, bool)
        return result

    def _on_nested(self, call: Call, operands: list[Any]) -> Any:
        """What nn.TransformerEncoder does to skip the padding of its input."""
        first, *rest = operands
        match call.short_name:
            case "_nested_tensor_from_mask_left_aligned":
                return self.tape.from_tensor(self.tape.record(attention.is_aligned, rest[0]), bool)
            case "_nested_tensor_from_mask":
                return Nested(first, rest[0])
            case "is_nested":
                return True
            case "_transformer_encoder_layer_fwd":
                padding = self.tape.record(torch.logical_not, first.present)
                result = self.tape.record(
                    attention.encoder_layer, first.padded, *rest[:-2], padding, 1
                )
                return Nested(result, first.present)
            case "to_padded_tensor":
                return self.tape.record(attention.padded, first.padded, first.present, *rest)
            case name if name == "layer_norm" or not call.type.holds(Kind.TENSOR):
                result = self._on_tensors(call, [first.padded, *rest])
                return Nested(result, first.present) if torch.is_tensor(result) else result
        raise CaptureError(f"it calls `{call.short_name}` on a nested tensor")

    def _detached(self, leaf: object) -> object:
        is_float = isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
        return self.tape.record(torch.detach, leaf) if is_float else leaf


def is_random(call: Call, named: Mapping[str, object]) -> bool:
    namespace, _, name = call.schema.name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overload = getattr(packet, call.schema.overload or "default", None)
    is_off = named.get("train") is False or named.get("training") is False
    is_off |= 0 in (named.get("dropout_p"), named.get("dropout"))
    return torch.Tag.nondeterministic_seeded in getattr(overload, "tags", ()) and not is_off


def _literally(machine: Reference, call: Call, *operands: Any) -> Any:
    return Reference.operator(machine, call, list(operands))


def _into(schema: tree.Schema, *operands: Any) -> Any:
    """An overload with `out` would compare sizes that only a call will know."""
    *given, out = zip(schema.arguments, operands, strict=True)
    if not any(isinstance(size, SYMBOLS) for size in out[1].shape):
        return NotImplemented
    compute = getattr(torch.ops.aten, schema.name.partition("::")[2])
    result = compute(
        *(x for a, x in given if not a.keyword_only),
        **{a.name: x for a, x in given if a.keyword_only},
    )
    return out[1].copy_(result)


def _first_of(restated: Callable[..., Any], literal: Callable[..., Any], *operands: Any) -> Any:
    result = restated(*operands)
    return literal(*operands) if result is NotImplemented else result


def _made_dtype(call: Call, operands: list[Any]) -> torch.dtype:
    """That of `torch.tensor`, whose second operand may name one."""
    if operands[1] is not None:
        return DTYPES_BY_CODE[operands[1]]
    kind = PYTHON_TYPES[types.innermost(walk.children(call)[0].type).kind]
    return torch.tensor(kind()).dtype
