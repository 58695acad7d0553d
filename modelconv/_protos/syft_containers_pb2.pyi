from modelconv._protos import syft_torch_pb2 as _syft_torch_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StateTensor(_message.Message):
    __slots__ = ("torch_tensor", "torch_param")
    TORCH_TENSOR_FIELD_NUMBER: _ClassVar[int]
    TORCH_PARAM_FIELD_NUMBER: _ClassVar[int]
    torch_tensor: _syft_torch_pb2.TorchTensor
    torch_param: _syft_torch_pb2.Parameter
    def __init__(self, torch_tensor: _Optional[_Union[_syft_torch_pb2.TorchTensor, _Mapping]] = ..., torch_param: _Optional[_Union[_syft_torch_pb2.Parameter, _Mapping]] = ...) -> None: ...

class State(_message.Message):
    __slots__ = ("placeholders", "tensors")
    PLACEHOLDERS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    placeholders: _containers.RepeatedScalarFieldContainer[bytes]
    tensors: _containers.RepeatedCompositeFieldContainer[StateTensor]
    def __init__(self, placeholders: _Optional[_Iterable[bytes]] = ..., tensors: _Optional[_Iterable[_Union[StateTensor, _Mapping]]] = ...) -> None: ...

class Role(_message.Message):
    __slots__ = ("id", "actions", "state")
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    id: _syft_torch_pb2.Id
    actions: _containers.RepeatedScalarFieldContainer[bytes]
    state: State
    def __init__(self, id: _Optional[_Union[_syft_torch_pb2.Id, _Mapping]] = ..., actions: _Optional[_Iterable[bytes]] = ..., state: _Optional[_Union[State, _Mapping]] = ...) -> None: ...

class FlatPlan(_message.Message):
    __slots__ = ("id", "actions", "state", "include_state", "is_built", "name", "tags", "description", "placeholders", "torchscript")
    ID_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_STATE_FIELD_NUMBER: _ClassVar[int]
    IS_BUILT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PLACEHOLDERS_FIELD_NUMBER: _ClassVar[int]
    TORCHSCRIPT_FIELD_NUMBER: _ClassVar[int]
    id: _syft_torch_pb2.Id
    actions: _containers.RepeatedScalarFieldContainer[bytes]
    state: State
    include_state: bool
    is_built: bool
    name: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    description: str
    placeholders: _containers.RepeatedScalarFieldContainer[bytes]
    torchscript: bytes
    def __init__(self, id: _Optional[_Union[_syft_torch_pb2.Id, _Mapping]] = ..., actions: _Optional[_Iterable[bytes]] = ..., state: _Optional[_Union[State, _Mapping]] = ..., include_state: bool = ..., is_built: bool = ..., name: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., description: _Optional[str] = ..., placeholders: _Optional[_Iterable[bytes]] = ..., torchscript: _Optional[bytes] = ...) -> None: ...

class MiddlePlan(_message.Message):
    __slots__ = ("id", "role", "include_state", "is_built", "name", "tags", "description", "torchscript")
    ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_STATE_FIELD_NUMBER: _ClassVar[int]
    IS_BUILT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TORCHSCRIPT_FIELD_NUMBER: _ClassVar[int]
    id: _syft_torch_pb2.Id
    role: Role
    include_state: bool
    is_built: bool
    name: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    description: str
    torchscript: bytes
    def __init__(self, id: _Optional[_Union[_syft_torch_pb2.Id, _Mapping]] = ..., role: _Optional[_Union[Role, _Mapping]] = ..., include_state: bool = ..., is_built: bool = ..., name: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., description: _Optional[str] = ..., torchscript: _Optional[bytes] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("id", "role", "include_state", "name", "tags", "description", "torchscript")
    ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    INCLUDE_STATE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    TORCHSCRIPT_FIELD_NUMBER: _ClassVar[int]
    id: _syft_torch_pb2.Id
    role: Role
    include_state: bool
    name: str
    tags: _containers.RepeatedScalarFieldContainer[str]
    description: str
    torchscript: bytes
    def __init__(self, id: _Optional[_Union[_syft_torch_pb2.Id, _Mapping]] = ..., role: _Optional[_Union[Role, _Mapping]] = ..., include_state: bool = ..., name: _Optional[str] = ..., tags: _Optional[_Iterable[str]] = ..., description: _Optional[str] = ..., torchscript: _Optional[bytes] = ...) -> None: ...

class BaseDataset(_message.Message):
    __slots__ = ("data", "targets", "id", "tags", "description", "child")
    DATA_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    CHILD_FIELD_NUMBER: _ClassVar[int]
    data: _syft_torch_pb2.TorchTensor
    targets: _syft_torch_pb2.TorchTensor
    id: _syft_torch_pb2.Id
    tags: _containers.RepeatedScalarFieldContainer[str]
    description: str
    child: _syft_torch_pb2.TorchTensor
    def __init__(self, data: _Optional[_Union[_syft_torch_pb2.TorchTensor, _Mapping]] = ..., targets: _Optional[_Union[_syft_torch_pb2.TorchTensor, _Mapping]] = ..., id: _Optional[_Union[_syft_torch_pb2.Id, _Mapping]] = ..., tags: _Optional[_Iterable[str]] = ..., description: _Optional[str] = ..., child: _Optional[_Union[_syft_torch_pb2.TorchTensor, _Mapping]] = ...) -> None: ...

class ObjectMessage(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _syft_torch_pb2.TorchTensor
    def __init__(self, tensor: _Optional[_Union[_syft_torch_pb2.TorchTensor, _Mapping]] = ...) -> None: ...

class SyftMessage(_message.Message):
    __slots__ = ("empty", "delete_request", "shape_request", "is_none_request", "object", "object_request", "tensor_command", "plan_command", "worker_command", "search_request")
    EMPTY_FIELD_NUMBER: _ClassVar[int]
    DELETE_REQUEST_FIELD_NUMBER: _ClassVar[int]
    SHAPE_REQUEST_FIELD_NUMBER: _ClassVar[int]
    IS_NONE_REQUEST_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    OBJECT_REQUEST_FIELD_NUMBER: _ClassVar[int]
    TENSOR_COMMAND_FIELD_NUMBER: _ClassVar[int]
    PLAN_COMMAND_FIELD_NUMBER: _ClassVar[int]
    WORKER_COMMAND_FIELD_NUMBER: _ClassVar[int]
    SEARCH_REQUEST_FIELD_NUMBER: _ClassVar[int]
    empty: bytes
    delete_request: bytes
    shape_request: bytes
    is_none_request: bytes
    object: ObjectMessage
    object_request: bytes
    tensor_command: bytes
    plan_command: bytes
    worker_command: bytes
    search_request: bytes
    def __init__(self, empty: _Optional[bytes] = ..., delete_request: _Optional[bytes] = ..., shape_request: _Optional[bytes] = ..., is_none_request: _Optional[bytes] = ..., object: _Optional[_Union[ObjectMessage, _Mapping]] = ..., object_request: _Optional[bytes] = ..., tensor_command: _Optional[bytes] = ..., plan_command: _Optional[bytes] = ..., worker_command: _Optional[bytes] = ..., search_request: _Optional[bytes] = ...) -> None: ...
