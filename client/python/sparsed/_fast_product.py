"""`A @ x` without recording a step, which would take longer than the call and the kernel do.

Each function returns None for operands that need the general way.
"""

import functools
from typing import Any

from numpy.typing import NDArray

from sparsed import _dtypes, _retry, _routes
from sparsed._binding import Binding
from sparsed._executor import REPAIRABLE, Executor
from sparsed._graph import Slot
from sparsed._host import Type
from sparsed.v1 import service_pb2 as service

_ONE_KEPT_OUTPUT = service.ExecuteRequest(steps=[{"outputs": [{"keep": True}]}]).SerializeToString()


def _message(executor: Executor, a: Slot) -> service.ExecuteRequest | None:
    """All but x."""
    connection = executor.connection
    if a.info is None or type(a) is Binding or connection.read_only:
        return None
    message = service.ExecuteRequest.FromString(_ONE_KEPT_OUTPUT)
    message.session = connection.session()
    message.steps[0].spmv.a.handle = a.info.handle
    return message


def _run(executor: Executor, message: service.ExecuteRequest, type: Type) -> Slot | None:
    """The general way repairs or explains what the server has lost, or has no room for."""
    y = Slot(type)
    try:
        y.info = executor.send(message, None, _retry.UNDER_ID).steps[0].outputs[0].object
    except REPAIRABLE:
        return None
    y.owner = executor.connection
    return y


def with_resident(executor: Executor, a: Slot, x: Slot) -> Slot | None:
    """`a` is a sparse matrix of the type of `x`."""
    if x.info is None or type(x) is Binding or (message := _message(executor, a)) is None:
        return None
    message.steps[0].spmv.x.handle = x.info.handle
    return _run(executor, message, Type("dense", a.type.dtype, a.type.shape[:1] + x.type.shape[1:]))


def with_local(executor: Executor, a: Slot, x: NDArray[Any]) -> Slot | None:
    """Likewise. Both x and a prefetched copy of the product cross the host's regions."""
    pool = executor.transfers.host_pool
    type = Type("dense", a.type.dtype, a.type.shape[:1] + x.shape[1:])
    size = type.dense_bytes
    largest = min(_routes.MAX_SHARED, _routes.prefetch_room(x.nbytes))
    suits = 0 < x.nbytes <= _routes.MAX_SHARED and 0 < size <= largest and x.flags.c_contiguous
    if pool is None or not suits or (message := _message(executor, a)) is None:
        return None
    if (x_block := pool.holding(x)) is None or (y_block := pool.take(size)) is None:
        return None
    step = message.steps[0]
    dense = step.spmv.x.dense
    dense.shape.extend(x.shape)
    dense.values.dtype = _dtypes.CODES[type.dtype]
    x_block.describe(dense.values.region, x.nbytes)
    y_block.describe(step.outputs[0].region, size)
    try:
        y = _run(executor, message, type)
    except BaseException as error:
        _routes.abandon_unless_ended([x_block, y_block], error)
        raise
    if y is not None:
        y.prefetched = functools.partial(_routes.contents, y_block, type)
        executor.transfers.note_prefetched(y)
    return y
