from sparsed.v1 import batch_pb2 as _batch_pb2
from sparsed.v1 import data_pb2 as _data_pb2
from sparsed.v1 import errors_pb2 as _errors_pb2
from sparsed.v1 import operations_pb2 as _operations_pb2
from sparsed.v1 import solve_pb2 as _solve_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

BACKEND_CPU: Backend
BACKEND_CUDA: Backend
BACKEND_UNSPECIFIED: Backend
DESCRIPTOR: _descriptor.FileDescriptor
REGION_KIND_GPU: RegionKind
REGION_KIND_GPU_DESCRIPTOR: RegionKind
REGION_KIND_HOST: RegionKind
REGION_KIND_UNSPECIFIED: RegionKind
ROLE_ADMIN: Role
ROLE_READ: Role
ROLE_UNSPECIFIED: Role
ROLE_WRITE: Role

class BeginUploadRequest(_message.Message):
    __slots__ = ["header"]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    header: UploadHeader
    def __init__(self, header: _Optional[_Union[UploadHeader, _Mapping]] = ...) -> None: ...

class BeginUploadResponse(_message.Message):
    __slots__ = ["upload"]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    upload: str
    def __init__(self, upload: _Optional[str] = ...) -> None: ...

class CloseSessionRequest(_message.Message):
    __slots__ = ["session"]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class CloseSessionResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class CreateRegionRequest(_message.Message):
    __slots__ = ["bytes", "kind", "session"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    kind: RegionKind
    session: str
    def __init__(self, session: _Optional[str] = ..., kind: _Optional[_Union[RegionKind, str]] = ..., bytes: _Optional[int] = ...) -> None: ...

class CreateRegionResponse(_message.Message):
    __slots__ = ["cuda_ipc_handle", "region", "socket_path", "ticket"]
    CUDA_IPC_HANDLE_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    SOCKET_PATH_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    cuda_ipc_handle: bytes
    region: str
    socket_path: str
    ticket: str
    def __init__(self, region: _Optional[str] = ..., socket_path: _Optional[str] = ..., ticket: _Optional[str] = ..., cuda_ipc_handle: _Optional[bytes] = ...) -> None: ...

class DeleteObjectRequest(_message.Message):
    __slots__ = ["object", "sequence", "unless_named", "version"]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    UNLESS_NAMED_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    object: _data_pb2.ObjectRef
    sequence: int
    unless_named: bool
    version: str
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectRef, _Mapping]] = ..., unless_named: bool = ..., sequence: _Optional[int] = ..., version: _Optional[str] = ...) -> None: ...

class DeleteObjectResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ["chunk_bytes", "object"]
    CHUNK_BYTES_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    chunk_bytes: int
    object: _data_pb2.ObjectRef
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectRef, _Mapping]] = ..., chunk_bytes: _Optional[int] = ...) -> None: ...

class DownloadResponse(_message.Message):
    __slots__ = ["contents", "data", "object", "place"]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    contents: _data_pb2.Contents
    data: bytes
    object: _data_pb2.ObjectInfo
    place: _data_pb2.ChunkPlace
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ..., contents: _Optional[_Union[_data_pb2.Contents, _Mapping]] = ..., place: _Optional[_Union[_data_pb2.ChunkPlace, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class DropObjectsRequest(_message.Message):
    __slots__ = ["handles"]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, handles: _Optional[_Iterable[str]] = ...) -> None: ...

class DropObjectsResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ["drop", "inputs", "order", "prepared", "request_id", "session", "steps", "timings"]
    class InputsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _operations_pb2.Operand
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ...) -> None: ...
    DROP_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    drop: _containers.RepeatedScalarFieldContainer[str]
    inputs: _containers.MessageMap[str, _operations_pb2.Operand]
    order: _data_pb2.WriteOrder
    prepared: str
    request_id: str
    session: str
    steps: _containers.RepeatedCompositeFieldContainer[_batch_pb2.Step]
    timings: bool
    def __init__(self, steps: _Optional[_Iterable[_Union[_batch_pb2.Step, _Mapping]]] = ..., prepared: _Optional[str] = ..., inputs: _Optional[_Mapping[str, _operations_pb2.Operand]] = ..., session: _Optional[str] = ..., request_id: _Optional[str] = ..., timings: bool = ..., order: _Optional[_Union[_data_pb2.WriteOrder, _Mapping]] = ..., drop: _Optional[_Iterable[str]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ["coalesced_with", "ran_as_graph", "steps"]
    COALESCED_WITH_FIELD_NUMBER: _ClassVar[int]
    RAN_AS_GRAPH_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    coalesced_with: int
    ran_as_graph: bool
    steps: _containers.RepeatedCompositeFieldContainer[_batch_pb2.StepResult]
    def __init__(self, steps: _Optional[_Iterable[_Union[_batch_pb2.StepResult, _Mapping]]] = ..., ran_as_graph: bool = ..., coalesced_with: _Optional[int] = ...) -> None: ...

class ExecuteStreamRequest(_message.Message):
    __slots__ = ["request"]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: ExecuteRequest
    def __init__(self, request: _Optional[_Union[ExecuteRequest, _Mapping]] = ...) -> None: ...

class ExecuteStreamResponse(_message.Message):
    __slots__ = ["error", "response"]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    error: _errors_pb2.Error
    response: ExecuteResponse
    def __init__(self, response: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., error: _Optional[_Union[_errors_pb2.Error, _Mapping]] = ...) -> None: ...

class FinishUploadRequest(_message.Message):
    __slots__ = ["upload"]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    upload: str
    def __init__(self, upload: _Optional[str] = ...) -> None: ...

class FinishUploadResponse(_message.Message):
    __slots__ = ["object"]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    object: _data_pb2.ObjectInfo
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ...) -> None: ...

class GetObjectRequest(_message.Message):
    __slots__ = ["object"]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    object: _data_pb2.ObjectRef
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectRef, _Mapping]] = ...) -> None: ...

