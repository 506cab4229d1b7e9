"""Values that follow a name: each use stands for the object that has the name then."""

from __future__ import annotations

import asyncio
import functools
import inspect
import time
from collections.abc import Callable, Generator
from typing import Any, Self

import numpy as np

from sparsed import _binding, _retry, errors
from sparsed._cancellation import in_thread
from sparsed._graph import Slot, open_scopes
from sparsed._host import Type
from sparsed._operations import Operations
from sparsed._protocols import ValueClient
from sparsed.array import Array
from sparsed.matrix import Matrix, Transposed
from sparsed.v1 import data_pb2
from sparsed.values import Value

# Operators cannot be awaited, so their look-ups block the event loop. They wait this long for the
# server, and then use the type that the name last had. The request checks that type again.
_SECONDS_ON_EVENT_LOOP = 0.01
# After a look-up has gone unanswered, none blocks the loop for this long.
_SECONDS_WITHOUT_LOOK_UPS = 1.0
# A name that has never been looked up or awaited has no type to fall back on.
_SECONDS_FOR_FIRST_USE = 0.5
_NO_ANSWER = errors.UnavailableError, errors.DeadlineExceededError
# Methods that concern the Python object itself, or return a view that must keep following the name.
_NOT_FORWARDED = {"__copy__", "__deepcopy__", "__getattr__", "__hash__", "__reduce__"}
_NOT_FORWARDED_OF_MATRIX = {"__array__", "adjoint", "operator", "transpose"}


def _on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Named(Value):
    """Changes its class to an Array or a Matrix, to match the object that it last found."""

    def __init__(
        self,
        client: ValueClient[Array, Matrix],
        last: data_pb2.ObjectInfo,
        transposed: bool = False,
    ) -> None:
        self._client = client
        self._name = last.name
        self._transposed = transposed
        self._adopt(last)

    @property
    def name(self) -> str | None:
        return None if self._transposed else self._name

    @property
    def T(self) -> Any:
        if self.ndim > 2:
            raise ValueError("use .mT to transpose each matrix of a batch")
        return self.mT

    @property
    def mT(self) -> Any:
        return Named(self._client, self._last, not self._transposed)

    def rename(self, name: str | None, **options: Any) -> Any:
        return self._fixed().rename(name, **options)

    def update(self, **changes: Any) -> Any:
        return self._fixed().update(**changes)

    def __await__(self) -> Generator[Any, None, Self]:
        if self._client._eager:
            raise TypeError("only the values of a client from sparsed.aio are awaited")
        self._adopt((yield from in_thread(self._look_up).__await__()))
        return self

    def __getattr__(self, attribute: str) -> Any:
        """Finds a method of the other kind, if the name has changed between dense and sparse."""
        if not attribute.startswith("_") and (
            hasattr(Array, attribute) or hasattr(Matrix, attribute)
        ):
            self._bind()
        return object.__getattribute__(self, attribute)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        def apply() -> Any:
            now = [current(operand) for operand in operands]
            if ufunc is np.matmul and isinstance(now[-1], Matrix):
                return now[0] @ now[-1]
            return getattr(ufunc, method)(*now, **options)

        if any(isinstance(out, Value) for out in options.get("out", ())):
            raise TypeError("a remote array never changes, so it cannot be `out`")
        return _binding.as_one_operation(apply)

    def __array_function__(self, *call: Any) -> Any:
        inherited: Any = super()
        return _binding.as_one_operation(lambda: inherited.__array_function__(*call))

    def __repr__(self) -> str:
        kind = "Array" if isinstance(self, Array) else "Matrix"
        what = "the transpose of " if self._transposed else ""
        return f"<sparsed.{kind} that follows {what}{self._name!r} at {self._client.address}>"

    @property
    def _slot(self) -> Slot:  # type: ignore[override]
        return self._now()._slot

    @property
    def _type(self) -> Type:
        type = self._bind().type
        if not self._transposed:
            return type
        return type._replace(shape=type.shape[:-2] + type.shape[:-3:-1])

    def _through(self, client: ValueClient[Array, Matrix]) -> Named:
        return Named(client, self._last, self._transposed)

    def _now(self) -> Value:
        """An ordinary value, for steps to be recorded with."""
        value: Value = self._client._wrap(self._bind())
        if not self._transposed or value.ndim < 2:
            return value
        return value.T if isinstance(value, Matrix) else self._client.transpose(value)

    def _fixed(self) -> Any:
        """The object that has the name now, as `find` would give it."""
        if self._transposed:
            return self._now()
        return self._client._wrap(Slot.resident(self._bind().info, None))

    def _bind(self) -> _binding.Binding:
        binding = _binding.bind(self._client, self._name, self._client._eager, self._look_up)
        self._adopt(binding.info)
        return binding

    def _look_up(self) -> data_pb2.ObjectInfo:
        connection = self._client._connection
        if self._client._eager or not _on_event_loop():
            return _binding.look_up(connection, self._name)
        if self._name not in connection.followed:
            rule = _retry.ONCE_IF_SERVER_IS_UP
            return _binding.look_up(connection, self._name, _SECONDS_FOR_FIRST_USE, rule)
        self._refresh_briefly()
        return connection.followed[self._name]

    def _refresh_briefly(self) -> None:
        """Updates `Connection.followed`, if the server answers at once."""
        connection = self._client._connection
        if time.monotonic() < connection.slow_until:
            return
        try:
            rule = _retry.ONCE_IF_SERVER_IS_UP
            _binding.look_up(connection, self._name, _SECONDS_ON_EVENT_LOOP, rule)
        except _NO_ANSWER:
            connection.slow_until = time.monotonic() + _SECONDS_WITHOUT_LOOK_UPS

    def _adopt(self, info: data_pb2.ObjectInfo) -> None:
        self._last = info
        if info.kind == data_pb2.OBJECT_KIND_DENSE:
            self.__class__ = _NamedArray
        else:
            self.__class__ = _NamedTransposed if self._transposed else _NamedMatrix


