"""The block-sparse layer's two requests as PyTorch operators, which torch.compile can trace."""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from sparsed import _host, errors
from sparsed.array import Array
from sparsed.client import Client, connect
from sparsed.matrix import Matrix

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


def as_tensors(
    gpu: Client, record: Callable[[], Sequence[Array]], like: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Runs the steps as one request that keeps none of these results, for the devices of `like`."""

    def fetched() -> Sequence[Array]:
        results = record()
        for result in results:
            result._slot.fetch, result._slot.keep = True, False
        return results

    results = gpu._as_one_request(fetched)
    return [result.torch(tensor.device) for result, tensor in zip(results, like, strict=True)]


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.dtype, a.device) != (b.dtype, b.device):
        return False
    bits = _INTEGERS.get(a.element_size(), a.dtype)
    return bool(torch.equal(a.view(bits), b.view(bits)))


class _Sent(NamedTuple):
    blocks: torch.Tensor
    mask: torch.Tensor
    matrix: Matrix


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

    def run(
        self,
        blocks: torch.Tensor,
        mask: torch.Tensor,
        record: Callable[[Matrix], Sequence[Array]],
        like: Sequence[torch.Tensor],
    ) -> list[torch.Tensor]:
        """As `as_tensors`, for steps on this weight. Their request brings it if it has changed."""
        for _ in range(_MAX_ATTEMPTS - 1):
            with contextlib.suppress(errors.ObjectNotFoundError):  # A restart, or the lease's end.
                return self._run(blocks.detach(), mask, record, like)
            self._sent = None
        return self._run(blocks.detach(), mask, record, like)

    def _run(
        self,
        blocks: torch.Tensor,
        mask: torch.Tensor,
        record: Callable[[Matrix], Sequence[Array]],
        like: Sequence[torch.Tensor],
    ) -> list[torch.Tensor]:
        last = self._sent
        if last is None or last.blocks.dtype != blocks.dtype or not _same_bits(last.mask, mask):
            last = self._sent = _Sent(blocks.clone(), mask.clone(), self._upload(blocks, mask))
        if _same_bits(last.blocks, blocks):
            return as_tensors(self.gpu, lambda: record(last.matrix), like)

        sent = last._replace(blocks=blocks.clone())

        def with_new_values() -> Sequence[Array]:
            nonlocal sent
            sent = sent._replace(matrix=last.matrix.with_values(sent.blocks.reshape(-1), "stored"))
            return record(sent.matrix)

        results = as_tensors(self.gpu, with_new_values, like)
        self._sent = sent
        return results

    def _upload(self, blocks: torch.Tensor, mask: torch.Tensor) -> Matrix:
        marks = mask.to(blocks.device)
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
    activation: Any,
    allow_tf32: bool,
    keeps_pre_activation: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    weight = _weights[int(ticket)]
    options: dict[str, Any] = {
        "activation": activation or None,
        "features": "columns",
        "allow_tf32": allow_tf32,
    }

    def record(w: Matrix) -> Sequence[Array]:
        if keeps_pre_activation:
            return weight.gpu.bsmm_with_pre_activation(w, x, bias, **options)
        return [weight.gpu.bsmm(w, x, bias, **options)]

    y, *before = weight.run(blocks, mask, record, [x] * (1 + keeps_pre_activation))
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
    weight = _weights[int(ticket)]
    gpu = weight.gpu
    options: dict[str, Any] = {"features": "columns", "allow_tf32": allow_tf32}

    def record(w: Matrix) -> Sequence[Array]:
        shared = gpu._wrap(gpu._slot_of(gpu._input(dz)))  # Travels once for both products.
        results = [gpu.bsmm(w.T, shared, **options)] if wants_x else []
        if wants_blocks:
            results.append(gpu.sddmm(w, shared, x, **options).values().reshape(blocks.shape))
        return results

    found = weight.run(blocks, mask, record, [x] * wants_x + [blocks] * wants_blocks)
    return found[0] if wants_x else x.new_empty(0), found[-1] if wants_blocks else x.new_empty(0)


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
