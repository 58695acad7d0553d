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

ROUNDS = 15
# It imports torch, and loads each path that it is sent in a fork. It must suit Python 3.7.
PROGRAM = """
import json, os, sys, time, warnings, numpy, torch
warnings.simplefilter("ignore")
torch.set_num_threads(1)
for line in sys.stdin:
    if not os.fork():
        break
    if os.wait()[1]:
        os._exit(1)
else:
    os._exit(0)
path = line.rstrip("\\n")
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
start = time.process_time()
model = (torch.jit if sys.argv[1] == "torch" else __import__("modelconv")).load(path)
loaded = time.process_time()
with torch.no_grad():
    for arguments in calls:
        model(*arguments)
print(loaded - start, time.process_time() - start, flush=True)
os._exit(0)
"""


def started(python: str, loader: str) -> subprocess.Popen[str]:
    command = [python, "-c", PROGRAM, loader]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def seconds(side: subprocess.Popen[str], path: str) -> list[float]:
    """CPU time to the loaded model, and to its third answer."""
    assert side.stdin and side.stdout
    print(path, file=side.stdin, flush=True)
    return list(map(float, side.stdout.readline().split()))


def main(other_python: str, *paths: str) -> None:
    compileall.compile_dir(Path(__file__).resolve().parent.parent / "modelconv", quiet=1)
    print("| File | `torch.jit.load` | `modelconv.load` | At most | Loaded: torch | modelconv |")
    print("| --- |" + " ---: |" * 5)
    with started(other_python, "torch") as torch, started(sys.executable, "modelconv") as modelconv:
        for path in paths:
            # The sides take turns, so that other work on the machine slows both alike.
            runs = [seconds(torch, path) + seconds(modelconv, path) for _ in range(ROUNDS)]
            their_load, theirs, our_load, ours = map(statistics.median, zip(*runs, strict=True))
            print(
                f"| {Path(path).stem} | {theirs:.2f} s | {ours:.2f} s ({ours / theirs:.1f}x)"
                f" | {1.5 * theirs + 0.3:.2f} s | {their_load:.2f} s | {our_load:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
