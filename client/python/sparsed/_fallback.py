"""Runs a NumPy function that the server lacks, on downloaded copies of its remote operands."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsed import _dtypes, _host
from sparsed._promotion import is_weak, result_type

# Those behind Python's operators, which promote as in NumPy 2 whichever NumPy is installed.
_ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "remainder", "power"}
_ARITHMETIC |= {"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"}


class Remote:
    """An array that is downloaded before NumPy sees it."""

    def numpy(self) -> NDArray[Any]:
        raise NotImplementedError


def call(function: Callable[..., Any], arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """The copies are read-only, so that a function that would change a remote array raises."""
    options = {name: _downloaded(option) for name, option in options.items()}
    return _writable(function(*map(_downloaded, arguments), **options))


def call_ufunc(ufunc: Any, operands: Sequence[Any]) -> Any:
    if ufunc.__name__ not in _ARITHMETIC:
        return call(ufunc, operands, {})
    inputs = [x if is_weak(x) else _host.view_of(_downloaded(x)).to_user() for x in operands]
    if not all(is_weak(x) or isinstance(x, np.ndarray) for x in inputs):
        raise TypeError(f"{ufunc.__name__} takes no sparse matrix")
    dtype = result_type(*inputs)
    return ufunc(*(_dtypes.scalar(x, dtype) if is_weak(x) else x.astype(dtype) for x in inputs))


def _downloaded(given: Any) -> Any:
    if isinstance(given, Remote):
        copy = given.numpy()
        copy.flags.writeable = False
        return copy
    return type(given)(map(_downloaded, given)) if type(given) in (list, tuple) else given


def _writable(result: Any) -> Any:
    """A view of a read-only copy becomes the user's own array."""
    if isinstance(result, np.ndarray):
        return result if result.flags.writeable else result.copy()
    return type(result)(map(_writable, result)) if type(result) in (list, tuple) else result
