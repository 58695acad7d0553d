"""The arguments of `forward`: what the code shows of them, examples, and runs on the examples.

Importing this package imports no torch.
"""

from modelconv.inputs.description import describe

__all__ = ["describe"]
