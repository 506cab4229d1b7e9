"""A block-sparse linear layer for PyTorch, whose products run on a sparsed server."""

from __future__ import annotations

import math
import weakref
from typing import Any, Literal

import numpy as np
import torch

from sparsed import _dtypes
from sparsed._graph import Slot
from sparsed._host import HostObject
from sparsed.client import Client
from sparsed.matrix import Matrix
from sparsed.values import Array


class _Saved:
    """What the backward pass needs on the server."""

    x: Array
    w: Matrix
    before: Array


class _Product(torch.autograd.Function):
    """Forward is one request. Backward is another, on operands that stayed on the server."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        blocks: torch.Tensor,
        bias: Any,
        layer: BlockSparseLinear,
        saved: _Saved,
    ) -> torch.Tensor:
        gpu = ctx.gpu = layer.gpu
        ctx.activation, ctx.blocks_shape = layer.activation, blocks.shape
        ctx.options = {"features": "columns", "allow_tf32": layer.allow_tf32}
        ctx.saved = weakref.ref(saved)
        ctx.save_for_backward(torch.empty(0))
        pattern = layer._pattern()
        saved.x = gpu.put(x, dtype=blocks.dtype)
        values = gpu.put(blocks.reshape(-1))
        with gpu.batch() as batch:
            saved.w = pattern.with_values(values, "stored")
            if layer.activation is None:
                y = gpu.bsmm(saved.w, saved.x, bias, **ctx.options)
            else:
                y, saved.before = gpu.bsmm_with_pre_activation(
                    saved.w, saved.x, bias, activation=layer.activation, **ctx.options
                )
            batch.fetch(y)
        ctx.devices = [tensor is not None and tensor.device for tensor in (x, blocks, bias)]
        return y.torch(x.device)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises torch's own error if an earlier pass has freed them.
        gpu, saved = ctx.gpu, ctx.saved()
        dz = gpu.put(dy, dtype=saved.x.dtype)
        with gpu.batch() as batch:
            if ctx.activation is not None:
                dz = dz * gpu.map(f"{ctx.activation}_derivative", saved.before)
            wanted = ctx.needs_input_grad
            gradients = [
                gpu.bsmm(saved.w.T, dz, **ctx.options) if wanted[0] else None,
                gpu.sddmm(saved.w, dz, saved.x, **ctx.options).values().reshape(ctx.blocks_shape)
                if wanted[1]
                else None,
                dz.sum(axis=0) if wanted[2] else None,
            ]
            batch.fetch(*(gradient for gradient in gradients if gradient is not None))
        pairs = zip(gradients, ctx.devices, strict=True)
        tensors = [None if found is None else found.torch(device) for found, device in pairs]
        return *tensors, None, None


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
        self._uploaded: tuple[torch.Tensor, Matrix] | None = None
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
        rows, saved = x.reshape(-1, self.in_features), _Saved()
        # It takes the place of a saved tensor, so it goes after the backward pass as those do.
        with torch.autograd.graph.saved_tensors_hooks(lambda _: saved, lambda _: torch.empty(0)):
            y = _Product.apply(rows, self.weight, self.bias, self, saved)
        return y.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"{len(self.weight)} of {self.mask.numel()} blocks of {self.block_size}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )

    def _pattern(self) -> Matrix:
        """Uploaded and analysed once, and again if a checkpoint brings another mask."""
        mask = self.mask.cpu()
        if self._uploaded is None or not torch.equal(self._uploaded[0], mask):
            marks = mask.numpy()
            columns = np.nonzero(marks)[1]
            arrays = {
                "offsets": np.append(0, marks.sum(axis=1).cumsum()),
                "column_indices": np.ascontiguousarray(columns),
                "values": np.zeros(columns.size * self.block_size**2, _dtypes.F16),
            }
            host = HostObject((self.out_features, self.in_features), arrays, "BSR", self.block_size)
            slot = Slot.resident(self.gpu._transfers.upload(host), self.gpu._connection)
            self._uploaded = mask.clone(), Matrix(self.gpu, slot)
        return self._uploaded[1]
