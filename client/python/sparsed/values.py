"""What all values on the server share, and dense arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparsed import _dtypes, _host, errors
from sparsed._graph import Slot
from sparsed._host import UNKNOWN, HostObject, Type
from sparsed.v1 import data_pb2

if TYPE_CHECKING:
    from sparsed._operations import Operations
    from sparsed.client import Client

# A Value; an array or sparse matrix of NumPy, SciPy, torch or CuPy; a list; or a number.
Operand: TypeAlias = Any

# NumPy's functions that `map` has, under another name or the same.
_UFUNCS = {"negative": "negate", "absolute": "abs", "rint": "round", "isfinite": "is_finite"}
_UFUNCS |= {"arctan2": "atan2"} | {
    name: name
    for names in (
        "sign floor ceil sqrt exp log sin cos tanh add subtract multiply divide power minimum",
        "maximum equal not_equal less less_equal greater greater_equal",
    )
    for name in names.split()
}


class Value:
    """An object never changes. One without a name is freed when the last reference to it goes."""

    # Makes SciPy's matrices leave mixed operations to us.
    __array_priority__ = 100.0

    def __init__(self, client: Operations, slot: Slot) -> None:
        self._client = client
        self._slot = slot

    @property
    def _type(self) -> Type:
        return self._slot.type

    @property
    def shape(self) -> tuple[int, ...]:
        """In a batch, an extent that depends on data is -1."""
        return self._type.shape

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._type.dtype

    @property
    def handle(self) -> str:
        return self._info().handle

    @property
    def name(self) -> str | None:
        """As this client last knew it."""
        info = self._slot.info
        return (self._slot.name if info is None else info.name) or None

    @property
    def version(self) -> str | None:
        """What the copies of one put through a cluster share, as this client last knew it."""
        info = self._slot.info
        return None if info is None else info.version or None

    def info(self) -> data_pb2.ObjectInfo:
        """Asks the server for its memory, layout, bytes_per_entry and so on."""
        found: Value = self._blocking("find").find(self.handle)
        return found._info()

    def rename(self, name: str | None) -> Self:
        """Binds a name, and deletes any object that had it. A named object outlives this client.

        Inside a batch, the names of its results appear together when it has run.
        """
        slot = self._slot
        if slot.step is not None and slot.scope is not None and slot.scope.open:
            slot.name = name or ""
            slot.scope.held.append(self)
        else:
            self._blocking("rename").rename(self, name)
        return self

    def update(
        self, *, name: str | None = None, persist: bool | None = None, pin: bool | None = None
    ) -> Self:
        """Names it, makes it persistent or pins it. See `Client.update`."""
        self._blocking("update").update(self, name=name, persist=persist, pin=pin)
        return self

    def delete(self) -> None:
        self._blocking("delete").delete(self)

    def astype(self, dtype: object) -> Self:
        return self._client.cast(self, dtype)

    def __await__(self) -> Generator[Any, None, Self]:
        """With the asyncio client, computes it."""
        client: Any = self._client
        if client._eager:
            raise TypeError("only the values of a client from sparsed.aio are awaited")
        yield from client._compute(self).__await__()
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    def __repr__(self) -> str:
        type = self._type
        extents = "x".join("?" if n == UNKNOWN else str(n) for n in type.shape) or "scalar"
        parts = [f"{_dtypes.NAMES[type.dtype]} {extents}"]
        if type.block_size:
            count = "" if type.entries == UNKNOWN else f"{type.entries // type.block_size**2:,} "
            parts.append(f"{count}blocks of {type.block_size}")
        elif type.kind == "sparse" and type.entries != UNKNOWN:
            parts.append(f"{type.entries:,} entries")
        return f"<sparsed.{self._describe(', '.join(parts))}>"

    def _describe(self, contents: str) -> str:
        slot = self._slot
        title = type(self).__name__ + (f" {self.name!r}" if self.name else "")
        if slot.info is None:
            state = "not computed yet" if slot.host is None else "in this process"
            return f"{title} {contents}, {state}"
        if slot.host is not None and not self.shape:
            contents += f" {slot.host.to_user()}"
        layout = f", {slot.info.layout}" if slot.info.layout else ""
        where = self._client._connection.address
        return f"{title} {contents}{layout}, {slot.info.bytes:,} bytes at {where}"

    def _info(self) -> data_pb2.ObjectInfo:
        if self._slot.info is None and self._slot.host and self._client._connection.read_only:
            raise errors.PermissionDeniedError(
                "this value is not on the server: a token of the role read cannot keep results"
            )
        if self._slot.info is None and self._slot.host:
            raise RuntimeError("this value is in this process, and on no server: put it first")
        if self._slot.info is None:
            raise RuntimeError(
                "this value has not been computed: its batch is still open or has failed, it is "
                "local to a loop, or it has not been awaited"
            )
        return self._slot.info

    def _blocking(self, method: str) -> Client:
        if not self._client._eager:
            raise TypeError(f"this would block the event loop: use `await gpu.{method}(...)`")
        client: Any = self._client
        return client  # type: ignore[no-any-return]

    def _read(self) -> HostObject:
        if self._slot.host is not None:
            return self._slot.host.copy()
        return self._blocking("get")._transfers.download(self.handle, self._type)

    def _operand(self, given: Operand) -> Value:
        """Data from this process as a value, so that its kind and shape can be seen."""
        if isinstance(given, Value):
            self._client._check_here(given)
            return given
        value: Value = self._client._wrap(self._client._alike(given, dtype=self.dtype)[0])
        return value


def _mapped(function: str, reflected: bool = False) -> Callable[[Array, Operand], Array]:
    def apply(self: Array, other: Operand) -> Array:
        sparse = isinstance(other, Value) and not isinstance(other, Array)
        if sparse or other is None or isinstance(other, str):
            return NotImplemented  # type: ignore[no-any-return]
        return self._client.map(function, *((other, self) if reflected else (self, other)))

    return apply


class Array(Value):
    """A dense scalar, vector, matrix or batch of matrices. Comparisons give 1 or 0."""

    @property
    def size(self) -> int:
        return UNKNOWN if UNKNOWN in self.shape else math.prod(self.shape)

    @property
    def T(self) -> Array:
        if self.ndim > 2:
            raise ValueError("use .mT to transpose each matrix of a batch")
        return self if self.ndim < 2 else self.mT

    @property
    def mT(self) -> Array:
        return self._client.transpose(self)

    def numpy(self) -> NDArray[Any]:
        """A copy in this process. bf16 comes as float32."""
        array: NDArray[Any] = self._read().to_user()
        return array

    def torch(self, device: Any = None) -> Any:
        """A copy as a tensor."""
        import torch

        values = self._read().arrays["values"].reshape(self.shape)
        if self.dtype == _dtypes.bfloat16:
            return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16).to(device)
        return torch.from_numpy(values).to(device)

    def cupy(self) -> Any:
        """A copy on CuPy's current device."""
        import cupy

        return cupy.asarray(self.numpy())

    def item(self) -> Any:
        return self.numpy().item()

    def reshape(self, shape: int | Sequence[int], *more: int) -> Array:
        extents: Any = (shape, *more) if more else shape
        return self._client.reshape(self, extents)

    def sum(self, axis: int | None = None, out: None = None) -> Array:
        """`out` is there for np.sum, which passes it."""
        if out is not None:
            raise TypeError("the sum stays on the server, so it cannot go to `out`")
        return self._client.sum(self, axis)

    def norm(self, kind: Literal["l1", "l2", "max"] = "l2") -> Array:
        return self._client.norm(self, kind)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a remote array cannot be read without a copy")
        # As ones and zeros, a mask would pick rows 1 and 0 of a NumPy array.
        return np.asarray(self.numpy(), bool if dtype is None and self._slot.boolean else dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """np.sqrt(x) and the like run on the server. Any other works on a copy from it."""
        if method == "__call__" and not options:
            if ufunc is np.matmul:
                return self._operand(operands[0]) @ operands[1]
            if ufunc.__name__ in _UFUNCS:
                return self._client.map(_UFUNCS[ufunc.__name__], *operands)
        if any(isinstance(out, Value) for out in options.get("out", ())):
            raise TypeError("a remote array never changes, so it cannot be `out`")
        copies = [x.numpy() if isinstance(x, Array) else x for x in operands]
        return getattr(ufunc, method)(*copies, **options)

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.numpy())

    def __getitem__(self, index: Operand) -> Array:
        """Takes an integer, a slice or an array of integers, along the first axis."""
        if isinstance(index, slice):
            index = np.arange(*index.indices(len(self)))
        elif not isinstance(index, Value):
            several_axes = isinstance(index, tuple)
            index = None if several_axes else _host.view_of(index).arrays["values"]
            if index is None or (index.size and index.dtype.kind not in "iu"):
                raise TypeError("an index is an integer, a slice or integers, for the first axis")
            index = np.where(index < 0, index.astype(np.int64) + len(self), index).astype(np.int64)
        return self._client.gather(self, index)

    def __matmul__(self, other: Operand) -> Array:
        client, right = self._client, self._operand(other)
        with_vector = 1 in (self.ndim, right.ndim)
        if not isinstance(right, Array):
            return right.__rmatmul__(self)  # type: ignore[attr-defined, no-any-return]
        if self.ndim == right.ndim == 1:
            return client.dot(self, right)
        if not with_vector:
            return client.matmul(self, right)
        if self.ndim == 1:
            product = client.matmul(client.reshape(self, (1, -1)), right)
            return product.reshape(product.shape[:-2] + product.shape[-1:])
        product = client.matmul(self, client.reshape(right, (-1, 1)))
        return product.reshape(product.shape[:-1])

    def __rmatmul__(self, other: Operand) -> Any:
        left: Any = self._operand(other)
        return left @ self

    def __neg__(self) -> Array:
        return self._client.map("negate", self)

    def __abs__(self) -> Array:
        return self._client.map("abs", self)

    __add__, __radd__ = _mapped("add"), _mapped("add", True)
    __sub__, __rsub__ = _mapped("subtract"), _mapped("subtract", True)
    __mul__, __rmul__ = _mapped("multiply"), _mapped("multiply", True)
    __truediv__, __rtruediv__ = _mapped("divide"), _mapped("divide", True)
    __pow__, __rpow__ = _mapped("power"), _mapped("power", True)
    __lt__, __le__ = _mapped("less"), _mapped("less_equal")
    __gt__, __ge__ = _mapped("greater"), _mapped("greater_equal")
    __eq__, __ne__ = _mapped("equal"), _mapped("not_equal")  # type: ignore[assignment]
