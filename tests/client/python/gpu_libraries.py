"""The libraries whose arrays lie on a GPU, behind one interface, and a stand-in for CI.

The stand-in runs all of the package but the driver's calls: its card's memory is the host's.
"""

import contextlib
import ctypes
import functools
import mmap

import numpy as np
import pytest
from conftest import NEEDS_GPU

from sparsed import _connection, _cuda, _dlpack, _rpc, _transfer
from sparsed._pool import Pool
from sparsed.v1 import service_pb2

# Clock cycles, some 25 ms: far longer than a request takes.
DELAY = 50_000_000
SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


class HostCard(contextlib.nullcontext):
    def __init__(self, ordinal):
        super().__init__()
        self.ordinal, self.maps, self.queued, self.waits = ordinal, {}, [], 0

    def start_copy(self, to, source, size):
        self.queued.append((to, source, size))

    def wait(self):
        while self.queued:
            ctypes.memmove(*self.queued.pop(0))

    def synchronize(self):
        self.wait()
        self.waits += 1

    def map(self, descriptor, size):
        memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        self.maps[memory.ctypes.data] = memory
        return memory.ctypes.data

    def allocate(self, size):
        memory = np.empty(size + 1, np.uint8)
        self.maps[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, address):
        del self.maps[address]

    def unmap(self, address, size):
        self.wait()
        del self.maps[address]


class HostArray:
    """A NumPy array that says it lies on a GPU."""

    def __init__(self, values, ordinal=0):
        self.values, self.dtype, self.ordinal = values, values.dtype, ordinal

    def __dlpack_device__(self):
        return _dlpack.CUDA, self.ordinal

    def __dlpack__(self, stream):
        if self.dtype.kind == "c":
            return self.values.__dlpack__()
        bits = self.values.view(f"u{self.dtype.itemsize}")
        return _dlpack.capsule_of(bits, self.dtype, self.__dlpack_device__())

    def __setitem__(self, index, value):
        self.values[index] = value


class StandIn:
    def __init__(self, monkeypatch):
        cards = [HostCard(0), HostCard(1)]
        self.card = cards[0]
        monkeypatch.setattr(_cuda, "card", cards.__getitem__)
        pool = functools.cached_property(
            lambda self: self.host_pool and Pool(self._connection, cards[0])
        )
        pool.__set_name__(_transfer.Transfers, "gpu_pool")
        monkeypatch.setattr(_transfer.Transfers, "gpu_pool", pool)
        real = _connection.Connection.call

        def call(self, method, request, *more, **options):
            if method is _rpc.CREATE_REGION:
                request.kind = service_pb2.REGION_KIND_HOST
            return real(self, method, request, *more, **options)

        monkeypatch.setattr(_connection.Connection, "call", call)

    def put(self, values):
        return HostArray(np.array(values, order="C"))

    def get(self, array):
        return array.values.copy()

    def from_dlpack(self, value):
        assert value.__dlpack_device__() == (_dlpack.CUDA, 0)
        held = _dlpack.borrow(value)
        interface = {"version": 3, "data": (held.address, False), "typestr": held.dtype.str}
        held.__array_interface__ = interface | {"shape": held.shape}
        return HostArray(np.asarray(held))


class Cupy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.put, self.get = self.cupy.asarray, self.cupy.asnumpy
        self.from_dlpack = self.cupy.from_dlpack

    def side_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def delay(self):
        self.cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(DELAY),))


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.from_dlpack = self.torch.from_dlpack

    def put(self, values):
        return self.torch.tensor(values, device="cuda")

    def get(self, tensor):
        assert tensor.is_cuda
        return tensor.cpu().numpy()

    def side_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def delay(self):
        self.torch.cuda._sleep(DELAY)


class Jax:
    def __init__(self, monkeypatch):
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax = pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        self.put, self.get, self.from_dlpack = jax.numpy.asarray, np.asarray, jax.numpy.from_dlpack


def open_library(name, monkeypatch):
    if name == "stand-in":
        return StandIn(monkeypatch)
    if not NEEDS_GPU:
        pytest.skip("needs a GPU")
    return Jax(monkeypatch) if name == "jax" else {"cupy": Cupy, "torch": Torch}[name]()