class GetObjectResponse(_message.Message):
    __slots__ = ["contents", "object"]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    contents: _data_pb2.Contents
    object: _data_pb2.ObjectInfo
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ..., contents: _Optional[_Union[_data_pb2.Contents, _Mapping]] = ...) -> None: ...

class GetProgressRequest(_message.Message):
    __slots__ = ["request_id"]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    def __init__(self, request_id: _Optional[str] = ...) -> None: ...

class GetProgressResponse(_message.Message):
    __slots__ = ["running", "solve", "spgemm", "step"]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    SOLVE_FIELD_NUMBER: _ClassVar[int]
    SPGEMM_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    running: bool
    solve: _solve_pb2.SolveProgress
    spgemm: _operations_pb2.SpgemmProgress
    step: int
    def __init__(self, running: bool = ..., step: _Optional[int] = ..., solve: _Optional[_Union[_solve_pb2.SolveProgress, _Mapping]] = ..., spgemm: _Optional[_Union[_operations_pb2.SpgemmProgress, _Mapping]] = ...) -> None: ...

class GetServerInfoRequest(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class GetServerInfoResponse(_message.Message):
    __slots__ = ["backend", "damaged_files", "device", "device_uuid", "has_data_dir", "host_memory_limit", "host_memory_used", "last_sequence", "limits", "memory_limit", "memory_reclaimable", "memory_used", "namespaces", "objects", "queued_requests", "quota", "ranks", "role", "server_id", "sessions", "shared_socket", "start_id", "usage", "version"]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FILES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_UUID_FIELD_NUMBER: _ClassVar[int]
    HAS_DATA_DIR_FIELD_NUMBER: _ClassVar[int]
    HOST_MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    HOST_MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_RECLAIMABLE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    NAMESPACES_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    SHARED_SOCKET_FIELD_NUMBER: _ClassVar[int]
    START_ID_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    backend: Backend
    damaged_files: int
    device: str
    device_uuid: str
    has_data_dir: bool
    host_memory_limit: int
    host_memory_used: int
    last_sequence: int
    limits: Limits
    memory_limit: int
    memory_reclaimable: int
    memory_used: int
    namespaces: _containers.RepeatedCompositeFieldContainer[NamespaceUsage]
    objects: int
    queued_requests: int
    quota: int
    ranks: _containers.RepeatedCompositeFieldContainer[RankInfo]
    role: Role
    server_id: str
    sessions: int
    shared_socket: str
    start_id: str
    usage: NamespaceUsage
    version: str
    def __init__(self, version: _Optional[str] = ..., backend: _Optional[_Union[Backend, str]] = ..., device: _Optional[str] = ..., memory_limit: _Optional[int] = ..., memory_used: _Optional[int] = ..., objects: _Optional[int] = ..., sessions: _Optional[int] = ..., queued_requests: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., shared_socket: _Optional[str] = ..., memory_reclaimable: _Optional[int] = ..., host_memory_limit: _Optional[int] = ..., host_memory_used: _Optional[int] = ..., has_data_dir: bool = ..., damaged_files: _Optional[int] = ..., role: _Optional[_Union[Role, str]] = ..., quota: _Optional[int] = ..., usage: _Optional[_Union[NamespaceUsage, _Mapping]] = ..., namespaces: _Optional[_Iterable[_Union[NamespaceUsage, _Mapping]]] = ..., server_id: _Optional[str] = ..., last_sequence: _Optional[int] = ..., start_id: _Optional[str] = ..., device_uuid: _Optional[str] = ..., ranks: _Optional[_Iterable[_Union[RankInfo, _Mapping]]] = ...) -> None: ...

class KeepAliveRequest(_message.Message):
    __slots__ = ["session"]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: str
    def __init__(self, session: _Optional[str] = ...) -> None: ...

class KeepAliveResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class Limits(_message.Message):
    __slots__ = ["idle_seconds", "message_bytes", "name_bytes", "nesting", "objects", "queued_bytes", "queued_requests", "region_bytes", "replay_bytes", "replay_seconds", "run_seconds", "sessions", "stall_seconds", "steps"]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    NESTING_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    QUEUED_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUEUED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    REGION_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPLAY_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPLAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    STALL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    idle_seconds: int
    message_bytes: int
    name_bytes: int
    nesting: int
    objects: int
    queued_bytes: int
    queued_requests: int
    region_bytes: int
    replay_bytes: int
    replay_seconds: int
    run_seconds: int
    sessions: int
    stall_seconds: int
    steps: int
    def __init__(self, message_bytes: _Optional[int] = ..., steps: _Optional[int] = ..., nesting: _Optional[int] = ..., objects: _Optional[int] = ..., sessions: _Optional[int] = ..., queued_requests: _Optional[int] = ..., queued_bytes: _Optional[int] = ..., replay_bytes: _Optional[int] = ..., replay_seconds: _Optional[int] = ..., name_bytes: _Optional[int] = ..., run_seconds: _Optional[int] = ..., idle_seconds: _Optional[int] = ..., stall_seconds: _Optional[int] = ..., region_bytes: _Optional[int] = ...) -> None: ...

class ListObjectsRequest(_message.Message):
    __slots__ = ["page_size", "page_token"]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    page_size: int
    page_token: str
    def __init__(self, page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListObjectsResponse(_message.Message):
    __slots__ = ["next_page_token", "objects"]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    next_page_token: str
    objects: _containers.RepeatedCompositeFieldContainer[_data_pb2.ObjectInfo]
    def __init__(self, objects: _Optional[_Iterable[_Union[_data_pb2.ObjectInfo, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class NamespaceUsage(_message.Message):
    __slots__ = ["bytes", "name", "objects"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECTS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    name: str
    objects: int
    def __init__(self, name: _Optional[str] = ..., objects: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class OpenSessionRequest(_message.Message):
    __slots__ = ["lease_seconds"]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: int
    def __init__(self, lease_seconds: _Optional[int] = ...) -> None: ...

class OpenSessionResponse(_message.Message):
    __slots__ = ["lease_seconds", "session"]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    lease_seconds: int
    session: str
    def __init__(self, session: _Optional[str] = ..., lease_seconds: _Optional[int] = ...) -> None: ...

class OutputType(_message.Message):
    __slots__ = ["block_size", "dtype", "entries", "estimated_entries", "kind", "output", "shape"]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    block_size: int
    dtype: _data_pb2.DType
    entries: int
    estimated_entries: int
    kind: _data_pb2.ObjectKind
    output: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, output: _Optional[str] = ..., kind: _Optional[_Union[_data_pb2.ObjectKind, str]] = ..., dtype: _Optional[_Union[_data_pb2.DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., entries: _Optional[int] = ..., block_size: _Optional[int] = ..., estimated_entries: _Optional[int] = ...) -> None: ...

class PrepareRequest(_message.Message):
    __slots__ = ["inputs", "session", "steps"]
    class InputsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _operations_pb2.Operand
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.MessageMap[str, _operations_pb2.Operand]
    session: str
    steps: _containers.RepeatedCompositeFieldContainer[_batch_pb2.Step]
    def __init__(self, steps: _Optional[_Iterable[_Union[_batch_pb2.Step, _Mapping]]] = ..., inputs: _Optional[_Mapping[str, _operations_pb2.Operand]] = ..., session: _Optional[str] = ...) -> None: ...

class PrepareResponse(_message.Message):
    __slots__ = ["peak_bytes", "prepared", "steps"]
    PEAK_BYTES_FIELD_NUMBER: _ClassVar[int]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    peak_bytes: int
    prepared: str
    steps: _containers.RepeatedCompositeFieldContainer[StepTypes]
    def __init__(self, prepared: _Optional[str] = ..., steps: _Optional[_Iterable[_Union[StepTypes, _Mapping]]] = ..., peak_bytes: _Optional[int] = ...) -> None: ...

class RankInfo(_message.Message):
    __slots__ = ["memory_limit", "memory_used"]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    memory_limit: int
    memory_used: int
    def __init__(self, memory_limit: _Optional[int] = ..., memory_used: _Optional[int] = ...) -> None: ...

class ReadChunkRequest(_message.Message):
    __slots__ = ["length", "object", "place", "region"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    length: int
    object: _data_pb2.ObjectRef
    place: _data_pb2.ChunkPlace
    region: _data_pb2.RegionSlice
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectRef, _Mapping]] = ..., place: _Optional[_Union[_data_pb2.ChunkPlace, _Mapping]] = ..., length: _Optional[int] = ..., region: _Optional[_Union[_data_pb2.RegionSlice, _Mapping]] = ...) -> None: ...

class ReadChunkResponse(_message.Message):
    __slots__ = ["data"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ReleasePreparedRequest(_message.Message):
    __slots__ = ["prepared"]
    PREPARED_FIELD_NUMBER: _ClassVar[int]
    prepared: str
    def __init__(self, prepared: _Optional[str] = ...) -> None: ...

class ReleasePreparedResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class ReleaseRegionRequest(_message.Message):
    __slots__ = ["region"]
    REGION_FIELD_NUMBER: _ClassVar[int]
    region: str
    def __init__(self, region: _Optional[str] = ...) -> None: ...

class ReleaseRegionResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class StepTypes(_message.Message):
    __slots__ = ["outputs", "steps"]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[OutputType]
    steps: _containers.RepeatedCompositeFieldContainer[StepTypes]
    def __init__(self, outputs: _Optional[_Iterable[_Union[OutputType, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[StepTypes, _Mapping]]] = ...) -> None: ...

class UpdateObjectRequest(_message.Message):
    __slots__ = ["name", "object", "order", "persist", "pin", "sequence", "session", "version"]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PERSIST_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    object: _data_pb2.ObjectRef
    order: _data_pb2.WriteOrder
    persist: bool
    pin: bool
    sequence: int
    session: str
    version: str
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectRef, _Mapping]] = ..., name: _Optional[str] = ..., session: _Optional[str] = ..., persist: bool = ..., pin: bool = ..., version: _Optional[str] = ..., sequence: _Optional[int] = ..., order: _Optional[_Union[_data_pb2.WriteOrder, _Mapping]] = ...) -> None: ...

class UpdateObjectResponse(_message.Message):
    __slots__ = ["object"]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    object: _data_pb2.ObjectInfo
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ...) -> None: ...

class UploadHeader(_message.Message):
    __slots__ = ["contents", "name", "order", "persist", "pin", "session", "shard", "transient"]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    PERSIST_FIELD_NUMBER: _ClassVar[int]
    PIN_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    TRANSIENT_FIELD_NUMBER: _ClassVar[int]
    contents: _data_pb2.Contents
    name: str
    order: _data_pb2.WriteOrder
    persist: bool
    pin: bool
    session: str
    shard: bool
    transient: bool
    def __init__(self, contents: _Optional[_Union[_data_pb2.Contents, _Mapping]] = ..., name: _Optional[str] = ..., session: _Optional[str] = ..., persist: bool = ..., pin: bool = ..., transient: bool = ..., order: _Optional[_Union[_data_pb2.WriteOrder, _Mapping]] = ..., shard: bool = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ["data", "header", "place"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    header: UploadHeader
    place: _data_pb2.ChunkPlace
    def __init__(self, header: _Optional[_Union[UploadHeader, _Mapping]] = ..., place: _Optional[_Union[_data_pb2.ChunkPlace, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadResponse(_message.Message):
    __slots__ = ["object"]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    object: _data_pb2.ObjectInfo
    def __init__(self, object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ...) -> None: ...

class WriteChunkRequest(_message.Message):
    __slots__ = ["data", "place", "region", "upload"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    place: _data_pb2.ChunkPlace
    region: _data_pb2.RegionSlice
    upload: str
    def __init__(self, upload: _Optional[str] = ..., place: _Optional[_Union[_data_pb2.ChunkPlace, _Mapping]] = ..., region: _Optional[_Union[_data_pb2.RegionSlice, _Mapping]] = ..., data: _Optional[bytes] = ...) -> None: ...

class WriteChunkResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...

class RegionKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Backend(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
