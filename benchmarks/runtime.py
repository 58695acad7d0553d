"""How fast a converted network runs, against the same network written and traced today."""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import modelconv

MODELS = Path(__file__).resolve().parent.parent / "samples" / "models"
ROUNDS = 400
Run = Callable[[Tensor], Tensor]


def block(inputs: int, outputs: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    """The architecture of the sample `net_residual`."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(3, 4)
        self.body = nn.Sequential(block(4, 4), block(4, 4, groups=4))
        self.down = block(4, 8, stride=2)
        self.fc = nn.Linear(8, 5)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.stem(x), 3, 2, 1)
        x = self.down(x + self.body(x))
        return self.fc(F.adaptive_avg_pool2d(x, 1).view(x.size(0), -1))


def median_seconds(runs: list[Run], x: Tensor, rounds: int = ROUNDS) -> list[float]:
    """The runs take turns, so that a busy machine slows them alike."""
    times: list[list[float]] = [[] for _ in runs]
    for turn in range(rounds * len(runs)):
        index = (turn + turn // len(runs)) % len(runs)
        start = time.perf_counter()
        runs[index](x)
        times[index].append(time.perf_counter() - start)
    return [statistics.median(found) for found in times]


def rows(release: str, folder: Path) -> None:
    source, output = MODELS / release / "net_residual.pt", folder / f"{release}.ts"
    modelconv.convert(source, output)
    fresh = Residual().eval()
    fresh.load_state_dict(modelconv.load_state_dict(source))
    for shape in ((1, 3, 16, 16), (4, 3, 128, 128)):
        x = torch.randn(shape)
        runs = [torch.jit.trace(fresh, x), torch.jit.load(output), fresh, modelconv.load(source)]
        for run in runs:
            torch.testing.assert_close(run(x), fresh(x))
        traced, script, eager, python = median_seconds(runs, x)
        ratios = f"{script / traced:.2f}x ({script * 1e3:.2f} ms) | {python / eager:.2f}x"
        print(f"| {release} | {'x'.join(map(str, shape))} | {ratios} |", flush=True)


def main() -> None:
    if not hasattr(torch.jit, "load"):
        raise SystemExit("This benchmark needs torch.jit: use torch 2.15 or earlier.")
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    print(
        "| `net_residual` of | Input | torchscript, against a new trace | python, against eager |"
    )
    print("| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for release in ("1.0.0", "1.2.0"):
            rows(release, Path(folder))


if __name__ == "__main__":
    main()
