"""The little of CUDA's driver that sharing GPU memory takes.

The driver's library is loaded when an array on a GPU first comes or goes, so the package needs no
CUDA. All work goes to the legacy default stream of a card's primary context, which is the context
that CuPy, PyTorch and JAX use.
"""

import contextlib
import ctypes
import functools
import uuid
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

# The handle of the legacy default stream, in the driver and in DLPack alike.
STREAM = 1
_POSIX_FILE_DESCRIPTOR = 1
_ON_DEVICE = 1
_READ_WRITE = 3

_ARGUMENTS: dict[str, list[Any]] = {
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuMemAddressFree": [c_uint64, c_size_t],
    "cuMemAddressReserve": [c_void_p, c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemImportFromShareableHandle": [c_void_p, c_void_p, c_int],
    "cuMemMap": [c_uint64, c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemRelease": [c_uint64],
    "cuMemSetAccess": [c_uint64, c_size_t, c_void_p, c_size_t],
    "cuMemUnmap": [c_uint64, c_size_t],
    "cuMemcpyAsync": [c_uint64, c_uint64, c_size_t, c_void_p],
    "cuStreamSynchronize": [c_void_p],
}


class CudaError(OSError):
    """The driver is missing, or has refused a call."""


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CudaError(f"cannot load NVIDIA's driver: {error}") from None
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes = arguments
    return library


def _call(name: str, *arguments: Any) -> None:
    if code := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(code, byref(text))
        raise CudaError(f"{name}: {(text.value or b'error %d' % code).decode()}")


class Card:
    """One GPU, by its number in this process. Thread-safe.

    Within `with card:` its context is the thread's current one.
    """

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._device = c_int()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(self._device), ordinal)

    @property
    def uuid(self) -> str:
        raw = ctypes.create_string_buffer(16)
        _call("cuDeviceGetUuid_v2", raw, self._device)
        return str(uuid.UUID(bytes=raw.raw))

    @functools.cached_property
    def _context(self) -> c_void_p:
        context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        return context

    def __enter__(self) -> None:
        _call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *_: object) -> None:
        _call("cuCtxPopCurrent_v2", None)

    def start_copy(self, to: int, source: int, size: int) -> None:
        """Queues a copy between addresses on the card or the host."""
        self._call("cuMemcpyAsync", to, source, size, STREAM)

    def wait(self) -> None:
        """For the copies, and all else on that stream."""
        self._call("cuStreamSynchronize", STREAM)

    def synchronize(self) -> None:
        """Waits for the work on all of this process's streams."""
        self._call("cuCtxSynchronize")

    def _call(self, name: str, *arguments: int) -> None:
        current = c_void_p()
        _driver().cuCtxGetCurrent(byref(current))
        if current.value == self._context.value:
            return _call(name, *arguments)
        with self:
            _call(name, *arguments)

    def allocate(self, size: int) -> int:
        """The address of memory of this process's own, which stays until `free`."""
        address = c_uint64()
        with self:
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        return address.value

    def free(self, address: int) -> None:
        """Waits for the kernels that may use it. Never raises."""
        with contextlib.suppress(CudaError), self:
            _call("cuMemFree_v2", c_uint64(address))

    def map(self, descriptor: int, size: int) -> int:
        """The address of another process's memory, which now stays until `unmap`."""
        memory, address = c_uint64(), c_uint64()
        access = (c_int * 3)(_ON_DEVICE, self.ordinal, _READ_WRITE)
        with self:
            _call(
                "cuMemImportFromShareableHandle", byref(memory), descriptor, _POSIX_FILE_DESCRIPTOR
            )
            try:
                _call("cuMemAddressReserve", byref(address), size, 0, 0, 0)
                _call("cuMemMap", address, size, 0, memory, 0)
                _call("cuMemSetAccess", address, size, access, 1)
            except CudaError:
                self.unmap(address.value, size)
                raise
            finally:
                _call("cuMemRelease", memory)  # The mapping holds it.
        return address.value

    def unmap(self, address: int, size: int) -> None:
        """Waits for the kernels that may use it. Never raises, so that a destructor may call it."""
        driver = _driver()
        if driver.cuCtxPushCurrent_v2(self._context) == 0:  # It fails in a forked child.
            driver.cuCtxSynchronize()
            driver.cuMemUnmap(address, size)
            driver.cuMemAddressFree(address, size)
            driver.cuCtxPopCurrent_v2(None)


card = functools.cache(Card)


def find_card(card_uuid: str) -> Card | None:
    """None if this process has no driver, or does not see that card. Creates no context."""
    count = c_int()
    try:
        _call("cuInit", 0)
        _call("cuDeviceGetCount", byref(count))
        return next((c for c in map(card, range(count.value)) if c.uuid == card_uuid), None)
    except CudaError:
        return None
