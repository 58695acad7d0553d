"""Restates a quantized model with ordinary tensors, so that it outlives the quantized dtypes.

A quantized tensor becomes the floats that it stood for, and each kernel its float operator and a
rounding. Operators such as pooling round to the grid of their input, so grids are followed through
the whole model, and a method that is called with several gets a copy for each.
"""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import count

from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Call, Expr, Function, Program, Statement, Var
from modelconv.script.ir.types import Kind
from modelconv.script.operators import QUANTIZED, build
from modelconv.script.operators.build import Unexpressible
from modelconv.script.passes.simplify import simplify
from modelconv.script.passes.site import Site, Upgrade
from modelconv.script.quantization.lowering import activations, layers
from modelconv.script.quantization.lowering.grids import (
    UNCHANGED,
    State,
    is_rounded,
    join,
    merged,
    unchanged,
)
from modelconv.script.quantization.lowering.knowledge import changing_in
from modelconv.script.quantization.lowering.values import Values

Path = tuple[str, ...]
# A float that is added to a quantized tensor, or multiplies it, decides the grid too.
Arguments = tuple["State | float", ...]
_ON_CONTAINERS = re.compile(
    r"append|extend|insert|pop|_set_item|__getitem__|len|slice|list|add_?|copy|reverse|clear|Delete"
    r"|keys|values|items|get|update|__contains__|_unwrap_optional"
)
_ANSWERS_DIFFER = (
    "with --dequantize nothing is rounded any more, so the answers differ from the quantized"
    " model's; `modelconv verify --dequantize --input ...` shows by how much"
)
_MAX_COPIES = 256
_DROPPED = "unused method on quantized tensors dropped"
_ONLY_FOR_LAYERS = "packed weights can only be given to a layer"
_SUMMARY = "quantized kernels restated with ordinary tensors"


def is_taken(name: str) -> bool:
    """Whether this pass restates or refuses every call of the operator, so no rule sees one."""
    return bool(layers.lowering(name) or re.fullmatch(layers.PACKING, name) or "::qnnpack_" in name)


def lower(program: Program, upgrade: Upgrade) -> Program:
    if upgrade.model.is_dequantized:
        upgrade.warnings[_ANSWERS_DIFFER] = None
    whole = _Whole(program, upgrade)
    called = {
        (node.owner.type.names, node.name)
        for node in walk.nodes(program)
        if isinstance(node, tree.MethodCall) and node.owner.type.kind is Kind.MODULE
    }
    everything = [(path, x) for path, code in program.modules.items() for x in code.methods]
    for path, name in sorted(everything, key=called.__contains__):
        if name not in whole.methods[path]:
            whole.uncalled(path, name)
    modules = {}
    for path, code in program.modules.items():
        done = whole.methods[path]
        in_order = {name: done[name] for name in code.methods if name in done} | done
        modules[path] = replace(code, methods=in_order)
    return replace(program, modules=modules)


class _Whole:
    """The lowered methods of all modules, with a copy for each set of argument states."""

    def __init__(self, program: Program, upgrade: Upgrade) -> None:
        self.program, self.upgrade = program, upgrade
        self.methods: dict[Path, dict[str, Function]] = {path: {} for path in program.modules}
        # False for the methods of submodules that nothing calls.
        self.is_reached = True
        self.changing = changing_in(program)
        self._done: dict[tuple[Path, str, Arguments], tuple[str, State]] = {}

    def uncalled(self, path: Path, name: str) -> None:
        """Lower a method that no code calls, as if its arguments were plain tensors."""
        parameters = self.program.modules[path].methods[name].parameters
        offences, known = len(self.upgrade.offences), len(self._done)
        self.is_reached = not path
        self.method(path, name, tuple(unchanged(x.variable.type) for x in parameters), not path)
        if path and self.upgrade.offences[offences:]:
            # Drop a submodule's method that needs quantized arguments, such as `add_scalar`.
            del self.upgrade.offences[offences:]
            for key in list(self._done)[known:]:
                del self.methods[key[0]][self._done.pop(key)[0]]
            self.upgrade.changes["quantized_only", _DROPPED] += 1

    def method(
        self, path: Path, name: str, states: Arguments, is_entry: bool = False
    ) -> tuple[str, State]:
        """The name of the copy that takes these arguments, and the state of its result."""
        key = path, name, tuple(None if x == UNCHANGED else x for x in states)
        if key not in self._done:
            saved, own = self.program.modules[path].methods, self.methods[path]
            if len(own) > len(saved) + _MAX_COPIES:
                raise Unexpressible("it is called with too many different scales")
            copies = (f"{name}{x}" for x in count(1) if f"{name}{x}" not in {*saved, *own})
            new = next(copies) if name in own else name
            own[new] = saved[name]
            lowered = _Method(self, path, replace(saved[name], name=new), states, is_entry)
            own[new] = lowered.function()
            self._done[key] = new, lowered.result
        return self._done[key]


