"""The requests of sparsed.torch: products of a resident matrix with tensors, which keep nothing.

Each can be written as a direct request, or else recorded the general way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from sparsed import _dtypes, _host
from sparsed._direct import DirectRequest, NotDirectError
from sparsed._dlpack import GpuArray
from sparsed._export import tensor_of
from sparsed._pool import Block
from sparsed.array import Array
from sparsed.client import Client
from sparsed.matrix import Matrix
from sparsed.v1 import batch_pb2, operations_pb2

_COLUMNS = operations_pb2.FEATURE_AXIS_COLUMNS
_ACTIVATIONS = {"relu": operations_pb2.ACTIVATION_RELU, "gelu": operations_pb2.ACTIVATION_GELU}


class TensorRequest(DirectRequest):
    """Uses the regions of the device of `x`. Its outputs have the type of `x`."""

    def __init__(self, gpu: Client, x: torch.Tensor) -> None:
        transfers = gpu._transfers
        pool = transfers.gpu_pool if x.is_cuda else transfers.host_pool
        super().__init__(gpu._executor, pool)
        self._card = pool and pool.card
        self._dtype, self._device = _dtypes.parse(x.dtype), x.device
        self._outputs: list[tuple[Block, tuple[int, ...]]] = []

    def set_tensor(self, operand: operations_pb2.Operand, tensor: torch.Tensor) -> None:
        values = _host.elements_of(tensor)
        if not isinstance(values, GpuArray):
            values = np.asarray(values, order="C")
        elif values.card is not self._card:
            raise NotDirectError
        self.set_local(operand, values)

    def add_output(self, step: batch_pb2.Step, shape: tuple[int, ...], name: str = "") -> None:
        size = math.prod(shape) * self._dtype.itemsize
        self._outputs.append((self.write_back(step.outputs.add(output=name), size), shape))

    def tensors(self) -> list[torch.Tensor]:
        """After `send`."""
        elements = (block.read(self._dtype, shape) for block, shape in self._outputs)
        return [tensor_of(values).to(self._device) for values in elements]


class Product(Protocol):
    """Both ways give the same outputs, in the same order."""

    @property
    def x(self) -> torch.Tensor: ...
    def write(self, request: TensorRequest, w: operations_pb2.Operand) -> None: ...
    def record(self, gpu: Client, w: Matrix) -> Sequence[Array]: ...


def recorded(gpu: Client, product: Product, matrix: Callable[[], Matrix]) -> list[torch.Tensor]:
    """The general way. `matrix()` gives the matrix, perhaps by a step of the same request."""

    def fetched() -> Sequence[Array]:
        results = product.record(gpu, matrix())
        for result in results:
            result._slot.fetch, result._slot.keep = True, False
        return results

    return [result.torch(product.x.device) for result in gpu._as_one_request(fetched)]


class Spmm(NamedTuple):
    x: torch.Tensor
    rows: int
    transpose: bool

    def write(self, request: TensorRequest, w: operations_pb2.Operand) -> None:
        step = request.add_step()
        request.set_tensor(step.spmv.x, self.x)
        step.spmv.a.CopyFrom(w)
        step.spmv.transpose = self.transpose
        request.add_output(step, (self.rows, *self.x.shape[1:]))

    def record(self, gpu: Client, w: Matrix) -> Sequence[Array]:
        return [(w.T if self.transpose else w) @ self.x]


class Forward(NamedTuple):
    """Gives y, and perhaps y before its activation."""

    x: torch.Tensor
    bias: torch.Tensor | None
    out_features: int
    activation: Any
    allow_tf32: bool
    keeps_pre_activation: bool

    def write(self, request: TensorRequest, w: operations_pb2.Operand) -> None:
        step = request.add_step()
        op, shape = step.bsmm, (len(self.x), self.out_features)
        request.set_tensor(op.x, self.x)
        if self.bias is not None:
            request.set_tensor(op.bias, self.bias)
        op.w.CopyFrom(w)
        op.features, op.allow_tf32 = _COLUMNS, self.allow_tf32
        if self.activation:
            op.activation = _ACTIVATIONS[self.activation]
        request.add_output(step, shape)
        if self.keeps_pre_activation:
            request.add_output(step, shape, "pre_activation")

    def record(self, gpu: Client, w: Matrix) -> Sequence[Array]:
        options: dict[str, Any] = {"features": "columns", "allow_tf32": self.allow_tf32}
        options["activation"] = self.activation or None
        if self.keeps_pre_activation:
            return gpu.bsmm_with_pre_activation(w, self.x, self.bias, **options)
        return [gpu.bsmm(w, self.x, self.bias, **options)]


class Backward(NamedTuple):
    """Gives the gradient of x if it is wanted, and then that of the blocks if they have a shape."""

    x: torch.Tensor
    dz: torch.Tensor
    allow_tf32: bool
    wants_x: bool
    blocks_shape: tuple[int, ...]

    def write(self, request: TensorRequest, w: operations_pb2.Operand) -> None:
        dz = operations_pb2.Operand()
        request.set_tensor(dz, self.dz)
        if self.wants_x:
            step = request.add_step()
            op = step.bsmm
            op.w.CopyFrom(w)
            op.x.CopyFrom(dz)
            op.transpose, op.features, op.allow_tf32 = True, _COLUMNS, self.allow_tf32
            request.add_output(step, tuple(self.x.shape))
        if self.blocks_shape:
            step = request.add_step()
            step.id, sddmm = "gradient", step.sddmm
            request.set_tensor(sddmm.x, self.x)
            sddmm.w.CopyFrom(w)
            sddmm.dy.CopyFrom(dz)
            sddmm.features, sddmm.allow_tf32 = _COLUMNS, self.allow_tf32
            step = request.add_step()
            step.values.a.step = "gradient"
            request.add_output(step, self.blocks_shape)

    def record(self, gpu: Client, w: Matrix) -> Sequence[Array]:
        options: dict[str, Any] = {"features": "columns", "allow_tf32": self.allow_tf32}
        dz = gpu._wrap(gpu._slot_of(gpu._input(self.dz)))
        results = [gpu.bsmm(w.T, dz, **options)] if self.wants_x else []
        if self.blocks_shape:
            gradient = gpu.sddmm(w, dz, self.x, **options)
            results.append(gradient.values().reshape(self.blocks_shape))
        return results
