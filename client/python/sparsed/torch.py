"""A block-sparse linear layer for PyTorch, whose products run on a sparsed server."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from sparsed import _dtypes, errors
from sparsed._graph import Slot
from sparsed._host import HostObject
from sparsed.array import Array
from sparsed.client import Client
from sparsed.matrix import Matrix

R = TypeVar("R")

# The server may lose its objects again while they are being replaced.
_MAX_ATTEMPTS = 4


def _version(tensor: torch.Tensor) -> int:
    """Counts the changes in place, of which inference mode keeps no count."""
    return 0 if tensor.is_inference() else int(tensor._version)


class _Pass:
    """One use of a layer: what its backward pass needs on the server, and where that came from."""

    def __init__(self, layer: BlockSparseLinear, *given: torch.Tensor | None) -> None:
        """Takes the input, the weight and the bias."""
        self._gpu, self._pattern = layer.gpu, layer._pattern()
        self._activation = layer.activation
        self._options: dict[str, Any] = {"features": "columns", "allow_tf32": layer.allow_tf32}
        self._inputs: list[Any] = [None if t is None else t.detach() for t in given]
        self._versions = self._input_versions()
        self._resident = False

    def forward(self) -> torch.Tensor:
        return self._with_reupload(lambda: self._forward().torch(self._inputs[0].device))

    def backward(self, dy: torch.Tensor, wanted: tuple[bool, ...]) -> list[torch.Tensor | None]:
        return self._with_reupload(lambda: self._backward(dy, wanted))

    def _with_reupload(self, attempt: Callable[[], R]) -> R:
        """After a restart of the server or an expired lease, uploads everything again."""
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return attempt()
            except errors.ObjectNotFoundError:
                self._resident, self._pattern.matrix = False, None
        return attempt()

    def _input_versions(self) -> list[int]:
        return [_version(tensor) for tensor in self._inputs if tensor is not None]

    def _forward(self) -> Array:
        gpu, (x, blocks, bias) = self._gpu, self._inputs
        pattern = self._pattern.on_server()
        self._x = gpu.put(x, dtype=blocks.dtype)
        values = gpu.put(blocks.reshape(-1))
        with gpu.batch() as batch:
            self._w = pattern.with_values(values, "stored")
            if self._activation is None:
                y = gpu.bsmm(self._w, self._x, bias, **self._options)
            else:
                y, self._before = gpu.bsmm_with_pre_activation(
                    self._w, self._x, bias, activation=self._activation, **self._options
                )
            batch.fetch(y)
        self._resident = True
        return y

    def _backward(self, dy: torch.Tensor, wanted: tuple[bool, ...]) -> list[torch.Tensor | None]:
        if not self._resident:
            if self._input_versions() != self._versions:
                raise RuntimeError(
                    "the server has lost what the forward pass left there, and its input, weight "
                    "or bias has since been modified in place: run the forward pass again"
                )
            self._forward()
        gpu, w, x, blocks_shape = self._gpu, self._w, self._x, self._inputs[1].shape
        dz = gpu.put(dy, dtype=x.dtype)
        with gpu.batch() as batch:
            if self._activation is not None:
                dz = dz * gpu.map(f"{self._activation}_derivative", self._before)
            gradients = [
                gpu.bsmm(w.T, dz, **self._options) if wanted[0] else None,
                gpu.sddmm(w, dz, x, **self._options).values().reshape(blocks_shape)
                if wanted[1]
                else None,
                dz.sum(axis=0) if wanted[2] else None,
            ]
            batch.fetch(*(gradient for gradient in gradients if gradient is not None))
        pairs = zip(gradients, self._inputs, strict=True)
        return [None if found is None else found.torch(of.device) for found, of in pairs]


class _Product(torch.autograd.Function):
    """Forward is one request. Backward is another, on operands that stayed on the server."""

    @staticmethod
    def forward(ctx: Any, _x: Any, _blocks: Any, _bias: Any, work: _Pass) -> torch.Tensor:
        ctx.work = weakref.ref(work)
        ctx.save_for_backward(torch.empty(0))
        return work.forward()

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises torch's own error if an earlier pass has freed them.
        return *ctx.work().backward(dy, ctx.needs_input_grad), None


class _Pattern:
    """A layer's blocks without their values, uploaded and analysed when they are needed."""

    def __init__(self, layer: BlockSparseLinear) -> None:
        self.gpu = layer.gpu
        self.mask = layer.mask.cpu().clone()
        self.matrix: Matrix | None = None
        self._shape = layer.out_features, layer.in_features
        self._block_size = layer.block_size

    def on_server(self) -> Matrix:
        if (matrix := self.matrix) is None:
            marks = self.mask.numpy()
            columns = np.nonzero(marks)[1]
            arrays = {
                "offsets": np.append(0, marks.sum(axis=1).cumsum()),
                "column_indices": np.ascontiguousarray(columns),
                "values": np.zeros(columns.size * self._block_size**2, _dtypes.F16),
            }
            host = HostObject(self._shape, arrays, "BSR", self._block_size)
            slot = Slot.resident(self.gpu._transfers.upload(host), self.gpu._connection)
            matrix = self.matrix = Matrix(self.gpu, slot)
        return matrix


