"""Made-up ModelDef archives of any size, laid out as PyTorch 1.0 wrote them."""

import json
import random
import zipfile
from pathlib import Path

MIB = 1 << 20


def write_archive(
    path: Path,
    *,
    modules: int = 1,
    tensors: int = 1,
    tensor_bytes: int = 64,
    lines: int = 1,
    code: str = "",
) -> Path:
    """`modules` submodules of `tensors` float32 parameters each, and a `forward` of `lines`."""
    table: list[dict[str, object]] = []
    submodules = []
    for module in range(modules):
        parameters = []
        for index in range(tensors):
            parameters.append({"name": f"weight{index}", "tensorId": len(table)})
            table.append(
                {
                    "dims": [tensor_bytes // 4],
                    "strides": [1],
                    "dataType": "FLOAT",
                    "data": {"key": f"tensors/{len(table)}"},
                }
            )
        submodules.append({"name": f"layer{module}", "parameters": parameters})
    root = {"name": "model", "submodules": submodules, "torchscriptArena": {"key": "code/model.py"}}
    descriptor = {
        "protoVersion": 1,
        "producerName": "pytorch",
        "mainModule": root,
        "tensors": table,
    }

    block = random.Random(0).randbytes(min(tensor_bytes, MIB))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/version", "1\n")
        archive.writestr("model/code/model.py", code or _forward(lines))
        for index in range(len(table)):
            with archive.open(f"model/tensors/{index}", "w", force_zip64=True) as record:
                for start in range(0, tensor_bytes, len(block)):
                    record.write(block[: tensor_bytes - start])
        archive.writestr("model/model.json", json.dumps(descriptor))
    return path


def stacked_steps(count: int) -> str:
    """An unrolled recurrence whose states all feed one `stack`."""
    steps = (
        f"x{n + 1} = torch.tanh(torch.add(x{n}, self.layer0.weight0, alpha={n}))"
        for n in range(count)
    )
    states = ", ".join(f"x{n + 1}" for n in range(count))
    return _method(*steps, f"return torch.stack([{states}], 0)")


def loop_variables(count: int) -> str:
    """A loop that carries this many variables."""
    starts = (f"v{n} = torch.add(x0, {n}, 1)" for n in range(count))
    steps = (f"  v{n} = torch.add(v{n}, v{(n + 1) % count}, alpha=1)" for n in range(count))
    values = ", ".join(f"v{n}" for n in range(count))
    return _method(
        *starts, "for i in range(torch.size(x0, 0)):", *steps, f"return torch.stack([{values}], 0)"
    )


def _method(*lines: str) -> str:
    return (
        "\n  ".join(["op_version_set = 0\ndef forward(self, x0: Tensor) -> Tensor:", *lines]) + "\n"
    )


def _forward(lines: int) -> str:
    steps = (
        f"x{n + 1} = torch.relu(torch.add(x{n}, self.layer0.weight0, alpha=1))"
        for n in range(lines)
    )
    return _method(*steps, f"return x{lines}")
