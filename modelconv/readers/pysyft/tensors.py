"""TorchTensor and Parameter messages, with their wrappers, gradients and labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from modelconv._protos import syft_torch_pb2 as schema
from modelconv._protos.syft_containers_pb2 import StateTensor
from modelconv.errors import UnsupportedError
from modelconv.model import Tensor
from modelconv.readers.damage import OR_SALVAGE, damaged, lost_tensor, salvaged
from modelconv.readers.datapkl.tensors import with_grad_flag
from modelconv.readers.pysyft.npy import read_npy
from modelconv.readers.pysyft.tensor_data import read_tensor_data
from modelconv.readers.pysyft.torch_save import read_torch_save
from modelconv.readers.views import ViewChecker

GRADIENT_SUFFIX = "_grad"


@dataclass(frozen=True)
class Entry:
    """One tensor of a message, before it has its place in a module."""

    key: str
    tensor: Tensor
    is_parameter: bool = False
    gradient: Tensor | None = None
    # Under --salvage: `tensor` only stands for it, and has another shape.
    is_lost: bool = False


def labels_of(identity: schema.Id, tags: Iterable[str], description: str) -> dict[str, str]:
    kind = identity.WhichOneof("id")
    labels = {
        "id": str(getattr(identity, kind)) if kind else "",
        "tags": ", ".join(sorted(tags)),
        "description": description,
    }
    return {name: text for name, text in labels.items() if text}


class TensorReader:
    def __init__(self, salvage: bool) -> None:
        self._salvage = salvage
        self._views = ViewChecker()
        self._lost: set[Tensor] = set()
        self._by_id: dict[str, tuple[StateTensor, Entry]] = {}

    def state_tensor(self, message: StateTensor, key: str) -> Entry:
        if message.HasField("torch_param"):
            entry = self.parameter(message.torch_param, key)
        else:
            entry = self.tensor(message.torch_tensor, key)
        if "id" not in entry.tensor.labels:
            return entry
        # A shared tensor is written once for each of its places, with one id.
        earlier, first = self._by_id.setdefault(entry.tensor.labels["id"], (message, entry))
        if earlier is message or earlier.SerializeToString() != message.SerializeToString():
            return entry
        return replace(first, key=key)

    def tensor(self, message: schema.TorchTensor, key: str) -> Entry:
        tensor = self._or_lost(lambda: self._unwrapped(message, f"tensor {key}"), key)
        holders = (link for link in _chain(message) if link.HasField("grad_chain"))
        holder = next(holders, None)
        gradient = self._gradient(holder.grad_chain, key) if holder is not None else None
        return Entry(key, tensor, gradient=gradient, is_lost=tensor in self._lost)

    def parameter(self, message: schema.Parameter, key: str) -> Entry:
        inner = self.tensor(message.tensor, key)
        labels = {**inner.tensor.labels, **labels_of(message.id, (), "")}
        tensor = replace(with_grad_flag(inner.tensor, message.requires_grad), labels=labels)
        gradient = self._gradient(message.grad, key) if message.HasField("grad") else inner.gradient
        return replace(inner, tensor=tensor, is_parameter=True, gradient=gradient)

    def tensor_data(self, message: schema.TensorData, key: str) -> Entry:
        what = f"tensor {key}"
        return Entry(key, self._views.check(read_tensor_data(message, what), what))

    def _gradient(self, message: schema.TorchTensor, key: str) -> Tensor:
        def read() -> Tensor:
            what = f"tensor {key}{GRADIENT_SUFFIX}"
            if any(link.HasField("grad_chain") for link in _chain(message)):
                raise UnsupportedError(f"{what} has a gradient of its own", OR_SALVAGE)
            return self._unwrapped(message, what)

        return self._or_lost(read, key + GRADIENT_SUFFIX)

    def _or_lost(self, read: Callable[[], Tensor], key: str) -> Tensor:
        try:
            return read()
        except salvaged(self._salvage) as error:
            lost = lost_tensor(key, error)
            self._lost.add(lost)
            return lost

    def _unwrapped(self, message: schema.TorchTensor, what: str) -> Tensor:
        """The innermost tensor of a chain. The others only wrap it, and may carry its labels."""
        links = _chain(message)
        labels: dict[str, str] = {}
        for link in reversed(links):
            labels |= labels_of(link.id, link.tags, link.description)
        return replace(self._views.check(_contents(links[-1], what), what), labels=labels)


def _chain(message: schema.TorchTensor) -> list[schema.TorchTensor]:
    links = [message]
    while links[-1].HasField("chain"):
        links.append(links[-1].chain)
    return links


def _contents(message: schema.TorchTensor, what: str) -> object:
    match message.serializer, message.WhichOneof("contents"):
        case schema.SERIALIZER_ALL, "contents_data":
            return read_tensor_data(message.contents_data, what)
        case schema.SERIALIZER_TORCH, "contents_bin":
            return read_torch_save(message.contents_bin, what)
        case schema.SERIALIZER_NUMPY, "contents_bin":
            return read_npy(message.contents_bin, what)
        case schema.SERIALIZER_TF, _:
            raise UnsupportedError(
                f"{what} has the serializer TF, which no release of PySyft wrote", OR_SALVAGE
            )
        case _, None:
            raise damaged(f"{what} is cut short or corrupt: it has no contents")
    raise damaged(f"{what} is cut short or corrupt: its serializer does not fit its contents")
