"""The rules that keep old meanings. Importing a file registers those that it defines."""

# A call that one rule builds goes on to those of the later files, so the order matters.
# isort: off
from modelconv.script.rules import renames, cautions, arithmetic, division, factories, gpu  # noqa: F401
from modelconv.script.rules import dtypes, masks, extremes, shapes, pooling, resampling  # noqa: F401
from modelconv.script.rules import layers  # noqa: F401
from modelconv.script.rules import losses, linear_algebra, spectra, numbers, dicts, quantized  # noqa: F401
from modelconv.script.rules import kernels, sparse, deprecated  # noqa: F401
