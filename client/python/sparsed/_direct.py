"""A request that is written field by field, with its local arrays in the blocks of one pool.

Recording and routing steps takes Python longer than the call and the kernels do. So the products
that programs repeat most try this first, and go the general way whenever it gives up.
"""

import functools
from typing import Any

from numpy.typing import NDArray

from sparsed import _dtypes, _retry, _routes
from sparsed._binding import Binding
from sparsed._executor import REPAIRABLE, Executor
from sparsed._graph import Slot
from sparsed._host import Elements, Type
from sparsed._pool import Block, Pool
from sparsed.v1 import batch_pb2, data_pb2, operations_pb2
from sparsed.v1 import service_pb2 as service


class NotDirectError(Exception):
    """Nothing has run. The general way makes room, repairs, or explains what is missing."""


def _fill(slice: data_pb2.RegionSlice, fields: dict[str, Any]) -> None:
    slice.region, slice.offset, slice.length = fields["region"], fields["offset"], fields["length"]


class DirectRequest:
    """Any method may raise NotDirectError."""

    def __init__(self, executor: Executor, pool: Pool | None = None) -> None:
        self._executor = executor
        self._pool = pool
        self._message = service.ExecuteRequest(session=executor.connection.session())
        self._blocks: list[Block] = []
        self._sources: list[Elements] = []

    def add_step(self) -> batch_pb2.Step:
        return self._message.steps.add()

    def set_object(self, operand: operations_pb2.Operand, slot: Slot) -> None:
        if slot.info is None or type(slot) is Binding:
            raise NotDirectError
        operand.handle = slot.info.handle

    def set_local(self, operand: operations_pb2.Operand, values: Elements) -> None:
        """The values are contiguous, of one of the server's types, and on no other card."""
        pool, dense = self._pool, operand.dense
        if pool is None or (slice := pool.slice_of(values)) is None:
            block = self._take(values.nbytes)
            block.start_write(values)
            slice = block.slice(values.nbytes)
        self._sources.append(values)
        dense.shape.extend(values.shape)
        dense.values.dtype = _dtypes.CODES[values.dtype]
        _fill(dense.values.region, slice)

    def write_back(self, output: batch_pb2.Output, size: int) -> Block:
        """The block that will hold the output, which has that many bytes."""
        block = self._take(size)
        _fill(output.region, block.slice(size))
        return block

    def send(self) -> service.ExecuteResponse:
        try:
            if self._pool is not None:
                self._pool.wait()
            return self._executor.send(self._message, None, _retry.UNDER_ID)
        except REPAIRABLE:
            raise NotDirectError from None
        except BaseException as error:
            _routes.abandon_unless_ended(self._blocks, error)
            raise

    def _take(self, size: int) -> Block:
        if self._pool is None or not self._pool.suits(size) or not (block := self._pool.take(size)):
            raise NotDirectError
        self._blocks.append(block)
        return block


def multiply(executor: Executor, a: Slot, x: Slot | NDArray[Any]) -> Slot | None:
    """`A @ x` for a sparse matrix of the type of x. None means that it needs the general way."""
    shape = x.type.shape if isinstance(x, Slot) else x.shape
    y = Slot(Type("dense", a.type.dtype, a.type.shape[:1] + shape[1:]))
    size = 0 if isinstance(x, Slot) else y.type.dense_bytes
    suits = isinstance(x, Slot) or (
        x.flags.c_contiguous and size <= _routes.prefetch_room(x.nbytes)
    )
    if executor.connection.read_only or not suits:
        return None
    try:
        request = DirectRequest(executor, executor.transfers.host_pool)
        step = request.add_step()
        output = step.outputs.add(keep=True)
        request.set_object(step.spmv.a, a)
        if isinstance(x, Slot):
            request.set_object(step.spmv.x, x)
        else:
            block = request.write_back(output, size)
            request.set_local(step.spmv.x, x)
            y.prefetched = functools.partial(_routes.contents, block, y.type)
        y.info, y.owner = request.send().steps[0].outputs[0].object, executor.connection
    except NotDirectError:
        return None
    if y.prefetched is not None:
        executor.transfers.note_prefetched(y)
    return y
