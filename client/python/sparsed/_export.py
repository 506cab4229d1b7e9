"""How a dense value becomes an array of another library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsed import _dlpack, _dtypes
from sparsed._dlpack import GpuArray
from sparsed._host import Elements
from sparsed.values import Value


def tensor_of(values: Elements) -> Any:
    """Takes them over."""
    import torch

    if isinstance(values, GpuArray):
        return torch.from_dlpack(values.__dlpack__())
    if values.dtype == _dtypes.bfloat16:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)


class Exportable(Value):
    """Each export is a copy of its own, which outlives the value, the client and the server.

    On the server's host and card, one for a GPU library lies in GPU memory that the server shares.
    """

    def numpy(self) -> NDArray[Any]:
        """A copy in this process. bf16 comes as float32."""
        array: NDArray[Any] = self._read().to_user()
        return array

    def torch(self, device: Any = None) -> Any:
        """A copy as a tensor, by default on the CPU."""
        import torch

        where = torch.device("cpu" if device is None else device)
        if where.type == "cuda":
            ordinal = torch.cuda.current_device() if where.index is None else where.index
            if (shared := self._share(ordinal)) is not None:
                return tensor_of(shared)
        return tensor_of(self._read().arrays["values"].reshape(self.shape)).to(where)

    def cupy(self) -> Any:
        """A copy on CuPy's current device. bf16 comes as float32."""
        import cupy

        if (shared := self._share(cupy.cuda.runtime.getDevice())) is None:
            return cupy.asarray(self.numpy())
        if self.dtype != _dtypes.bfloat16:
            return cupy.from_dlpack(shared)
        shared.dtype = np.dtype(np.uint16)
        wide = cupy.from_dlpack(shared).astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a remote array cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The server's card if this process can share its memory, and otherwise the CPU."""
        pool = self._client._transfers.gpu_pool
        return (_dlpack.CUDA, pool.card.ordinal) if pool and pool.card else (_dlpack.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The elements are ready for any stream when this returns."""
        if copy is False:
            raise BufferError("a remote array cannot be exported without a copy")
        device = self.__dlpack_device__() if dl_device is None else dl_device
        if device[0] == _dlpack.CPU:
            bits = self._read().arrays["values"].view(f"<u{self.dtype.itemsize}")
            return _dlpack.capsule_of(bits.reshape(self.shape), self.dtype, (_dlpack.CPU, 0))
        shared = self._share(device[1]) if device[0] == _dlpack.CUDA else None
        if shared is None:
            pool = self._client._transfers.gpu_pool
            why = (pool and pool.refusal) or "it is not a card that this process shares with it"
            raise BufferError(
                f"the server cannot export to the device {tuple(device)}: {why}. "
                "cupy() and torch(device) can go through the host"
            )
        return shared.__dlpack__()

    def _share(self, ordinal: int) -> GpuArray | None:
        """A copy on that card. None if the server shares no memory there, or has none to spare."""
        slot, transfers = self._slot, self._client._transfers
        pool = transfers.gpu_pool
        if pool is None or pool.card is None or pool.card.ordinal != ordinal:
            return None
        self._client._connection.check_open()
        read = slot.take_prefetched()
        local = slot.host if read is None else read()
        if local is None:
            self._blocking("export")
            block = transfers.download_to_gpu(self.handle, self._type, self.name)
        elif read is not None and local.on_gpu:
            return local.on_gpu["values"]
        elif (block := pool.holding(local.elements["values"])) is None and read is not None:
            slot.prefetched = lambda: local
        shared = None if block is None else block.read(self.dtype, self.shape)
        assert not isinstance(shared, np.ndarray)
        return shared
