"""One exception class for each reason of proto/sparsed/v1/errors.proto.

A call that the server failed leaves its objects and names as they were. One whose connection broke
may have taken effect.
"""

import re
from typing import Any, ClassVar

import grpc

_BY_REASON: dict[str, type["SparsedError"]] = {}


class NumericalWarning(RuntimeWarning):
    """A step did not converge, or met an indefinite matrix. Its results are still delivered."""


class SparsedError(Exception):
    """The base of all errors that come from the server or from the way to it."""

    reason: ClassVar[str] = "ERROR_REASON_UNSPECIFIED"
    # Whether the server gave the reason, and gRPC did not fail the call by itself.
    from_server = False

    def __init_subclass__(cls, reason: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if reason is not None:
            cls.reason = f"ERROR_REASON_{reason}"
            _BY_REASON[cls.reason] = cls


class InvalidRequestError(SparsedError, ValueError, reason="INVALID_REQUEST"):
    """A field is missing or out of range, or an index or offset is wrong."""


class OperandMismatchError(InvalidRequestError, reason="OPERAND_MISMATCH"):
    """The kinds, types or shapes of a step's operands do not fit."""


class NameReboundError(OperandMismatchError):
    """A followed name got another type or shape between the recording of a step and its request."""


class NotSymmetricError(InvalidRequestError, reason="NOT_SYMMETRIC"):
    """`solve` was told to use cg or minres on a matrix that is not symmetric."""


class RequestTooLargeError(InvalidRequestError, reason="REQUEST_TOO_LARGE"):
    """The request is past one of the server's limits, and always will be."""


class RequestIdReusedError(InvalidRequestError, reason="REQUEST_ID_REUSED"):
    """The request id was used for a different request."""


class NotFoundError(SparsedError, LookupError):
    """The base of the errors about something that the server does not hold."""


class ObjectNotFoundError(NotFoundError, reason="OBJECT_NOT_FOUND"):
    """No object has that handle or name."""


class SessionNotFoundError(NotFoundError, reason="SESSION_NOT_FOUND"):
    """The lease ran out or the server restarted. The client then opens a new session."""


class UploadNotFoundError(NotFoundError, reason="UPLOAD_NOT_FOUND"):
    """The upload has ended or stalled."""


class PreparedNotFoundError(NotFoundError, reason="PREPARED_NOT_FOUND"):
    """The prepared batch was released, or its session has ended."""


class RegionNotFoundError(NotFoundError, reason="REGION_NOT_FOUND"):
    """The shared memory was released, or its session has ended."""


class UploadIncompleteError(SparsedError, reason="UPLOAD_INCOMPLETE"):
    """Some bytes of an upload never arrived."""


class NotOfferedError(SparsedError, reason="NOT_OFFERED"):
    """This server cannot do that: it has no GPU, regions are off, or it is too old."""


class NumericalFailureError(SparsedError, ArithmeticError, reason="NUMERICAL_FAILURE"):
    """A step with `require_success` did not converge, or met an indefinite matrix."""


class ReplyExpiredError(SparsedError, reason="REPLY_EXPIRED"):
    """The request with that id has run, but its reply is no longer kept."""


class OutOfMemoryError(SparsedError, MemoryError, reason="OUT_OF_MEMORY"):
    """Not enough of the server's memory is free."""


class LimitReachedError(SparsedError, reason="LIMIT_REACHED"):
    """There are too many objects, sessions or bytes of shared memory."""


class QueueFullError(SparsedError, reason="QUEUE_FULL"):
    """Too many requests were waiting for all of the retry time."""


class CancelledError(SparsedError, reason="CANCELLED"):
    """The request was cancelled."""


class DeadlineExceededError(SparsedError, TimeoutError, reason="DEADLINE_EXCEEDED"):
    """The caller's timeout has passed, or the server's limit on running time."""


class UnavailableError(SparsedError, ConnectionError):
    """The server cannot be reached, or this client is closed."""


class ShuttingDownError(UnavailableError, reason="SHUTTING_DOWN"):
    """The server is stopping."""


class InternalError(SparsedError, reason="INTERNAL"):
    """A fault of the server or of its disk."""


class UnauthenticatedError(SparsedError, PermissionError, reason="UNAUTHENTICATED"):
    """The client has no token, or one that the server does not know."""


class PermissionDeniedError(SparsedError, PermissionError, reason="PERMISSION_DENIED"):
    """The token's role does not allow that."""


class QuotaExceededError(SparsedError, MemoryError, reason="QUOTA_EXCEEDED"):
    """The namespace would use more memory than the token's quota."""


class DiskFullError(SparsedError, reason="DISK_FULL"):
    """The server's data directory has no room for a persistent object."""


class ObjectDamagedError(SparsedError, reason="OBJECT_DAMAGED"):
    """A persistent object's file is damaged, and the object is gone."""


class OperandsApartError(SparsedError, reason="OPERANDS_APART"):
    """No one of the servers has all the operands."""


class CopiesDisagreeError(SparsedError, reason="COPIES_DISAGREE"):
    """The servers have different objects of one name."""


class DeviceLostError(UnavailableError, reason="DEVICE_LOST"):
    """The GPU has failed or hangs, perhaps through this request, and the server is exiting."""


# For calls that gRPC itself failed, which have no reason.
_BY_CODE: dict[grpc.StatusCode, type[SparsedError]] = {
    grpc.StatusCode.CANCELLED: CancelledError,
    grpc.StatusCode.DEADLINE_EXCEEDED: DeadlineExceededError,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDeniedError,
    grpc.StatusCode.UNAUTHENTICATED: UnauthenticatedError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: RequestTooLargeError,
    grpc.StatusCode.UNIMPLEMENTED: NotOfferedError,
}


def is_about(error: SparsedError, handle: str) -> bool:
    """Whether the error says that the object with this handle is gone."""
    return isinstance(error, ObjectNotFoundError) and handle in re.findall(
        r'obj:[^\s"]+', str(error)
    )


def advise_following(error: SparsedError, handle: str, name: str | None) -> None:
    """Adds the remedy, if the error is about an object that was known by a name."""
    if name and is_about(error, handle) and "gpu.named(" not in str(error):
        error.args = (f"{error}; use gpu.named({name!r}) for whichever object has that name",)


def from_grpc(error: grpc.RpcError, address: str) -> SparsedError:
    """The exception for a failed call to the server at `address`."""
    trailers: Any = error.trailing_metadata() or ()
    if reason := dict(trailers).get("sparsed-error-reason"):
        failure = _BY_REASON.get(reason, SparsedError)(error.details())
        failure.from_server = True
        return failure
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return UnavailableError(f"cannot reach sparsed at {address}: {error.details()}")
    return _BY_CODE.get(error.code(), SparsedError)(error.details())
