"""The weights that freezing, or optimizing for mobile, has moved into the code's constants."""

from __future__ import annotations

from collections.abc import Iterator

from modelconv import limits
from modelconv.errors import ModelConvError
from modelconv.model import FLOATING_DTYPES, Instance, Tensor, parts
from modelconv.readers.damage import lost_tensor
from modelconv.readers.datapkl.pickles import holds_weights
from modelconv.readers.datapkl.tensors import Unusable, ViewChecker


def frozen_weights(
    constants: dict[int, object], views: ViewChecker, salvage: bool
) -> dict[str, Tensor]:
    """The tensors in these constants, by keys such as `CONSTANTS.c0` and `CONSTANTS.c1.bias`."""
    weights = {}
    for index, constant in constants.items():
        for key, value in _named(constant, f"CONSTANTS.c{index}", 0):
            try:
                weights[key] = views.check(value, key)
            except ModelConvError as error:
                if not salvage:
                    raise
                weights[key] = lost_tensor(key, error)
            limits.require(len(weights), limits.MAX_TENSORS, "the number of tensors")
    return weights


def _named(value: object, key: str, depth: int) -> Iterator[tuple[str, object]]:
    limits.require(depth, limits.MAX_ATTRIBUTE_DEPTH, f"the nesting of {key}")
    limits.require(len(key), limits.MAX_KEY_CHARACTERS, "the length of a key")
    if isinstance(value, Instance):
        value = value.fields
    if isinstance(value, Unusable) and value.layer_state is not None:
        value = _layer(value.layer_state) or value
    if isinstance(value, dict | list | tuple):
        # Only names that cannot spell another key stand in one.
        named = isinstance(value, dict) and all(str(name).isidentifier() for name in value)
        for place, item in enumerate(value.items() if isinstance(value, dict) else value):
            name, part = item if named else (place, item)
            yield from _named(part, f"{key}.{name}", depth + 1)
    elif holds_weights(value):
        yield key, value


def _layer(state: object) -> dict[str, object] | None:
    """The weight and bias of a packed layer. Each layout puts its settings around them."""
    found = [part for part, _ in parts(state) if isinstance(part, Tensor | Unusable)]
    weights = [x for x in found if isinstance(x, Unusable) or len(x.shape) > 1]
    vectors = (x for x in found if isinstance(x, Tensor) and len(x.shape) <= 1)
    biases = [x for x in vectors if x.dtype in FLOATING_DTYPES]
    if len(weights) != 1 or len(biases) > 1:
        return None
    return dict(zip(("weight", "bias"), (*weights, *biases), strict=False))
