"""`modelconv.load_state_dict`."""

import warnings
from collections import OrderedDict
from dataclasses import replace

import torch

from modelconv.api.devices import device_name
from modelconv.api.prepare import Location, MapLocation, Source, convertible, open_source
from modelconv.api.weights import Renames, check_not_emptied, collect_weights
from modelconv.memory_log import Target
from modelconv.runtime.tensors import TensorBuilder


def load_state_dict(
    source: Source,
    *,
    map_location: MapLocation = "cpu",
    constants: bool = False,
    dequantize: bool = False,
    float32: bool = False,
    rename: Renames = (),
    records: Location | None = None,
    from_format: str | None = None,
    names_from: Location | None = None,
    written_by: str | None = None,
    memory_log: Target | None = None,
) -> OrderedDict[str, torch.Tensor]:
    """Read the weights of `source`: a path, a URL or a binary file object.

    The keys are in module order. As in `Module.state_dict`, the tensors are detached, and
    tied weights share their memory. The options are those of `convert`.

    Raises:
        ModelConvError: the source is refused, damaged or cannot be read.
    """
    device = device_name(map_location)
    reading = records, from_format, names_from, written_by
    with open_source(source, *reading, float32=float32, memory_log=memory_log) as opened:
        model = convertible(opened.model)
        weights = collect_weights(
            model, device, constants=constants, dequantize=dequantize, rename=rename
        )
        check_not_emptied(model, weights)
        builder = TensorBuilder()
        state = OrderedDict(
            (key, builder.tensor(replace(tensor, requires_grad=False), key))
            for key, tensor in weights.state.items()
        )
    for warning in (*model.warnings, *weights.warnings, *weights.left_out):
        warnings.warn(warning, stacklevel=2)
    return state
