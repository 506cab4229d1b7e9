from sparsed.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

ACTIVATION_GELU: Activation
ACTIVATION_RELU: Activation
ACTIVATION_UNSPECIFIED: Activation
ALGORITHM_UNSPECIFIED: Algorithm
ALGORITHM_VENDOR: Algorithm
DESCRIPTOR: _descriptor.FileDescriptor
FEATURE_AXIS_COLUMNS: FeatureAxis
FEATURE_AXIS_ROWS: FeatureAxis
FEATURE_AXIS_UNSPECIFIED: FeatureAxis
FUNCTION_ABS: Function
FUNCTION_ADD: Function
FUNCTION_AND: Function
FUNCTION_ATAN2: Function
FUNCTION_CEIL: Function
FUNCTION_COS: Function
FUNCTION_DIVIDE: Function
FUNCTION_EQUAL: Function
FUNCTION_EXP: Function
FUNCTION_FLOOR: Function
FUNCTION_GELU: Function
FUNCTION_GELU_DERIVATIVE: Function
FUNCTION_GREATER: Function
FUNCTION_GREATER_EQUAL: Function
FUNCTION_IS_FINITE: Function
FUNCTION_LESS: Function
FUNCTION_LESS_EQUAL: Function
FUNCTION_LOG: Function
FUNCTION_MAXIMUM: Function
FUNCTION_MINIMUM: Function
FUNCTION_MULTIPLY: Function
FUNCTION_NEGATE: Function
FUNCTION_NOT: Function
FUNCTION_NOT_EQUAL: Function
FUNCTION_OR: Function
FUNCTION_POWER: Function
FUNCTION_RELU: Function
FUNCTION_RELU_DERIVATIVE: Function
FUNCTION_ROUND: Function
FUNCTION_SIGMOID: Function
FUNCTION_SIGN: Function
FUNCTION_SIN: Function
FUNCTION_SQRT: Function
FUNCTION_SUBTRACT: Function
FUNCTION_TANH: Function
FUNCTION_UNSPECIFIED: Function
FUNCTION_WHERE: Function
FUNCTION_XOR: Function
NORM_KIND_L1: NormKind
NORM_KIND_L2: NormKind
NORM_KIND_MAX: NormKind
NORM_KIND_UNSPECIFIED: NormKind
PART_LOWER: Part
PART_OFF_DIAGONAL: Part
PART_STRICTLY_LOWER: Part
PART_STRICTLY_UPPER: Part
PART_UNSPECIFIED: Part
PART_UPPER: Part
REDUCE_KIND_ARGMAX: ReduceKind
REDUCE_KIND_ARGMIN: ReduceKind
REDUCE_KIND_MAX: ReduceKind
REDUCE_KIND_MEAN: ReduceKind
REDUCE_KIND_MIN: ReduceKind
REDUCE_KIND_UNSPECIFIED: ReduceKind
TRIANGLE_LOWER: Triangle
TRIANGLE_UNSPECIFIED: Triangle
TRIANGLE_UPPER: Triangle
VALUE_ORDER_AS_UPLOADED: ValueOrder
VALUE_ORDER_STORED: ValueOrder
VALUE_ORDER_UNSPECIFIED: ValueOrder

class Add(_message.Message):
    __slots__ = ["a", "alpha", "b", "beta"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    alpha: float
    b: Operand
    beta: float
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., b: _Optional[_Union[Operand, _Mapping]] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ...) -> None: ...

