from sparsed.v1 import data_pb2 as _data_pb2
from sparsed.v1 import operations_pb2 as _operations_pb2
from sparsed.v1 import solve_pb2 as _solve_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
ENCODING_BYTES: Encoding
ENCODING_NUMBERS: Encoding
ENCODING_UNSPECIFIED: Encoding
STOP_REASON_CONDITION_MET: StopReason
STOP_REASON_NOT_FINITE: StopReason
STOP_REASON_TURN_LIMIT: StopReason
STOP_REASON_UNSPECIFIED: StopReason

class Carried(_message.Message):
    __slots__ = ["initial", "name", "next"]
    INITIAL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    initial: _operations_pb2.Operand
    name: str
    next: _operations_pb2.Operand
    def __init__(self, name: _Optional[str] = ..., initial: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., next: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ...) -> None: ...

class CholeskyOutcome(_message.Message):
    __slots__ = ["failures", "first_failure", "first_info"]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FIRST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    FIRST_INFO_FIELD_NUMBER: _ClassVar[int]
    failures: int
    first_failure: int
    first_info: int
    def __init__(self, failures: _Optional[int] = ..., first_failure: _Optional[int] = ..., first_info: _Optional[int] = ...) -> None: ...

class Interval(_message.Message):
    __slots__ = ["end_us", "start_us"]
    END_US_FIELD_NUMBER: _ClassVar[int]
    START_US_FIELD_NUMBER: _ClassVar[int]
    end_us: float
    start_us: float
    def __init__(self, start_us: _Optional[float] = ..., end_us: _Optional[float] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ["encoding", "keep", "name", "output", "persist", "region"]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PERSIST_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    encoding: Encoding
    keep: bool
    name: str
    output: str
    persist: bool
    region: _data_pb2.RegionSlice
    def __init__(self, output: _Optional[str] = ..., keep: bool = ..., name: _Optional[str] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., region: _Optional[_Union[_data_pb2.RegionSlice, _Mapping]] = ..., persist: bool = ...) -> None: ...

class OutputResult(_message.Message):
    __slots__ = ["contents", "object", "output"]
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    contents: _data_pb2.Contents
    object: _data_pb2.ObjectInfo
    output: str
    def __init__(self, output: _Optional[str] = ..., object: _Optional[_Union[_data_pb2.ObjectInfo, _Mapping]] = ..., contents: _Optional[_Union[_data_pb2.Contents, _Mapping]] = ...) -> None: ...

class Repeat(_message.Message):
    __slots__ = ["carried", "max_turns", "steps", "until"]
    CARRIED_FIELD_NUMBER: _ClassVar[int]
    MAX_TURNS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    carried: _containers.RepeatedCompositeFieldContainer[Carried]
    max_turns: int
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    until: StopCondition
    def __init__(self, carried: _Optional[_Iterable[_Union[Carried, _Mapping]]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., max_turns: _Optional[int] = ..., until: _Optional[_Union[StopCondition, _Mapping]] = ...) -> None: ...

class RepeatOutcome(_message.Message):
    __slots__ = ["reason", "turns", "value"]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    reason: StopReason
    turns: int
    value: float
    def __init__(self, turns: _Optional[int] = ..., reason: _Optional[_Union[StopReason, str]] = ..., value: _Optional[float] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ["add", "axpby", "block_diag", "bsmm", "cast", "cholesky", "cholesky_inverse", "cholesky_solve", "concatenate", "coo", "count_entries", "diagonal", "dot", "fill", "gather", "id", "map", "matmul", "multiply", "norm", "outputs", "reduce", "repeat", "require_success", "reshape", "scatter", "sddmm", "select", "solve", "spgemm", "spmv", "sum", "to_blocks", "to_dense", "top_k", "transpose", "values", "with_values"]
    ADD_FIELD_NUMBER: _ClassVar[int]
    AXPBY_FIELD_NUMBER: _ClassVar[int]
    BLOCK_DIAG_FIELD_NUMBER: _ClassVar[int]
    BSMM_FIELD_NUMBER: _ClassVar[int]
    CAST_FIELD_NUMBER: _ClassVar[int]
    CHOLESKY_FIELD_NUMBER: _ClassVar[int]
    CHOLESKY_INVERSE_FIELD_NUMBER: _ClassVar[int]
    CHOLESKY_SOLVE_FIELD_NUMBER: _ClassVar[int]
    CONCATENATE_FIELD_NUMBER: _ClassVar[int]
    COO_FIELD_NUMBER: _ClassVar[int]
    COUNT_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    DIAGONAL_FIELD_NUMBER: _ClassVar[int]
    DOT_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    GATHER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_FIELD_NUMBER: _ClassVar[int]
    NORM_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    REDUCE_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_SUCCESS_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    SCATTER_FIELD_NUMBER: _ClassVar[int]
    SDDMM_FIELD_NUMBER: _ClassVar[int]
    SELECT_FIELD_NUMBER: _ClassVar[int]
    SOLVE_FIELD_NUMBER: _ClassVar[int]
    SPGEMM_FIELD_NUMBER: _ClassVar[int]
    SPMV_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TO_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    TO_DENSE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    WITH_VALUES_FIELD_NUMBER: _ClassVar[int]
    add: _operations_pb2.Add
    axpby: _operations_pb2.Axpby
    block_diag: _operations_pb2.BlockDiag
    bsmm: _operations_pb2.Bsmm
    cast: _operations_pb2.Cast
    cholesky: _operations_pb2.Cholesky
    cholesky_inverse: _operations_pb2.CholeskyInverse
    cholesky_solve: _operations_pb2.CholeskySolve
    concatenate: _operations_pb2.Concatenate
    coo: _operations_pb2.Coo
    count_entries: _operations_pb2.CountEntries
    diagonal: _operations_pb2.Diagonal
    dot: _operations_pb2.Dot
    fill: _operations_pb2.Fill
    gather: _operations_pb2.Gather
    id: str
    map: _operations_pb2.Map
    matmul: _operations_pb2.Matmul
    multiply: _operations_pb2.Multiply
    norm: _operations_pb2.Norm
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    reduce: _operations_pb2.Reduce
    repeat: Repeat
    require_success: bool
    reshape: _operations_pb2.Reshape
    scatter: _operations_pb2.Scatter
    sddmm: _operations_pb2.Sddmm
    select: _operations_pb2.Select
    solve: _solve_pb2.Solve
    spgemm: _operations_pb2.Spgemm
    spmv: _operations_pb2.Spmv
    sum: _operations_pb2.Sum
    to_blocks: _operations_pb2.ToBlocks
    to_dense: _operations_pb2.ToDense
    top_k: _operations_pb2.TopK
    transpose: _operations_pb2.Transpose
    values: _operations_pb2.Values
    with_values: _operations_pb2.WithValues
    def __init__(self, id: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ..., require_success: bool = ..., repeat: _Optional[_Union[Repeat, _Mapping]] = ..., spmv: _Optional[_Union[_operations_pb2.Spmv, _Mapping]] = ..., spgemm: _Optional[_Union[_operations_pb2.Spgemm, _Mapping]] = ..., bsmm: _Optional[_Union[_operations_pb2.Bsmm, _Mapping]] = ..., sddmm: _Optional[_Union[_operations_pb2.Sddmm, _Mapping]] = ..., to_blocks: _Optional[_Union[_operations_pb2.ToBlocks, _Mapping]] = ..., solve: _Optional[_Union[_solve_pb2.Solve, _Mapping]] = ..., cholesky_inverse: _Optional[_Union[_operations_pb2.CholeskyInverse, _Mapping]] = ..., cholesky: _Optional[_Union[_operations_pb2.Cholesky, _Mapping]] = ..., cholesky_solve: _Optional[_Union[_operations_pb2.CholeskySolve, _Mapping]] = ..., matmul: _Optional[_Union[_operations_pb2.Matmul, _Mapping]] = ..., axpby: _Optional[_Union[_operations_pb2.Axpby, _Mapping]] = ..., map: _Optional[_Union[_operations_pb2.Map, _Mapping]] = ..., fill: _Optional[_Union[_operations_pb2.Fill, _Mapping]] = ..., dot: _Optional[_Union[_operations_pb2.Dot, _Mapping]] = ..., norm: _Optional[_Union[_operations_pb2.Norm, _Mapping]] = ..., sum: _Optional[_Union[_operations_pb2.Sum, _Mapping]] = ..., cast: _Optional[_Union[_operations_pb2.Cast, _Mapping]] = ..., reshape: _Optional[_Union[_operations_pb2.Reshape, _Mapping]] = ..., gather: _Optional[_Union[_operations_pb2.Gather, _Mapping]] = ..., scatter: _Optional[_Union[_operations_pb2.Scatter, _Mapping]] = ..., concatenate: _Optional[_Union[_operations_pb2.Concatenate, _Mapping]] = ..., reduce: _Optional[_Union[_operations_pb2.Reduce, _Mapping]] = ..., top_k: _Optional[_Union[_operations_pb2.TopK, _Mapping]] = ..., values: _Optional[_Union[_operations_pb2.Values, _Mapping]] = ..., with_values: _Optional[_Union[_operations_pb2.WithValues, _Mapping]] = ..., transpose: _Optional[_Union[_operations_pb2.Transpose, _Mapping]] = ..., add: _Optional[_Union[_operations_pb2.Add, _Mapping]] = ..., diagonal: _Optional[_Union[_operations_pb2.Diagonal, _Mapping]] = ..., select: _Optional[_Union[_operations_pb2.Select, _Mapping]] = ..., count_entries: _Optional[_Union[_operations_pb2.CountEntries, _Mapping]] = ..., coo: _Optional[_Union[_operations_pb2.Coo, _Mapping]] = ..., block_diag: _Optional[_Union[_operations_pb2.BlockDiag, _Mapping]] = ..., to_dense: _Optional[_Union[_operations_pb2.ToDense, _Mapping]] = ..., multiply: _Optional[_Union[_operations_pb2.Multiply, _Mapping]] = ...) -> None: ...

class StepResult(_message.Message):
    __slots__ = ["cholesky", "failure", "id", "index", "outputs", "repeat", "solve", "timing"]
    CHOLESKY_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    REPEAT_FIELD_NUMBER: _ClassVar[int]
    SOLVE_FIELD_NUMBER: _ClassVar[int]
    TIMING_FIELD_NUMBER: _ClassVar[int]
    cholesky: CholeskyOutcome
    failure: str
    id: str
    index: int
    outputs: _containers.RepeatedCompositeFieldContainer[OutputResult]
    repeat: RepeatOutcome
    solve: _solve_pb2.SolveOutcome
    timing: Timing
    def __init__(self, index: _Optional[int] = ..., id: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[OutputResult, _Mapping]]] = ..., failure: _Optional[str] = ..., timing: _Optional[_Union[Timing, _Mapping]] = ..., repeat: _Optional[_Union[RepeatOutcome, _Mapping]] = ..., cholesky: _Optional[_Union[CholeskyOutcome, _Mapping]] = ..., solve: _Optional[_Union[_solve_pb2.SolveOutcome, _Mapping]] = ...) -> None: ...

class StopCondition(_message.Message):
    __slots__ = ["at_least", "at_most", "value"]
    AT_LEAST_FIELD_NUMBER: _ClassVar[int]
    AT_MOST_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    at_least: float
    at_most: float
    value: _operations_pb2.Operand
    def __init__(self, value: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., at_most: _Optional[float] = ..., at_least: _Optional[float] = ...) -> None: ...

class Timing(_message.Message):
    __slots__ = ["algorithm", "compute", "gpu_us", "load"]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_FIELD_NUMBER: _ClassVar[int]
    GPU_US_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    algorithm: str
    compute: Interval
    gpu_us: float
    load: Interval
    def __init__(self, gpu_us: _Optional[float] = ..., algorithm: _Optional[str] = ..., load: _Optional[_Union[Interval, _Mapping]] = ..., compute: _Optional[_Union[Interval, _Mapping]] = ...) -> None: ...

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class StopReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
