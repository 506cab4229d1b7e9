"""How a dense value becomes an array of another library."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sparsed import _cuda, _dlpack, _dtypes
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
        if device[0] not in (_dlpack.CPU, _dlpack.CUDA):
            raise BufferError(f"an array goes to the CPU or to CUDA, not to the device {device}")
        if device[0] == _dlpack.CUDA and (shared := self._share(device[1])) is not None:
            return shared.__dlpack__()
        values = self._read().arrays["values"].reshape(self.shape)
        if device[0] == _dlpack.CUDA:
            return GpuArray.copy_of(values, _cuda.card(device[1])).__dlpack__()
        return _dlpack.capsule_of(values.view(f"<u{values.itemsize}"), self.dtype, (_dlpack.CPU, 0))

    def _share(self, ordinal: int) -> GpuArray | None:
        """A copy on that card. None if the server shares no memory there, or has none to spare."""
        slot, transfers = self._slot, self._client._transfers
        pool = transfers.gpu_pool
        if pool is None or pool.card is None or pool.card.ordinal != ordinal:
            return None
        if (prefetched := self._read_prefetched()) is not None:
            if prefetched.on_gpu:
                return prefetched.on_gpu["values"]
            if (block := pool.holding(prefetched.arrays["values"])) is None:
                slot.prefetched = lambda: prefetched  # For the way through the host.
        elif slot.host is not None:
            block = pool.holding(slot.host.elements["values"])
        else:
            self._blocking("export")
            block = transfers.download_to_gpu(self.handle, self._type, self.name)
        return None if block is None else cast(GpuArray, block.read(self.dtype, self.shape))
