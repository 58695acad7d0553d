"""Time `modelconv.load` against `torch.jit.load`, which OTHER_PYTHON runs.

usage: load.py OTHER_PYTHON FILE...

`make_models.py` saves the files. A conformance case takes the arguments of its first recorded call,
and any other file an image.
"""

import compileall
import statistics
import subprocess
import sys
from pathlib import Path

# Each of three rounds runs in a fork of a process that has imported torch. It must suit Python 3.7.
PROGRAM = """
import json, os, sys, time, warnings, numpy, torch
warnings.simplefilter("ignore")
torch.set_num_threads(1)
path, loader = sys.argv[1:]
stem = os.path.splitext(path)[0]

def decoded(value):
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return torch.from_numpy(numpy.load(stem + ".npz")[value["tensor"]])
    return {key: decoded(item) for key, item in value["dict"]}

given = [torch.zeros(1, 3, 224, 224)]
if os.path.exists(stem + ".json"):
    given = json.load(open(stem + ".json"))["calls"][0]["args"]
calls = [list(map(decoded, given)) for _ in range(3)]
for _ in range(3):
    if not os.fork():
        break
    if os.wait()[1]:
        os._exit(1)
else:
    os._exit(0)
start = time.process_time()
model = (torch.jit if loader == "torch" else __import__("modelconv")).load(path)
loaded = time.process_time()
with torch.no_grad():
    for arguments in calls:
        model(*arguments)
print(loaded - start, time.process_time() - start, flush=True)
os._exit(0)
"""


def seconds(python: str, path: str, loader: str) -> list[float]:
    """CPU time to the loaded model, and to its third answer."""
    command = [python, "-c", PROGRAM, path, loader]
    runs = [map(float, line.split()) for line in subprocess.check_output(command).splitlines()]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main(other_python: str, *paths: str) -> None:
    compileall.compile_dir(Path(__file__).resolve().parent.parent / "modelconv", quiet=1)
    print("| File | `torch.jit.load` | `modelconv.load` | At most | Loaded: torch | modelconv |")
    print("| --- |" + " ---: |" * 5)
    for path in paths:
        their_load, theirs = seconds(other_python, path, "torch")
        our_load, ours = seconds(sys.executable, path, "modelconv")
        print(
            f"| {Path(path).stem} | {theirs:.2f} s | {ours:.2f} s ({ours / theirs:.1f}x)"
            f" | {1.5 * theirs + 0.3:.2f} s | {their_load:.2f} s | {our_load:.2f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
