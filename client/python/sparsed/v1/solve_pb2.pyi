from sparsed.v1 import operations_pb2 as _operations_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor
PRECONDITIONER_BLOCK_JACOBI: Preconditioner
PRECONDITIONER_JACOBI: Preconditioner
PRECONDITIONER_NONE: Preconditioner
PRECONDITIONER_UNSPECIFIED: Preconditioner
SOLVE_STATUS_CONVERGED: SolveStatus
SOLVE_STATUS_ITERATION_LIMIT: SolveStatus
SOLVE_STATUS_NOT_FINITE: SolveStatus
SOLVE_STATUS_NOT_POSITIVE_DEFINITE: SolveStatus
SOLVE_STATUS_STAGNATED: SolveStatus
SOLVE_STATUS_UNSPECIFIED: SolveStatus

class Solve(_message.Message):
    __slots__ = ["a", "absolute_tolerance", "algorithm", "b", "block_size", "initial_guess", "max_iterations", "preconditioner", "relative_tolerance"]
    ABSOLUTE_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    A_FIELD_NUMBER: _ClassVar[int]
    BLOCK_SIZE_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    INITIAL_GUESS_FIELD_NUMBER: _ClassVar[int]
    MAX_ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    PRECONDITIONER_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_TOLERANCE_FIELD_NUMBER: _ClassVar[int]
    a: _operations_pb2.Operand
    absolute_tolerance: float
    algorithm: _operations_pb2.Algorithm
    b: _operations_pb2.Operand
    block_size: int
    initial_guess: _operations_pb2.Operand
    max_iterations: int
    preconditioner: Preconditioner
    relative_tolerance: float
    def __init__(self, a: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., b: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., relative_tolerance: _Optional[float] = ..., absolute_tolerance: _Optional[float] = ..., max_iterations: _Optional[int] = ..., initial_guess: _Optional[_Union[_operations_pb2.Operand, _Mapping]] = ..., preconditioner: _Optional[_Union[Preconditioner, str]] = ..., block_size: _Optional[int] = ..., algorithm: _Optional[_Union[_operations_pb2.Algorithm, str]] = ...) -> None: ...

class SolveOutcome(_message.Message):
    __slots__ = ["failures", "first_failure", "iterations", "relative_residual", "residual", "status"]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    FIRST_FAILURE_FIELD_NUMBER: _ClassVar[int]
    ITERATIONS_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    RESIDUAL_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    failures: int
    first_failure: int
    iterations: int
    relative_residual: float
    residual: float
    status: SolveStatus
    def __init__(self, status: _Optional[_Union[SolveStatus, str]] = ..., iterations: _Optional[int] = ..., residual: _Optional[float] = ..., relative_residual: _Optional[float] = ..., failures: _Optional[int] = ..., first_failure: _Optional[int] = ...) -> None: ...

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

class Preconditioner(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []

class SolveStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = []
