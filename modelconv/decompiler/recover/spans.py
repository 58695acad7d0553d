"""Runs of statements in a flat method, and how one moves into a module of its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from modelconv.decompiler import syntax
from modelconv.decompiler.identifiers import stem
from modelconv.decompiler.plan import Node
from modelconv.decompiler.recover import placement
from modelconv.decompiler.syntax import IGNORED, ModulePath
from modelconv.frozen import unique
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.script.operators import build


@unique
class Line:
    statement: Statement
    reads: tuple[Var, ...]
    writes: tuple[Var, ...]
    modules: set[ModulePath]

    @classmethod
    def of(cls, statement: Statement) -> Line:
        writes = tuple(var for var in walk.targets(statement) if var.name != IGNORED)
        modules = syntax.modules_used(statement)
        # Any weight tells the device, so asking one does not tie the line to its module.
        if asked := [*filter(None, map(placement.asked_for_device, walk.calls((statement,))))]:
            paths = Counter(map(syntax.path_of, walk.all_expressions((statement,))))
            modules &= (paths - Counter(path for path, _ in asked)).keys()
        return cls(statement, walk.variables(statement), writes, modules)

    def uses(self, node: Node) -> bool:
        return any(path[: len(node.path)] == node.path for path in self.modules)

    def calls(self, node: Node) -> bool:
        """Whether this is `y = node(x)`."""
        match self.statement:
            case Assign(_, tree.MethodCall(owner, "forward", [_])):
                return syntax.path_of(owner) == node.path
        return False


class Body:
    """The top-level statements of a method, which a span is `lines[start:stop]` of."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.lines = [Line.of(statement) for statement in function.body]
        self._uses = Counter(var.name for line in self.lines for var in line.reads)
        self._assignments = walk.assignments(function.body)
        self._returned = _only_returned(self.lines, self._uses)
        # The lines that use each module, or one below it.
        self._users: defaultdict[ModulePath, set[Line]] = defaultdict(set)
        for line in self.lines:
            self._note(line, set.add)

    def _note(self, line: Line, change: Callable[[set[Line], Line], None]) -> None:
        for path in line.modules:
            for depth in range(1, len(path) + 1):
                change(self._users[path[:depth]], line)

    def _replace(self, start: int, stop: int, statement: Statement) -> None:
        old, new = self.lines[start:stop], Line.of(statement)
        self.lines[start:stop] = [new]
        for line in old:
            self._uses.subtract(var.name for var in line.reads)
            self._note(line, set.discard)
        self._uses.update(var.name for var in new.reads)
        self._note(new, set.add)

    def lines_of(self, node: Node) -> list[int]:
        return sorted(map(self.lines.index, self._users[node.path]))

    def function(self) -> Function:
        return replace(self._function, body=tuple(line.statement for line in self.lines))

    def can_move(self, index: int, home: ModulePath | None = None) -> bool:
        """Whether the line is straight code that uses no module, or only those inside `home`."""
        if not 0 <= index < len(self.lines):
            return False
        line = self.lines[index]
        return (
            isinstance(line.statement, Assign | tree.Unpack | tree.Evaluate)
            and all(self._assignments[var.name] == 1 for var in line.writes)
            and all(home is not None and path[: len(home)] == home for path in line.modules)
        )

    def inputs(self, start: int, stop: int) -> list[Var]:
        lines = self.lines[start:stop]
        own = {var.name for line in lines for var in line.writes}
        found = {var.name: var for line in lines for var in line.reads if var.name not in own}
        return list(found.values())

    def outputs(self, start: int, stop: int) -> list[Var]:
        lines = self.lines[start:stop]
        inside = Counter(var.name for line in lines for var in line.reads)
        written = (var for line in lines for var in line.writes)
        return [var for var in written if self._uses[var.name] > inside[var.name]]

    def results(self, start: int, stop: int) -> list[Var]:
        """The outputs that later code computes with, and does not just return."""
        outputs = self.outputs(start, stop)
        return [var for var in outputs if var.name not in self._returned] or outputs[-1:]

    def call_layer(self, index: int, node: Node, operand: Expr) -> None:
        call = syntax.calling_layer(self.lines[index].statement, node.path, operand)
        self._replace(index, index + 1, call)

    def move(self, start: int, stop: int, node: Node) -> None:
        """Make the span the `forward` of `node`, and call that instead."""
        inputs, (result,) = self.inputs(start, stop), self.results(start, stop)
        outputs = (result, *(var for var in self.outputs(start, stop) if var != result))
        names = _parameter_names(inputs)

        def rename(variable: Var) -> Var:
            return Var(names.get(variable.name, variable.name), variable.type)

        whole = build.make_tuple(*outputs) if outputs[1:] else result
        body = (*(line.statement for line in self.lines[start:stop]), tree.Return(whole))
        parameters = tuple(tree.Parameter(rename(variable)) for variable in inputs)
        forward = Function("forward", parameters, whole.type, walk.rename_variables(body, rename))
        node.methods["forward"] = placement.moved_into(node, forward)
        call = tree.MethodCall(syntax.module(node.path), "forward", tuple(inputs), whole.type)
        statement = tree.Unpack(outputs, call) if outputs[1:] else Assign(result, call)
        self._replace(start, stop, statement)


def _parameter_names(inputs: list[Var]) -> dict[str, str]:
    """Call the inputs x, y and z, except masks and ids. A trace's other names mislead."""
    names: dict[str, str] = {}
    plain = iter("xyz")
    for variable in inputs:
        name = stem(variable.name)
        name = "mask" if "mask" in name else name if name.endswith("_ids") else ""
        is_new = name and f"{name}." not in names.values()
        names[variable.name] = f"{name if is_new else next(plain)}."
    return names


def _only_returned(lines: list[Line], uses: Counter[str]) -> set[str]:
    """The variables that are returned, perhaps made contiguous, and have no other use."""
    found: set[str] = set()
    for line in reversed(lines):
        value = walk.expressions(line.statement)[0]
        is_packing = isinstance(value, tree.MakeTuple) or syntax.calls(value, "contiguous")
        is_passed_on = is_packing and all(var.name in found for var in line.writes)
        if isinstance(line.statement, tree.Return) or is_passed_on:
            found.update(var.name for var in line.reads if uses[var.name] == 1)
    return found
