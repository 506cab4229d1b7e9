"""The block-sparse layer's two requests as PyTorch operators, which torch.compile can trace."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from sparsed import _host, errors
from sparsed._direct import NotDirectError
from sparsed._graph import Slot
from sparsed._torch_products import Backward, Forward, Product, TensorRequest, recorded
from sparsed.client import Client, connect
from sparsed.matrix import Matrix
from sparsed.v1 import operations_pb2

F = TypeVar("F", bound=Callable[..., Any])

# The server may lose its objects again while they are being replaced.
_MAX_ATTEMPTS = 4
_INTEGERS = {2: torch.int16, 4: torch.int32}

_keys = itertools.count()
_weights: weakref.WeakValueDictionary[int, ResidentWeight] = weakref.WeakValueDictionary()
_connecting = threading.Lock()


def untraced(function: F) -> F:
    """Keeps torch.compile, where torch has it, out of the client's own code."""
    disabled: F = torch.compiler.disable(function) if hasattr(torch, "compiler") else function
    return disabled


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.dtype, a.device) != (b.dtype, b.device):
        return False
    bits = _INTEGERS.get(a.element_size(), a.dtype)
    return bool(torch.equal(a.view(bits), b.view(bits)))


def _same_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(
        (a.data_ptr(), a.dtype, a.shape, a.stride()) == (b.data_ptr(), b.dtype, b.shape, b.stride())
    )


class _Sent(NamedTuple):
    blocks: torch.Tensor
    mask: torch.Tensor
    matrix: Matrix
    # The last tensors that were found equal to those two.
    seen: tuple[torch.Tensor, torch.Tensor]


