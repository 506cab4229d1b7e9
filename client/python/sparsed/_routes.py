"""Chooses how the local operands of one request reach the server, and its outputs come back.

An operand travels in a region, or else in the request, or else becomes an object first. Outputs
become objects. Those of local arrays are likely to be read next, so they are prefetched: a copy
comes back the way that the operands went. For a token that may make no objects, everything goes in
regions, the request and the reply.
"""

import functools
from collections.abc import Iterable
from typing import Any

from sparsed import _retry, errors
from sparsed._connection import Connection
from sparsed._dtypes import is_floating
from sparsed._graph import Slot
from sparsed._host import HostObject, Type, arrays_of
from sparsed._pool import Block, Pool
from sparsed._transfer import Transfers
from sparsed.v1 import batch_pb2, data_pb2

# Anything larger is quicker in chunks than inside a request or a reply.
_MAX_INLINE = 2 << 20
# A smaller array of the host is quicker in a message than through a region.
_MIN_SHARED = 16 << 10
# Outputs come back unasked if they have at most this many times the bytes of the local operands.
_PREFETCH_RATIO = 8
_MIN_PREFETCH_ROOM = 256 << 10


def prefetch_room(operand_bytes: int) -> int:
    return max(_MIN_PREFETCH_ROOM, _PREFETCH_RATIO * operand_bytes)


def abandon_unless_ended(blocks: Iterable[Block], error: BaseException) -> None:
    """Unless the server itself has reported the failure, the batch may still be running."""
    if not getattr(error, "from_server", False) or isinstance(error, errors.UnavailableError):
        for block in blocks:
            block.abandon()


def contents(block: Block, type: Type) -> HostObject:
    return HostObject(type.shape, arrays_of({"values": block.read(type.dtype, type.shape)}))