class BlockSparseLinear(torch.nn.Module):
    """activation(x @ W.T + bias), where W has only the square blocks that `mask` marks.

    `mask` has a row for each `block_size` output features and a column for each `block_size` input
    features. `weight` holds W's blocks, row after row, in float32, float16 or bfloat16. It is an
    ordinary parameter, on any device, and goes to the server with each call.
    """

    def __init__(
        self,
        gpu: Client,
        in_features: int,
        out_features: int,
        block_size: int,
        mask: Any,
        bias: bool = True,
        activation: Literal["relu", "gelu"] | None = None,
        allow_tf32: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if block_size not in (8, 16, 32, 64, 128):
            raise ValueError(f"block_size is 8, 16, 32, 64 or 128, not {block_size}")
        mask = torch.as_tensor(mask, device=device) != 0
        grid = (math.ceil(out_features / block_size), math.ceil(in_features / block_size))
        if tuple(mask.shape) != grid:
            raise ValueError(
                f"the mask has the shape {tuple(mask.shape)}, but there are {grid} blocks"
            )
        self.gpu = gpu
        self.in_features, self.out_features = in_features, out_features
        self.block_size = block_size
        self.activation = activation
        self.allow_tf32 = allow_tf32
        self.register_buffer("mask", mask)
        where = {"device": device, "dtype": dtype}
        self.weight = torch.nn.Parameter(
            torch.empty(int(mask.sum()), block_size, block_size, **where)
        )
        self.bias = torch.nn.Parameter(torch.empty(out_features, **where)) if bias else None
        self._last_pattern: _Pattern | None = None
        self.reset_parameters()

    @classmethod
    def from_linear(
        cls, gpu: Client, linear: torch.nn.Linear, block_size: int, density: float, **options: Any
    ) -> BlockSparseLinear:
        """Prunes a dense layer to that share of its blocks which have the largest norms."""
        if not 0 <= density <= 1:
            raise ValueError(f"density is from 0 to 1, not {density}")
        weight = linear.weight.detach()
        rows, columns = weight.shape
        padded = torch.nn.functional.pad(weight, (0, -columns % block_size, 0, -rows % block_size))
        blocks = padded.unfold(0, block_size, block_size).unfold(1, block_size, block_size)
        norms = blocks.float().square().sum(dim=(2, 3))
        mask = torch.zeros(norms.numel(), dtype=torch.bool, device=weight.device)
        mask[norms.flatten().topk(round(density * norms.numel())).indices] = True
        mask = mask.reshape(norms.shape)
        options = {"device": weight.device, "dtype": weight.dtype} | options
        layer = cls(gpu, columns, rows, block_size, mask, linear.bias is not None, **options)
        with torch.no_grad():
            layer.weight.copy_(blocks[mask])
            if layer.bias is not None:
                layer.bias.copy_(linear.bias)
        return layer

    def reset_parameters(self) -> None:
        """As torch.nn.Linear does, for the number of inputs that an output has on average."""
        bound = max(1.0, self.in_features * self.mask.float().mean().item()) ** -0.5
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def to_dense(self, blocks: torch.Tensor | None = None) -> torch.Tensor:
        """W, or `weight.grad` or another tensor of its blocks, as out_features x in_features."""
        blocks = self.weight if blocks is None else blocks
        grid = blocks.new_zeros(*self.mask.shape, self.block_size, self.block_size)
        grid[self.mask] = blocks
        whole = grid.transpose(1, 2).flatten(2, 3).flatten(0, 1)
        return whole[: self.out_features, : self.in_features]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"expected {self.in_features} features, not {tuple(x.shape)}")
        rows = x.reshape(-1, self.in_features)
        parameters = self.weight, self.bias
        work = _Pass(self, rows, *parameters)
        # It takes the place of a saved tensor, so it goes after the backward pass as those do.
        with torch.autograd.graph.saved_tensors_hooks(lambda _: work, lambda _: torch.empty(0)):
            y = _Product.apply(rows, *parameters, work)
        return y.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"{len(self.weight)} of {self.mask.numel()} blocks of {self.block_size}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )

    def _pattern(self) -> _Pattern:
        """The same one, until a checkpoint brings another mask or `gpu` is replaced."""
        last = self._last_pattern
        if last is None or last.gpu is not self.gpu or not torch.equal(last.mask, self.mask.cpu()):
            last = self._last_pattern = _Pattern(self)
        return last
