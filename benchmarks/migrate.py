"""Time `modelconv migrate`, and print Markdown tables.

usage: python benchmarks/migrate.py [--counts 1000,10000] [--cpu-files 300] [--repeats 3]

Each figure is the best wall time of the whole command, start-up included.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).parents[1] / "samples/models/1.1.0"
SMALL_MODEL = MODELS / "net_gru.pt"
# Little data and much code: the time goes into parsing, typing and printing it.
CODE_HEAVY_MODEL = MODELS / "script_layers_eval.pt"
FILES_PER_FOLDER = 100


def make_store(folder: Path, model: Path, count: int) -> Path:
    for number in range(count):
        target = folder / str(number // FILES_PER_FOLDER) / f"{number}.pt"
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model, target)
    return folder


def seconds_for(old: Path, new: Path, options: list[str], expected: str) -> float:
    command = [sys.executable, "-m", "modelconv", "migrate", str(old), str(new), *options]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode or f" {expected}," not in done.stdout:
        sys.exit(f"expected {expected}:\n{done.stdout}{done.stderr[-2000:]}")
    return seconds


def first_run(old: Path, new: Path, options: list[str], count: int) -> float:
    shutil.rmtree(new, ignore_errors=True)
    return seconds_for(old, new, options, f"{count:,} converted")


def growth(scratch: Path, counts: list[int], repeats: int) -> None:
    print(f"\n`{SMALL_MODEL.name}` to safetensors, 2 jobs:\n")
    print("| Files | Seconds | Files per second | Seconds with nothing left to do |")
    print("| ---: | ---: | ---: | ---: |")
    options = ["--to=safetensors", "--jobs=2"]
    for count in counts:
        old, new = make_store(scratch / f"old-{count}", SMALL_MODEL, count), scratch / "new"
        best = min(first_run(old, new, options, count) for _ in range(repeats))
        idle = min(seconds_for(old, new, options, f"{count:,} unchanged") for _ in range(repeats))
        print(f"| {count:,} | {best:.1f} | {count / best:,.0f} | {idle:.2f} |", flush=True)


def speed_up(scratch: Path, count: int, repeats: int) -> None:
    print(f"\n{count:,} copies of `{CODE_HEAVY_MODEL.name}` to torchscript:\n")
    print("| Jobs | Seconds | Files per second | Speed-up |")
    print("| ---: | ---: | ---: | ---: |")
    old = make_store(scratch / "old-code", CODE_HEAVY_MODEL, count)
    times: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(repeats):
        for jobs in times:  # in turn, so that a busy spell hits both
            options = ["--to=torchscript", f"--jobs={jobs}"]
            times[jobs].append(first_run(old, scratch / "new", options, count))
    for jobs, seconds in times.items():
        best = min(seconds)
        print(f"| {jobs} | {best:.1f} | {count / best:,.1f} | {min(times[1]) / best:.2f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", default="1000,10000")
    parser.add_argument("--cpu-files", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores,"
        f" Python {platform.python_version()}, best of {arguments.repeats}."
    )
    with tempfile.TemporaryDirectory() as scratch:
        growth(Path(scratch), [int(n) for n in arguments.counts.split(",")], arguments.repeats)
        speed_up(Path(scratch), arguments.cpu_files, arguments.repeats)


if __name__ == "__main__":
    main()