class Axpby(_message.Message):
    __slots__ = ["alpha", "beta", "x", "y"]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    alpha: Operand
    beta: Operand
    x: Operand
    y: Operand
    def __init__(self, alpha: _Optional[_Union[Operand, _Mapping]] = ..., x: _Optional[_Union[Operand, _Mapping]] = ..., beta: _Optional[_Union[Operand, _Mapping]] = ..., y: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class BlockDiag(_message.Message):
    __slots__ = ["blocks"]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    blocks: Operand
    def __init__(self, blocks: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class Bsmm(_message.Message):
    __slots__ = ["activation", "algorithm", "allow_tf32", "bias", "features", "transpose", "w", "x"]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ALLOW_TF32_FIELD_NUMBER: _ClassVar[int]
    BIAS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    W_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    activation: Activation
    algorithm: Algorithm
    allow_tf32: bool
    bias: Operand
    features: FeatureAxis
    transpose: bool
    w: Operand
    x: Operand
    def __init__(self, w: _Optional[_Union[Operand, _Mapping]] = ..., x: _Optional[_Union[Operand, _Mapping]] = ..., bias: _Optional[_Union[Operand, _Mapping]] = ..., transpose: bool = ..., features: _Optional[_Union[FeatureAxis, str]] = ..., activation: _Optional[_Union[Activation, str]] = ..., allow_tf32: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ...) -> None: ...

class Cast(_message.Message):
    __slots__ = ["dtype", "x"]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    dtype: _data_pb2.DType
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., dtype: _Optional[_Union[_data_pb2.DType, str]] = ...) -> None: ...

class Cholesky(_message.Message):
    __slots__ = ["a", "algorithm", "packed", "triangle"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    TRIANGLE_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    packed: bool
    triangle: Triangle
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., triangle: _Optional[_Union[Triangle, str]] = ..., packed: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ...) -> None: ...

class CholeskyInverse(_message.Message):
    __slots__ = ["a", "algorithm", "factored", "packed", "triangle"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    FACTORED_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    TRIANGLE_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    factored: bool
    packed: bool
    triangle: Triangle
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., triangle: _Optional[_Union[Triangle, str]] = ..., packed: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ..., factored: bool = ...) -> None: ...

class CholeskySolve(_message.Message):
    __slots__ = ["a", "algorithm", "b", "factored", "packed", "triangle"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    FACTORED_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    TRIANGLE_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    b: Operand
    factored: bool
    packed: bool
    triangle: Triangle
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., triangle: _Optional[_Union[Triangle, str]] = ..., packed: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ..., b: _Optional[_Union[Operand, _Mapping]] = ..., factored: bool = ...) -> None: ...

class Concatenate(_message.Message):
    __slots__ = ["axis", "diagonal", "operands"]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    DIAGONAL_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    diagonal: bool
    operands: _containers.RepeatedCompositeFieldContainer[Operand]
    def __init__(self, operands: _Optional[_Iterable[_Union[Operand, _Mapping]]] = ..., axis: _Optional[int] = ..., diagonal: bool = ...) -> None: ...

class Coo(_message.Message):
    __slots__ = ["column_indices", "columns", "keep_mapping", "row_indices", "rows", "values"]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_INDICES_FIELD_NUMBER: _ClassVar[int]
    KEEP_MAPPING_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    ROW_INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    column_indices: Operand
    columns: int
    keep_mapping: bool
    row_indices: Operand
    rows: int
    values: Operand
    def __init__(self, values: _Optional[_Union[Operand, _Mapping]] = ..., row_indices: _Optional[_Union[Operand, _Mapping]] = ..., column_indices: _Optional[_Union[Operand, _Mapping]] = ..., rows: _Optional[int] = ..., columns: _Optional[int] = ..., keep_mapping: bool = ...) -> None: ...

class CountEntries(_message.Message):
    __slots__ = ["a", "columns", "rows"]
    A_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    columns: int
    rows: int
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., rows: _Optional[int] = ..., columns: _Optional[int] = ...) -> None: ...

class Diagonal(_message.Message):
    __slots__ = ["a", "block_size"]
    A_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    block_size: int
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., block_size: _Optional[int] = ...) -> None: ...

