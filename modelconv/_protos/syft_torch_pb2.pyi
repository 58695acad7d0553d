from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Serializer(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SERIALIZER_UNSPECIFIED: _ClassVar[Serializer]
    SERIALIZER_TORCH: _ClassVar[Serializer]
    SERIALIZER_NUMPY: _ClassVar[Serializer]
    SERIALIZER_TF: _ClassVar[Serializer]
    SERIALIZER_ALL: _ClassVar[Serializer]
SERIALIZER_UNSPECIFIED: Serializer
SERIALIZER_TORCH: Serializer
SERIALIZER_NUMPY: Serializer
SERIALIZER_TF: Serializer
SERIALIZER_ALL: Serializer

class Id(_message.Message):
    __slots__ = ("id_int", "id_str")
    ID_INT_FIELD_NUMBER: _ClassVar[int]
    ID_STR_FIELD_NUMBER: _ClassVar[int]
    id_int: int
    id_str: str
    def __init__(self, id_int: _Optional[int] = ..., id_str: _Optional[str] = ...) -> None: ...

class Size(_message.Message):
    __slots__ = ("dims",)
    DIMS_FIELD_NUMBER: _ClassVar[int]
    dims: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dims: _Optional[_Iterable[int]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("type",)
    TYPE_FIELD_NUMBER: _ClassVar[int]
    type: str
    def __init__(self, type: _Optional[str] = ...) -> None: ...

class TorchDType(_message.Message):
    __slots__ = ("torch_type",)
    TORCH_TYPE_FIELD_NUMBER: _ClassVar[int]
    torch_type: str
    def __init__(self, torch_type: _Optional[str] = ...) -> None: ...

class MemoryFormat(_message.Message):
    __slots__ = ("memory_format_type",)
    MEMORY_FORMAT_TYPE_FIELD_NUMBER: _ClassVar[int]
    memory_format_type: str
    def __init__(self, memory_format_type: _Optional[str] = ...) -> None: ...

class TensorData(_message.Message):
    __slots__ = ("shape", "dtype", "is_quantized", "scale", "zero_point", "contents_uint8", "contents_int8", "contents_int16", "contents_int32", "contents_int64", "contents_float16", "contents_float32", "contents_float64", "contents_bool", "contents_qint8", "contents_quint8", "contents_qint32", "contents_bfloat16")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    IS_QUANTIZED_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    ZERO_POINT_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_UINT8_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_INT8_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_INT16_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_INT32_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_INT64_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FLOAT16_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FLOAT32_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_FLOAT64_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_BOOL_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_QINT8_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_QUINT8_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_QINT32_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_BFLOAT16_FIELD_NUMBER: _ClassVar[int]
    shape: Size
    dtype: str
    is_quantized: bool
    scale: float
    zero_point: int
    contents_uint8: _containers.RepeatedScalarFieldContainer[int]
    contents_int8: _containers.RepeatedScalarFieldContainer[int]
    contents_int16: _containers.RepeatedScalarFieldContainer[int]
    contents_int32: _containers.RepeatedScalarFieldContainer[int]
    contents_int64: _containers.RepeatedScalarFieldContainer[int]
    contents_float16: _containers.RepeatedScalarFieldContainer[float]
    contents_float32: _containers.RepeatedScalarFieldContainer[float]
    contents_float64: _containers.RepeatedScalarFieldContainer[float]
    contents_bool: _containers.RepeatedScalarFieldContainer[bool]
    contents_qint8: _containers.RepeatedScalarFieldContainer[int]
    contents_quint8: _containers.RepeatedScalarFieldContainer[int]
    contents_qint32: _containers.RepeatedScalarFieldContainer[int]
    contents_bfloat16: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, shape: _Optional[_Union[Size, _Mapping]] = ..., dtype: _Optional[str] = ..., is_quantized: bool = ..., scale: _Optional[float] = ..., zero_point: _Optional[int] = ..., contents_uint8: _Optional[_Iterable[int]] = ..., contents_int8: _Optional[_Iterable[int]] = ..., contents_int16: _Optional[_Iterable[int]] = ..., contents_int32: _Optional[_Iterable[int]] = ..., contents_int64: _Optional[_Iterable[int]] = ..., contents_float16: _Optional[_Iterable[float]] = ..., contents_float32: _Optional[_Iterable[float]] = ..., contents_float64: _Optional[_Iterable[float]] = ..., contents_bool: _Optional[_Iterable[bool]] = ..., contents_qint8: _Optional[_Iterable[int]] = ..., contents_quint8: _Optional[_Iterable[int]] = ..., contents_qint32: _Optional[_Iterable[int]] = ..., contents_bfloat16: _Optional[_Iterable[float]] = ...) -> None: ...

class TorchTensor(_message.Message):
    __slots__ = ("id", "contents_data", "contents_bin", "chain", "grad_chain", "tags", "description", "serializer")
    ID_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_DATA_FIELD_NUMBER: _ClassVar[int]
    CONTENTS_BIN_FIELD_NUMBER: _ClassVar[int]
    CHAIN_FIELD_NUMBER: _ClassVar[int]
    GRAD_CHAIN_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SERIALIZER_FIELD_NUMBER: _ClassVar[int]
    id: Id
    contents_data: TensorData
    contents_bin: bytes
    chain: TorchTensor
    grad_chain: TorchTensor
    tags: _containers.RepeatedScalarFieldContainer[str]
    description: str
    serializer: Serializer
    def __init__(self, id: _Optional[_Union[Id, _Mapping]] = ..., contents_data: _Optional[_Union[TensorData, _Mapping]] = ..., contents_bin: _Optional[bytes] = ..., chain: _Optional[_Union[TorchTensor, _Mapping]] = ..., grad_chain: _Optional[_Union[TorchTensor, _Mapping]] = ..., tags: _Optional[_Iterable[str]] = ..., description: _Optional[str] = ..., serializer: _Optional[_Union[Serializer, str]] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("id", "tensor", "requires_grad", "grad")
    ID_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    REQUIRES_GRAD_FIELD_NUMBER: _ClassVar[int]
    GRAD_FIELD_NUMBER: _ClassVar[int]
    id: Id
    tensor: TorchTensor
    requires_grad: bool
    grad: TorchTensor
    def __init__(self, id: _Optional[_Union[Id, _Mapping]] = ..., tensor: _Optional[_Union[TorchTensor, _Mapping]] = ..., requires_grad: bool = ..., grad: _Optional[_Union[TorchTensor, _Mapping]] = ...) -> None: ...

class ScriptModule(_message.Message):
    __slots__ = ("obj",)
    OBJ_FIELD_NUMBER: _ClassVar[int]
    obj: bytes
    def __init__(self, obj: _Optional[bytes] = ...) -> None: ...

class TracedModule(_message.Message):
    __slots__ = ("obj",)
    OBJ_FIELD_NUMBER: _ClassVar[int]
    obj: bytes
    def __init__(self, obj: _Optional[bytes] = ...) -> None: ...

class ScriptFunction(_message.Message):
    __slots__ = ("obj",)
    OBJ_FIELD_NUMBER: _ClassVar[int]
    obj: bytes
    def __init__(self, obj: _Optional[bytes] = ...) -> None: ...

class CFunction(_message.Message):
    __slots__ = ("obj",)
    OBJ_FIELD_NUMBER: _ClassVar[int]
    obj: bytes
    def __init__(self, obj: _Optional[bytes] = ...) -> None: ...
