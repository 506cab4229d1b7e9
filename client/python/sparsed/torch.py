"""For PyTorch: a block-sparse linear layer, and a differentiable product with a resident matrix."""

from __future__ import annotations

import contextlib
import copy
import math
from typing import Any, Literal

import torch

from sparsed import _named
from sparsed._direct import NotDirectError
from sparsed._dtypes import F32, F64
from sparsed._torch_ops import ResidentWeight, untraced
from sparsed._torch_products import Spmm, TensorRequest, recorded
from sparsed.client import Client
from sparsed.matrix import Matrix, Transposed
from sparsed.v1 import operations_pb2

_REAL = {F32: torch.float32, F64: torch.float64}


class _Spmm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Any, x: torch.Tensor) -> torch.Tensor:
        ctx.a = a
        gpu, transposed = a._client, isinstance(a, Transposed)
        stored, product = a.T if transposed else a, Spmm(x, a.shape[0], transposed)
        if not a.block_size and x.dtype == _REAL.get(a.dtype):
            with contextlib.suppress(NotDirectError):
                request, operand = TensorRequest(gpu, x), operations_pb2.Operand()
                request.set_object(operand, stored._slot)
                product.write(request, operand)
                request.send()
                return request.tensors()[0]
        return recorded(gpu, product, lambda: stored)[0].to(x.dtype)

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, spmm(ctx.a.T, dy)


@untraced
def spmm(a: Matrix, x: torch.Tensor) -> torch.Tensor:
    """a @ x for a matrix on a server, and a vector or a matrix of floating-point numbers.

    The result has the type and the device of x. It is differentiable in x, to any order, at one
    request for each product.
    """
    if not isinstance(a, Matrix) or not a._client._eager:
        raise TypeError("the first operand is a Matrix of a blocking client: use gpu.put")
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided or not x.is_floating_point():
        raise TypeError("the second operand is a dense tensor of floating-point numbers")
    return _Spmm.apply(_named.fixed(a), x)


def _through_activation(dy: torch.Tensor, z: torch.Tensor, activation: str) -> torch.Tensor:
    """The gradient of z, from that of activation(z)."""
    if activation == "relu":
        return dy.masked_fill(z <= 0, 0)
    wide = dy.dtype if dy.is_cuda else torch.float32  # Not every torch has it in f16 on the CPU.
    return torch.ops.aten.gelu_backward(dy.to(wide), z.to(wide)).to(dy.dtype)


class _BlockLinear(torch.autograd.Function):
    """Forward is one request, and backward another."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        blocks: torch.Tensor,
        bias: torch.Tensor | None,
        mask: torch.Tensor,
        ticket: torch.Tensor,
        out_features: int,
        activation: str,
        allow_tf32: bool,
        keeps_pre_activation: bool,
    ) -> torch.Tensor:
        options = out_features, activation, allow_tf32, keeps_pre_activation
        y, z = torch.ops.sparsed.block_linear(x, blocks, bias, mask, ticket, *options)
        ctx.save_for_backward(x, blocks, z, mask, ticket)
        ctx.activation, ctx.allow_tf32 = activation, allow_tf32
        ctx.bias_device = None if bias is None else bias.device
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, blocks, z, mask, ticket = ctx.saved_tensors
        wants_x, wants_blocks, wants_bias = ctx.needs_input_grad[:3]
        dz = _through_activation(dy, z, ctx.activation) if ctx.activation else dy
        dbias = dz.sum(dim=0).to(ctx.bias_device) if wants_bias else None
        dx = dblocks = None
        if wants_x or wants_blocks:
            options = ctx.allow_tf32, wants_x, wants_blocks
            dx, dblocks = torch.ops.sparsed.block_linear_backward(
                dz, x, blocks, mask, ticket, *options
            )
        return dx if wants_x else None, dblocks if wants_blocks else None, dbias, *[None] * 6


class BlockSparseLinear(torch.nn.Module):
    """activation(x @ W.T + bias), where W has only the square blocks that `mask` marks.

    `mask` has a row for each `block_size` output features and a column for each `block_size` input
    features. `weight` holds W's blocks, row after row, in float32, float16 or bfloat16. It is an
    ordinary parameter, on any device, and goes to the server whenever it has changed.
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
        if activation not in (None, "relu", "gelu"):
            raise ValueError(f"activation is relu, gelu or None, not {activation!r}")
        mask = torch.as_tensor(mask, device=device) != 0
        grid = (math.ceil(out_features / block_size), math.ceil(in_features / block_size))
        if tuple(mask.shape) != grid:
            raise ValueError(
                f"the mask has the shape {tuple(mask.shape)}, but there are {grid} blocks"
            )
        self.in_features, self.out_features = in_features, out_features
        self.gpu = gpu
        self.block_size = block_size
        self.activation = activation
        self.allow_tf32 = allow_tf32
        self.register_buffer("mask", mask)
        where = {"device": device, "dtype": dtype}
        self.weight = torch.nn.Parameter(
            torch.empty(int(mask.sum()), block_size, block_size, **where)
        )
        self.bias = torch.nn.Parameter(torch.empty(out_features, **where)) if bias else None
        self.reset_parameters()

    @property
    def gpu(self) -> Client:
        return self._resident.gpu

    @gpu.setter
    def gpu(self, gpu: Client) -> None:
        self._resident = ResidentWeight(gpu, (self.out_features, self.in_features))
        self._ticket = self._resident.ticket()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_ticket"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._ticket = self._resident.ticket()

    def __deepcopy__(self, memo: dict[int, Any]) -> BlockSparseLinear:
        """Without it, torch would copy a parametrized layer's attributes as they are."""
        twin = memo[id(self)] = self.__new__(type(self))
        twin.__setstate__(copy.deepcopy(BlockSparseLinear.__getstate__(self), memo))
        return twin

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
        grid[self.mask != 0] = blocks
        whole = grid.transpose(1, 2).flatten(2, 3).flatten(0, 1)
        return whole[: self.out_features, : self.in_features]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"expected {self.in_features} features, not {tuple(x.shape)}")
        # Under autocast, a product of f32 has the type that torch.nn.Linear would run in.
        empty = x.new_empty((0, 0), dtype=torch.float32)
        autocast = torch.mm(empty, empty).dtype
        dtype = self.weight.dtype if autocast == torch.float32 else autocast
        rows, blocks = x.flatten(0, -2) if x.dim() > 1 else x[None], self.weight.to(dtype)
        bias = None if self.bias is None else self.bias.to(dtype)
        activation = self.activation or ""
        options = activation, self.allow_tf32, bool(activation) and torch.is_grad_enabled()
        y = _BlockLinear.apply(
            rows.to(dtype), blocks, bias, self.mask, self._ticket, self.out_features, *options
        )
        return y if x.dim() == 2 else y.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"{len(self.weight)} of {self.mask.numel()} blocks of {self.block_size}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )
