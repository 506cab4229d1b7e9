"""Sends steps to the server, and sends them again after replacing what it has lost."""

from collections.abc import Sequence
from typing import Any

from sparsed import _retry, errors
from sparsed import _rpc as rpc
from sparsed._cancellation import in_thread
from sparsed._connection import Connection
from sparsed._graph import Slot, Step, with_dependencies
from sparsed._request import Request, execute_message
from sparsed._transfer import Transfers
from sparsed.v1 import service_pb2 as service

REPAIRABLE = (errors.NotFoundError, *rpc.RESOURCE_ERRORS)


class Executor:
    """Thread-safe. A method that ends in `_async` is its namesake for asyncio."""

    def __init__(self, connection: Connection, transfers: Transfers) -> None:
        self.connection = connection
        self.transfers = transfers

    def new_request(self, lasting: bool = False) -> Request:
        return Request(self.connection, self.transfers, lasting)

    def run(
        self, steps: list[Step], timeout: float | None = None, **options: Any
    ) -> service.ExecuteResponse:
        """Runs the steps as one request, and fills the slots of their outputs."""
        request = self.new_request(lasting=bool(options.get("request_id")))
        options["steps"] = request.encode_steps(steps, prefetch=True)
        response = self.execute(request, options, timeout)
        request.read_response(response)
        if options.get("request_id"):
            request.share_results()
        return response

    async def run_async(
        self, steps: list[Step], timeout: float | None = None, **options: Any
    ) -> service.ExecuteResponse:
        request = self.new_request(lasting=bool(options.get("request_id")))
        options["steps"] = request.encode_steps(steps, prefetch=False)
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

    def execute(
        self, request: Request, fields: dict[str, Any], timeout: float | None = None
    ) -> service.ExecuteResponse:
        """`fields` are those of an ExecuteRequest whose operands `request` has encoded."""
        try:
            request.complete()
            while True:
                message = execute_message(fields, self.connection.session())
                if pool := request.routes.copying:
                    pool.wait()
                try:
                    return self.send(message, timeout, request.routes.rule)
                except REPAIRABLE as error:
                    if not request.repair(error):
                        raise
        except BaseException as error:
            request.routes.release(error)
            raise

    async def execute_async(
        self, request: Request, fields: dict[str, Any], timeout: float | None = None
    ) -> service.ExecuteResponse:
        connection = self.connection
        try:
            if not request.is_complete:
                await in_thread(request.complete)
            while True:
                session = connection.current_session or await in_thread(connection.session)
                message = execute_message(fields, session)
                if pool := request.routes.copying:
                    await in_thread(pool.wait)
                try:
                    return await self._send_async(message, timeout, request.routes.rule)
                except REPAIRABLE as error:
                    if not await in_thread(request.repair, error):
                        raise
        except BaseException as error:
            request.routes.release(error)
            raise

    def send(
        self, message: service.ExecuteRequest, timeout: float | None, rule: _retry.Rule
    ) -> service.ExecuteResponse:
        connection = self.connection
        if connection.order is not None:
            message.order.CopyFrom(connection.order)
        dropped = self._add_dropped(message)
        try:
            try:
                return connection.call(rpc.EXECUTE, message, timeout, rule=rule)
            except rpc.RESOURCE_ERRORS:
                self.transfers.make_room()
                return connection.call(rpc.EXECUTE, message, timeout, rule=rule)
        except BaseException:
            connection.housekeeper.drop(dropped)
            raise

    async def _send_async(
        self, message: service.ExecuteRequest, timeout: float | None, rule: _retry.Rule
    ) -> service.ExecuteResponse:
        connection = self.connection
        dropped = self._add_dropped(message)
        try:
            try:
                return await connection.call_async(rpc.EXECUTE, message, timeout, rule)
            except rpc.RESOURCE_ERRORS:
                await in_thread(self.transfers.make_room)
                return await connection.call_async(rpc.EXECUTE, message, timeout, rule)
        except BaseException:
            connection.housekeeper.drop(dropped)
            raise

    def _add_dropped(self, message: service.ExecuteRequest) -> list[str]:
        """The user's own retry under a request id must be the same message, so that takes none."""
        dropped = [] if message.request_id else self.connection.housekeeper.take_dropped(share=32)
        message.drop.extend(dropped)
        return dropped
