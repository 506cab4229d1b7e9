from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ARRAY_FIELD_COLUMN_INDICES: ArrayField
ARRAY_FIELD_OFFSETS: ArrayField
ARRAY_FIELD_ROW_INDICES: ArrayField
ARRAY_FIELD_UNSPECIFIED: ArrayField
ARRAY_FIELD_VALUES: ArrayField
DESCRIPTOR: _descriptor.FileDescriptor
D_TYPE_BF16: DType
D_TYPE_BOOL: DType
D_TYPE_F16: DType
D_TYPE_F32: DType
D_TYPE_F64: DType
D_TYPE_I32: DType
D_TYPE_I64: DType
D_TYPE_UNSPECIFIED: DType
LOCATION_DEVICE: Location
LOCATION_DISK: Location
LOCATION_HOST: Location
LOCATION_UNSPECIFIED: Location
OBJECT_KIND_BLOCK_SPARSE: ObjectKind
OBJECT_KIND_DENSE: ObjectKind
OBJECT_KIND_SPARSE: ObjectKind
OBJECT_KIND_UNSPECIFIED: ObjectKind
SPARSE_FORMAT_BSR: SparseFormat
SPARSE_FORMAT_COO: SparseFormat
SPARSE_FORMAT_CSC: SparseFormat
SPARSE_FORMAT_CSR: SparseFormat
SPARSE_FORMAT_UNSPECIFIED: SparseFormat

class Array(_message.Message):
    __slots__ = ["data", "dtype", "integers", "length", "numbers", "region"]
    DATA_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    dtype: DType
    integers: _containers.RepeatedScalarFieldContainer[int]
    length: int
    numbers: _containers.RepeatedScalarFieldContainer[float]
    region: RegionSlice
    def __init__(self, dtype: _Optional[_Union[DType, str]] = ..., length: _Optional[int] = ..., data: _Optional[bytes] = ..., numbers: _Optional[_Iterable[float]] = ..., region: _Optional[_Union[RegionSlice, _Mapping]] = ..., integers: _Optional[_Iterable[int]] = ...) -> None: ...

class ChunkPlace(_message.Message):
    __slots__ = ["array", "offset"]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    array: ArrayField
    offset: int
    def __init__(self, array: _Optional[_Union[ArrayField, str]] = ..., offset: _Optional[int] = ...) -> None: ...

class Contents(_message.Message):
    __slots__ = ["dense", "sparse"]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    dense: Dense
    sparse: Sparse
    def __init__(self, dense: _Optional[_Union[Dense, _Mapping]] = ..., sparse: _Optional[_Union[Sparse, _Mapping]] = ...) -> None: ...

class Dense(_message.Message):
    __slots__ = ["shape", "values"]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: Array
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class ObjectInfo(_message.Message):
    __slots__ = ["block_size", "bytes", "bytes_per_entry", "computed", "dtype", "entries", "handle", "has_transpose", "kind", "layout", "location", "name", "persistent", "pinned", "reordered", "sequence", "shape", "sharded", "shards", "version"]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_ENTRY_FIELD_NUMBER: _ClassVar[int]
    COMPUTED_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    HAS_TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PERSISTENT_FIELD_NUMBER: _ClassVar[int]
    PINNED_FIELD_NUMBER: _ClassVar[int]
    REORDERED_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHARDED_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    block_size: int
    bytes: int
    bytes_per_entry: float
    computed: bool
    dtype: DType
    entries: int
    handle: str
    has_transpose: bool
    kind: ObjectKind
    layout: str
    location: Location
    name: str
    persistent: bool
    pinned: bool
    reordered: bool
    sequence: int
    shape: _containers.RepeatedScalarFieldContainer[int]
    sharded: bool
    shards: _containers.RepeatedCompositeFieldContainer[ShardInfo]
    version: str
    def __init__(self, handle: _Optional[str] = ..., name: _Optional[str] = ..., kind: _Optional[_Union[ObjectKind, str]] = ..., dtype: _Optional[_Union[DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., entries: _Optional[int] = ..., bytes: _Optional[int] = ..., reordered: bool = ..., has_transpose: bool = ..., block_size: _Optional[int] = ..., layout: _Optional[str] = ..., bytes_per_entry: _Optional[float] = ..., persistent: bool = ..., pinned: bool = ..., location: _Optional[_Union[Location, str]] = ..., version: _Optional[str] = ..., computed: bool = ..., sequence: _Optional[int] = ..., sharded: bool = ..., shards: _Optional[_Iterable[_Union[ShardInfo, _Mapping]]] = ...) -> None: ...

class ObjectRef(_message.Message):
    __slots__ = ["handle", "name"]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    handle: str
    name: str
    def __init__(self, handle: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class RegionSlice(_message.Message):
    __slots__ = ["length", "offset", "region"]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    length: int
    offset: int
    region: str
    def __init__(self, region: _Optional[str] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class ShardInfo(_message.Message):
    __slots__ = ["bytes", "entries", "first_row", "halo", "rows"]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    FIRST_ROW_FIELD_NUMBER: _ClassVar[int]
    HALO_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    entries: int
    first_row: int
    halo: int
    rows: int
    def __init__(self, first_row: _Optional[int] = ..., rows: _Optional[int] = ..., entries: _Optional[int] = ..., halo: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Sparse(_message.Message):
    __slots__ = ["block_size", "column_indices", "columns", "entry_columns", "entry_rows", "format", "keep_mapping", "offsets", "row_indices", "rows", "skip_analysis", "values"]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_INDICES_FIELD_NUMBER: _ClassVar[int]
    ENTRY_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ROWS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    KEEP_MAPPING_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ROW_INDICES_FIELD_NUMBER: _ClassVar[int]
    SKIP_ANALYSIS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    block_size: int
    column_indices: Array
    columns: int
    entry_columns: int
    entry_rows: int
    format: SparseFormat
    keep_mapping: bool
    offsets: Array
    row_indices: Array
    rows: int
    skip_analysis: bool
    values: Array
    def __init__(self, format: _Optional[_Union[SparseFormat, str]] = ..., rows: _Optional[int] = ..., columns: _Optional[int] = ..., offsets: _Optional[_Union[Array, _Mapping]] = ..., row_indices: _Optional[_Union[Array, _Mapping]] = ..., column_indices: _Optional[_Union[Array, _Mapping]] = ..., values: _Optional[_Union[Array, _Mapping]] = ..., keep_mapping: bool = ..., block_size: _Optional[int] = ..., skip_analysis: bool = ..., entry_rows: _Optional[int] = ..., entry_columns: _Optional[int] = ...) -> None: ...

class WriteOrder(_message.Message):
    __slots__ = ["after", "persistent_names"]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    PERSISTENT_NAMES_FIELD_NUMBER: _ClassVar[int]
    after: int
    persistent_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, after: _Optional[int] = ..., persistent_names: _Optional[_Iterable[str]] = ...) -> None: ...

class DType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class SparseFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ArrayField(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ObjectKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Location(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
