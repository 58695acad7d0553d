"""Tells torch the shapes of an LSTM's or a GRU's results.

It would unroll the layer to find them, which is slow and fixes the length of the sequence.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table


def _shapes(x: torch.Tensor, hidden: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    *_, is_bidirectional, is_batch_first = options
    starts = hidden if isinstance(hidden, list | tuple) else [hidden]
    for start in starts:
        torch._check(start.size(1) == x.size(0 if is_batch_first else 1))
    steps = x.transpose(0, 1) if is_batch_first else x
    result = x.new_full((*steps.shape[:2], starts[0].size(2) * (1 + is_bidirectional)), torch.nan)
    ends = (x.new_full(start.shape, torch.nan) for start in starts)
    return result.transpose(0, 1) if is_batch_first else result, *ends


@contextmanager
def layers_kept_whole(unless: bool) -> Iterator[None]:
    """Only for fake tensors, and not while gradients are unfolded: every result is NaN."""
    with ExitStack() as stack:
        for operator in () if unless else (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            operator._dispatch_cache.clear()
            stack.callback(operator._dispatch_cache.clear)
            key = torch._C.DispatchKey.CompositeImplicitAutograd
            stack.enter_context(patch.dict(operator.py_kernels, {key: _shapes}))
            stack.enter_context(patch.dict(decomposition_table, {operator: _shapes}))
        yield
