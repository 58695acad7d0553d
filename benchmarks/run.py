"""Runs the benchmarks and prints their results as Markdown.

Every figure compares whole processes, which take turns within this one run.
"""

import argparse
import compileall
import os
import platform
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from archives import MIB, loop_variables, stacked_steps, write_archive

HERE = Path(__file__).resolve().parent
FORMATS = ("state-dict", "safetensors", "torchscript")
Command = Sequence[str | Path]
Row = Sequence[str]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    weights_mib: int

    @property
    def output(self) -> Path:
        return self.folder / "output"

    def conversions(self, source: Path) -> list[Command]:
        convert: Command = [sys.executable, "-m", "modelconv", "convert", source, self.output]
        return [[*convert, "--to", name] for name in FORMATS]

    def measure(self, commands: Sequence[Command], rounds: int = 0) -> list[Cost]:
        """The median time and the highest peak of each command."""
        runs: list[list[Cost]] = [[] for _ in commands]
        # In a fixed order, a disk that stalls after every few GiB would always hit one command.
        order = random.Random(0)
        for _ in range(rounds or self.rounds):
            for index in order.sample(range(len(commands)), len(commands)):
                runs[index].append(self._run(commands[index]))
        return [
            Cost(statistics.median(c.seconds for c in costs), max(c.peak_mib for c in costs))
            for costs in runs
        ]

    def _run(self, command: Command) -> Cost:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        self.output.unlink(missing_ok=True)
        return Cost(seconds, usage.ru_maxrss / (MIB if sys.platform == "darwin" else 1024))


def ratios(costs: Sequence[Cost], bases: Sequence[Cost]) -> list[str]:
    pairs = zip(costs, bases, strict=True)
    return [f"{cost.seconds / base.seconds:.2f}x ({cost.seconds:.2f} s)" for cost, base in pairs]


def peaks(costs: Sequence[Cost]) -> list[str]:
    return [f"{cost.peak_mib:.0f} MiB" for cost in costs]


def large(bench: Bench) -> Iterator[Row]:
    size, path = f"{bench.weights_mib:,} MiB", bench.folder / "large.pt"
    write_archive(path, modules=64, tensor_bytes=bench.weights_mib * MIB // 64)
    os.sync()
    dd = ["dd", f"if={path}", f"of={bench.output}", "bs=4M", "conv=fsync", "status=none"]
    copy, *costs = bench.measure([dd, *bench.conversions(path)])
    work = f"{size} in 64 tensors, against `dd bs=4M conv=fsync` ({copy.seconds:.2f} s)"
    yield work, "1.15x", *ratios(costs, [copy] * len(costs))
    yield f"Peak memory, {size} in 64 tensors", "100 MiB", *peaks(costs)

    programs = ["import torch", f"import modelconv; modelconv.load_state_dict({str(path)!r})"]
    bare, loaded = bench.measure([[sys.executable, "-c", text] for text in programs], rounds=1)
    copies = (loaded.peak_mib - bare.peak_mib) / bench.weights_mib
    yield "Copies of the weights that `load_state_dict` holds", "1", f"{copies:.2f}", "", ""

    write_archive(path, tensor_bytes=bench.weights_mib * MIB)
    costs = bench.measure(bench.conversions(path), rounds=1)
    yield f"Peak memory, {size} in one tensor", "100 MiB", *peaks(costs)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(bench.folder / "unzipped")
    path.unlink()
    costs = bench.measure(bench.conversions(bench.folder / "unzipped"), rounds=1)
    yield "Peak memory, the same as a folder", "100 MiB", *peaks(costs)
    shutil.rmtree(bench.folder / "unzipped")


def small(bench: Bench) -> Iterator[Row]:
    commands = bench.conversions(HERE.parent / "samples" / "old.pb")
    torch, *costs = bench.measure([[sys.executable, "-c", "import torch"], *commands])
    work = f"`samples/old.pb`, against `import torch` ({torch.seconds:.2f} s)"
    yield work, "0.2x", *ratios(costs, [torch] * len(costs))


def scaling(bench: Bench) -> Iterator[Row]:
    for unit, count in (("tensors", 3000), ("modules", 2000), ("lines", 1000)):
        few = write_archive(bench.folder / "few.pt", **{unit: count})
        many = write_archive(bench.folder / "many.pt", **{unit: 10 * count})
        costs = bench.measure([*bench.conversions(few), *bench.conversions(many)])
        work = f"{10 * count:,} {unit}, against {count:,}"
        yield work, "11x", *ratios(costs[len(FORMATS) :], costs[: len(FORMATS)])


def python_scaling(bench: Bench) -> Iterator[Row]:
    """Only the first column is used, for `--to python`."""
    for unit, write, count in (
        ("stacked steps", stacked_steps, 300),
        ("loop variables", loop_variables, 200),
    ):
        sources = [
            write_archive(bench.folder / f"{n}.pt", code=write(n)) for n in (count, 10 * count)
        ]
        convert: Command = [
            sys.executable,
            "-m",
            "modelconv",
            "convert",
            "--force",
            "--to",
            "python",
        ]
        few, many = bench.measure([[*convert, x, bench.folder / "python"] for x in sources])
        work = f"To Python, {10 * count:,} {unit} against {count:,}"
        yield work, "11x, 300 MiB", f"{ratios([many], [few])[0]}, {peaks([many])[0]}", "", ""


TABLE = {"large": large, "small": small, "scaling": scaling, "python": python_scaling}
SCRIPTS = ("migrate", "runtime")


def print_row(row: Row) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parts = [*TABLE, *SCRIPTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each timed command")
    parser.add_argument("--mib", type=int, default=1024, help="size of the large model")
    parser.add_argument("--folder", default=".", help="a folder on the disk to measure")
    options = parser.parse_args()

    # pip does this when it installs the package, but not for an editable install.
    compileall.compile_dir(HERE.parent / "modelconv", quiet=1)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}, torch {version('torch')}.\n")
    if measures := [measure for name, measure in TABLE.items() if name in options.only]:
        print_row(["Work", "At most", *FORMATS])
        print_row(["---"] * (2 + len(FORMATS)))
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.folder) as folder:
        for measure in measures:
            for row in measure(Bench(Path(folder), options.rounds, options.mib)):
                print_row(row)
    for name in SCRIPTS:
        if name in options.only:
            print(flush=True)
            subprocess.run([sys.executable, HERE / f"{name}.py"], check=True)


if __name__ == "__main__":
    main()
