"""Element types, and the conversions that lose nothing or were asked for."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sparsed.v1 import data_pb2 as data

DType: TypeAlias = np.dtype[Any]

# NumPy has no such type, so this one only holds the bits.
bfloat16: DType = np.dtype([("bfloat16", "<u2")])
F16: DType = np.dtype("<f2")
F32: DType = np.dtype("<f4")
F64: DType = np.dtype("<f8")
I32: DType = np.dtype("<i4")
I64: DType = np.dtype("<i8")
BOOL: DType = np.dtype(bool)
BLOCK_TYPES = (F16, bfloat16, F32)

CODES = {
    F16: data.D_TYPE_F16,
    bfloat16: data.D_TYPE_BF16,
    F32: data.D_TYPE_F32,
    F64: data.D_TYPE_F64,
    I32: data.D_TYPE_I32,
    I64: data.D_TYPE_I64,
    BOOL: data.D_TYPE_BOOL,
}
BY_CODE = {code: dtype for dtype, code in CODES.items()}
NAMES = {F16: "f16", bfloat16: "bf16", F32: "f32", F64: "f64", I32: "i32", I64: "i64", BOOL: "bool"}
_BY_NAME = {name: dtype for dtype, name in NAMES.items()} | {"bfloat16": bfloat16}


def parse(given: object) -> DType:
    """Takes "f32" and the like, and the types of NumPy, ml_dtypes and torch."""
    spec: Any = given
    if type(given).__module__ == "torch":
        spec = str(given).removeprefix("torch.")
    if isinstance(spec, str) and spec in _BY_NAME:
        return _BY_NAME[spec]
    dtype: DType = np.dtype(spec)
    if dtype.name == "bfloat16":
        return bfloat16
    if dtype not in NAMES:
        raise TypeError(f"the server holds {', '.join(NAMES.values())}; not {dtype}")
    return dtype


def numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Refuses anything but real numbers."""
    if values.dtype in NAMES:
        return values
    if values.dtype.name == "bfloat16":
        return values.view(bfloat16)
    if values.dtype.kind == "c":
        raise TypeError("complex values are not supported")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"expected an array or sparse matrix of numbers, not of {values.dtype}")
    return values


def is_floating(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == bfloat16


def stored(dtype: DType) -> DType:
    """The server's type for one of NumPy's. Integers that it lacks are widened."""
    if dtype in NAMES:
        return dtype
    if dtype.kind in "iu":
        return I32 if np.can_cast(dtype, I32) else I64
    return parse(dtype.newbyteorder("<"))


def check_exact_in_f64(integers: NDArray[Any]) -> None:
    if integers.itemsize < 8:
        return
    large = integers[(integers >= 2**53) | (integers <= -(2**53))].tolist()
    if (rounded := next((value for value in large if float(value) != value), None)) is not None:
        raise ValueError(f"f64 would round the integer {rounded}; pass a dtype to allow that")


def scalar(number: float, dtype: DType) -> NDArray[Any]:
    """A Python number as an array of that type, rounded or refused as NumPy 2 does."""
    if is_floating(dtype):
        return convert(np.array(float(number)), dtype)
    if dtype != BOOL and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise OverflowError(f"{NAMES.get(dtype, dtype)} cannot hold the integer {number}")
    return np.array(number, dtype)


def widen(values: NDArray[Any]) -> NDArray[Any]:
    """bf16 as f32, which is exact. Other types stay."""
    if values.dtype != bfloat16:
        return values
    bits = values.view("<u2").astype("<u4")
    bits <<= np.uint32(16)
    return bits.view(F32)


def convert(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """A row-major array of that type: `values` itself if it is one already."""
    if values.dtype == dtype:
        return np.asarray(values, order="C")
    values = widen(values)
    if dtype == bfloat16:
        single = np.asarray(values, F32, order="C").reshape(-1)
        bits = single.view("<u4")
        nearest_even = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
        halves = np.where(np.isnan(single), 0x7FC0, nearest_even).astype("<u2")
        return halves.view(bfloat16).reshape(values.shape)
    with np.errstate(invalid="ignore"):
        result = np.asarray(values, dtype, order="C")
    narrows = dtype.kind == "i" and not np.can_cast(values.dtype, dtype)
    if narrows and not np.array_equal(result, values):
        raise ValueError(f"{NAMES[dtype]} cannot hold these values exactly")
    return result
