"""The rules that keep old meanings. Importing a file registers those that it defines."""

# A call that one rule builds goes on to those of the later files, so the order matters.
# isort: off
from modelconv.script.rules import renames, cautions, arithmetic, factories, gpu  # noqa: F401
from modelconv.script.rules import dtypes, masks, extremes, shapes, pooling, resampling  # noqa: F401
from modelconv.script.rules import layers, losses, linear_algebra, spectra  # noqa: F401
from modelconv.script.rules import numbers, dicts, quantized, sparse, deprecated  # noqa: F401
