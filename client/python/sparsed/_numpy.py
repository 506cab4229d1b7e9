"""Sends an Array's operators and NumPy's functions to the server, or runs them on copies."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard, TypeVar

import numpy as np
from scipy.sparse.linalg import LinearOperator

from sparsed import _dtypes, _host, errors
from sparsed._dtypes import BOOL, NAMES, is_floating
from sparsed._graph import Slot, open_scopes
from sparsed._host import UNKNOWN, HostObject
from sparsed._promotion import NotOnServerError, is_weak, real_type, result_type
from sparsed._protocols import Operand
from sparsed.values import Value

V = TypeVar("V", bound=Value)

# NumPy's functions that `map` has, under another name or the same.
_MAPPED = {"negative": "negate", "absolute": "abs", "rint": "round", "isfinite": "is_finite"}
_MAPPED |= {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not"}
_MAPPED |= {"arctan2": "atan2"} | {
    name: name
    for names in (
        "sign floor ceil sqrt exp log sin cos tanh add subtract multiply divide power minimum",
        "maximum equal not_equal less less_equal greater greater_equal",
    )
    for name in names.split()
}
# These run in their operands' common type, so on copies too they can promote as in NumPy 2.
_ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "remainder", "divmod", "power"}
_ARITHMETIC |= {"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"}
_REDUCTIONS = {
    getattr(np, name): name for name in ("sum", "mean", "max", "min", "argmax", "argmin")
}
_REDUCTIONS |= {np.amax: "max", np.amin: "min"}


def _is_remote_array(given: object) -> TypeGuard[Value]:
    return isinstance(given, Value) and not isinstance(given, LinearOperator)


def binary(ufunc: Any, reflected: bool = False) -> Callable[[V, Operand], V]:
    """An operator of Array. A result that is computed from copies becomes a local Array."""

    def apply(x: Value, other: Operand) -> Any:
        if isinstance(other, LinearOperator):
            return NotImplemented
        return _as_array(x, call_ufunc(x, ufunc, (other, x) if reflected else (x, other)))

    return apply


def in_place(ufunc: Any) -> Callable[[V, Operand], V]:
    """`x += y` binds x to a new array, with the type and shape that NumPy's x would keep."""

    def fitted(x: Value, result: Any) -> Any:
        ours, theirs = ((is_floating(v.dtype), v.dtype == BOOL) for v in (x, result))
        if ours != theirs:
            raise TypeError(
                f"{ufunc.__name__} gives {NAMES.get(result.dtype, result.dtype)}, which an array "
                f"of {NAMES[x.dtype]} cannot take in place"
            )
        pairs = zip(x.shape, result.shape, strict=False)
        if x.ndim != result.ndim or any(m not in (n, UNKNOWN) for m, n in pairs):
            raise errors.OperandMismatchError(f"the shape {result.shape} does not fit {x.shape}")
        if isinstance(result, np.ndarray):
            result = _dtypes.convert(result, x.dtype) if ours[0] else result.astype(x.dtype)
        return result if result.dtype == x.dtype else result.astype(x.dtype)

    def apply(x: Value, other: Operand) -> Any:
        if isinstance(other, LinearOperator) or not x.shape:  # NumPy's scalars promote too.
            return NotImplemented
        if ufunc is np.matmul:
            return _as_array(x, fitted(x, _matmul(x, (x, other))))
        if (function := _MAPPED.get(ufunc.__name__)) is not None:
            with contextlib.suppress(NotOnServerError):
                return x._client._as_one_request(
                    lambda: fitted(x, x._client.map(function, x, other))
                )
        return _as_array(x, fitted(x, _ufunc_on_copies(ufunc, (x, other))))

    return apply


def call_ufunc(x: Value, ufunc: Any, operands: Sequence[Any]) -> Any:
    """`x` is one of the operands."""
    if ufunc is np.matmul:
        return _matmul(x, operands)
    function = _MAPPED.get(ufunc.__name__)
    if function is not None and not any(v is None or isinstance(v, str) for v in operands):
        with contextlib.suppress(NotOnServerError):
            return x._client.map(function, *operands)
    return _ufunc_on_copies(ufunc, operands)


