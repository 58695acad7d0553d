"""Time `modelconv.load` against `torch.jit.load` of the release that wrote each file.

usage: load.py OLD_PYTHON FILE...

`make_models.py` saves the files. One that is named bert takes tokens, and the others an image.
"""

import compileall
import statistics
import subprocess
import sys
from pathlib import Path

ROUNDS = 3
# It runs in a new process each time, after torch is imported. It must suit Python 3.7.
PROGRAM = """
import sys, time, warnings, torch
warnings.simplefilter("ignore")
torch.set_num_threads(1)
path, loader = sys.argv[1:]
given = torch.ones(2, 7, dtype=torch.long) if "bert" in path else torch.zeros(1, 3, 224, 224)
start = time.process_time()
model = (torch.jit if loader == "torch" else __import__("modelconv")).load(path)
loaded = time.process_time()
with torch.no_grad():
    for _ in range(3):
        model(given)
print(loaded - start, time.process_time() - start)
"""


def seconds(python: str, path: str, loader: str) -> list[float]:
    """CPU time to the loaded model, and to its third answer."""
    command = [python, "-c", PROGRAM, path, loader]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main(old_python: str, *paths: str) -> None:
    compileall.compile_dir(Path(__file__).resolve().parent.parent / "modelconv", quiet=1)
    print(
        "| File | Loaded: torch | modelconv | At most | Third answer: torch | modelconv | At most |"
    )
    print("| --- |" + " ---: |" * 6)
    for path in paths:
        times = seconds(old_python, path, "torch"), seconds(sys.executable, path, "modelconv")
        cells = (
            f"{theirs:.2f} s | {ours:.2f} s ({ours / theirs:.1f}x) | {2 * theirs + 0.4:.2f} s"
            for theirs, ours in zip(*times, strict=True)
        )
        print(f"| {Path(path).stem} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
