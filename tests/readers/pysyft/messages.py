"""Builds PySyft messages, and names the sample files."""

import io
import json

import modelconv
from modelconv._protos import syft_containers_pb2 as containers
from modelconv._protos import syft_torch_pb2 as types
from tests.cases import SAMPLES

FILES = sorted((SAMPLES / "pysyft").glob("*.pb"))


def sample(name):
    return (SAMPLES / "pysyft" / f"{name}.pb").read_bytes()


def facts(path):
    return json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))


def tensor(values=(1.0, 2.0), dims=None, dtype="float32", identity=7, **fields):
    data = types.TensorData(
        shape={"dims": [len(values)] if dims is None else dims},
        dtype=dtype,
        **{f"contents_{dtype}": values},
        **fields,
    )
    return types.TorchTensor(
        id={"id_int": identity}, contents_data=data, serializer=types.SERIALIZER_ALL
    )


def binary_tensor(contents, serializer):
    return types.TorchTensor(id={"id_int": 7}, contents_bin=contents, serializer=serializer)


def state(*tensors):
    """A State of TorchTensor and Parameter messages, with a placeholder for each."""
    held = [
        {"torch_param" if isinstance(each, types.Parameter) else "torch_tensor": each}
        for each in tensors
    ]
    return containers.State(placeholders=[b"\x1a\x02\x08\x05"] * len(held), tensors=held)


def state_of(torch_tensors):
    return state(
        *(
            tensor(each.flatten().tolist(), each.shape, str(each.dtype)[len("torch.") :], index)
            for index, each in enumerate(torch_tensors)
        )
    )


def file_of(message):
    return io.BytesIO(message if isinstance(message, bytes) else message.SerializeToString())


def weights(message, **options):
    return modelconv.load_state_dict(file_of(message), **options)
