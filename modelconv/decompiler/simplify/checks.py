"""Drops the checks that a script copied from torch.nn.functional, which still makes them."""

from __future__ import annotations

import re

from modelconv.script.ir import tree, walk
from modelconv.script.ir.tree import Block, Statement

_TORCHS_OWN = re.compile(
    r"Input Error: Only 3D, 4D and 5D input Tensors supported \(got "
    r"|Got [345]D input, but (bi|tri)?linear mode needs [345]D input"
    r"|Input and (output|scale_factor) must have the same number of spatial dimensions, but got "
    r"|(size|scale_factor) shape must match input shape\. Input is "
    r"|Expected more than 1 (value per channel|spatial element) when training, got input size "
)


def drop_torchs_own(block: Block) -> Block:
    done: list[Statement] = []
    for statement in block:
        match statement := walk.map_blocks(statement, drop_torchs_own):
            case tree.If(_, body, orelse) if _only_refuses(body):
                done += (tree.Evaluate(statement.condition), *orelse)
            case tree.If(_, body, orelse) if _only_refuses(orelse):
                done += (tree.Evaluate(statement.condition), *body)
            case _:
                done.append(statement)
    return tuple(done)


def _only_refuses(block: Block) -> bool:
    """Whether it does nothing but put one of those messages together, and raise it."""
    if not block or not isinstance(block[-1], tree.Raise):
        return False
    parts = list(walk.all_expressions(block))
    if any(
        isinstance(x, tree.MethodCall) or (isinstance(x, tree.Call) and x.written) for x in parts
    ):
        return False
    return any(isinstance(x, tree.Const) and _TORCHS_OWN.match(str(x.value)) for x in parts)