class _NamedArray(Named, Array):
    pass


class _NamedMatrix(Named, Matrix):
    __array_ufunc__ = None  # type: ignore[assignment]

    @property
    def nnz(self) -> int:
        binding = self._bind()
        return binding.type.entries if open_scopes(self._client) else binding.info.entries


class _NamedTransposed(_NamedMatrix, Transposed):
    pass


def current(operand: Any) -> Any:
    """What an operand stands for now."""
    return operand._now() if isinstance(operand, Named) else operand


def fixed(target: Any) -> Any:
    """The one object that a change to `target` is about."""
    return target._fixed() if isinstance(target, Named) else target


class NamedOps(Operations):
    """Operations whose operands may follow names."""

    def named(self, name: str) -> Any:
        """An Array or Matrix that stands, in each request, for the object with this name then.

        That may be of any type and shape. The name must be bound now.
        """
        value = Named(self, data_pb2.ObjectInfo(name=name))
        if self._eager or not _on_event_loop():
            value._adopt(value._look_up())
        else:  # If the server is slow, awaiting the value waits for it.
            value._refresh_briefly()
            value._adopt(self._connection.followed.get(name, value._last))
        return value

    def _check_here(self, value: Value) -> None:
        if isinstance(value, Named):
            value._bind()  # The caller goes on to ask for its class.
        super()._check_here(value)


def _following(method: Callable[..., Any], name: str, on_value: bool) -> Callable[..., Any]:
    """Wraps a method so that its named operands are resolved once, and again after a rebinding."""

    @functools.wraps(method)
    def follow(self: Any, *arguments: Any, **options: Any) -> Any:
        def apply() -> Any:
            now = current(self)
            function = getattr(now, name) if on_value else method.__get__(self)
            result = function(
                *map(current, arguments), **{key: current(x) for key, x in options.items()}
            )
            return self if result is now else result

        return _binding.as_one_operation(apply)

    return follow


def _methods_of(kind: type) -> dict[str, Callable[..., Any]]:
    """The public methods and operators that this package has given it."""
    members = {name: inspect.getattr_static(kind, name) for name in dir(kind)}
    return {
        name: member
        for name, member in members.items()
        if inspect.isfunction(member)
        and member.__module__.startswith("sparsed.")
        and (not name.startswith("_") or name.endswith("__") or name == "_read")
    }


def _forward_methods() -> None:
    for name, method in _methods_of(Operations).items():
        if not name.startswith("_"):
            setattr(NamedOps, name, _following(method, name, on_value=False))
    for named, kind in (_NamedArray, Array), (_NamedMatrix, Matrix):
        kept = {
            *vars(Named),
            *_NOT_FORWARDED,
            *(_NOT_FORWARDED_OF_MATRIX if kind is Matrix else ()),
        }
        for name, method in _methods_of(kind).items():
            if name not in kept:
                setattr(named, name, _following(method, name, on_value=True))


_forward_methods()
