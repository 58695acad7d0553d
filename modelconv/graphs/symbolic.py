"""A run whose dynamic sizes are symbols, and the sizes for which that run does not hold."""

from __future__ import annotations

import copy
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch
from torch.export import Dim, ExportedProgram

from modelconv.runtime.examples import Example
from modelconv.runtime.specs import TensorSpec
from modelconv.runtime.values import map_leaves
from modelconv.script.ir import tree, walk
from modelconv.script.ir.types import Kind

# Every small size, and then ever fewer. torch has conditions of its own about 2**31 elements.
_SIZES = (*range(2, 300), *(int(1.5**power) for power in range(15, 42)))


def trace(module: torch.nn.Module, example: Example) -> ExportedProgram:
    def axes(leaf: object) -> dict[int, object] | None:
        # A named Dim would refuse every condition on the size, even "at least 3".
        sizes = leaf.axes if isinstance(leaf, TensorSpec) else ()
        return {i: Dim.AUTO for i, size in enumerate(sizes) if isinstance(size, str)} or None

    shapes = map_leaves(axes, example.specs) if example.sizes else None
    module = copy.deepcopy(module)  # torch does not undo every write to it.
    with torch.set_grad_enabled(example.gradients), sequences_of_any_length(example):
        return torch.export.export(module, example.arguments(), dynamic_shapes=shapes, strict=False)


@contextmanager
def sequences_of_any_length(example: Example) -> Iterator[None]:
    """Keep torch from unrolling an LSTM or a GRU to find its shapes, which fixes the length."""
    with ExitStack() as stack:
        if example.sizes:
            with suppress(ImportError):
                from torch.export import _patches

                stack.enter_context(_patches.register_lstm_while_loop_decomposition())
                stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


def conditions(program: ExportedProgram) -> list[str]:
    """What the run assumed of the sizes, as torch's Python expressions. torch 2.6 keeps none."""
    return list(getattr(program, "_guards_code", ()))


def breaking(condition: str, example: Example) -> Iterator[tuple[str, int]]:
    """For each axis, the least size that was found for which the condition is false."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

    code = compile(condition, "<condition>", "eval")
    numbers = [int(text) for text in re.findall(r"\b\d{3,8}\b", condition)]
    sizes = sorted({*_SIZES, *(x + step for x, step in itertools.product(numbers, (0, 1)))})

    def holds(other: Example) -> bool:
        def shaped(leaf: object) -> object:
            if isinstance(leaf, TensorSpec):
                return torch.empty(other.shape(leaf), device="meta")
            return leaf

        shapes = map_leaves(shaped, other.specs)
        names = {**SYMPY_INTERP, "math": math, "inf": math.inf}
        try:
            return bool(eval(code, {**names, "L": dict(zip(other.names, shapes, strict=True))}))
        except (ArithmeticError, KeyError):
            return True

    for name in example.sizes:
        if size := next((x for x in sizes if not holds(example.resized(name, x))), None):
            yield name, size


def may_branch_on_a_size(program: tree.Program) -> bool:
    """Whether code that handles ints has a loop, or a branch that does not just raise."""
    helpers = (helper.function for helper in program.helpers.values())
    return any(map(_may_branch, (*walk.functions(program), *helpers)))


def _may_branch(function: tree.Function) -> bool:
    def decides(statement: tree.Statement) -> bool:
        blocks = walk.blocks(statement)
        return bool(blocks) and not any(x and isinstance(x[-1], tree.Raise) for x in blocks)

    has_ints = any(x.type.kind is Kind.INT for x in walk.all_expressions(function.body))
    return has_ints and any(map(decides, walk.statements(function.body)))
