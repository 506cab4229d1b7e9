"""Arrays in a GPU's memory, to and from any library that speaks DLPack."""

from __future__ import annotations

import ctypes
import math
import weakref
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsed import _cuda
from sparsed._dtypes import DType, bfloat16

CPU, CUDA, _CUDA_MANAGED = 1, 2, 13
# NumPy's kinds of type, by DLPack's codes.
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_CODES = {kind: code for code, kind in _KINDS.items()}
_BFLOAT, _COMPLEX = 4, 5


class _Tensor(ctypes.Structure):
    """DLTensor, with which a capsule's DLManagedTensor begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


class GpuArray:
    """Row-major elements at an address on a card, which `owner` keeps valid.

    The work that writes them has ended, or else comes first on `_cuda.STREAM`.
    """

    def __init__(
        self, card: _cuda.Card, address: int, dtype: DType, shape: tuple[int, ...], owner: object
    ) -> None:
        self.card = card
        self.address = address
        self.dtype = dtype
        self.shape = shape
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.owner = owner

    @staticmethod
    def copy_of(values: NDArray[Any], card: _cuda.Card) -> GpuArray:
        """Of contiguous values, in memory of this process's own."""
        array = GpuArray(card, card.allocate(values.nbytes), values.dtype, values.shape, None)
        weakref.finalize(array, card.free, array.address).atexit = False
        card.start_copy(array.address, values.ctypes.data, values.nbytes)
        card.wait()
        return array

    def piece(self, offset: int, length: int) -> GpuArray:
        """Up to `length` of its bytes."""
        shape = (min(length, self.nbytes - offset),)
        return GpuArray(self.card, self.address + offset, np.dtype(np.uint8), shape, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype)
        if self.size:
            self.card.start_copy(values.ctypes.data, self.address, self.nbytes)
            self.card.wait()
        return np.asarray(values, dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self.card.ordinal

    def __dlpack__(self, **_: object) -> Any:
        """Only for elements that are ready, since it makes no stream wait."""
        bits = f"<u{self.dtype.itemsize}"
        interface = {"version": 3, "data": (self.address, False), "typestr": bits}
        described = SimpleNamespace(__array_interface__=interface | {"shape": self.shape}, of=self)
        return capsule_of(np.asarray(described), self.dtype, self.__dlpack_device__())


def capsule_of(bits: NDArray[Any], dtype: DType, device: tuple[int, int]) -> Any:
    """Relabels NumPy's capsule for an array of unsigned integers, whose elements it never reads.

    That capsule's deleter is C code, which a consumer may call on any thread, during an exception,
    or as the interpreter exits. One written in Python would survive none of these.
    """
    capsule = bits.__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _BFLOAT if dtype == bfloat16 else _CODES[dtype.kind]
    return capsule


def is_on_gpu(array: Any) -> bool:
    try:
        return array.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)
    except (AttributeError, BufferError):  # Such as an array that JAX has spread over cards.
        return False


def borrow(array: Any) -> GpuArray:
    """Shares the memory of an array on a GPU, as of the work on its library's current stream."""
    with _cuda.card(array.__dlpack_device__()[1]):  # Makes it the library's current device.
        capsule = array.__dlpack__(stream=_cuda.STREAM)
    tensor = _tensor_in(capsule)
    if tensor.code == _COMPLEX:
        raise TypeError("complex values are not supported")
    if tensor.lanes != 1 or (tensor.code not in _KINDS and tensor.code != _BFLOAT):
        raise TypeError(f"expected an array of numbers, not of {array.dtype}")
    dtype = bfloat16 if tensor.code == _BFLOAT else f"{_KINDS[tensor.code]}{tensor.bits // 8}"
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides and 0 not in shape:
        for axis, extent in enumerate(shape):
            if extent > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]):
                raise ValueError(
                    f"an array on a GPU of the shape {shape} has the strides "
                    f"{tuple(tensor.strides[: tensor.ndim])}: pass a contiguous copy"
                )
    address = (tensor.data or 0) + tensor.byte_offset
    return GpuArray(_cuda.card(tensor.device_id), address, np.dtype(dtype), shape, capsule)
