"""Made-up ModelDef archives of any size, laid out as PyTorch 1.0 wrote them."""

import json
import random
import zipfile
from pathlib import Path

MIB = 1 << 20


def write_archive(
    path: Path, *, modules: int = 1, tensors: int = 1, tensor_bytes: int = 64, lines: int = 1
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
        archive.writestr("model/code/model.py", _forward(lines))
        for index in range(len(table)):
            with archive.open(f"model/tensors/{index}", "w", force_zip64=True) as record:
                for start in range(0, tensor_bytes, len(block)):
                    record.write(block[: tensor_bytes - start])
        archive.writestr("model/model.json", json.dumps(descriptor))
    return path


def _forward(lines: int) -> str:
    body = "".join(
        f"  x{line + 1} = torch.relu(torch.add(x{line}, self.layer0.weight0, alpha=1))\n"
        for line in range(lines)
    )
    header = "op_version_set = 0\ndef forward(self,\n    x0: Tensor) -> Tensor:\n"
    return f"{header}{body}  return x{lines}\n"
