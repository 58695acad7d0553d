"""What a rewrite may ask about the code around a call, and what it may add there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cached_property

from modelconv.frozen import changing
from modelconv.model import Model
from modelconv.releases import Release, Releases
from modelconv.script.analysis.aliases import Aliases
from modelconv.script.frontend.refusals import Offence, module_title
from modelconv.script.frontend.typer.helper_library import call_helper
from modelconv.script.ir import tree, walk
from modelconv.script.ir.names import Names
from modelconv.script.ir.tree import Block, Call, Expr, Function, Owner, Program, Statement, Var
from modelconv.script.ir.types import INT, LIBRARY
from modelconv.script.operators import build


@changing
class Upgrade:
    """The model being upgraded, and what there is to tell the user so far."""

    model: Model
    release: Release
    exemplars: Mapping[tuple[str, ...], tuple[str, ...]] = field(default_factory=lambda: {(): ()})
    # The members and fields that any code assigns to.
    assigned_members: set[str] = field(default_factory=set)
    # The Final constants of each class, in which modules of one exemplar may differ.
    finals: Mapping[str | None, Mapping[str, Expr]] = field(default_factory=dict)
    is_quantized: bool = False
    offences: list[Offence] = field(default_factory=list)
    changes: Counter[tuple[str, str]] = field(default_factory=Counter)
    warnings: dict[str, None] = field(default_factory=dict)
    # The trace constants that the code writes to, whose saved values are only a start.
    written_constants: set[int] = field(default_factory=set)
    # The calls whose results are written to, in whichever method.
    written_results: set[Call] = field(default_factory=set)
    # The free functions that turn out to need their callers' code around them.
    to_paste: set[str] = field(default_factory=set)

    @cached_property
    def instances(self) -> Counter[Owner]:
        return Counter(self.exemplars.values())

    def each(self, program: Program, step: Callable[[Site], Function]) -> Program:
        """The program with `step` applied to every method and function."""
        changed = walk.map_functions(program, lambda owner, x: step(Site(self, x, owner)))
        return walk.without_uncalled(changed)

    def constant_number(self, value: Expr | None) -> int | float | None:
        """The value of a 0-dim trace constant, which is how a trace saves a number."""
        if not isinstance(value, tree.TensorConstant) or value.index in self.written_constants:
            return None
        tensor = self.model.constants[value.index]
        numbers = None if tensor.shape else tensor.numbers()
        return numbers[0] if numbers else None


class Site:
    """One function while a pass rewrites it, a statement at a time."""

    def __init__(self, upgrade: Upgrade, function: Function, owner: Owner = ()) -> None:
        self.upgrade = upgrade
        self.owner = owner
        self.release = upgrade.release
        self.function = function
        self._before: list[Statement] = []
        # Sends the old calls in a bound value on to the later rules.
        self.finish: walk.Rewrite = lambda value: value
        self.fired: Counter[str] = Counter()
        # The variables that the current statement assigns.
        self.targets: tuple[Var, ...] = ()
        # For each variable that holds a comparison as uint8, the bool that it was cast from.
        self.bool_sources: dict[str, Var] = {}

    @cached_property
    def aliases(self) -> Aliases:
        return Aliases(self.function)

    @cached_property
    def _names(self) -> Names:
        return Names.of(self.function)

    def rewritten(self, change: Callable[[Statement], Statement]) -> Function:
        """The function with `change` applied to each statement, in the order of the text."""
        return self.function.having(self._block(change, self.function.body))

    def _block(self, change: Callable[[Statement], Statement], block: Block) -> Block:
        result: list[Statement] = []
        for statement in block:
            self.targets = walk.targets(statement)
            statement = change(statement)
            result += self._before
            self._before = []
            result.append(walk.map_blocks(statement, lambda inner: self._block(change, inner)))
        return tuple(result)

    def bind(self, value: Expr, wish: str = "") -> Var:
        """Compute `value` before the current statement, so that it can be used twice."""
        variable = Var(self._names.fresh(wish), value.type)
        finished = self.finish(value)
        self._before.append(tree.Assign(variable, finished))
        return variable

    def repeat(self, count: Expr, effect: Callable[[Var], Expr]) -> None:
        """Run `effect` of each index below `count` before the current statement."""
        index = Var(self._names.fresh("index"), INT)
        self._before.append(tree.For(index, self.bind(count), (tree.Evaluate(effect(index)),)))

    def definition(self, value: Expr | None) -> Call | None:
        """The call, as it was before this pass, whose unchanged result `value` is."""
        return self.aliases.definition(value)

    def is_used(self, call: Call, index: int) -> bool:
        """Whether result `index` of the current call, which has several, may be read."""
        return self.aliases.result_is_used(call, index)

    def helper(self, name: str, *operands: build.Operand) -> Expr:
        return call_helper(name, [build.expression(operand) for operand in operands])

    def note(self, rule: str, summary: str) -> None:
        self.upgrade.changes[rule, summary] += self.upgrade.instances[self.owner] or 1

    def refuse(self, what: str, reason: str, line: int) -> None:
        if self.owner == LIBRARY.name:
            self.upgrade.to_paste.add(self.function.name)
        where = f"class {self.owner}" if isinstance(self.owner, str) else module_title(self.owner)
        self.upgrade.offences.append(Offence(what, reason, line, where))

    def leave_open(self, what: str, possible: Releases, difference: str) -> None:
        """Refuse a call whose meaning the file does not settle, unless torch's loader decides."""
        doubt = f"its meaning depends on which of PyTorch {possible} wrote the file ({difference})"
        if self.upgrade.model.follows_last_loader:
            advice = "modelconv.load takes the release as written_by"
            self.warn(f"{what}: {doubt}. It has the meaning of torch's last loader; {advice}")
        else:
            self.refuse(what, f"{doubt}; name the release with --written-by", 0)

    def warn(self, text: str) -> None:
        self.upgrade.warnings[text] = None
