"""The evaluator on shapes in place of tensors. It needs no torch and reads no weights.

An operator that is not listed gives an unknown value, and nothing unknown is held against an input.
"""

# These fill the table in `values`.
from modelconv.script.evaluate.shapes import arrays, dtypes, layers, numbers, views  # noqa: F401