class Dot(_message.Message):
    __slots__ = ["x", "y"]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    x: Operand
    y: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., y: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class Fill(_message.Message):
    __slots__ = ["dtype", "like", "shape", "value"]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    dtype: _data_pb2.DType
    like: Operand
    shape: _containers.RepeatedScalarFieldContainer[int]
    value: float
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_data_pb2.DType, str]] = ..., value: _Optional[float] = ..., like: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class Gather(_message.Message):
    __slots__ = ["axis", "column_indices", "indices", "range", "wrap_negative", "x"]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_INDICES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    WRAP_NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    axis: int
    column_indices: Operand
    indices: Operand
    range: Range
    wrap_negative: bool
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., indices: _Optional[_Union[Operand, _Mapping]] = ..., axis: _Optional[int] = ..., range: _Optional[_Union[Range, _Mapping]] = ..., column_indices: _Optional[_Union[Operand, _Mapping]] = ..., wrap_negative: bool = ...) -> None: ...

class Map(_message.Message):
    __slots__ = ["bool_result", "function", "operands"]
    BOOL_RESULT_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    bool_result: bool
    function: Function
    operands: _containers.RepeatedCompositeFieldContainer[Operand]
    def __init__(self, function: _Optional[_Union[Function, str]] = ..., operands: _Optional[_Iterable[_Union[Operand, _Mapping]]] = ..., bool_result: bool = ...) -> None: ...

class Matmul(_message.Message):
    __slots__ = ["a", "algorithm", "alpha", "b", "beta", "c", "transpose_a", "transpose_b"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_A_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_B_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    alpha: float
    b: Operand
    beta: float
    c: Operand
    transpose_a: bool
    transpose_b: bool
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., b: _Optional[_Union[Operand, _Mapping]] = ..., c: _Optional[_Union[Operand, _Mapping]] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., transpose_a: bool = ..., transpose_b: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ...) -> None: ...

class Multiply(_message.Message):
    __slots__ = ["a", "b"]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    b: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., b: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class Norm(_message.Message):
    __slots__ = ["kind", "x"]
    KIND_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    kind: NormKind
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., kind: _Optional[_Union[NormKind, str]] = ...) -> None: ...

class Operand(_message.Message):
    __slots__ = ["dense", "handle", "name", "number", "output", "sparse", "step", "variable"]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    SPARSE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    dense: _data_pb2.Dense
    handle: str
    name: str
    number: float
    output: str
    sparse: _data_pb2.Sparse
    step: str
    variable: str
    def __init__(self, handle: _Optional[str] = ..., name: _Optional[str] = ..., step: _Optional[str] = ..., variable: _Optional[str] = ..., dense: _Optional[_Union[_data_pb2.Dense, _Mapping]] = ..., sparse: _Optional[_Union[_data_pb2.Sparse, _Mapping]] = ..., number: _Optional[float] = ..., output: _Optional[str] = ...) -> None: ...

class Range(_message.Message):
    __slots__ = ["start", "step", "stop"]
    START_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: int
    step: int
    stop: int
    def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...

class Reduce(_message.Message):
    __slots__ = ["axis", "kind", "x"]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    axis: int
    kind: ReduceKind
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., kind: _Optional[_Union[ReduceKind, str]] = ..., axis: _Optional[int] = ...) -> None: ...

class Reshape(_message.Message):
    __slots__ = ["shape", "x"]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Scatter(_message.Message):
    __slots__ = ["indices", "size", "values", "wrap_negative"]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WRAP_NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    indices: Operand
    size: int
    values: Operand
    wrap_negative: bool
    def __init__(self, values: _Optional[_Union[Operand, _Mapping]] = ..., indices: _Optional[_Union[Operand, _Mapping]] = ..., size: _Optional[int] = ..., wrap_negative: bool = ...) -> None: ...

