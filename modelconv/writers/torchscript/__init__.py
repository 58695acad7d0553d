"""TorchScript that torch and libtorch open from 1.10 on, written without torch."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from modelconv import script
from modelconv.model import DType, Model, Module, Storage, Tensor
from modelconv.text import counted
from modelconv.writers import pickler
from modelconv.writers.options import WriteOptions, Written
from modelconv.writers.torch_zip import torch_zip
from modelconv.writers.torchscript.classes import Classes

# It selects torch's own upgraders: up to 4 they would change `div` and `full` a second time, and
# torch 1.10 refuses 7 and above.
_VERSION = b"6\n"
_WHO_OPENS_IT = (
    "libtorch opens it from 1.10 on, and torch from 1.10 to 2.15."
    " torch 2.16 has no torch.jit.load: for that, use --to python"
)
_COUNTER = "num_batches_tracked"


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    changes = []
    count = sum(_lacks_counter(module) for _, module in model.root.walk())
    if count and not script.has_code(model):
        model = replace(model, root=_with_counters(model.root))
        changes.append(f"{_COUNTER} added for libtorch's BatchNorm, {counted(count, 'place')}")
    program = script.upgrade(model)
    classes = Classes(program)
    data = pickler.dump(classes.root)
    constants = pickler.dump(tuple(program.constants.values()), "constants")
    with torch_zip(destination, options.progress) as archive:
        archive.add("version", _VERSION)
        archive.add("data.pkl", data.data)
        archive.add("constants.pkl", constants.data)
        for name, code in classes.records():
            archive.add(name, code)
        for name, storage in model.extra_files.items():
            archive.add(f"extra/{name}", storage)
        archive.add_all(data.records)
        archive.add_all(constants.records)
    return Written((*changes, *map(str, program.changes)), program.warnings, (_WHO_OPENS_IT,))


def _lacks_counter(module: Module) -> bool:
    members = {*module.parameters, *module.buffers, *module.attributes, *module.submodules}
    return {"running_mean", "running_var"} <= set(module.buffers) and _COUNTER not in members


def _with_counters(module: Module) -> Module:
    """A C++ checkpoint's BatchNorm had no counter, and today's `torch::load` throws without."""
    buffers = dict(module.buffers)
    if _lacks_counter(module):
        zero = Storage.of(_COUNTER, bytes(DType.int64.itemsize))
        buffers[_COUNTER] = Tensor(zero, DType.int64, (), (), device=buffers["running_mean"].device)
    children = {name: _with_counters(child) for name, child in module.submodules.items()}
    return replace(module, buffers=buffers, submodules=children)
