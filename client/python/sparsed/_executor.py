"""Sends steps to the server, and sends them again after replacing what it has lost."""

from collections.abc import Sequence
from typing import Any

from sparsed import _retry, errors
from sparsed import _rpc as rpc
from sparsed._binding import Binding
from sparsed._cancellation import in_thread
from sparsed._connection import Connection
from sparsed._graph import Slot, Step, with_dependencies
from sparsed._host import Type
from sparsed._request import Request, execute_message
from sparsed._transfer import Transfers
from sparsed.v1 import service_pb2 as service

_ONE_KEPT_OUTPUT = service.ExecuteRequest(steps=[{"outputs": [{"keep": True}]}]).SerializeToString()


class Executor:
    """Thread-safe. A method that ends in `_async` is its namesake for asyncio."""

    def __init__(self, connection: Connection, transfers: Transfers) -> None:
        self._connection = connection
        self._transfers = transfers

    def new_request(self) -> Request:
        return Request(self._connection, self._transfers)

    def run(
        self, steps: list[Step], timeout: float | None = None, **options: Any
    ) -> service.ExecuteResponse:
        """Runs the steps as one request, and fills the slots of their outputs."""
        request = self.new_request()
        options["steps"] = request.encode_steps(steps)
        if not options.get("request_id"):  # A retry must name the same session.
            request.arena = self._connection.arenas.allocate(request.kept_bytes)
        response = self.execute(request, options, timeout)
        request.read_response(response)
        if options.get("request_id"):
            request.share_results()
        return response

    async def run_async(
        self, steps: list[Step], timeout: float | None = None, **options: Any
    ) -> service.ExecuteResponse:
        request = self.new_request()
        options["steps"] = request.encode_steps(steps)
        response = await self.execute_async(request, options, timeout)
        request.read_response(response)
        if options.get("request_id"):
            request.share_results()
        return response

    async def compute(self, slots: Sequence[Slot]) -> None:
        """Runs the deferred steps that these slots wait for."""
        if any(slot.scope is not None for slot in slots):
            raise RuntimeError("this value is local to a loop, or its batch has not run")
        if steps := [slot.step for slot in slots if slot.step is not None]:
            await self.run_async(with_dependencies(steps))

    def multiply(self, a: Slot, x: Slot) -> Slot | None:
        """A fast path for `A @ x`, where recording a step would take as long as the GPU does.

        None unless both are plain objects on the server.
        """
        connection = self._connection
        if a.info is None or x.info is None or connection.read_only:
            return None
        if type(a) is Binding or type(x) is Binding:
            return None
        slot = Slot(Type("dense", a.type.dtype, a.type.shape[:1] + x.type.shape[1:]))
        arena = connection.arenas.allocate(slot.type.dense_bytes)
        message = service.ExecuteRequest.FromString(_ONE_KEPT_OUTPUT)
        session = message.session = arena.session if arena else connection.session()
        spmv = message.steps[0].spmv
        spmv.a.handle, spmv.x.handle = a.info.handle, x.info.handle
        try:
            slot.info = self.send(message, None, _retry.UNDER_ID).steps[0].outputs[0].object
        except errors.ObjectNotFoundError as error:
            for operand in a.info, x.info:
                errors.advise_following(error, operand.handle, operand.name)
            raise
        slot.owner = arena if arena and message.session == session else connection
        return slot

    def execute(
        self, request: Request, fields: dict[str, Any], timeout: float | None = None
    ) -> service.ExecuteResponse:
        """`fields` are those of an ExecuteRequest whose operands `request` has encoded."""
        request.complete()
        while True:
            session = request.arena.session if request.arena else self._connection.session()
            message = execute_message(fields, session)
            try:
                return self.send(message, timeout, request.rule)
            except errors.NotFoundError as error:
                if not request.repair(error):
                    raise
            finally:
                if message.session != session:  # The server had lost that session.
                    request.arena = None

    async def execute_async(
        self, request: Request, fields: dict[str, Any], timeout: float | None = None
    ) -> service.ExecuteResponse:
        connection = self._connection
        if not request.is_complete:
            await in_thread(request.complete)
        while True:
            session = connection.current_session or await in_thread(connection.session)
            message = execute_message(fields, session)
            try:
                return await self._send_async(message, timeout, request.rule)
            except errors.NotFoundError as error:
                if not await in_thread(request.repair, error):
                    raise

    def send(
        self, message: service.ExecuteRequest, timeout: float | None, rule: _retry.Rule
    ) -> service.ExecuteResponse:
        connection = self._connection
        if connection.order is not None:
            message.order.CopyFrom(connection.order)
        try:
            return connection.call(rpc.EXECUTE, message, timeout, rule=rule)
        except rpc.RESOURCE_ERRORS:
            # What this client has dropped may not have been freed yet.
            connection.flush_drops()
            return connection.call(rpc.EXECUTE, message, timeout, rule=rule)

    async def _send_async(
        self, message: service.ExecuteRequest, timeout: float | None, rule: _retry.Rule
    ) -> service.ExecuteResponse:
        connection = self._connection
        try:
            return await connection.call_async(rpc.EXECUTE, message, timeout, rule)
        except rpc.RESOURCE_ERRORS:
            await in_thread(connection.flush_drops)
            return await connection.call_async(rpc.EXECUTE, message, timeout, rule)
