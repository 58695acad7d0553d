"""Runs the code on shapes in place of tensors. It needs no torch and reads no weights.

An operator that is not listed gives an unknown value, and nothing unknown is held against an input.
"""

# These fill the table in `values`.
from modelconv.script.clues.dry_run import layers, views  # noqa: F401
from modelconv.script.clues.dry_run.machine import DryRun
from modelconv.script.clues.dry_run.values import Literal, Misfit, Repairs, Shaped

__all__ = ["DryRun", "Literal", "Misfit", "Repairs", "Shaped"]
