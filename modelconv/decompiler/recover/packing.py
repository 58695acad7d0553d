"""Keeps a PackedSequence whole, where a trace recorded its data and its batch sizes apart."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.effects import Effects
from modelconv.decompiler.syntax import IGNORED
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Call, Expr, Function, Statement, Var

_PACKED = types.tuple_of(types.TENSOR, types.TENSOR)


def sequence(data: Expr, sizes: Expr) -> Expr:
    return syntax.make_call("python::PackedSequence", _PACKED, data=data, batch_sizes=sizes)


def _part(packed: Expr, name: str) -> Expr:
    return tree.GetAttr(packed, name, types.TENSOR)


def rejoin(function: Function, effects: Effects) -> Function:
    """Rejoin the packed sequences at the top level of a method, which is all that a trace has."""
    found_calls = map(syntax.operator, walk.all_expressions(function.body))
    if not any(name.endswith(("_padded_sequence", "_packed_sequence")) for name in found_calls):
        return function
    counts = walk.assignments(function.body)
    parts: dict[str, Expr] = {}
    # An RNN's output has the batch sizes of its input.
    sizes_of: dict[Expr, Expr] = {}

    def joined(data: Expr, sizes: Expr) -> Expr:
        match data:
            case tree.GetAttr(Var() as packed, "data") if sizes_of.get(packed) == sizes:
                return packed
        return sequence(data, sizes)

    def expression(expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return parts.get(expr.name, expr)
        if syntax.calls(expr, "python::PackedSequence"):
            return joined(expr["data"], expr["batch_sizes"])
        if syntax.calls(expr, "_pad_packed_sequence"):
            return _pad(expr, joined(expr["data"], expr["batch_sizes"]))
        return expr

    body: list[Statement] = []
    for statement in function.body:
        (statement,) = walk.rewrite_block((statement,), expression)
        if any(counts[var.name] > 1 and var.name != IGNORED for var in walk.targets(statement)):
            body.append(statement)
            continue
        match statement:
            case tree.Unpack([data, sizes], call) if syntax.calls(call, "_pack_padded_sequence"):
                packed = effects.plan.temporary(_PACKED, "packed")
                parts[data.name] = _part(packed, "data")
                parts[sizes.name] = sizes_of[packed] = _part(packed, "batch_sizes")
                statement = Assign(packed, _pack(call))
            case tree.Unpack([output, _], syntax.LayerCall(operands=[Var() as given, *_])):
                if given in sizes_of:
                    sizes_of[output] = sizes_of[given]
            case Assign(target, tree.GetAttr(Var() as owner, "data") as found) if owner in sizes_of:
                parts[target.name] = found
                continue
        body.append(statement)
    return function.having(tuple(body))


def _options(call: Call, *names: str) -> dict[str, Expr]:
    return {name: call[name] for name in names if syntax.value(call, name) != 0}


def _pack(call: Call) -> Call:
    operands = {"input": call["input"], "lengths": call["lengths"], **_options(call, "batch_first")}
    return syntax.make_call("python::pack_padded_sequence", _PACKED, **operands)


def _pad(call: Call, packed: Expr) -> Call:
    options = _options(call, "batch_first", "padding_value")
    length = call["total_length"]
    if not (syntax.calls(length, "size") and length["self"] == call["batch_sizes"]):
        known = syntax.constant(length)
        # The operator takes a length of 0 or less for none at all.
        if not isinstance(known, int) or known <= 0:
            return call
        options["total_length"] = length
    return syntax.make_call("python::pad_packed_sequence", call.type, sequence=packed, **options)
