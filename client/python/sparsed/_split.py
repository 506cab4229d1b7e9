"""Cuts a Cholesky batch into pieces, and joins their results as one server would report them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsed import _host, _request, errors
from sparsed._cholesky import CholeskyResult
from sparsed._graph import Outcome, Slot
from sparsed.client import Client
from sparsed.v1 import batch_pb2, service_pb2

# In bytes. A smaller piece is not worth a call, and a larger one is too much to lose with a server.
_MIN_PIECE_BYTES = 256 << 10
_MAX_PIECE_BYTES = 64 << 20


class Inverted(NamedTuple):
    client: Client
    # The inverses, the info, and the determinants if they were asked for.
    arrays: list[NDArray[Any]]


def pieces_of(batch: object, packed: bool, servers: int) -> Sequence[object]:
    """Anything but a batch stays whole, for a server to take or refuse."""
    view = _host.view_of(batch)
    if view.format or len(view.shape) != (2 if packed else 3):
        return [batch]
    rounds = -(-view.nbytes // (servers * _MAX_PIECE_BYTES))
    count = min(rounds * servers, view.nbytes // _MIN_PIECE_BYTES, view.shape[0])
    return np.array_split(view.arrays["values"], count) if count > 1 else [batch]


def invert(client: Client, piece: object, **options: Any) -> Inverted:
    token = _request.quiet.set(True)  # Its warning would count from the start of the piece.
    try:
        result = client.cholesky_inverse(piece, **options)
    finally:
        _request.quiet.reset(token)
    outputs = result.value, result.info, result.log_determinant
    return Inverted(client, [output.numpy() for output in outputs if output is not None])


def join(pieces: list[Inverted], require_success: bool) -> CholeskyResult:
    outputs = zip(*(piece.arrays for piece in pieces), strict=True)
    arrays = [np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in outputs]
    outcome = Outcome()
    outcome.result = _step_result(arrays[1].reshape(-1))
    if require_success and outcome.result.failure:
        raise errors.NumericalFailureError(f"step 0 (cholesky_inverse): {outcome.result.failure}")
    _request.warn_of_failures(service_pb2.ExecuteResponse(steps=[outcome.result]))
    value, info, *more = (pieces[0].client._wrap(Slot.holding(_host.view_of(a))) for a in arrays)
    return CholeskyResult(value, info, more[0] if more else None, outcome)


def _step_result(info: NDArray[Any]) -> batch_pb2.StepResult:
    failed = np.flatnonzero(info)
    if not failed.size:
        return batch_pb2.StepResult(cholesky={})
    first, minor = int(failed[0]), int(info[failed[0]])
    return batch_pb2.StepResult(
        cholesky={"failures": failed.size, "first_failure": first, "first_info": minor},
        failure=f"{failed.size} of {info.size} matrices failed; the first is matrix {first}, whose "
        f"leading minor of order {minor} is not positive definite or not finite",
    )