class ResidentWeight:
    """The server's copy of one layer's weight.

    It is held against the weight by value. A tensor's version would miss a change through `.data`,
    or by a fused optimizer.
    """

    def __init__(self, gpu: Client | None, shape: tuple[int, int], address: str = "") -> None:
        self.shape = shape
        self._gpu = gpu
        self._address = address if gpu is None else gpu.address
        self._sent: _Sent | None = None
        self._key = next(_keys)
        _weights[self._key] = self

    def __deepcopy__(self, memo: object) -> ResidentWeight:
        return ResidentWeight(self._gpu, self.shape, self._address)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResidentWeight, (None, self.shape, self._address)

    @property
    def gpu(self) -> Client:
        """After loading: another layer's client of the same server, or else the default server's.

        It never connects to the address in the file, which would be sent the user's token.
        """
        if self._gpu is None:
            with _connecting:
                twins = [w._gpu for w in list(_weights.values()) if w._address == self._address]
                self._gpu = (
                    next((c for c in twins if c and not c._connection.closed), None) or connect()
                )
        return self._gpu

    def ticket(self) -> torch.Tensor:
        """Stands for it among an operator's arguments, and keeps it alive for a backward pass."""
        ticket = torch.tensor(self._key, device="cpu")
        ticket.resident_weight = self
        return ticket

    def run(self, product: Product, blocks: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        """Runs a product with this weight. Its request brings the weight if that has changed."""
        for _ in range(_MAX_ATTEMPTS - 1):
            with contextlib.suppress(errors.ObjectNotFoundError):  # A restart, or the lease's end.
                return self._run(product, blocks.detach(), mask)
            self._sent = None
        return self._run(product, blocks.detach(), mask)

    def _run(
        self, product: Product, blocks: torch.Tensor, mask: torch.Tensor
    ) -> list[torch.Tensor]:
        last = self._sent
        # Autograd has made sure that the tensors which the forward pass saved are as they were.
        if (
            last
            and isinstance(product, Backward)
            and all(map(_same_memory, last.seen, (blocks, mask)))
        ):
            return self._send(product, last, changed=False)
        if last is None or last.blocks.dtype != blocks.dtype or not _same_bits(last.mask, mask):
            matrix = self._upload(blocks, mask)
            last = self._sent = _Sent(blocks.clone(), mask.clone(), matrix, (blocks, mask))
        changed = not _same_bits(last.blocks, blocks)
        copy = blocks.clone(memory_format=torch.contiguous_format) if changed else last.blocks
        return self._send(product, _Sent(copy, last.mask, last.matrix, (blocks, mask)), changed)

    def _send(self, product: Product, sent: _Sent, changed: bool) -> list[torch.Tensor]:
        """If `changed`, the matrix of `sent` does not have its blocks yet."""
        with contextlib.suppress(NotDirectError):
            return self._send_directly(product, sent, changed)

        def matrix() -> Matrix:
            nonlocal sent
            if changed:
                sent = sent._replace(matrix=sent.matrix.with_values(sent.blocks.view(-1), "stored"))
            return sent.matrix

        results = recorded(self.gpu, product, matrix)
        self._sent = sent
        return results

    def _send_directly(self, product: Product, sent: _Sent, changed: bool) -> list[torch.Tensor]:
        gpu = self.gpu
        request, w = (
            TensorRequest(gpu, product.x),
            operations_pb2.Operand(handle=sent.matrix.handle),
        )
        if changed:
            step = request.add_step()
            request.set_tensor(step.with_values.values, sent.blocks.view(-1))
            step.with_values.a.CopyFrom(w)
            step.with_values.order = operations_pb2.VALUE_ORDER_STORED
            step.outputs.add(keep=True)
            step.id = w.step = "weight"
        product.write(request, w)
        response = request.send()
        if changed:
            made = Slot.resident(response.steps[0].outputs[0].object, gpu._connection)
            sent = sent._replace(matrix=gpu._wrap(made))
        self._sent = sent
        return request.tensors()

    def _upload(self, blocks: torch.Tensor, mask: torch.Tensor) -> Matrix:
        marks = mask.to(blocks.device) != 0
        offsets = torch.nn.functional.pad(marks.sum(dim=1).cumsum(dim=0), (1, 0))
        pattern = {"offsets": offsets, "column_indices": marks.nonzero()[:, 1]}
        matrix: Matrix = self.gpu.put(_host.from_arrays("BSR", self.shape, blocks, **pattern))
        return matrix


@untraced
def _forward(
    x: torch.Tensor,
    blocks: torch.Tensor,
    bias: torch.Tensor | None,
    mask: torch.Tensor,
    ticket: torch.Tensor,
    out_features: int,
    activation: str,
    allow_tf32: bool,
    keeps_pre_activation: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    product = Forward(x, bias, out_features, activation, allow_tf32, keeps_pre_activation)
    y, *before = _weights[int(ticket)].run(product, blocks, mask)
    return y, before[0] if before else x.new_empty(0)


def _forward_shapes(x: torch.Tensor, *others: Any) -> tuple[torch.Tensor, torch.Tensor]:
    *_, out_features, _, _, keeps_pre_activation = others
    shape = x.shape[0], out_features
    return x.new_empty(shape), x.new_empty(shape if keeps_pre_activation else 0)


@untraced
def _backward(
    dz: torch.Tensor,
    x: torch.Tensor,
    blocks: torch.Tensor,
    mask: torch.Tensor,
    ticket: torch.Tensor,
    allow_tf32: bool,
    wants_x: bool,
    wants_blocks: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    product = Backward(x, dz, allow_tf32, wants_x, tuple(blocks.shape) if wants_blocks else ())
    found = _weights[int(ticket)].run(product, blocks, mask)
    dblocks = found[-1].to(blocks.device) if wants_blocks else x.new_empty(0)
    return found[0] if wants_x else x.new_empty(0), dblocks


def _backward_shapes(
    dz: torch.Tensor, x: torch.Tensor, blocks: torch.Tensor, *others: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    *_, wants_x, wants_blocks = others
    return x.new_empty(x.shape if wants_x else 0), x.new_empty(blocks.shape if wants_blocks else 0)


# An output that is not wanted is empty.
_library = torch.library.Library("sparsed", "DEF")
for _schema, _kernel, _shapes in [
    (
        "block_linear(Tensor x, Tensor blocks, Tensor? bias, Tensor mask, Tensor ticket, "
        "int out_features, str activation, bool allow_tf32, bool keeps_pre_activation)",
        _forward,
        _forward_shapes,
    ),
    (
        "block_linear_backward(Tensor dz, Tensor x, Tensor blocks, Tensor mask, Tensor ticket, "
        "bool allow_tf32, bool wants_x, bool wants_blocks)",
        _backward,
        _backward_shapes,
    ),
]:
    _name = _library.define(f"{_schema} -> (Tensor, Tensor)")
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    _library.impl(_name, _shapes, "Meta")
