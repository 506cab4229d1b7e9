"""How a dense value becomes an array of another library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsed import _dtypes
from sparsed.values import Value


class Exportable(Value):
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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a remote array cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)
