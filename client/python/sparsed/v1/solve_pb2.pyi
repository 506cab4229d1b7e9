from sparsed.v1 import operations_pb2 as _operations_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
PRECONDITIONER_AMG: Preconditioner
PRECONDITIONER_AUTO: Preconditioner
PRECONDITIONER_BLOCK_JACOBI: Preconditioner
PRECONDITIONER_JACOBI: Preconditioner
PRECONDITIONER_MATRIX: Preconditioner
PRECONDITIONER_NONE: Preconditioner
PRECONDITIONER_UNSPECIFIED: Preconditioner
SOLVE_METHOD_AUTO: SolveMethod
SOLVE_METHOD_BICGSTAB: SolveMethod
SOLVE_METHOD_CG: SolveMethod
SOLVE_METHOD_DIRECT: SolveMethod
SOLVE_METHOD_GMRES: SolveMethod
SOLVE_METHOD_MINRES: SolveMethod
SOLVE_METHOD_UNSPECIFIED: SolveMethod
SOLVE_STATUS_BREAKDOWN: SolveStatus
SOLVE_STATUS_CONVERGED: SolveStatus
SOLVE_STATUS_ITERATION_LIMIT: SolveStatus
SOLVE_STATUS_NOT_FINITE: SolveStatus
SOLVE_STATUS_NOT_POSITIVE_DEFINITE: SolveStatus
SOLVE_STATUS_SINGULAR: SolveStatus
SOLVE_STATUS_STAGNATED: SolveStatus
SOLVE_STATUS_UNSPECIFIED: SolveStatus

class MultigridLevel(_message.Message):
    __slots__ = ["entries", "rows"]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    entries: int
    rows: int
    def __init__(self, rows: _Optional[int] = ..., entries: _Optional[int] = ...) -> None: ...

class Solve(_message.Message):
    __slots__ = ["a", "absolute_tolerance", "algorithm", "approximate_inverse", "b", "block_size", "coordinates", "initial_guess", "max_iterations", "method", "near_nullspace", "preconditioner", "relative_tolerance", "restart", "reuse"]
    ABSOLUTE_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    APPROXIMATE_INVERSE_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    COORDINATES_FIELD_NUMBER: _ClassVar[int]
    INITIAL_GUESS_FIELD_NUMBER: _ClassVar[int]
    MAX_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    NEAR_NULLSPACE_FIELD_NUMBER: _ClassVar[int]
    PRECONDITIONER_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    a: _operations_pb2.Operand
    absolute_tolerance: float
    algorithm: _operations_pb2.Algorithm
    approximate_inverse: _operations_pb2.Operand
    b: _operations_pb2.Operand
    block_size: int
    coordinates: _operations_pb2.Operand
    initial_guess: _operations_pb2.Operand
    max_iterations: int
    method: SolveMethod
    near_nullspace: _operations_pb2.Operand
    preconditioner: Preconditioner
    relative_tolerance: float
    restart: int
    reuse: _operations_pb2.Operand
    def __init__(self, a: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., b: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., relative_tolerance: _Optional[float] = ..., absolute_tolerance: _Optional[float] = ..., max_iterations: _Optional[int] = ..., initial_guess: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., preconditioner: _Optional[_Union[Preconditioner, str]] = ..., block_size: _Optional[int] = ..., algorithm: _Optional[_Union[_operations_pb2.Algorithm, str]] = ..., coordinates: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., near_nullspace: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., reuse: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., method: _Optional[_Union[SolveMethod, str]] = ..., restart: _Optional[int] = ..., approximate_inverse: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ...) -> None: ...

class SolveOutcome(_message.Message):
    __slots__ = ["factor_bytes", "factor_entries", "failures", "fallback", "first_failure", "iterations", "levels", "method", "operator_complexity", "preconditioner", "relative_residual", "residual", "setup_seconds", "solve_seconds", "status"]
    FACTOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    FACTOR_ENTRIES_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    FIRST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_COMPLEXITY_FIELD_NUMBER: _ClassVar[int]
    PRECONDITIONER_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    SETUP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SOLVE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    factor_bytes: int
    factor_entries: int
    failures: int
    fallback: str
    first_failure: int
    iterations: int
    levels: _containers.RepeatedCompositeFieldContainer[MultigridLevel]
    method: SolveMethod
    operator_complexity: float
    preconditioner: Preconditioner
    relative_residual: float
    residual: float
    setup_seconds: float
    solve_seconds: float
    status: SolveStatus
    def __init__(self, status: _Optional[_Union[SolveStatus, str]] = ..., iterations: _Optional[int] = ..., residual: _Optional[float] = ..., relative_residual: _Optional[float] = ..., failures: _Optional[int] = ..., first_failure: _Optional[int] = ..., method: _Optional[_Union[SolveMethod, str]] = ..., preconditioner: _Optional[_Union[Preconditioner, str]] = ..., fallback: _Optional[str] = ..., levels: _Optional[_Iterable[_Union[MultigridLevel, _Mapping]]] = ..., operator_complexity: _Optional[float] = ..., factor_entries: _Optional[int] = ..., factor_bytes: _Optional[int] = ..., setup_seconds: _Optional[float] = ..., solve_seconds: _Optional[float] = ...) -> None: ...

class SolveProgress(_message.Message):
    __slots__ = ["finished", "iterations", "relative_residual", "right_hand_sides", "target"]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    RIGHT_HAND_SIDES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    finished: int
    iterations: int
    relative_residual: float
    right_hand_sides: int
    target: float
    def __init__(self, iterations: _Optional[int] = ..., relative_residual: _Optional[float] = ..., target: _Optional[float] = ..., finished: _Optional[int] = ..., right_hand_sides: _Optional[int] = ...) -> None: ...

class SolveMethod(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class Preconditioner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class SolveStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
