"""Runs of statements in a flat method, and how one moves into a module of its own."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from modelconv.script.ir import tree, types, walk
from modelconv.script.ir.tree import Assign, Expr, Function, Statement, Var
from modelconv.writers.python import syntax
from modelconv.writers.python.plan import Node
from modelconv.writers.python.polish.liveness import IGNORED
from modelconv.writers.python.syntax import ModulePath


@dataclass(frozen=True, eq=False)
class Line:
    statement: Statement
    reads: tuple[Var, ...]
    writes: tuple[Var, ...]
    modules: set[ModulePath]

    @classmethod
    def of(cls, statement: Statement) -> Line:
        found = walk.all_expressions((statement,))
        reads = tuple(expr for expr in found if isinstance(expr, Var))
        writes = tuple(var for var in walk.targets(statement) if var.name != IGNORED)
        return cls(statement, reads, writes, syntax.modules_used(statement))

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

    def call_layer(self, index: int, node: Node, operand: Expr) -> None:
        statement = self.lines[index].statement
        kind = walk.expressions(statement)[0].type
        call = syntax.LayerCall(syntax.module(node.path), "forward", (operand,), kind)
        old, self.lines[index] = (
            self.lines[index],
            Line.of(walk.map_expressions(statement, lambda _: call)),
        )
        self._uses.subtract(var.name for var in old.reads)
        self._uses.update(var.name for var in self.lines[index].reads)

    def move(self, start: int, stop: int, node: Node) -> None:
        """Make the span the `forward` of `node`, and call that instead."""
        inputs, (output,) = self.inputs(start, stop), self.outputs(start, stop)
        moved = self.lines[start:stop]
        names = {old.name: f"{new}." for old, new in zip(inputs, "xyz", strict=False)}

        def rename(variable: Var) -> Var:
            return Var(names.get(variable.name, variable.name), variable.type)

        body = (*(line.statement for line in moved), tree.Return(output))
        body = walk.rename_variables(body, rename)
        parameters = tuple(tree.Parameter(rename(variable)) for variable in inputs)
        node.methods["forward"] = Function("forward", parameters, types.TENSOR, body)
        call = tree.MethodCall(syntax.module(node.path), "forward", tuple(inputs), output.type)
        self.lines[start:stop] = [line := Line.of(Assign(output, call))]
        self._uses.subtract(var.name for old in moved for var in old.reads)
        self._uses.update(var.name for var in line.reads)
