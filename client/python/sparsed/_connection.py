"""A transport, together with what keeps a client's objects alive and frees the dropped ones."""

import weakref
from typing import Any

from google.protobuf.message import Message

from sparsed import _fork, _retry
from sparsed import _rpc as rpc
from sparsed._endpoint import Endpoint
from sparsed._housekeeping import Housekeeper
from sparsed._transport import Transport
from sparsed.v1 import data_pb2 as data
from sparsed.v1 import service_pb2 as service


class Connection(Transport):
    """Thread-safe. A thread of its own renews the lease and frees what was dropped."""

    def __init__(
        self,
        endpoint: Endpoint,
        lease: int,
        timeout: float | None,
        retry_seconds: float | None,
        awaits_server: bool = True,
    ) -> None:
        super().__init__(endpoint, lease, timeout, retry_seconds, awaits_server)
        # Set by a cluster, to order this client's writes of names against those of others.
        self.order: data.WriteOrder | None = None
        # By handle, the slots that own results which a request id can deliver again.
        self.repeatable: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        # For each name that this client follows, the object that it last saw under that name.
        self.followed: dict[str, data.ObjectInfo] = {}
        # Until this time, by time.monotonic, no look-up of a name may block an event loop.
        self.slow_until = 0.0
        self.housekeeper = Housekeeper(self)
        _fork.watch(self)
        # A wrong address is likelier than a server that is about to start.
        rule = _retry.IF_SERVER_IS_UP if retry_seconds is None else _retry.REPEAT
        seconds = rpc.LIVENESS_SECONDS
        if awaits_server:
            seconds = rpc.METADATA_SECONDS + self.retry_seconds
        try:
            self.server = self.call(
                rpc.GET_SERVER_INFO, service.GetServerInfoRequest(), seconds, rule=rule
            )
            # A token of the role read cannot make objects.
            self.read_only = self.server.role == service.ROLE_READ
            self.session(seconds)
        except BaseException:
            self.housekeeper.release()
            raise
        self.housekeeper.start()

    def later(self, method: rpc.Method[Any], request: Message) -> None:
        """Makes the call from another thread, and ignores its outcome. Safe in a destructor."""
        self.housekeeper.later(method, request)

    def drop(self, info: data.ObjectInfo) -> None:
        """Frees an object later, unless it has a name by then. Safe in a destructor."""
        if not info.name:
            self.housekeeper.drop([info.handle])

    def flush_drops(self) -> None:
        """Waits until all that was dropped so far is freed."""
        self.check_open()
        self.housekeeper.wait()

    def close(self) -> None:
        if not self.closed:
            try:
                self.housekeeper.stop()
            finally:
                self.closed = True
