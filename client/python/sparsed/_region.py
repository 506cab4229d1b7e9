"""Memory that is shared with a server on this host: the host's, or its card's."""

import mmap
import os
import socket
import weakref
from typing import Any

import numpy as np

from sparsed import _cuda
from sparsed import _rpc as rpc
from sparsed._connection import Connection
from sparsed.v1 import service_pb2 as service


class Region:
    """The server releases it on `release()`, or once this is dropped.

    The memory stays until this is dropped, even without the server.
    """

    def __init__(self, connection: Connection, size: int, card: _cuda.Card | None) -> None:
        """On a card, `size` is a multiple of 2 MiB."""
        kind = service.REGION_KIND_HOST if card is None else service.REGION_KIND_GPU_DESCRIPTOR
        request = service.CreateRegionRequest(session=connection.session(), kind=kind, bytes=size)
        made = connection.call(rpc.CREATE_REGION, request)
        self.session = request.session
        self.size = size
        self.card = card
        self._id = made.region
        release = service.ReleaseRegionRequest(region=made.region)
        self.release = weakref.finalize(self, connection.later, rpc.RELEASE_REGION, release)
        descriptor = _collect(made)
        try:
            if card is None:
                self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
            else:
                self.address = card.map(descriptor, size)
                weakref.finalize(self, card.unmap, self.address, size).atexit = False
        finally:
            os.close(descriptor)

    def slice(self, offset: int, length: int) -> dict[str, Any]:
        """The fields of a RegionSlice."""
        return {"region": self._id, "offset": offset, "length": length}


def _collect(made: service.CreateRegionResponse) -> int:
    with socket.socket(socket.AF_UNIX) as broker:
        broker.settimeout(5)
        broker.connect(made.socket_path)
        broker.sendall(made.ticket.encode())
        descriptors = socket.recv_fds(broker, 1, 1)[1]
    if not descriptors:
        raise PermissionError(f"{made.socket_path} refused the ticket")
    return descriptors[0]