def call_function(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    array: Any = arguments[0] if arguments else None
    if _is_remote_array(array):
        if function in (np.shape, np.ndim, np.size) and UNKNOWN not in array.shape:
            return function(np.broadcast_to(False, array.shape), *arguments[1:], **options)
        if (reduced := _reduce_array(function, arguments, options)) is not None:
            return reduced
    if function is np.concatenate and len(arguments) <= 2 and options.keys() <= {"axis"}:
        parts = array if isinstance(array, list | tuple) else []
        client = next((part._client for part in parts if _is_remote_array(part)), None)
        if client is not None and _server_holds(parts):
            with contextlib.suppress(errors.OperandsApartError):
                return client.concatenate(parts, *arguments[1:] or [options.get("axis", 0)])
    return on_copies(function, arguments, options)


def _reduce_array(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Like NumPy's other functions, all but np.sum give NumPy's own types for a computed array.

    None means that it has to work on a copy.
    """
    array = arguments[0]
    if function not in _REDUCTIONS:
        return None
    computed = array._slot.step is None and not array._slot.variable
    if function is np.sum or not (computed and array._client._eager):
        return call_reduction(function, arguments, options)
    if open_scopes(array._client) or array.dtype == _dtypes.bfloat16:
        return None
    reduced = call_reduction(function, arguments, options)
    return None if reduced is None else reduced.numpy()[()]


def call_reduction(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """None unless it is a reduction that the first argument, a Value, has with these options."""
    if (method := _REDUCTIONS.get(function)) is None:
        return None
    names = ["axis", "dtype", "out", "keepdims"]
    if method not in ("sum", "mean"):
        names.remove("dtype")
    given = dict(zip(names, arguments[1:], strict=False)) | options
    if len(arguments) > 1 + len(names) or given.keys() - names or given.get("out") is not None:
        return None
    if given.get("dtype") is not None:
        dtype = np.dtype(given["dtype"])
        if dtype not in NAMES or (method == "mean" and not is_floating(dtype)):
            return None
    return getattr(arguments[0], method)(**given)


def _server_holds(parts: Sequence[Any]) -> bool:
    """Whether all are dense arrays of numbers, and the server has their common type."""
    arrays = [v for v in parts if not _is_remote_array(v)]
    if not all(isinstance(v, list | tuple) or type(v) is np.ndarray for v in arrays):
        return False
    typed = [v if _is_remote_array(v) else np.asarray(v) for v in parts]
    return (
        all(v.dtype in NAMES or v.dtype.kind in "iu" for v in typed)
        and result_type(*typed) in NAMES
    )


def on_copies(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """The copies are read-only, so that a function that would change a remote array raises."""
    out = options.get("out", _positional_out(function, arguments))
    if any(_is_remote_array(v) for v in (out if isinstance(out, tuple) else [out])):
        raise TypeError("a remote array never changes, so it cannot be `out`")
    options = {name: _downloaded(option) for name, option in options.items()}
    return _writable(function(*map(_downloaded, arguments), **options))


def _positional_out(function: Any, arguments: Sequence[Any]) -> Any:
    """NumPy 1.24 accumulates into an `out` even if it is read-only."""
    accumulates = function in (np.cumsum, np.cumprod, np.nancumsum, np.nancumprod)
    return arguments[3] if accumulates and len(arguments) > 3 else None


def _matmul(x: Value, operands: Sequence[Any]) -> Any:
    client = x._client
    a, b = (client._input(v if _is_remote_array(v) else _host.view_of(v)) for v in operands)
    if isinstance(b, HostObject) and b.format:
        return client._dense_times_sparse(a, client._wrap(client._slot_of(b, real_type(a, b))))
    if isinstance(a, HostObject) and a.format:
        return client.spmv(a, b)
    dtype = result_type(a, b)
    if len(a.shape) == len(b.shape) == 1 and dtype in NAMES:
        return client.dot(a, b)
    if is_floating(dtype):
        return client._dense_product(a, b)
    return on_copies(np.matmul, operands, {})


def _ufunc_on_copies(ufunc: Any, operands: Sequence[Any]) -> Any:
    if ufunc.__name__ not in _ARITHMETIC:
        return on_copies(ufunc, operands, {})
    inputs = [v if is_weak(v) else _host.view_of(_downloaded(v)).to_user() for v in operands]
    if not all(is_weak(v) or isinstance(v, np.ndarray) for v in inputs):
        raise TypeError(f"{ufunc.__name__} takes no sparse matrix")
    dtype = result_type(*inputs)
    return ufunc(*(_dtypes.scalar(v, dtype) if is_weak(v) else v.astype(dtype) for v in inputs))


def _as_array(like: Value, result: Any) -> Any:
    """Wraps NumPy's result as a local Array, unless the server lacks its type."""
    if isinstance(result, tuple):
        return tuple(_as_array(like, part) for part in result)
    if isinstance(result, np.ndarray | np.generic) and result.dtype in NAMES:
        host = HostObject(result.shape, {"values": np.asarray(result, order="C")})
        return like._client._wrap(Slot.holding(host))
    return result


def _downloaded(given: Any) -> Any:
    if _is_remote_array(given):
        copy = given._read().to_user()
        copy.flags.writeable = False
        return copy
    return type(given)(map(_downloaded, given)) if type(given) in (list, tuple) else given


def _writable(result: Any) -> Any:
    """A view of a read-only copy becomes the user's own array."""
    if isinstance(result, np.ndarray):
        return result if result.flags.writeable else result.copy()
    return type(result)(map(_writable, result)) if type(result) in (list, tuple) else result