class Sddmm(_message.Message):
    __slots__ = ["algorithm", "allow_tf32", "dy", "f32_result", "features", "w", "x"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ALLOW_TF32_FIELD_NUMBER: _ClassVar[int]
    DY_FIELD_NUMBER: _ClassVar[int]
    F32_RESULT_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    W_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    algorithm: Algorithm
    allow_tf32: bool
    dy: Operand
    f32_result: bool
    features: FeatureAxis
    w: Operand
    x: Operand
    def __init__(self, w: _Optional[_Union[Operand, _Mapping]] = ..., dy: _Optional[_Union[Operand, _Mapping]] = ..., x: _Optional[_Union[Operand, _Mapping]] = ..., features: _Optional[_Union[FeatureAxis, str]] = ..., f32_result: bool = ..., allow_tf32: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ...) -> None: ...

class Select(_message.Message):
    __slots__ = ["a", "larger_than", "part", "top_k"]
    A_FIELD_NUMBER: _ClassVar[int]
    LARGER_THAN_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    larger_than: float
    part: Part
    top_k: int
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., part: _Optional[_Union[Part, str]] = ..., larger_than: _Optional[float] = ..., top_k: _Optional[int] = ...) -> None: ...

class Spgemm(_message.Message):
    __slots__ = ["a", "algorithm", "b", "larger_than", "mask", "top_k", "transpose_a", "transpose_b"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    LARGER_THAN_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_A_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_B_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    b: Operand
    larger_than: float
    mask: Operand
    top_k: int
    transpose_a: bool
    transpose_b: bool
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., b: _Optional[_Union[Operand, _Mapping]] = ..., transpose_a: bool = ..., transpose_b: bool = ..., mask: _Optional[_Union[Operand, _Mapping]] = ..., algorithm: _Optional[_Union[Algorithm, str]] = ..., top_k: _Optional[int] = ..., larger_than: _Optional[float] = ...) -> None: ...

class SpgemmProgress(_message.Message):
    __slots__ = ["entries", "finished_rows", "rows"]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    FINISHED_ROWS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    entries: int
    finished_rows: int
    rows: int
    def __init__(self, finished_rows: _Optional[int] = ..., rows: _Optional[int] = ..., entries: _Optional[int] = ...) -> None: ...

class Spmv(_message.Message):
    __slots__ = ["a", "algorithm", "alpha", "beta", "transpose", "x", "y"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BETA_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    algorithm: Algorithm
    alpha: float
    beta: float
    transpose: bool
    x: Operand
    y: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., x: _Optional[_Union[Operand, _Mapping]] = ..., y: _Optional[_Union[Operand, _Mapping]] = ..., alpha: _Optional[float] = ..., beta: _Optional[float] = ..., transpose: bool = ..., algorithm: _Optional[_Union[Algorithm, str]] = ...) -> None: ...

class Sum(_message.Message):
    __slots__ = ["axis", "dtype", "x"]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    axis: int
    dtype: _data_pb2.DType
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., axis: _Optional[int] = ..., dtype: _Optional[_Union[_data_pb2.DType, str]] = ...) -> None: ...

class ToBlocks(_message.Message):
    __slots__ = ["a", "block_size", "dtype"]
    A_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    block_size: int
    dtype: _data_pb2.DType
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., block_size: _Optional[int] = ..., dtype: _Optional[_Union[_data_pb2.DType, str]] = ...) -> None: ...

class ToDense(_message.Message):
    __slots__ = ["a"]
    A_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class TopK(_message.Message):
    __slots__ = ["k", "smallest", "x"]
    K_FIELD_NUMBER: _ClassVar[int]
    SMALLEST_FIELD_NUMBER: _ClassVar[int]
    X_FIELD_NUMBER: _ClassVar[int]
    k: int
    smallest: bool
    x: Operand
    def __init__(self, x: _Optional[_Union[Operand, _Mapping]] = ..., k: _Optional[int] = ..., smallest: bool = ...) -> None: ...

class Transpose(_message.Message):
    __slots__ = ["a"]
    A_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ["a"]
    A_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ...) -> None: ...

class WithValues(_message.Message):
    __slots__ = ["a", "order", "values"]
    A_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    a: Operand
    order: ValueOrder
    values: Operand
    def __init__(self, a: _Optional[_Union[Operand, _Mapping]] = ..., values: _Optional[_Union[Operand, _Mapping]] = ..., order: _Optional[_Union[ValueOrder, str]] = ...) -> None: ...

class Algorithm(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class FeatureAxis(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Function(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class NormKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ReduceKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class ValueOrder(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Part(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Triangle(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
