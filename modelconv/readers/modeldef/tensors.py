"""The tensor table of a ModelDef."""

from collections.abc import Hashable, Sequence

from modelconv._protos import modeldef_pb2 as schema
from modelconv.errors import ModelConvError, UnsupportedError
from modelconv.model import FLOATING_DTYPES, DType, Quantization, Storage, Tensor
from modelconv.readers.damage import OR_SALVAGE, damaged, lost_tensor, salvaged
from modelconv.readers.modeldef.descriptor import text_of
from modelconv.readers.records import Records
from modelconv.readers.views import ViewChecker

_DTYPES = {
    schema.FLOAT: DType.float32,
    schema.DOUBLE: DType.float64,
    schema.FLOAT16: DType.float16,
    schema.BOOL: DType.bool,
    schema.UINT8: DType.uint8,
    schema.INT8: DType.int8,
    schema.INT16: DType.int16,
    schema.INT32: DType.int32,
    schema.INT64: DType.int64,
}
_QUANTIZED_DTYPES = {
    schema.UINT8: DType.quint8,
    schema.INT8: DType.qint8,
    schema.INT32: DType.qint32,
}


class TensorTable:
    """Checks each tensor when it is first asked for, so that a message can use its name."""

    def __init__(
        self, definitions: Sequence[schema.TensorDef], records: Records, salvage: bool
    ) -> None:
        self.warnings: list[str] = []
        self._definitions = definitions
        self._records = records
        self._salvage = salvage
        self._tensors: dict[int, Tensor] = {}
        self._storages: dict[str, tuple[Storage, DType]] = {}
        self._views: dict[Hashable, Tensor] = {}
        self._checker = ViewChecker()

    def get(self, index: int, name: str = "") -> Tensor:
        if index not in self._tensors:
            what = f"tensor {name or index}"
            try:
                self._tensors[index] = self._build(index, what)
            except salvaged(self._salvage) as error:
                self._tensors[index] = lost_tensor(what, error)
        return self._tensors[index]

    def unclaimed(self) -> list[int]:
        """The ids that nothing has asked for yet."""
        return [index for index in range(len(self._definitions)) if index not in self._tensors]

    def all(self) -> dict[int, Tensor]:
        return {index: self.get(index) for index in range(len(self._definitions))}

    def _build(self, index: int, what: str) -> Tensor:
        if not 0 <= index < len(self._definitions):
            raise damaged(
                f"{what} has the id {index}, outside the table of {len(self._definitions)} tensors"
            )
        definition = self._definitions[index]
        dtype = _dtype(definition, what)
        quantized = definition.is_quantized
        tensor = Tensor(
            storage=self._storage(text_of(definition.data.key), dtype, what),
            dtype=dtype,
            shape=tuple(definition.dims),
            strides=tuple(definition.strides),
            offset=definition.offset,
            requires_grad=definition.requires_grad and dtype in FLOATING_DTYPES,
            device=text_of(definition.device) or "cpu",
            quantization=Quantization(definition.scale, definition.zero_point)
            if quantized
            else None,
        )
        self._checker.check(tensor, what)
        if definition.requires_grad and not tensor.requires_grad:
            self.warnings.append(
                f"{what} loses requires_grad, which torch no longer allows for {dtype.name}"
            )
        # The format gives each use of a tensor an entry, so only its view shows that it was one.
        key = tensor.view, tensor.requires_grad, tensor.quantization
        return self._views.setdefault(key, tensor) if tensor.numel else tensor

    def _storage(self, key: str, dtype: DType, what: str) -> Storage:
        if not key:
            raise damaged(f"{what} names no record")
        if key not in self._storages:
            try:
                self._storages[key] = (self._records.get(key), dtype)
            except ModelConvError as error:
                if self._salvage:  # whose list of losses has the name
                    raise
                raise type(error)(f"{what}: {error.cause}", error.advice) from error
        storage, first_dtype = self._storages[key]
        if dtype != first_dtype:
            raise damaged(
                f"{what} reads record {key} as {dtype.name}, and another as {first_dtype.name}"
            )
        return storage


def _dtype(definition: schema.TensorDef, what: str) -> DType:
    dtype = (_QUANTIZED_DTYPES if definition.is_quantized else _DTYPES).get(definition.data_type)
    if dtype is None:
        name = schema.DataType.Name(definition.data_type) if definition.data_type else "unknown"
        kind = "quantized " if definition.is_quantized else ""
        raise UnsupportedError(f"{what} has an unsupported dtype ({kind}{name})", OR_SALVAGE)
    return dtype
