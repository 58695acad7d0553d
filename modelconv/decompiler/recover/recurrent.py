"""Recognizes nn.LSTM, nn.GRU, nn.RNN and their cells, and writes their calls."""

from __future__ import annotations

from modelconv.decompiler import syntax
from modelconv.decompiler.plan import Plan, Setting, option
from modelconv.decompiler.recover import packing, weighted
from modelconv.decompiler.recover.weighted import NoMatchError, Use, known, require
from modelconv.decompiler.syntax import IGNORED
from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Block, Call, Expr, Unpack, Var
from modelconv.script.operators import build

# The class, and how many gates it has.
OPERATORS = {"lstm": ("LSTM", 4), "gru": ("GRU", 3), "rnn_tanh": ("RNN", 1), "rnn_relu": ("RNN", 1)}
OPERATORS |= {f"{key}_cell": (f"{name}Cell", gates) for key, (name, gates) in OPERATORS.items()}
_CELL_WEIGHTS = {"w_ih": "weight_ih", "w_hh": "weight_hh", "b_ih": "bias_ih", "b_hh": "bias_hh"}


def match(plan: Plan, call: Call, zeros: set[str]) -> Use:
    """The layer of a call. A state among `zeros` is left out, as it is the default."""
    name, gates = OPERATORS[syntax.operator(call)]
    if name.endswith("Cell"):
        return _cell(plan, call, zeros)
    params, layers = call["params"], known(call, "num_layers")
    if not isinstance(params, tree.MakeList) or not params.items or not isinstance(layers, int):
        raise NoMatchError
    owner = weighted.owner_of(plan, params.items[0])
    first = owner.tensors.get("weight_ih_l0")
    if first is None or len(first.shape) != 2 or not 0 < layers <= len(params.items):
        raise NoMatchError
    rows, inputs = first.shape
    hidden, both = rows // gates, known(call, "bidirectional")
    projection = owner.tensors.get("weight_hr_l0") if name == "LSTM" else None
    outputs = projection.shape[0] if projection and projection.shape else hidden
    require(projection is None or outputs < hidden)
    shapes: dict[str, tuple[int, ...]] = {}
    for layer in range(layers):
        width = outputs * (2 if both else 1) if layer else inputs
        for suffix in (f"l{layer}", f"l{layer}_reverse")[: 2 if both else 1]:
            shapes[f"weight_ih_{suffix}"] = (gates * hidden, width)
            shapes[f"weight_hh_{suffix}"] = (gates * hidden, outputs)
            if known(call, "has_biases"):
                shapes[f"bias_ih_{suffix}"] = shapes[f"bias_hh_{suffix}"] = (gates * hidden,)
            if projection:
                shapes[f"weight_hr_{suffix}"] = (outputs, hidden)
    require([syntax.member_of(x) for x in params.items] == [(owner.path, key) for key in shapes])
    dropout, is_packed = known(call, "dropout"), call.schema.overload == "data"
    require(isinstance(dropout, float) and 0 <= dropout <= 1)
    settings = [
        Setting("input_size", inputs),
        Setting("hidden_size", hidden),
        weighted.setting(call, "num_layers", 1),
        option("bias", known(call, "has_biases"), True),
        option("batch_first", not is_packed and known(call, "batch_first"), False),
        # It acts between layers, and torch warns of it where there is only one.
        option("dropout", dropout if layers > 1 else 0.0, 0.0),
        weighted.setting(call, "bidirectional", False),
        option("proj_size", outputs if projection else 0, 0),
        *_nonlinearity(call),
    ]
    found = weighted.finished(owner, name, settings, shapes, weighted.mode(call, "train", owner))
    return Use(owner, found, (_sequence(call), *_state(call["hx"], zeros)))


def _nonlinearity(call: Call) -> list[Setting]:
    return [option("nonlinearity", "relu")] * ("relu" in syntax.operator(call))


def _cell(plan: Plan, call: Call, zeros: set[str]) -> Use:
    name, gates = OPERATORS[syntax.operator(call)]
    owner = weighted.owner_of(plan, call["w_ih"])
    given = {k: v for k, v in _CELL_WEIGHTS.items() if syntax.value(call, k) is not None}
    require(all(syntax.member_of(call[k]) == (owner.path, v) for k, v in given.items()))
    first = owner.tensors.get("weight_ih")
    if first is None or len(first.shape) != 2 or len(given) == 3:
        raise NoMatchError
    hidden, inputs = first.shape[0] // gates, first.shape[1]
    sizes = [(gates * hidden, *rest) for rest in ((inputs,), (hidden,), (), ())]
    settings = [
        Setting("input_size", inputs),
        Setting("hidden_size", hidden),
        option("bias", len(given) == 4, True),
        *_nonlinearity(call),
    ]
    layer = weighted.finished(owner, name, settings, dict(zip(given.values(), sizes, strict=False)))
    return Use(owner, layer, (call["input"], *_state(call["hx"], zeros)))


def _sequence(call: Call) -> Expr:
    if call.schema.overload != "data":
        return call["input"]
    return packing.sequence(call["data"], call["batch_sizes"])


def _state(state: Expr, zeros: set[str]) -> tuple[Expr, ...]:
    parts = syntax.items(state)
    if all(isinstance(part, Var) and part.name in zeros for part in parts):
        return ()
    if syntax.is_tensor(state):
        return (state,)
    require(isinstance(state, tree.MakeList) and len(parts) == 2)
    return (build.make_tuple(*parts),)


def zero_states(body: Block) -> set[str]:
    """The variables that are set to zeros once, and only measured or given to an RNN."""
    starts: list[Expr] = []
    for expr in walk.calls(body):
        if syntax.calls(expr, *OPERATORS):
            starts += syntax.items(expr["hx"])
        elif syntax.calls(expr, "size"):
            starts.append(expr["self"])
    uses, assignments = walk.reads(body), walk.assignments(body)
    return {
        statement.target.name
        for statement in walk.statements(body)
        if isinstance(statement, tree.Assign)
        and syntax.calls(statement.value, "zeros", "new_zeros")
        and assignments[statement.target.name] == 1
        and uses[statement.target.name] == starts.count(statement.target)
    }


def statements(plan: Plan, statement: tree.Statement, use: Use) -> Block:
    """`output, (h, c) = layer(x)`, for the operator's flat results."""
    (call,) = walk.expressions(statement)
    after: Block = ()
    if isinstance(statement, Unpack):
        output, *state = statement.targets
    else:
        assert isinstance(statement, tree.Assign)
        output, *state = results = tuple(map(plan.temporary, call.type.args))
        after = (tree.Assign(statement.target, tree.MakeTuple(results, call.type)),)
    hidden = state[0]
    if len(state) == 2:
        hidden = plan.temporary(types.tuple_of(types.TENSOR, types.TENSOR), "hidden")
        after = (Unpack(tuple(state), hidden), *after)
    if syntax.calls(use.operands[0], "python::PackedSequence") and output.name != IGNORED:
        packed = plan.temporary(use.operands[0].type, "packed")
        after = (*after, tree.Assign(output, tree.GetAttr(packed, "data", output.type)))
        output = packed
    kind = types.tuple_of(output.type, hidden.type)
    layer_call = syntax.LayerCall(syntax.module(use.owner.path), "forward", use.operands, kind)
    return (Unpack((output, hidden), layer_call), *after)
