"""Turns steps into a request, and its reply into their outputs."""

import os
import sys
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np

from sparsed import _binding, _retry, errors
from sparsed._arenas import Arena
from sparsed._connection import Connection
from sparsed._graph import Slot, Step
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed._region import Region
from sparsed._transfer import Transfers
from sparsed.errors import NumericalWarning
from sparsed.v1 import batch_pb2, operations_pb2, service_pb2

# Anything larger is quicker in chunks than inside a request or a reply.
_MAX_INLINE = 2 << 20
# How often the operands of one request are uploaded again after the server has lost them.
_MAX_REUPLOADS = 3
_FOLDER = os.path.dirname(__file__)

# Set by a caller that reports numerical failures itself.
quiet: ContextVar[bool] = ContextVar("quiet", default=False)


def warn_of_failures(response: service_pb2.ExecuteResponse) -> None:
    for result in response.steps:
        if result.failure:
            frame, level = sys._getframe(), 1
            while frame.f_back is not None and frame.f_code.co_filename.startswith(_FOLDER):
                frame, level = frame.f_back, level + 1
            warnings.warn(result.failure, NumericalWarning, stacklevel=level)


def execute_message(fields: dict[str, Any], session: str) -> service_pb2.ExecuteRequest:
    fields = fields.copy()
    inputs = fields.pop("inputs", {})
    message = service_pb2.ExecuteRequest(session=session, **fields)
    for variable, operand in inputs.items():
        message.inputs[variable].CopyFrom(operations_pb2.Operand(**operand))
    return message


