"""Drops the checks that a script copied from torch.nn.functional, which still makes them."""

from __future__ import annotations

import re
from itertools import permutations

from modelconv.decompiler import syntax
from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Statement

_TORCHS_OWN = re.compile(
    r"Input Error: Only 3D, 4D and 5D input Tensors supported \(got "
    r"|Got [345]D input, but (bi|tri)?linear mode needs [345]D input"
    r"|Input and (output|scale_factor) must have the same number of spatial dimensions, but got "
    r"|(size|scale_factor) shape must match input shape\. Input is "
    r"|Expected more than 1 (value per channel|spatial element) when training, got input size "
    r"|dropout probability has to be between 0 and 1, but got "
)


def drop_torchs_own(block: Block) -> Block:
    def add(_: object, statement: Statement) -> Block | None:
        if isinstance(statement, tree.If):
            for refusal, kept in permutations(walk.blocks(statement)):
                if _only_refuses(refusal):
                    return (tree.Evaluate(statement.condition), *kept)
        return None

    return syntax.rebuild(block, add) if tree.If in map(type, walk.statements(block)) else block


def _only_refuses(block: Block) -> bool:
    """Whether it does nothing but put one of those messages together, and raise it."""
    if not block or not isinstance(block[-1], tree.Raise):
        return False
    parts = list(walk.all_expressions(block))
    if any(isinstance(x, tree.MethodCall) for x in parts) or any(
        x.written for x in walk.calls(block)
    ):
        return False
    return any(isinstance(x, tree.Const) and _TORCHS_OWN.match(str(x.value)) for x in parts)
