"""Layers, whose weights fix sizes and the dtype of what goes into them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from modelconv.model import DType
from modelconv.script.clues.knowledge import Clues, Part, Weight
from modelconv.script.clues.uses import Operands, changed, of_rank, spell, use
from modelconv.text import counted

_RECURRENT = {"lstm": "an LSTM", "gru": "a GRU", "rnn": "an RNN"}


def _enters(clues: Clues, part: Part, weight: Weight, kind: str, sizes: Mapping[int, int]) -> None:
    clues.require(part, sizes, weight.tensor.dtype)
    for origin in part.origins:
        clues.uses.get(origin.name, {}).pop((part.text, ""), None)
    clues.note(part, f"goes into {weight.layer}, {kind}" if weight.layer else f"goes into {kind}")


def _weight(value: object, rank: int | None = None) -> Weight | None:
    return value if isinstance(value, Weight) and rank in (None, len(value.shape)) else None


@use("linear")
@use("addmm", "mat1")
@use("mm matmul")
def _linear(clues: Clues, part: Part, operands: Operands) -> None:
    given = operands.get("weight") or operands.get("mat2") or operands.get("other")
    if operands["op"] in ("addmm", "mm"):
        part = of_rank(clues, part, 2)
    if weight := _weight(given, 2):
        width = weight.shape[operands["op"] == "linear"]
        _enters(clues, part, weight, f"a linear layer of width {width}", {-1: width})


@use("_convolution convolution conv#d conv_transpose#d")
def _convolution(clues: Clues, part: Part, operands: Operands) -> None:
    weight, groups = _weight(operands["weight"]), operands.get("groups", 1)
    if weight and len(weight.shape) > 2 and isinstance(groups, int):
        is_transposed = operands.get("transposed") or "transpose" in operands["op"]
        channels = weight.shape[0] if is_transposed else weight.shape[1] * groups
        kind = f"a {len(weight.shape) - 2}-D convolution of {counted(channels, 'channel')}"
        _enters(clues, of_rank(clues, part, len(weight.shape)), weight, kind, {1: channels})


@use("batch_norm instance_norm group_norm")
def _channel_norm(clues: Clues, part: Part, operands: Operands) -> object:
    if weight := _weight(operands.get("weight") or operands.get("running_mean"), 1):
        kind = f"a {operands['op'].replace('_', ' ')} of {counted(weight.shape[0], 'channel')}"
        _enters(clues, part, weight, kind, {1: weight.shape[0]})
    return changed(part, same_values=False)


@use("layer_norm")
def _layer_norm(clues: Clues, part: Part, operands: Operands) -> object:
    if weight := _weight(operands.get("weight")):
        sizes = dict(enumerate(weight.shape, -len(weight.shape)))
        _enters(clues, part, weight, f"a layer norm over {list(weight.shape)}", sizes)
    return changed(part, same_values=False)


@use("lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
def _recurrent(clues: Clues, part: Part, operands: Operands) -> None:
    is_cell = "w_ih" in operands
    weights = [operands["w_ih"], operands["w_hh"]] if is_cell else operands["params"]
    if not isinstance(weights, list) or len(weights) < 2:
        return
    kind = _RECURRENT[operands["op"].partition("_")[0]] + (" cell" if is_cell else "")
    if weight := _weight(weights[0], 2):
        order = {True: ", batch first", False: ", time first"}.get(operands.get("batch_first", ""))
        part = of_rank(clues, part, 3 if order else 2)
        width = weight.shape[1]
        _enters(clues, part, weight, f"{kind} of width {width}{order or ''}", {-1: width})
    states = operands["hx"] if isinstance(operands["hx"], list) else [operands["hx"]]
    for state in states:
        if isinstance(state, Part) and (weight := _weight(weights[1], 2)):
            state, width = of_rank(clues, state, 2 if is_cell else 3), weight.shape[1]
            sizes = {-1: width}
            if isinstance(layers := operands.get("num_layers"), int):
                sizes[0] = layers * (2 if operands["bidirectional"] else 1)
            _enters(clues, state, weight, f"{kind} whose state has width {width}", sizes)


@use("embedding embedding_bag", "indices")
@use("index_select", "index")
def _lookup(clues: Clues, part: Part, operands: Operands) -> object:
    table, dim = _weight(operands.get("weight") or operands.get("self")), operands.get("dim", 0)
    clues.require(part, dtype=DType.int64)
    if not table or dim not in range(len(table.shape)):
        return None
    clues.require(part, rows=table.shape[dim])
    where = f"{table.layer}, " if table.layer else ""
    clues.note(part, f"holds indices into {where}a table of {counted(table.shape[dim], 'row')}")
    if operands["op"] != "embedding":
        return None
    looked_up = clues.derive(part, lambda layout: layout.append(None))
    text = f"{table.layer or 'embedding'}({spell(part)})"
    return changed(replace(looked_up, text=text), same_dtype=False, same_values=False)


@use("_pack_padded_sequence", "lengths")
def _lengths(clues: Clues, part: Part, operands: Operands) -> None:
    clues.require(changed(of_rank(clues, part, 1), same_dtype=True), dtype=DType.int64)
    clues.note(part, "holds the lengths of padded sequences")
