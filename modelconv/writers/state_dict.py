"""The file that `torch.save(module.state_dict())` would write."""

from collections import OrderedDict
from dataclasses import replace
from pathlib import Path

from modelconv.model import Model
from modelconv.writers import pickler
from modelconv.writers.options import Progress, WriteOptions, Written, ignore_progress
from modelconv.writers.torch_zip import write_zip


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    # As in `Module.state_dict`, the entries are detached.
    state = OrderedDict(
        (key, replace(tensor, requires_grad=False)) for key, tensor in model.root.state()
    )
    save(state, destination, options.progress)
    return Written()


def save(value: object, destination: Path, progress: Progress = ignore_progress) -> None:
    """Write `value`, as `pickler.dump` takes it, for `torch.load(weights_only=True)`."""
    pickled = pickler.dump(value)
    head = {"data.pkl": pickled.data, "byteorder": b"little"}
    write_zip(destination, {**head, **pickled.records, "version": b"3\n"}, progress)
