"""Turns steps into a request, and its reply into their outputs."""

import os
import sys
import warnings
from contextvars import ContextVar
from typing import Any

from sparsed import _binding, errors
from sparsed._connection import Connection
from sparsed._graph import Slot, Step
from sparsed._host import UNKNOWN, Type
from sparsed._routes import Routes
from sparsed._rpc import RESOURCE_ERRORS
from sparsed._transfer import Transfers
from sparsed.errors import NumericalWarning
from sparsed.v1 import batch_pb2, operations_pb2, service_pb2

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
    """One request under construction."""

    def __init__(self, connection: Connection, transfers: Transfers, lasting: bool) -> None:
        """A `lasting` one may be sent again much later, so it uses regions only if it has to."""
        self._connection = connection
        self.routes = Routes(connection, transfers, shares=not lasting)
        self._steps: list[Step] = []
        self._outputs: list[list[Slot]] = []
        self._messages: dict[Step, dict[str, Any]] = {}
        self._ids: dict[Step, int] = {}
        self._reuploads = 0
        self._operands: list[Slot] = []
        # The operands that follow names, and their fields.
        self._bindings: dict[_binding.Binding, dict[str, Any]] = {}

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
        return self.routes.operand(slot.host)

    @property
    def is_complete(self) -> bool:
        return not (self.routes.needs_placing or self._bindings)

    def complete(self) -> None:
        """Moves the large operands, and looks up the followed names."""
        self._reuploads = 0
        if self.routes.needs_placing:
            self.routes.place()
        if not all(binding.fresh for binding in self._bindings):
            self._look_up_names()

    def repair(self, error: errors.SparsedError) -> bool:
        """Replaces what the server has lost, or does without regions if it is short of memory.

        Returns whether the request is worth sending again.
        """
        if isinstance(error, RESOURCE_ERRORS):
            return self.routes.do_without_regions()
        if (
            self.routes.session
            and self._reuploads < _MAX_REUPLOADS
            and self._connection.has_lost(self.routes.session)
        ):
            self._reuploads += 1
            self.routes.place()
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

    def encode_steps(self, steps: list[Step], prefetch: bool) -> list[dict[str, Any]]:
        """Encodes the steps, and lists the outputs that a user still holds."""
        self._steps = steps
        messages = [self.encode(step) for step in steps]
        for step, message in zip(steps, messages, strict=True):
            values = [value for ref in step.outputs if (value := ref()) is not None]
            slots = [value._slot for value in values if value._slot.step is step]
            self._outputs.append(slots)
            # The reply sums up the further outputs of a step that has an outcome.
            message["outputs"] = [
                self.routes.output(slot, prefetch and not (step.outcome and slot.output))
                for slot in slots
            ]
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

    def _fill(self, slot: Slot, output: batch_pb2.OutputResult) -> None:
        is_object = output.HasField("object")
        if slot.step is None:  # Another task has run the same step meanwhile.
            if is_object:
                self._connection.drop(output.object)
            return
        slot.step = slot.scope = None
        if is_object:
            slot.info, slot.owner = output.object, self._connection
            if slot.type.kind != "dense" or UNKNOWN in slot.type.shape:
                slot.type = Type.of(output.object)
        if output.HasField("contents"):
            self.routes.receive(slot, output.contents)