class _Method:
    """Rewrites one method, again and again if it has loops, until no variable's state grows."""

    def __init__(
        self, whole: _Whole, path: Path, saved: Function, states: Arguments, is_entry: bool
    ) -> None:
        self.result: State = None
        self._whole, self._path, self._saved, self._is_entry = whole, path, saved, is_entry
        own = whole.program.modules[path].module.handles.get(("_packed_params",))
        self._is_convolution = bool(own and own.packing.convolution)
        self._outermost = set(map(id, saved.body))
        names = (parameter.variable.name for parameter in saved.parameters)
        given = dict(zip(names, states, strict=True)).items()
        self._variables = {name: x for name, x in given if not isinstance(x, float)}
        self._numbers = {name: x for name, x in given if isinstance(x, float)}

    def function(self) -> Function:
        whole, body = self._whole, self._saved.body
        known = len(whole.upgrade.offences)
        has_loops = any(isinstance(x, tree.For | tree.While) for x in walk.statements(body))
        while True:
            before, site = dict(self._variables), Site(whole.upgrade, self._saved, self._path)
            self._values = Values(site, whole.program, whole.changing, self._variables)
            self._values.exact |= self._numbers
            function = site.rewritten(self._statement)
            if not has_loops or before == self._variables:
                break
        function = simplify(function)
        if len(whole.upgrade.offences) > known:
            return function
        for node in walk.all_expressions(function.body):
            if isinstance(node, Call) and is_taken(node.schema.name):
                site.refuse(node.schema.name, _ONLY_FOR_LAYERS, 0)
            elif isinstance(node, tree.GetAttr) and self._values.is_handle(node):
                site.refuse(node.name, _ONLY_FOR_LAYERS, 0)
        return function

    def _statement(self, statement: Statement) -> Statement:
        values = self._values
        self._is_unconditional = id(statement) in self._outermost
        match statement:
            case tree.If(_, [tree.Raise()], []) if not values.rounds and self._is_convolution:
                return tree.Evaluate(build.expression(None))  # the float layer checks for itself
        try:
            done = walk.map_expressions(statement, self._expression)
            if isinstance(done, tree.SetAttr) or (isinstance(done, tree.Return) and self._is_entry):
                return walk.map_expressions(done, values.quantized_again)
        except Unexpressible as error:
            value = walk.expressions(statement)[0]
            what = value.schema.name if isinstance(value, Call) else "a quantized tensor"
            values.site.refuse(what, str(error), getattr(statement, "line", 0))
            return statement
        if isinstance(done, tree.Return):
            self.result = join(self.result, values.state(done.value))
        elif isinstance(done, tree.Assign | tree.Unpack):
            values.assign(done)
        return done

    def _expression(self, value: Expr) -> Expr:
        values = self._values
        value = walk.map_children(value, self._expression)
        states = tuple(map(values.state, walk.children(value)))
        match value:
            case tree.MethodCall(owner, name) if owner.type.kind is Kind.MODULE:
                name, result = self._whole.method(owner.type.names, name, self._arguments(value))
                return values.having(replace(value, name=name), result)
            case tree.HelperCall() if any(map(is_rounded, states)):
                return values.having(value, states[0])  # the earlier passes add only views
            case tree.MethodCall() | tree.ToList():
                return walk.map_children(value, values.quantized_again)
            case Call():
                return self._call(value, states)
        return value

    def _arguments(self, call: tree.MethodCall) -> Arguments:
        values = self._values
        states = tuple(map(values.state, call.operands))
        if not values.rounds or not any(map(is_rounded, states)):
            return tuple(
                x if is_rounded(x) else unchanged(y.type)
                for x, y in zip(states, call.operands, strict=True)
            )
        numbers = (values.number(x) if x.type == types.FLOAT else None for x in call.operands)
        pairs = zip(call.operands, numbers, strict=True)
        return tuple(values.state(x) if number is None else float(number) for x, number in pairs)

    def _call(self, call: Call, states: tuple[State, ...]) -> Expr:
        values, name, operands = self._values, call.schema.name, walk.children(call)
        has_rounded = any(map(is_rounded, states))
        if QUANTIZED.fullmatch(name):
            if lowered := self._kernel(call, has_rounded):
                values.site.note("quantized", _SUMMARY)
                return lowered
            if is_taken(name):
                return call
        if name == "aten::append" and values.is_handle(operands[1]):
            if not self._is_unconditional or not isinstance(listed := values.of(operands[0]), list):
                raise Unexpressible("which packed weights it lists is known only at run time")
            listed.append(values.of(operands[1]))
            return build.expression(None)
        if name == "aten::view" and operands[1].type.kind is Kind.LIST:
            # The float kernels lay their results out in other ways than the old ones did.
            call = build.today("reshape", *operands)
        if operands and operands[0].type.args and _ON_CONTAINERS.fullmatch(call.short_name):
            return self._container(call, merged(states))
        return activations.ordinary(call, values) if has_rounded else call

    def _kernel(self, call: Call, has_rounded: bool) -> Expr | None:
        values = self._values
        if lowering := layers.lowering(call.schema.name):
            return lowering(call, values)
        if re.match(r"aten::(de)?quantize(_|$)", call.schema.name):
            return activations.quantize(call, values)
        # Quantized tensors from outside may have any dtype, so torch's kernel stays.
        is_outside = values.rounds and self._whole.is_reached and not has_rounded
        is_outside &= not is_taken(call.schema.name)
        return None if is_outside else activations.quantized_operator(call, values)

    def _container(self, call: Call, state: State) -> Expr:
        """An operation on a list or a dict, which may take items in and give them out."""
        for written in call.written:
            if isinstance(written, Var):
                self._values.learn(written, state)
            elif is_rounded(state):
                raise Unexpressible("it stores a quantized tensor in a member")
        return self._values.having(call, state if unchanged(call.type) else None)