class Routes:
    """Keeps the operands on the server while it lives."""

    def __init__(self, connection: Connection, transfers: Transfers, shares: bool) -> None:
        """Unless it `shares`, it uses regions only where it must, and prefetches nothing."""
        self._connection = connection
        self._transfers = transfers
        self._shares = shares
        limit = connection.server.limits.message_bytes
        room = limit // 16 * 15 if connection.read_only else limit // 2
        self._request_room = self._reply_room = room
        self._max_inline = room if connection.read_only else _MAX_INLINE
        # The operands and the outputs whose way `place` chooses, and their fields.
        self._local: list[tuple[HostObject, dict[str, Any]]] = []
        self._returned: list[tuple[Slot, dict[str, Any]]] = []
        self._blocks: dict[Slot | int, Block] = {}
        self._uploaded: list[Slot] = []
        # The session that owns those objects, and the regions.
        self.session = ""
        self._output_pool = transfers.host_pool
        self._prefetch_room = 0
        # The card's pool, if an operand goes through it. Wait for that before sending.
        self.copying: Pool | None = None
        # UNDER_ID once an output goes anywhere but into the reply.
        self.rule = _retry.REPEAT

    def operand(self, host: HostObject) -> dict[str, Any]:
        """The fields of an Operand. Those of large data are filled in by `place`."""
        pool = self._transfers.pool_for(host)
        size, on_card = host.nbytes, pool is not self._transfers.host_pool
        if on_card:
            self._output_pool = pool
        if on_card or (host.shape and not host.format and is_floating(host.dtype)):
            self._prefetch_room += prefetch_room(size)
        if not (on_card or self._suits(pool, size)) and self._fits_request(size):
            return host.message(with_elements=True)
        self._local.append((host, {}))
        return self._local[-1][1]

    def output(self, slot: Slot, prefetch: bool) -> dict[str, Any]:
        """The fields of an Output, likewise. Call it after the last operand."""
        size = slot.type.dense_bytes
        returned = self._is_asked_for(slot)
        if prefetch and self._shares and not (returned or slot.name):
            returned = 0 < size <= self._prefetch_room
            self._prefetch_room -= returned * size
        pool = self._output_pool
        if returned and pool and slot.type.shape and size >= (1 if pool.card else _MIN_SHARED):
            self._returned.append((slot, {}))
            return self._returned[-1][1]
        return self._in_reply(slot, returned)

    @property
    def needs_placing(self) -> bool:
        return bool(self._local or self._returned)

    def place(self) -> None:
        """Chooses a way for each large operand and output. It starts over each time."""
        self.session = self._connection.session()
        self._uploaded, self._blocks = [], {}
        rooms = self._request_room, self._reply_room
        for host, operand in self._local:
            fields = self._place_operand(host)
            operand.clear()
            operand |= fields
        for slot, output in self._returned:
            output.clear()
            output |= self._place_output(slot)
        self._request_room, self._reply_room = rooms

    def do_without_regions(self) -> bool:
        """For a server that is short of memory. False if that would free none."""
        if not self._shares or not self._blocks:
            return False
        self._shares = False
        self._blocks.clear()
        self._transfers.make_room()
        self.place()
        return True

    def release(self, error: BaseException) -> None:
        """After a failure, whose traceback may keep this request for long."""
        abandon_unless_ended(self._blocks.values(), error)
        self._blocks.clear()

    def receive(self, slot: Slot, returned: data_pb2.Contents) -> None:
        """Gives the slot the elements that came back for it. Its `info` is set if it has any."""
        if (block := self._blocks.pop(slot, None)) is not None:
            read = functools.partial(contents, block, slot.type)
        else:
            host = HostObject.of(returned)
            read = functools.partial(HostObject.copy, host)
            if slot.info is None:
                slot.type = host.type._replace(entries=host.arrays["values"].size)
        if slot.keep and self._is_asked_for(slot):
            slot.host = read()
        else:
            slot.prefetched = read
            if slot.info is not None:
                self._transfers.note_prefetched(slot)

    def _suits(self, pool: Pool | None, size: int) -> bool:
        """Whether that many bytes go best through a block of the pool."""
        if pool is None or not self._shares or (pool.card is None and size < _MIN_SHARED):
            return False
        return pool.suits(size)

    def _fits_request(self, size: int) -> bool:
        if fits := size <= min(self._max_inline, self._request_room):
            self._request_room -= size
        return fits

    def _place_operand(self, host: HostObject) -> dict[str, Any]:
        pool, size = self._transfers.pool_for(host), host.nbytes
        if self._suits(pool, size) and (fields := self._through_regions(host, pool)):
            return fields
        # An upload stays on the card, but would give each of the user's retries another operand.
        uploads = pool is not self._transfers.host_pool and self._shares
        if (self._connection.read_only or not uploads) and self._fits_request(size):
            return host.message(with_elements=True)
        if not self._connection.read_only:
            info = self._transfers.upload(host)
            self._uploaded.append(Slot.resident(info, self._connection))
            return {"handle": info.handle}
        if fields := self._through_regions(host, pool):
            return fields
        raise errors.PermissionDeniedError(
            f"a token of the role read cannot upload, and {size:,} bytes fit "
            "neither in the request (--max-message-bytes) nor in a region (--shared-socket)"
        )

    def _place_output(self, slot: Slot) -> dict[str, Any]:
        pool, size = self._output_pool, slot.type.dense_bytes
        has_no_other_way = self._connection.read_only and size > self._reply_room
        if pool and (self._suits(pool, size) or has_no_other_way) and (block := pool.take(size)):
            self._blocks[slot], self.rule = block, _retry.UNDER_ID
            return self._kept(slot, if_returned=True) | {"region": block.slice(size)}
        return self._in_reply(slot, self._is_asked_for(slot) or self._shares)

    def _through_regions(self, host: HostObject, pool: Pool | None) -> dict[str, Any] | None:
        if pool is None:
            return None
        if pool.card is not None:
            self.copying = pool
        operand = host.message(with_elements=False)
        (fields,) = operand.values()
        for field, array in host.elements.items():
            if slice := pool.slice_of(array):
                fields[field]["region"] = slice
            elif array.size:
                if (block := pool.start_copy_of(array)) is None:
                    return None
                self._blocks[len(self._blocks)] = block
                fields[field]["region"] = block.slice(array.nbytes)
        return operand

    def _is_asked_for(self, slot: Slot) -> bool:
        return slot.fetch or not slot.type.shape or (self._connection.read_only and not slot.name)

    def _in_reply(self, slot: Slot, returned: bool) -> dict[str, Any]:
        """An output that does not fit is kept instead, if the token allows that."""
        size = slot.type.dense_bytes
        fits = 0 <= size <= min(self._max_inline, self._reply_room)
        if not (returned and (fits or self._connection.read_only)):
            return self._kept(slot, if_returned=False)
        self._reply_room -= max(size, 0)
        return self._kept(slot, if_returned=True) | {"encoding": batch_pb2.ENCODING_BYTES}

    def _kept(self, slot: Slot, if_returned: bool) -> dict[str, Any]:
        """The fields of an Output that say whether it becomes an object."""
        output: dict[str, Any] = {"output": slot.output}
        if slot.name:
            output["name"], output["persist"] = slot.name, slot.persist
        elif if_returned and (self._connection.read_only or not slot.keep):
            return output
        self.rule, output["keep"] = _retry.UNDER_ID, True
        return output
