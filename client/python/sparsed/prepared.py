"""Batches that the server checks and plans once."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Sequence
from typing import Any

from sparsed import _binding, _named, errors
from sparsed._cancellation import in_thread
from sparsed._graph import Factor, Slot, open_scopes
from sparsed._host import HostObject, Type
from sparsed._operations import Operations
from sparsed._protocols import Operand
from sparsed._request import warn_of_failures
from sparsed._trace import Function, Trace
from sparsed.v1 import batch_pb2, service_pb2
from sparsed.values import Value


class Prepared:
    """Call it with new arguments to run the function that was given to `prepare`.

    On a GPU, a batch of small steps is replayed as a CUDA graph. With the asyncio client, await the
    call.
    """

    def __init__(
        self,
        client: Operations,
        function: Function,
        examples: Sequence[Operand],
        fetch: bool,
    ) -> None:
        self._client = client
        self._fetch = fetch
        # Whether the last call was replayed as a CUDA graph.
        self.ran_as_graph = False
        self._check_unscoped()
        self._keeps = not fetch and not client._connection.read_only
        self._local = [not isinstance(example, Value) for example in examples]
        self._renewing = threading.Lock()
        self._trace = self._traced(function, examples)
        # Only a name that is followed can call for another trace.
        self._function = function if self._trace.bindings else None

    def __call__(self, *arguments: Operand) -> Any:
        """Returns what the function did: remote values, or with `fetch` NumPy's and SciPy's."""
        self._check_unscoped()
        if len(arguments) != len(self._local):
            raise TypeError(f"expected {len(self._local)} arguments, not {len(arguments)}")
        pairs = zip(arguments, self._trace.inputs, strict=True)
        converted = [self._converted(index, *pair) for index, pair in enumerate(pairs)]
        return self._call(converted) if self._client._eager else self._call_async(converted)

    def __repr__(self) -> str:
        arguments, results = len(self._local), len(self._trace.places)
        return f"<sparsed.Prepared of {arguments} arguments, {results} results>"

    def _call(self, arguments: Sequence[Value]) -> Any:
        executor = self._client._executor
        for attempt in itertools.count(1):
            request, trace = executor.new_request(), self._trace
            try:
                fields = trace.encode(arguments, request)
                return self._results(trace, executor.execute(request, fields))
            except (errors.NotFoundError, errors.NameReboundError) as error:
                if not self._renew(trace, arguments, error, attempt):
                    raise

    async def _call_async(self, arguments: Sequence[Value]) -> Any:
        executor = self._client._executor
        for attempt in itertools.count(1):
            request, trace = executor.new_request(), self._trace
            now = [_named.current(argument) for argument in arguments]
            await executor.compute([argument._slot for argument in now])
            try:
                fields = trace.encode(now, request)
                return self._results(trace, await executor.execute_async(request, fields))
            except (errors.NotFoundError, errors.NameReboundError) as error:
                if not await in_thread(self._renew, trace, now, error, attempt):
                    raise

    def _check_unscoped(self) -> None:
        if open_scopes(self._client):
            raise RuntimeError("a prepared batch is a request of its own, not part of another")

    def _converted(self, index: int, argument: Operand, variable: Slot) -> Any:
        """The argument as a value of its example's type."""
        client, dtype = self._client, variable.type.dtype
        given = client._check_assignable(
            argument, variable, f"argument {index}", "prepare with an example"
        )
        if isinstance(given, Value):
            return given if given.dtype == dtype else client.cast(given, dtype)
        if isinstance(given, HostObject) and client._casts_on_server(given, dtype):
            return client.cast(client._wrap(client._slot_of(given)), dtype)
        return client._wrap(client._slot_of(given, dtype))

    def _traced(self, function: Function, examples: Sequence[Operand]) -> Trace:
        def attempt() -> Trace:
            slots = [self._client._promote(example)[0] for example in examples]
            return Trace(self._client, function, slots, self._local, self._keeps).installed(slots)

        for _ in range(_binding.MAX_ATTEMPTS - 1):
            with contextlib.suppress(errors.NameReboundError):
                return attempt()
        return attempt()

    def _renew(
        self, failed: Trace, arguments: Sequence[Value], error: errors.SparsedError, attempts: int
    ) -> bool:
        """Replaces a trace that is lost or outdated. Returns whether to make the call again."""
        lost = isinstance(error, errors.PreparedNotFoundError)
        outdated = isinstance(error, errors.NameReboundError)
        if not (lost or outdated) or attempts == _binding.MAX_ATTEMPTS:
            failed.constants.advise(error)
            return False
        with self._renewing, contextlib.suppress(errors.NameReboundError):
            if self._trace is not failed:  # Another thread has replaced it.
                return True
            if lost:
                self._trace = failed.installed([argument._slot for argument in arguments])
            elif self._function is not None:
                self._trace = self._traced(self._function, arguments)
        return True

    def _results(self, trace: Trace, response: service_pb2.ExecuteResponse) -> Any:
        self.ran_as_graph = response.ran_as_graph
        steps = {result.index: result for result in response.steps}
        outputs = [steps[step].outputs[index] for step, index in trace.places]
        results = list(map(self._result, outputs, trace.factors))
        warn_of_failures(response)
        return results[0] if trace.single else tuple(results)

    def _result(self, output: batch_pb2.OutputResult, factor: Factor | None) -> Any:
        if self._keeps:
            slot = Slot.of(Type.of(output.object), factor)
            slot.info, slot.owner = output.object, self._client._connection
            return self._client._wrap(slot)
        host = HostObject.of(output.contents)
        if self._fetch:
            return host.copy().to_user()
        slot = Slot.of(host.type, factor)
        slot.host = host
        return self._client._wrap(slot)
