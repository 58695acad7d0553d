"""The elements of views in row-major order, from one pass over each storage."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from modelconv import limits
from modelconv.errors import LimitError
from modelconv.model import Storage, Tensor
from modelconv.text import byte_size, printable

Bytes = bytes | memoryview
_LARGEST_ELEMENT = 16


# Given the storage's next chunk and its position, the packed pieces now known, with theirs.
_Packer = Callable[[int, memoryview], Iterable[tuple[int, Bytes]]]


def pack(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, int, Bytes]]:
    """Yield (key, position, piece) until every tensor is covered.

    A tensor's pieces come in order, but those of tensors in one storage may alternate.
    A piece is valid until the next one is asked for.
    """
    by_storage: dict[Storage, list[tuple[str, Tensor]]] = defaultdict(list)
    for key, tensor in tensors.items():
        by_storage[tensor.storage].append((key, tensor))
    for storage, views in by_storage.items():
        yield from _pack_storage(storage, views)


def check_expansion(tensors: Mapping[str, Tensor]) -> None:
    """Refuse views that repeat a few stored elements until they fill the disk."""
    added = 0
    for key, tensor in tensors.items():
        added += max(0, tensor.nbytes - tensor.storage.nbytes)
        if added > limits.MAX_EXPANDED_BYTES:
            raise LimitError(
                f"tensor '{printable(key)}' repeats {byte_size(tensor.storage.nbytes)} to fill "
                f"{byte_size(tensor.nbytes)}, and the limit for all such views is "
                f"{byte_size(limits.MAX_EXPANDED_BYTES)}",
                "Convert with --to state-dict, which keeps views as they are.",
            )


def whole_elements(storage: Storage) -> Iterator[memoryview]:
    """The storage's chunks, cut so that no element of any dtype lies in two of them."""
    rest, total = b"", 0
    for chunk in storage.chunks():
        total += len(chunk)
        data = memoryview(rest + chunk if rest else chunk)
        end = len(data) if total >= storage.nbytes else len(data) - len(data) % _LARGEST_ELEMENT
        rest = bytes(data[end:])
        yield data[:end]
    storage.check_length(total)


def _pack_storage(
    storage: Storage, views: list[tuple[str, Tensor]]
) -> Iterator[tuple[str, int, Bytes]]:
    waiting = sorted((view for view in views if view[1].numel), key=lambda view: _start(view[1]))
    waiting.reverse()
    active: list[tuple[str, int, _Packer]] = []
    position = 0
    # The storage is read to its end even where no view reaches, for the sake of its checksum.
    for chunk in whole_elements(storage):
        chunk_end = position + len(chunk)
        while waiting and _start(waiting[-1][1]) < chunk_end:
            key, tensor = waiting.pop()
            active.append((key, _end(tensor), _packer(tensor)))
        for key, _, packer in active:
            for place, piece in packer(position, chunk):
                yield key, place, piece
        active = [entry for entry in active if entry[1] > chunk_end]
        position = chunk_end


def _start(tensor: Tensor) -> int:
    return tensor.offset * tensor.dtype.itemsize


def _end(tensor: Tensor) -> int:
    axes = zip(tensor.shape, tensor.strides, strict=True)
    last = tensor.offset + sum((size - 1) * stride for size, stride in axes)
    return (last + 1) * tensor.dtype.itemsize


def _packer(tensor: Tensor) -> _Packer:
    if tensor.is_contiguous:
        start, end = _start(tensor), _end(tensor)
        return lambda at, chunk: [(max(at - start, 0), chunk[max(start - at, 0) : end - at])]
    from modelconv.tensors.gather import Gather  # which imports numpy

    return Gather(tensor, _end(tensor)).take
