"""Memory that is shared with a server on this host."""

import contextlib
import mmap
import os
import socket
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from sparsed import _rpc as rpc
from sparsed import errors
from sparsed._connection import Connection
from sparsed.v1 import service_pb2 as service


class Region:
    """The server releases it once this is dropped."""

    def __init__(self, connection: Connection, size: int) -> None:
        request = service.CreateRegionRequest(session=connection.session(), bytes=size)
        made = connection.call(rpc.CREATE_REGION, request)
        self.session = request.session
        self._id = made.region
        release = service.ReleaseRegionRequest(region=made.region)
        weakref.finalize(self, connection.later, rpc.RELEASE_REGION, release)
        self.memory = np.frombuffer(_collect(made, size), np.uint8)

    @staticmethod
    def if_offered(connection: Connection, size: int) -> "Region | None":
        # The server may be on another host, or out of room for regions.
        with contextlib.suppress(OSError, errors.SparsedError):
            if Path(connection.server.shared_socket).is_socket():
                return Region(connection, size)
        return None

    def slice(self, offset: int, length: int) -> dict[str, Any]:
        """The fields of a RegionSlice."""
        return {"region": self._id, "offset": offset, "length": length}


def _collect(made: service.CreateRegionResponse, size: int) -> mmap.mmap:
    with socket.socket(socket.AF_UNIX) as broker:
        broker.settimeout(5)
        broker.connect(made.socket_path)
        broker.sendall(made.ticket.encode())
        descriptors = socket.recv_fds(broker, 1, 1)[1]
    if not descriptors:
        raise PermissionError(f"{made.socket_path} refused the ticket")
    with os.fdopen(descriptors[0], "r+b") as file:
        return mmap.mmap(file.fileno(), size)
