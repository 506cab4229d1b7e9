"""Arrays and matrices in this process, in the forms that travel."""

import functools
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from sparsed import _cuda, _dlpack, _dtypes
from sparsed._dlpack import GpuArray
from sparsed._dtypes import F32, F64, I32, I64, DType
from sparsed.v1 import data_pb2 as data

Kind: TypeAlias = Literal["dense", "sparse", "block-sparse"]
Elements: TypeAlias = NDArray[Any] | GpuArray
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


class _OnGpu(Mapping[str, NDArray[Any]]):
    """Arrays on a GPU, which come to the host only if something there reads them."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays: Mapping[str, GpuArray] = arrays

    def __getitem__(self, field: str) -> NDArray[Any]:
        return np.asarray(self.arrays[field])

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)


def arrays_of(elements: Mapping[str, Elements]) -> Mapping[str, NDArray[Any]]:
    """For a HostObject. They stay on their GPU if all are on one."""
    cards = {array.card if isinstance(array, GpuArray) else None for array in elements.values()}
    if len(cards) == 1 and None not in cards and elements["values"].size:
        return _OnGpu(elements)
    return {field: np.asarray(array) for field, array in elements.items()}


@dataclass(frozen=True)
class HostObject:
    """Row-major arrays under the names of their fields. They may share the user's memory."""

    shape: tuple[int, ...]
    arrays: Mapping[str, NDArray[Any]]
    format: str = ""  # CSR, CSC, COO or BSR; empty if dense.
    block_size: int = 0
    # Of CSR whose indices each stand for a dense block: its rows and columns.
    entry_shape: tuple[int, ...] = ()

    @property
    def on_gpu(self) -> Mapping[str, GpuArray]:
        """Its arrays, if they lie on a GPU. Reading `arrays` then downloads them."""
        return self.arrays.arrays if isinstance(self.arrays, _OnGpu) else {}

    @property
    def elements(self) -> Mapping[str, Elements]:
        """Its arrays, wherever they lie."""
        return self.on_gpu or self.arrays

    @property
    def type(self) -> Type:
        kind: Kind = "block-sparse" if self.block_size else "sparse" if self.format else "dense"
        return Type(kind, self.dtype, self.shape, block_size=self.block_size)

    @property
    def dtype(self) -> DType:
        return self.elements["values"].dtype

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.elements.values())

    def copy(self) -> "HostObject":
        """On the host."""
        return replace(self, arrays={f: np.array(array) for f, array in self.elements.items()})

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
        if self.on_gpu and dtype == self.dtype:
            return self
        arrays = dict(self.arrays)
        return replace(self, arrays=arrays | {"values": _dtypes.convert(arrays["values"], dtype)})

    def message(self, with_elements: bool, **options: bool) -> dict[str, Any]:
        """The fields of a Contents or an Operand. `options` are further fields of a Sparse."""
        fields: dict[str, Any] = {}
        for field, array in self.elements.items():
            fields[field] = {"dtype": _dtypes.CODES[array.dtype], "length": array.size}
            if with_elements:
                fields[field]["data"] = np.asarray(array).tobytes()
        if not self.format:
            return {"dense": fields | {"shape": self.shape}}
        fields |= {"rows": self.shape[0], "columns": self.shape[1], "block_size": self.block_size}
        if self.entry_shape:
            fields["entry_rows"], fields["entry_columns"] = self.entry_shape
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
        if self.entry_shape:
            return scipy.sparse.bsr_array((values, *pattern), shape=(rows, columns)).tocsr()
        if not (size := self.block_size):
            return scipy.sparse.csr_array((values, *pattern), shape=(rows, columns))
        padded = (-(-rows // size) * size, -(-columns // size) * size)
        blocks = values.astype(F32, copy=False).reshape(-1, size, size)
        matrix = scipy.sparse.bsr_array((blocks, *pattern), shape=padded)
        return matrix if padded == self.shape else matrix.tocsr()[:rows, :columns]


def view_of(given: object, block_size: int | None = None) -> HostObject:
    """Whatever the user has, with its values still in their own type and layout.

    BSR of `block_size` stays block-sparse. Any other is sparse, with the zeros inside its blocks.
    Arrays on a GPU stay there, as of the work on this thread's current stream.
    """
    if isinstance(given, HostObject):
        return given
    source: Any = given
    if type(source) is not np.ndarray:
        torch = sys.modules.get("torch")
        if (
            torch is not None
            and isinstance(source, torch.Tensor)
            and source.layout != torch.strided
        ):
            return _from_torch(torch, source.detach(), block_size)
        if _is_cupy_sparse(source) and source.dtype not in (F32, F64):
            source = source.get()
        if scipy.sparse.issparse(source) or _is_cupy_sparse(source):
            return _from_scipy(source, block_size)
        if np.ma.is_masked(source):
            raise TypeError("a masked array would lose its mask: pass array.filled(value)")
    values = elements_of(source)
    return HostObject(values.shape, arrays_of({"values": values}))


def bound_to_stream(given: object, block_size: int | None = None) -> object:
    """For data that another thread will read, whose current stream is not this thread's."""
    on_gpu = getattr(given, "is_cuda", False) or _is_cupy_sparse(given)
    foreign = not type(given).__module__.startswith("sparsed")
    return view_of(given, block_size) if on_gpu or (foreign and _dlpack.is_on_gpu(given)) else given


def _is_cupy_sparse(source: object) -> bool:
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return sparse is not None and bool(sparse.issparse(source))


@functools.cache
def _tensor_types(torch: Any) -> dict[Any, DType]:
    """The server's types, by torch's."""
    return {getattr(torch, (dtype.names or [dtype.name])[0]): dtype for dtype in _dtypes.NAMES}


def _borrow_tensor(torch: Any, tensor: Any) -> GpuArray:
    """Torch's DLPack is slow, and needless on the default stream, which the copies take too."""
    ordinal, dtype = tensor.get_device(), _tensor_types(torch).get(tensor.dtype)
    if (
        dtype is None
        or type(tensor) is not torch.Tensor
        or torch.cuda.current_stream(ordinal).cuda_stream
    ):
        return _dlpack.borrow(tensor)
    return GpuArray(_cuda.card(ordinal), tensor.data_ptr(), dtype, tuple(tensor.shape), tensor)


def elements_of(dense: Any) -> Elements:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(dense, torch.Tensor):
        dense = dense.detach().resolve_conj().resolve_neg()
        if dense.is_cuda and torch.version.hip is None:
            return _borrow_tensor(torch, dense.contiguous())
        if dense.dtype == torch.bfloat16:
            return np.asarray(dense.cpu().view(torch.int16).numpy()).view(_dtypes.bfloat16)
        return _dtypes.numbers(dense.cpu().numpy())
    if type(dense) is np.ndarray or not _dlpack.is_on_gpu(dense):
        return _dtypes.numbers(np.asarray(dense))
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(dense, cupy.ndarray) and not dense.flags.c_contiguous:
        with dense.device:
            dense = dense.copy()
    return _dlpack.borrow(dense)


def from_arrays(layout: str, shape: Any, values: Any, **indices: Any) -> HostObject:
    """From arrays of any library. Values of three dimensions are the blocks of BSR or CSR."""
    if len(shape) != 2:
        raise ValueError(f"a sparse matrix has two dimensions, not {len(shape)}")
    arrays = {field: elements_of(array) for field, array in indices.items()}
    for field, array in arrays.items():
        if not isinstance(array, GpuArray) or array.dtype not in (I32, I64):
            arrays[field] = np.ascontiguousarray(array, I32 if array.dtype == I32 else I64)
    arrays["values"] = elements_of(values)
    block = tuple(values.shape[1:])
    size, entry_shape = (block[0], ()) if layout == "BSR" else (0, block)
    return HostObject(tuple(shape), arrays_of(arrays), layout, size, entry_shape)


def _true_once(coo: Any) -> NDArray[Any]:
    """Keeps one True among repeated entries, which the server would otherwise add up to 2."""
    true = np.flatnonzero(coo.data)
    places = coo.row[true].astype(I64) * coo.shape[-1] + coo.col[true]
    values = np.zeros(coo.data.size, bool)
    values[true[np.unique(places, return_index=True)[1]]] = True
    return values


def _from_compressed_rows(
    shape: Any, values: Any, offsets: Any, columns: Any, block_size: int | None
) -> HostObject:
    layout = "BSR" if tuple(values.shape[1:]) == (block_size, block_size) else "CSR"
    return from_arrays(layout, shape, values, offsets=offsets, column_indices=columns)


def _from_scipy(matrix: Any, block_size: int | None) -> HostObject:
    """Or from CuPy, whose matrices have the same attributes."""
    blocks = matrix.format == "bsr" and matrix.blocksize == (block_size, block_size)
    repeats = matrix.dtype == bool and not getattr(matrix, "has_canonical_format", True)
    if not blocks and (repeats or matrix.format not in ("csr", "csc", "bsr")):
        coo = matrix.tocoo()
        values = _true_once(coo) if repeats else coo.data
        return from_arrays("COO", coo.shape, values, row_indices=coo.row, column_indices=coo.col)
    used = int(matrix.indptr[-1])  # SciPy allows spare room after the entries.
    values, indices = matrix.data[:used], matrix.indices[:used]
    if matrix.format == "csc":
        return from_arrays("CSC", matrix.shape, values, offsets=matrix.indptr, row_indices=indices)
    return _from_compressed_rows(matrix.shape, values, matrix.indptr, indices, block_size)


def _from_torch(torch: Any, tensor: Any, block_size: int | None) -> HostObject:
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr) and tensor.dim() == 2:
        pattern = tensor.crow_indices(), tensor.col_indices()
        return _from_compressed_rows(tensor.shape, tensor.values(), *pattern, block_size)
    coo = tensor if tensor.layout == torch.sparse_coo else tensor.to_sparse()
    if coo.sparse_dim() != 2:
        raise ValueError(f"a sparse matrix has two sparse dimensions, not {coo.sparse_dim()}")
    rows, columns = coo._indices()
    return from_arrays("COO", coo.shape, coo._values(), row_indices=rows, column_indices=columns)
