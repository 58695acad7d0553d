"""Saves modules with an old PyTorch, and records what that release reads back and computes.

A maker lists its recipes and calls `main`. It runs on Python 3.7 or later, with torch 1.0 to 2.0:

    OLD_PYTHON samples/make/MAKER.py FOLDER [NAME ...]

samples/README.md describes the files that result.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import traceback
import zipfile
from pathlib import Path

import numpy as np
import torch

RELEASE = ".".join(torch.__version__.split("+")[0].split(".")[:3])
VERSION = tuple(map(int, RELEASE.split(".")[:2]))
MINOR = VERSION[1]

_IN_SCRATCH_FOLDER = "MODELCONV_RECORDING"


class Call:
    def __init__(self, *args, method="forward"):
        self.args = args
        self.method = method


class Sample:
    """What a recipe returns. `facts`, such as `traced=True`, go into the JSON as they are."""

    def __init__(self, module, calls=(), *, suffix=".pt", attributes=(), extra_files=None, **facts):
        self.module = module
        self.calls = calls
        self.suffix = suffix
        # The names of attributes whose values are to be recorded.
        self.attributes = attributes
        self.extra_files = extra_files or {}
        self.facts = facts


def main(recipes, per_release=True):
    """Record each recipe, a function by its case's name. One that a release fails is left out."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="record only these")
    options = parser.parse_args()
    if _IN_SCRATCH_FOLDER not in os.environ:
        sys.exit(_restart_on_relative_paths([str(options.folder.resolve()), *options.names]))
    folder = options.folder / RELEASE if per_release else options.folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or recipes:
        if not _succeeds_in_child(_record, recipes[name], folder / name):
            print(f"{RELEASE} cannot record {name}", flush=True)


def _restart_on_relative_paths(arguments):
    """From 1.2 on, an archive holds the paths of the sources, which should name no machine."""
    maker = Path(sys.argv[0]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "make").symlink_to(maker.parent)
        Path(scratch, "packages").symlink_to(Path(torch.__file__).resolve().parent.parent)
        environment = {**os.environ, "PYTHONPATH": "make:packages", _IN_SCRATCH_FOLDER: "1"}
        # Python makes the folder of a script absolute, and `site` every entry of the path.
        # A trace records its whole stack, so runpy must not be on it either.
        start = f"__file__ = 'make/{maker.name}'\n"
        start += "exec(compile(open(__file__).read(), __file__, 'exec'))"
        command = [sys.executable, "-BS", "-Wignore", "-c", start, *arguments]
        return subprocess.call(command, cwd=scratch, env=environment)


def _succeeds_in_child(function, *args):
    """The old releases abort on some inputs."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1] == 0
    status = 0
    try:
        function(*args)
    except Exception:
        print(traceback.format_exc(limit=-1)[:400], file=sys.stderr, flush=True)
        status = 1
    os._exit(status)


def _record(recipe, stem):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sample = recipe()
    archive = Path(stem.name + sample.suffix)
    _save(sample, archive)
    _hide_scratch_folder(archive)
    loaded = torch.jit.load(str(archive))
    encode = _Encoder()
    truth = {**sample.facts, "producer": RELEASE, "state": _state(loaded, encode)}
    if sample.suffix != ".pt":
        truth["file"] = archive.name
    if sample.extra_files:
        truth["extra_files"] = sample.extra_files
    if sample.attributes:
        truth["attributes"] = {name: encode(getattr(loaded, name)) for name in sample.attributes}
    with torch.set_grad_enabled(truth.get("grad", False)):
        truth["calls"] = [_run(loaded, call, encode) for call in sample.calls]
    # Written last, so that a failure leaves nothing behind.
    stem.with_name(stem.name + ".json").write_text(json.dumps(truth) + "\n")
    stem.with_name(archive.name).write_bytes(archive.read_bytes())
    np.savez_compressed(f"{stem}.npz", **encode.arrays)


def _save(sample, archive):
    if not sample.extra_files:
        torch.jit.save(sample.module, str(archive))
        return
    extra_files = torch._C.ExtraFilesMap()
    for name, text in sample.extra_files.items():
        extra_files[name] = text
    torch.jit.save(sample.module, str(archive), _extra_files=extra_files)


def _hide_scratch_folder(archive):
    """Later Pythons make every path absolute. Dots of the same length keep the pickles whole."""
    here = os.getcwd().encode()
    with zipfile.ZipFile(archive) as old:
        records = [(entry, old.read(entry)) for entry in old.infolist()]
    if any(here in data for _, data in records):
        with zipfile.ZipFile(archive, "w") as new:
            for entry, data in records:
                new.writestr(
                    entry.filename, data.replace(here, b"." * len(here)), entry.compress_type
                )


def _state(module, encode):
    parameters = dict(module.named_parameters())
    state = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        # Until 1.1 the mode is a buffer.
        if key.rpartition(".")[2] != "training":
            state[key] = {**encode(tensor), "stride": list(tensor.stride())}
        if key in parameters:
            state[key].update(parameter=True, requires_grad=tensor.requires_grad)
    return state


def _run(module, call, encode):
    # Encoded first, since the call may change its arguments.
    args = [encode(arg) for arg in call.args]
    result = getattr(module, call.method)(*call.args)
    return {"method": call.method, "args": args, "result": encode(result)}


class _Encoder:
    """Turns values into JSON, and collects the arrays that the JSON refers to."""

    def __init__(self):
        self.arrays = {}

    def __call__(self, value):
        if isinstance(value, dict):
            return {"dict": [[key, self(value[key])] for key in value]}
        if isinstance(value, (list, tuple)):
            return {"list" if isinstance(value, list) else "tuple": list(map(self, value))}
        return self._tensor(value.detach()) if torch.is_tensor(value) else value

    def _tensor(self, tensor):
        entry = {"tensor": f"a{len(self.arrays)}", "dtype": str(tensor.dtype)[len("torch.") :]}
        if entry["dtype"].startswith("q"):
            entry.update(scale=float(tensor.q_scale()), zero_point=int(tensor.q_zero_point()))
            tensor = tensor.int_repr()
        # Through a list, because 1.0 has no numpy() for some dtypes.
        array = np.array(tensor.tolist(), dtype=str(tensor.dtype)[len("torch.") :])
        self.arrays[entry["tensor"]] = array.reshape(tuple(tensor.shape))
        return entry
