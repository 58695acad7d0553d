"""A call's CPU time on one thread as TorchScript, as Python, in AOTInductor and in ONNX Runtime.

Each ARGUMENT is a shape such as 1,33, an integer, or an .npz file for a dict of tensors.
This needs torch 2.15 or earlier, a C++ compiler and the extra `onnx`.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch._inductor import aoti_compile_and_package, aoti_load_package
from torch.utils._pytree import tree_leaves

import modelconv

CHECKED_CALLS, TURNS, SECONDS_A_TURN = 5, 21, 0.03
Call = Callable[[], object]


def argument(text: str) -> object:
    if text.endswith(".npz"):
        return {name: torch.tensor(array) for name, array in np.load(text).items()}
    return torch.randn([int(size) for size in text.split(",")]) if "," in text else int(text)


def tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def as_module(module: torch.nn.Module, arguments: list) -> Call:
    # A force field adds entries to its dict, and asks for the gradients of its positions.
    def own(value: object) -> object:
        return {k: x.detach() for k, x in value.items()} if isinstance(value, dict) else value

    return lambda: module(*map(own, arguments))


def in_inductor(exported: Path, arguments: list) -> Call:
    package = exported.with_suffix(".compiled.pt2")
    if not package.exists():
        aoti_compile_and_package(torch.export.load(exported), package_path=str(package))
    # This is the AOTIModelPackageLoader that a C++ program calls.
    loader, inputs = aoti_load_package(str(package)).loader, tensors(arguments)
    return lambda: loader.run(inputs)


def in_onnx_runtime(path: Path, arguments: list) -> Call:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    pairs = zip(session.get_inputs(), tensors(arguments), strict=False)
    inputs = {each.name: tensor.numpy() for each, tensor in pairs}
    saved = path.with_suffix(".state.npz")
    state = dict(np.load(saved)) if saved.exists() else {}
    count = len(session.get_outputs()) - len(state)

    def call() -> object:
        results = session.run(None, inputs | state)
        state.update(zip(state, results[count:], strict=True))
        return results[:count]

    return call


def takes_gradients(source: Path, arguments: list) -> bool:
    try:
        with torch.no_grad():
            as_module(torch.jit.load(source), arguments)()
    except RuntimeError:
        return True
    return False


def compare(forms: dict[str, Call]) -> None:
    """With the first form, over several calls, so that state counts."""
    for turn in range(CHECKED_CALLS):
        answers = [list(map(torch.as_tensor, tree_leaves(call()))) for call in forms.values()]
        for name, answer in zip(forms, answers, strict=True):
            message = f"{name} gives another answer in call {turn + 1}"
            torch.testing.assert_close(answer, answers[0], rtol=1e-4, atol=1e-4, msg=message)


def seconds_a_call(call: Call, count: int) -> float:
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count


def median_seconds(calls: list[Call]) -> list[float]:
    """The forms take turns, so that a busy machine slows them alike."""
    counts = [max(1, round(SECONDS_A_TURN / seconds_a_call(call, 10))) for call in calls]
    turns = [list(map(seconds_a_call, calls, counts)) for _ in range(TURNS)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def measure(source: Path, arguments: list, dynamic: bool, folder: Path) -> None:
    exported, onnx = folder / f"{source.stem}.pt2", folder / f"{source.stem}.onnx"
    for path in (exported, onnx):
        if not path.exists():
            modelconv.convert(source, path, example_inputs=tuple(arguments), dynamic=dynamic)
    forms = {
        "TorchScript": as_module(torch.jit.load(source), arguments),
        "Python": as_module(modelconv.load(source), arguments),
        "AOTInductor": in_inductor(exported, arguments),
        "ONNX Runtime": in_onnx_runtime(onnx, arguments),
    }
    with torch.set_grad_enabled(takes_gradients(source, arguments)):
        compare(forms)
        times = median_seconds(list(forms.values()))
    cells = [f"{seconds * 1e6:,.0f}" for seconds in times]
    print(f"| Model | {' | '.join(forms)} | Gain |")
    print(f"| {source.name} | {' | '.join(cells)} | {times[0] / min(times[2:]):.1f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="+")
    parser.add_argument("--dynamic", action="store_true", help="keep the axes dynamic")
    parser.add_argument("--folder", type=Path, help="keep the files here, and reuse those in it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    arguments = list(map(argument, options.arguments))
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.model, arguments, options.dynamic, options.folder or Path(scratch))


if __name__ == "__main__":
    main()
