"""What a followed name is bound to, from the recording of a step until its request is sent.

Steps depend on the kinds, types and shapes of their operands. So a name is looked up before a step
is recorded, and the request carries the handle of an object that has just that type.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

from sparsed import _dtypes, _retry, errors
from sparsed import _rpc as rpc
from sparsed._connection import Connection
from sparsed._graph import Scope, Slot, open_scopes
from sparsed._host import UNKNOWN, Type
from sparsed.v1 import data_pb2, service_pb2

R = TypeVar("R")

# Each attempt after the first means that another client has changed the name's type again.
MAX_ATTEMPTS = 100


class Binding(Slot):
    """The object that had a name when it was looked up. Any of its type can take its place."""

    info: data_pb2.ObjectInfo
    # Whether it was looked up for the request that is being made.
    fresh = False
    # Whether the server has said that the object is gone.
    stale = False
    # The batch or loop whose steps are recorded with it.
    recorded_in: weakref.ref[Scope] | None = None

    def __init__(self, info: data_pb2.ObjectInfo, deferred: bool) -> None:
        """Deferred steps must not depend on the number of entries, which a rebinding may change."""
        type = Type.of(info)
        super().__init__(type._replace(entries=UNKNOWN) if deferred else type)
        self.info = info

    @property
    def in_open_scope(self) -> bool:
        scope = None if self.recorded_in is None else self.recorded_in()
        return scope is not None and scope.open

    def check(self, info: data_pb2.ObjectInfo) -> None:
        """Raises unless the steps that were recorded with this hold for that object too."""
        found = Binding(info, deferred=self.type.entries == UNKNOWN)
        if (was := self._describe()) != (now := found._describe()):
            raise errors.NameReboundError(
                f"{info.name!r} was bound anew before the operations on it ran, which were "
                f"recorded for another type ({was}; now {now}). Nothing has run: repeat them"
            )

    def _describe(self) -> str:
        """All that recording a step may depend on."""
        type = self.type
        parts = [f"{type.kind} {_dtypes.NAMES[type.dtype]} of shape {type.shape}"]
        if type.entries != UNKNOWN:
            parts.append(f"{type.entries} entries")
        if type.block_size:
            parts.append(f"blocks of {type.block_size}")
        if type.kind != "dense" and not self.has_upload_order:
            parts.append("computed")
        if self.factor is not None:
            parts.append(str(self.factor))
        return ", ".join(parts)


Bindings: TypeAlias = dict[tuple[object, str], Binding]

# A name has one binding throughout a batch, or else throughout one operation.
_of_scopes: weakref.WeakKeyDictionary[Scope, Bindings] = weakref.WeakKeyDictionary()
_of_operation: ContextVar[Bindings | None] = ContextVar("bindings", default=None)


def look_up(
    connection: Connection,
    name: str,
    timeout: float | None = None,
    rule: _retry.Rule = _retry.REPEAT,
) -> data_pb2.ObjectInfo:
    request = service_pb2.GetObjectRequest(object={"name": name})
    info = connection.call(rpc.GET_OBJECT, request, timeout, rule=rule).object
    connection.followed[name] = info
    return info


def bind(
    client: object, name: str, eager: bool, find: Callable[[], data_pb2.ObjectInfo]
) -> Binding:
    """Calls `find` unless this batch or operation has done so."""
    key, scopes = (client, name), open_scopes(client)
    operation = _of_operation.get()
    tables = [] if operation is None else [operation]
    if scopes:
        tables.append(_of_scopes.setdefault(scopes[-1], {}))
    binding = next((table[key] for table in tables if key in table), None)
    if binding is None:
        binding = Binding(find(), deferred=bool(scopes) or not eager)
        binding.fresh = eager and not scopes and operation is not None
        binding.recorded_in = weakref.ref(scopes[-1]) if scopes else None
    for table in tables:
        table[key] = binding
    if binding.stale:
        binding.check(info := find())
        binding.info, binding.stale = info, False
    return binding


def made_in(scope: Scope) -> Iterable[Binding]:
    return _of_scopes.pop(scope, {}).values()


def as_one_operation(function: Callable[[], R]) -> R:
    """Calls `function`, and again if a name that it follows is bound anew meanwhile."""
    if _of_operation.get() is not None:
        return function()
    attempts = 0
    while True:
        attempts += 1
        bindings: Bindings = {}
        token = _of_operation.set(bindings)
        try:
            return function()
        except errors.ObjectNotFoundError as error:
            gone = [b for b in bindings.values() if errors.is_about(error, b.info.handle)]
            if not gone or attempts == MAX_ATTEMPTS:
                raise
            for binding in gone:
                binding.stale = True
        except errors.NameReboundError:
            # The earlier steps of an open batch were recorded for the old type, and stay so.
            final = any(binding.in_open_scope for binding in bindings.values())
            if not bindings or final or attempts == MAX_ATTEMPTS:
                raise
        finally:
            _of_operation.reset(token)
            for binding in bindings.values():
                binding.fresh = False
