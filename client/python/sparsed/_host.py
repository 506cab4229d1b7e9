"""Arrays and matrices in this process, in the forms that travel."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sparsed import _dtypes
from sparsed._dtypes import F32, F64, I32, I64, DType
from sparsed.v1 import data_pb2 as data

Kind: TypeAlias = Literal["dense", "sparse", "block-sparse"]
UNKNOWN = -1

_KINDS: dict[int, Kind] = {
    data.OBJECT_KIND_DENSE: "dense",
    data.OBJECT_KIND_SPARSE: "sparse",
    data.OBJECT_KIND_BLOCK_SPARSE: "block-sparse",
}


class Type(NamedTuple):
    """What is known of a value. An extent or count that depends on data is UNKNOWN until it ran."""

    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    entries: int = UNKNOWN
    block_size: int = 0

    @staticmethod
    def of(info: data.ObjectInfo) -> "Type":
        dtype = _dtypes.BY_CODE[info.dtype]
        return Type(_KINDS[info.kind], dtype, tuple(info.shape), info.entries, info.block_size)

    @property
    def dense_bytes(self) -> int:
        """UNKNOWN unless it is dense and of known shape."""
        known = self.kind == "dense" and UNKNOWN not in self.shape
        return math.prod(self.shape) * self.dtype.itemsize if known else UNKNOWN


@dataclass(frozen=True)
class HostObject:
    """Row-major arrays under the names of their fields. They may share the user's memory."""

    shape: tuple[int, ...]
    arrays: dict[str, NDArray[Any]]
    format: str = ""  # CSR, CSC, COO or BSR; empty if dense.
    block_size: int = 0

    @property
    def type(self) -> Type:
        kind: Kind = "block-sparse" if self.block_size else "sparse" if self.format else "dense"
        return Type(kind, self.dtype, self.shape, block_size=self.block_size)

    @property
    def dtype(self) -> DType:
        return self.arrays["values"].dtype

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def copy(self) -> "HostObject":
        return replace(self, arrays={field: array.copy() for field, array in self.arrays.items()})

    @property
    def natural_dtype(self) -> DType:
        """The type that the server has for these values."""
        dtype = _dtypes.stored(self.dtype)
        if not self.format or self.block_size or dtype in (F32, F64):
            return dtype
        if _dtypes.is_floating(dtype):
            return F32
        _dtypes.check_exact_in_f64(self.arrays["values"])
        return F64

    def astype(self, dtype: DType | None) -> "HostObject":
        dtype = self.natural_dtype if dtype is None else dtype
        values = _dtypes.convert(self.arrays["values"], dtype)
        return HostObject(
            self.shape, self.arrays | {"values": values}, self.format, self.block_size
        )

    def message(self, with_elements: bool, **options: bool) -> dict[str, Any]:
        """The fields of a Contents or an Operand. `options` are further fields of a Sparse."""
        fields: dict[str, Any] = {}
        for field, array in self.arrays.items():
            fields[field] = {"dtype": _dtypes.CODES[array.dtype], "length": array.size}
            if with_elements:
                fields[field]["data"] = array.tobytes()
        if not self.format:
            return {"dense": fields | {"shape": self.shape}}
        fields |= {"rows": self.shape[0], "columns": self.shape[1], "block_size": self.block_size}
        return {"sparse": fields | options | {"format": f"SPARSE_FORMAT_{self.format}"}}

    @staticmethod
    def of(contents: data.Contents) -> "HostObject":
        """An array that comes without its elements is allocated, and left for chunks to fill."""

        def array(message: data.Array) -> NDArray[Any]:
            dtype = _dtypes.BY_CODE.get(message.dtype, I32)
            elements = message.data
            return np.frombuffer(elements, dtype) if elements else np.empty(message.length, dtype)

        if contents.HasField("dense"):
            return HostObject(tuple(contents.dense.shape), {"values": array(contents.dense.values)})
        sparse = contents.sparse
        arrays = {f: array(getattr(sparse, f)) for f in ("values", "offsets", "column_indices")}
        layout = "BSR" if sparse.block_size else "CSR"
        return HostObject((sparse.rows, sparse.columns), arrays, layout, sparse.block_size)

    def to_user(self) -> Any:
        """A NumPy array, or SciPy's CSR or BSR, which takes over these arrays."""
        values = _dtypes.widen(self.arrays["values"])
        if not self.format:
            return values.reshape(self.shape)
        pattern = self.arrays["column_indices"], self.arrays["offsets"]
        rows, columns = self.shape
        if not (size := self.block_size):
            return scipy.sparse.csr_array((values, *pattern), shape=(rows, columns))
        padded = (-(-rows // size) * size, -(-columns // size) * size)
        blocks = values.astype(F32, copy=False).reshape(-1, size, size)
        matrix = scipy.sparse.bsr_array((blocks, *pattern), shape=padded)
        return matrix if padded == self.shape else matrix.tocsr()[:rows, :columns]


def view_of(given: object, block_size: int | None = None) -> HostObject:
    """Whatever the user has, with its values still in their own type and layout.

    BSR of `block_size` stays BSR. Any other becomes COO, with the zeros inside its blocks.
    """
    if isinstance(given, HostObject):
        return given
    source: Any = given
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.Tensor):
        return _from_torch(torch, source.detach().cpu(), block_size)
    if type(source).__module__.startswith("cupy"):
        source = source.get()
    if scipy.sparse.issparse(source):
        return _from_scipy(source, block_size)
    if np.ma.is_masked(source):
        raise TypeError("a masked array would lose its mask: pass array.filled(value)")
    values = _dtypes.numbers(np.asarray(source))
    return HostObject(values.shape, {"values": values})


def _sparse(
    layout: str, shape: Any, values: Any, block_size: int = 0, **indices: Any
) -> HostObject:
    if len(shape) != 2:
        raise ValueError(f"a sparse matrix has two dimensions, not {len(shape)}")
    arrays = {
        field: np.ascontiguousarray(array, I32 if array.dtype == I32 else I64)
        for field, array in indices.items()
    }
    return HostObject(
        tuple(shape), arrays | {"values": _dtypes.numbers(values)}, layout, block_size
    )


def _true_once(coo: Any) -> NDArray[Any]:
    """Keeps one True among repeated entries, which the server would otherwise add up to 2."""
    true = np.flatnonzero(coo.data)
    places = coo.row[true].astype(I64) * coo.shape[-1] + coo.col[true]
    values = np.zeros(coo.data.size, bool)
    values[true[np.unique(places, return_index=True)[1]]] = True
    return values


def _from_scipy(matrix: Any, block_size: int | None) -> HostObject:
    blocks = matrix.format == "bsr" and matrix.blocksize == (block_size, block_size)
    repeats = matrix.dtype == bool and not getattr(matrix, "has_canonical_format", True)
    if not blocks and (repeats or matrix.format not in ("csr", "csc")):
        coo = matrix.tocoo()
        values = _true_once(coo) if repeats else coo.data
        return _sparse("COO", coo.shape, values, row_indices=coo.row, column_indices=coo.col)
    used = matrix.indptr[-1]  # SciPy allows spare room after the entries.
    field = "row_indices" if matrix.format == "csc" else "column_indices"
    indices = {"offsets": matrix.indptr, field: matrix.indices[:used]}
    size = matrix.blocksize[0] if blocks else 0
    return _sparse(matrix.format.upper(), matrix.shape, matrix.data[:used], size, **indices)


def _from_torch(torch: Any, tensor: Any, block_size: int | None) -> HostObject:
    def elements(dense: Any) -> NDArray[Any]:
        dense = dense.resolve_conj().resolve_neg()
        if dense.dtype != torch.bfloat16:
            return _dtypes.numbers(dense.numpy())
        return np.asarray(dense.view(torch.int16).numpy()).view(_dtypes.bfloat16)

    if tensor.layout == torch.strided:
        return HostObject(tuple(tensor.shape), {"values": elements(tensor)})
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr) and tensor.dim() == 2:
        values = elements(tensor.values())
        offsets, columns = tensor.crow_indices().numpy(), tensor.col_indices().numpy()
        if values.shape[1:] in ((), (block_size, block_size)):
            layout, size = ("BSR", values.shape[1]) if values.ndim == 3 else ("CSR", 0)
            return _sparse(
                layout, tensor.shape, values, size, offsets=offsets, column_indices=columns
            )
        wide = _dtypes.convert(values, F32) if values.itemsize == 2 else values
        blocks = scipy.sparse.bsr_array((wide, columns, offsets), shape=tuple(tensor.shape))
        return _from_scipy(blocks, None)
    coo = tensor if tensor.layout == torch.sparse_coo else tensor.to_sparse()
    if coo.sparse_dim() != 2:
        raise ValueError(f"a sparse matrix has two sparse dimensions, not {coo.sparse_dim()}")
    rows, columns = coo._indices().numpy()
    return _sparse(
        "COO", coo.shape, elements(coo._values()), row_indices=rows, column_indices=columns
    )
