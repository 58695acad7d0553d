"""TorchScript that torch and libtorch open from 1.10 on, written without torch."""

from dataclasses import replace
from pathlib import Path

from modelconv import script
from modelconv.model import DType, Model, Module, Storage, Tensor
from modelconv.releases import Release
from modelconv.script.ir import tree, walk
from modelconv.text import counted
from modelconv.writers import pickler
from modelconv.writers.options import WriteOptions, Written
from modelconv.writers.torch_zip import write_zip
from modelconv.writers.torchscript.classes import Classes

# It selects torch's own upgraders: up to 4 they would change `div` and `full` a second time, and
# torch 1.10 refuses 7 and above.
_VERSION = {"version": b"6\n"}
# Later code may need `gelu`, `linspace` or `logspace` as they are from this one on.
# `byteorder` also marks the code as that of 2.1 or later, whose meanings it has.
_LATER_VERSION = {"version": b"10\n", "byteorder": b"little"}
_WHO_OPENS_IT = (
    "libtorch and torch open it from {} on, torch up to 2.15."
    " torch 2.16 has no torch.jit.load: for that, use --to python"
)
_COUNTER = "num_batches_tracked"


def write(model: Model, destination: Path, options: WriteOptions) -> Written:
    changes = []
    count = sum(_lacks_counter(module) for _, module in model.root.walk())
    is_checkpoint = not script.has_code(model)
    if count and is_checkpoint:
        model = replace(model, root=model.root.changed(_with_counter))
        changes.append(f"{_COUNTER} added for libtorch's BatchNorm, {counted(count, 'place')}")
    program = script.upgrade(model)
    is_later = model.releases is not None and not Release(model.releases).before("1.5")
    classes = Classes(program, is_checkpoint)
    data = pickler.dump(classes.root, for_script=True)
    constants = pickler.dump(tuple(program.constants.values()), "constants", for_script=True)
    records: dict[str, bytes | Storage] = {
        **(_LATER_VERSION if is_later else _VERSION),
        "data.pkl": data.data,
        "constants.pkl": constants.data,
        **dict(classes.records()),
        **{f"extra/{name}": storage for name, storage in model.extra_files.items()},
        **data.records,
        **constants.records,
    }
    write_zip(destination, records, options.progress)
    oldest = "1.12" if is_later else "1.10"
    notes = [_WHO_OPENS_IT.format(oldest), *script.library_notes(program)]
    calls = (node for node in walk.nodes(program) if isinstance(node, tree.Call))
    if any(call.schema.name.startswith("torchvision::") for call in calls):
        notes.append("it calls operators of torchvision: import or link that before you load it")
    warnings = (*program.warnings, *script.fixed_size_warnings(program))
    return Written((*changes, *map(str, program.changes)), warnings, tuple(notes))


def _lacks_counter(module: Module) -> bool:
    members = {*module.parameters, *module.buffers, *module.attributes, *module.submodules}
    return {"running_mean", "running_var"} <= set(module.buffers) and _COUNTER not in members


def _with_counter(module: Module) -> Module:
    """A C++ checkpoint's BatchNorm had no counter, and today's `torch::load` throws without."""
    if not _lacks_counter(module):
        return module
    zero = Tensor.of([0], DType.int64, (), module.buffers["running_mean"].device)
    return replace(module, buffers={**module.buffers, _COUNTER: zero})
