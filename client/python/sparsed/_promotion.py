"""NumPy 2's rules for the type of a result, whichever NumPy is installed.

A Python number is weak: it takes the type of the arrays if that is of its kind or a higher one.
Any other operand has a `dtype`, and is strong. The values never matter.
"""

import functools
from typing import Any

import numpy as np

from sparsed._dtypes import BOOL, F16, F32, F64, I64, NAMES, DType, bfloat16, is_floating, stored

COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_BITWISE = {"and", "or", "xor", "not"}
_SIGNED = {"negate", "sign", "subtract"}
_KEEP_INTEGERS = {"abs", "floor", "ceil", "is_finite", "add", "multiply", "minimum", "maximum"}
_KEEP_INTEGERS |= {"power", "where"} | _BITWISE | _SIGNED | COMPARISONS


class NotOnServerError(TypeError):
    """NumPy has a result for these types, and the server cannot compute it."""


def is_weak(operand: object) -> bool:
    """Not `isinstance`, since np.float64 is a float too."""
    return type(operand) in (bool, int, float)


def promote(a: DType, b: DType) -> DType:
    """bf16 stands where f16 does, and the two give f32."""
    if a == b and a.isnative:
        return a
    if bfloat16 not in (a, b):
        return np.promote_types(a, b)
    other = b if a == bfloat16 else a
    wide = np.promote_types(F16, other)
    return wide if wide != F16 else F32 if other.kind == "f" else bfloat16


def result_type(*operands: Any) -> DType:
    """Leaves out operands that are None."""
    strong = [x.dtype for x in operands if x is not None and not is_weak(x)]
    dtype: DType = functools.reduce(promote, strong, strong[0] if strong else BOOL)
    kinds = {type(x) for x in operands}
    if float in kinds and not is_floating(dtype):
        return F64
    return I64 if int in kinds and dtype == BOOL else dtype


def real_type(*operands: Any) -> DType:
    """For linear algebra, which runs in f32 or f64."""
    dtype = result_type(*operands)
    return F64 if not is_floating(dtype) else F32 if dtype.itemsize == 2 else stored(dtype)


def map_type(function: str, *operands: Any) -> DType:
    """The type in which an element-wise function runs."""
    dtype = result_type(*operands)
    if is_floating(dtype) and function in _BITWISE:
        raise TypeError(f"{function} takes integers and booleans, not {NAMES.get(dtype, dtype)}")
    if dtype == BOOL and function in _SIGNED:
        raise TypeError(f"{function} takes no booleans: use ~ or ^, or astype(int) first")
    if function in COMPARISONS and not any(is_floating(result_type(x)) for x in operands):
        return _exact_type(operands)
    if not is_floating(dtype) and function not in _KEEP_INTEGERS:
        dtype = F64 if function == "divide" else promote(dtype, F16)
    if dtype not in NAMES:
        raise NotOnServerError(f"the result is {dtype}, which the server lacks: use astype first")
    return dtype


def _exact_type(integers: tuple[Any, ...]) -> DType:
    """Integers compare by their values, also where one is out of the other's range."""
    dtype = BOOL
    for x in integers:
        if type(x) is not int:
            dtype = promote(dtype, stored(result_type(x)))
        elif not -(2**63) <= x < 2**63:
            raise NotOnServerError(f"i64 cannot hold {x}")
        else:
            dtype = promote(dtype, np.dtype("i4" if -(2**31) <= x < 2**31 else "i8"))
    return dtype