class Request:
    """One request under construction. It keeps its operands on the server while it lives.

    Large operands, and results, become objects. For a token that may make none, they go in the
    request and the reply, or through regions if they are too large for those.
    """

    def __init__(self, connection: Connection, transfers: Transfers) -> None:
        self._connection = connection
        self._transfers = transfers
        limit = connection.server.limits.message_bytes
        room = limit // 16 * 15 if connection.read_only else limit // 2
        self._request_room = self._reply_room = room
        self._max_inline = room if connection.read_only else _MAX_INLINE
        self._large_outputs: list[tuple[Slot, dict[str, Any]]] = []
        self._regions: dict[Slot | int, Region] = {}
        # UNDER_ID once an output goes anywhere but into the reply.
        self.rule = _retry.REPEAT
        self._steps: list[Step] = []
        self._outputs: list[list[Slot]] = []
        self._messages: dict[Step, dict[str, Any]] = {}
        self._ids: dict[Step, int] = {}
        self._uploads: list[tuple[HostObject, dict[str, Any]]] = []
        self._uploaded: list[Slot] = []
        # The session that owns those objects, and the regions.
        self._session = ""
        self._reuploads = 0
        self._operands: list[Slot] = []
        # The operands that follow names, and their fields.
        self._bindings: dict[_binding.Binding, dict[str, Any]] = {}
        # The size of the outputs that become objects, and the arena that will own them, if any.
        self.kept_bytes = 0
        self.arena: Arena | None = None

    def operand(self, slot: Slot) -> dict[str, Any]:
        """The fields of an Operand. Those of large data are filled in by `complete`."""
        if isinstance(slot, _binding.Binding):
            return self._bindings.setdefault(slot, {"handle": slot.info.handle})
        if slot.info is not None:
            self._operands.append(slot)
            return {"handle": slot.info.handle}
        if slot.step is not None:
            name = self._messages[slot.step]["id"] = self._id(slot.step)
            return {"step": name, "output": slot.output}
        if slot.host is None:
            return {"variable": slot.variable}
        if (size := slot.host.nbytes) <= min(self._max_inline, self._request_room):
            self._request_room -= size
            return slot.host.message(with_elements=True)
        self._uploads.append((slot.host, {}))
        return self._uploads[-1][1]

    @property
    def is_complete(self) -> bool:
        return not (self._uploads or self._large_outputs or self._bindings)

    def complete(self) -> None:
        """Uploads the large operands, and looks up the followed names."""
        self._reuploads = 0
        if self._uploads or self._large_outputs:
            self._upload()
        if not all(binding.fresh for binding in self._bindings):
            self._look_up_names()

    def repair(self, error: errors.NotFoundError) -> bool:
        """Replaces what the server has lost. Returns whether the request is worth sending again."""
        if (
            self._session
            and self._reuploads < _MAX_REUPLOADS
            and self._connection.has_lost(self._session)
        ):
            self._reuploads += 1
            self._upload()
            self._look_up_names()
            return True
        if any(errors.is_about(error, fields["handle"]) for fields in self._bindings.values()):
            return self._look_up_names()
        self.advise(error)
        return False

    def advise(self, error: errors.SparsedError) -> None:
        for slot in self._operands:
            if slot.info is not None:
                errors.advise_following(error, slot.info.handle, slot.info.name)

    def bindings_as_variables(self) -> dict[str, _binding.Binding]:
        """Makes inputs of the followed names among the operands, for a batch that is prepared."""
        variables = {}
        for index, (binding, fields) in enumerate(self._bindings.items()):
            del fields["handle"]
            fields["variable"] = f"n{index}"
            variables[fields["variable"]] = binding
        self._bindings = {}
        return variables

    def encode(self, step: Step) -> dict[str, Any]:
        """The fields of a Step without outputs."""
        message: dict[str, Any] = {step.operation: self._field(step.fields)}
        if step.require_success:
            message["require_success"] = True
        self._messages[step] = message
        return message

    def encode_steps(self, steps: list[Step]) -> list[dict[str, Any]]:
        """Encodes the steps, and lists the outputs that a user still holds."""
        self._steps = steps
        messages = []
        for step in steps:
            values = [value for ref in step.outputs if (value := ref()) is not None]
            slots = [value._slot for value in values if value._slot.step is step]
            self._outputs.append(slots)
            messages.append(self.encode(step))
            messages[-1]["outputs"] = [self._output(slot) for slot in slots]
        return messages

    def read_response(self, response: service_pb2.ExecuteResponse) -> None:
        failed = False
        for result in response.steps:
            failed |= bool(result.failure)
            if (outcome := self._steps[result.index].outcome) is not None:
                outcome.result = result
            for slot, output in zip(self._outputs[result.index], result.outputs, strict=True):
                self._fill(slot, output)
        if failed and not quiet.get():
            warn_of_failures(response)

    def share_results(self) -> None:
        """A request id delivers the same objects again, and they stay while any copy is held."""
        for slots in self._outputs:
            for slot in slots:
                if slot.info is not None:
                    first = self._connection.repeatable.setdefault(slot.info.handle, slot)
                    if first is not slot:
                        slot.first, slot.owner = first, None

    def _upload(self) -> None:
        self._session = self._connection.session()
        self._uploaded, self._regions = [], {}
        for slot, output in self._large_outputs:
            output["region"], output["encoding"] = None, batch_pb2.ENCODING_BYTES
            if (region := self._transfers.region(size := slot.type.dense_bytes)) is not None:
                self._regions[slot], self.rule = region, _retry.UNDER_ID
                output["region"], output["encoding"] = region.slice(0, size), None
        for host, operand in self._uploads:
            if self._connection.read_only:
                operand |= self._through_regions(host)
                continue
            info = self._transfers.upload(host)
            self._uploaded.append(Slot.resident(info, self._connection))
            operand["handle"] = info.handle

    def _look_up_names(self) -> bool:
        """Returns whether any of them has another object by now."""
        names = {binding.info.name for binding in self._bindings}
        found = {name: _binding.look_up(self._connection, name) for name in names}
        changed = False
        for binding, fields in self._bindings.items():
            binding.check(info := found[binding.info.name])
            changed |= fields["handle"] != info.handle
            fields["handle"] = info.handle
        return changed

    def _through_regions(self, host: HostObject) -> dict[str, Any]:
        operand = host.message(with_elements=False)
        (fields,) = operand.values()
        for field, array in host.arrays.items():
            if not array.size:
                continue
            if (region := self._transfers.region(array.nbytes)) is None:
                raise errors.PermissionDeniedError(
                    f"a token of the role read cannot upload, and {host.nbytes:,} bytes fit "
                    "neither in the request (--max-message-bytes) nor in a region (--shared-socket)"
                )
            region.memory[:] = array.reshape(-1).view(np.uint8)
            self._regions[len(self._regions)] = region
            fields[field]["region"] = region.slice(0, array.nbytes)
        return operand

    def _id(self, step: Step) -> str:
        """The same batch gets the same ids, or a retry under its request id would be refused."""
        return f"s{self._ids.setdefault(step, len(self._ids))}"

    def _field(self, field: Any) -> Any:
        if isinstance(field, Slot):
            return self.operand(field)
        if isinstance(field, dict):
            return {name: self._field(part) for name, part in field.items() if part is not None}
        if isinstance(field, list):
            return [self._field(part) for part in field]
        return self.encode(field) if isinstance(field, Step) else field

    def _output(self, slot: Slot) -> dict[str, Any]:
        if self._connection.read_only and not slot.name:
            fetched = {"output": slot.output, "encoding": batch_pb2.ENCODING_BYTES}
            if (size := slot.type.dense_bytes) > self._reply_room:
                self._large_outputs.append((slot, fetched))
            else:
                self._reply_room -= max(size, 0)
            return fetched
        output: dict[str, Any] = {"output": slot.output, "keep": True}
        if slot.name:
            output["name"], output["persist"] = slot.name, slot.persist
        wanted = slot.fetch or not slot.type.shape
        if wanted and 0 <= (size := slot.type.dense_bytes) <= min(_MAX_INLINE, self._reply_room):
            self._reply_room -= size
            output |= {"encoding": batch_pb2.ENCODING_BYTES, "keep": slot.keep}
        if output["keep"] or slot.name:
            self.rule = _retry.UNDER_ID
        if output["keep"] and self.kept_bytes != UNKNOWN:
            size = slot.type.dense_bytes
            self.kept_bytes = UNKNOWN if size == UNKNOWN else self.kept_bytes + size
        return output

    def _fill(self, slot: Slot, output: batch_pb2.OutputResult) -> None:
        if slot.step is None:  # Another task has run the same step meanwhile.
            if output.HasField("object"):
                self._connection.drop(output.object)
            return
        slot.step = slot.scope = None
        if output.HasField("contents"):
            slot.host = HostObject.of(output.contents)
            if slot in self._regions:
                slot.host.arrays["values"].view(np.uint8)[:] = self._regions[slot].memory
            if not output.HasField("object"):
                slot.type = slot.host.type._replace(entries=slot.host.arrays["values"].size)
        if output.HasField("object"):
            slot.info, slot.owner = output.object, self.arena or self._connection
            if slot.type.kind != "dense" or UNKNOWN in slot.type.shape:
                slot.type = Type.of(output.object)
