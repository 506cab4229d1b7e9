"""Every operation has cases here. Each gives NumPy's result, of the type that both the client and
the server's Prepare foresee."""

import grpc
import numpy as np
import pytest
import scipy.sparse

import sparsed
from sparsed.v1 import batch_pb2, data_pb2, service_pb2

from .conftest import same

OPERATIONS = [f.name for f in batch_pb2.Step.DESCRIPTOR.oneofs_by_name["operation"].fields]

# Extents that need not agree differ, so that a rule which takes the wrong one shows.
M = np.array([[1.0, 0, 2, 0], [0, 3, 0, 0], [4, 0, 5, 6]])
A = scipy.sparse.csr_array(M)
A32 = A.astype(np.float32)
BEST = scipy.sparse.csr_array(M * (M.max(1, keepdims=True) == M))
S = scipy.sparse.csr_array(np.diag([1.0, 4, 16]))
X = np.arange(20.0).reshape(4, 5)
V = np.arange(1.0, 4)
BATCH = np.stack([S.toarray(), 4 * S.toarray()])
INTEGERS = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
W = np.eye(8, 16, dtype=np.float32)
INPUTS = np.arange(48, dtype=np.float32).reshape(16, 3)


def blocks(gpu):
    return gpu.to_blocks(W, 8)


def doubled_twice(gpu):
    with gpu.repeat(2) as loop:
        v = loop.carry(V)
        loop.next(v, v + v)
    return v


def counted(a, rows, columns):
    counts, a = np.zeros((rows, columns)), a.tocsr().tocoo()
    np.add.at(counts, (a.row * rows // a.shape[0], a.col * columns // a.shape[1]), 1)
    return counts


# By operation: a function of the client, and its result.
CASES = {
    "repeat": [(doubled_twice, 4 * V)],
    "spmv": [
        (lambda gpu: gpu.spmv(A, X), M @ X),
        (lambda gpu: gpu.spmv(A32, V, transpose=True), M.T @ V),
        (lambda gpu: gpu.spmv(A32, X[:, 0].astype(np.float32)), np.float32(M @ X[:, 0])),
    ],
    "spgemm": [
        (lambda gpu: gpu.spgemm(S, A32), S @ A),
        (lambda gpu: gpu.spgemm(S, A, mask=A), S @ A),
        (lambda gpu: gpu.spgemm(S, A, top_k=1), S @ BEST),
    ],
    "bsmm": [
        (lambda gpu: gpu.bsmm(blocks(gpu), INPUTS), W @ INPUTS),
        (
            lambda gpu: gpu.bsmm(blocks(gpu), INPUTS.T[None], features="columns"),
            INPUTS.T[None] @ W.T,
        ),
        (lambda gpu: gpu.bsmm_with_pre_activation(blocks(gpu), INPUTS)[1], W @ INPUTS),
    ],
    "sddmm": [
        (
            lambda gpu: gpu.sddmm(blocks(gpu), INPUTS[:8], INPUTS),
            scipy.sparse.csr_array(INPUTS[:8] @ INPUTS.T * (np.arange(16) < 8)),
        ),
        (lambda gpu: gpu.sddmm(A32, X[:3], X), scipy.sparse.csr_array(X[:3] @ X.T * (M != 0))),
    ],
    "to_blocks": [(lambda gpu: gpu.to_blocks(A, 16, "f32"), A32)],
    "solve": [
        (lambda gpu: gpu.solve(S, S @ V).x, V),
        (lambda gpu: gpu.solve(S, S @ X[:3]).x, X[:3]),
        (lambda gpu: gpu.solve(S, X[:3]).column_iterations, np.ones(5, np.int32)),
        (lambda gpu: gpu.solve(S, V).column_status, np.int32(1)),
        (lambda gpu: gpu.solve(S, V).column_residual, np.float64(0)),
        (lambda gpu: gpu.solve(S, [3.0, 4, 0], history=True).history, np.array([5.0, 0])),
    ],
    "cholesky_inverse": [(lambda gpu: gpu.cholesky_inverse(BATCH).value, np.linalg.inv(BATCH))],
    "cholesky": [
        (lambda gpu: gpu.cholesky(BATCH).value, np.sqrt(BATCH)),
        (lambda gpu: gpu.cholesky([[4.0, 0, 9]], packed=True).info, np.zeros(1, np.int32)),
        (lambda gpu: gpu.cholesky(np.eye(2), log_determinant=True).log_determinant, np.float64(0)),
    ],
    "cholesky_solve": [(lambda gpu: gpu.cholesky_solve(BATCH, BATCH @ M).value, np.stack([M, M]))],
    "matmul": [
        (lambda gpu: gpu.matmul(BATCH, M), BATCH @ M),
        (lambda gpu: gpu.matmul(X, M, transpose_a=True, transpose_b=True), X.T @ M.T),
    ],
    "axpby": [(lambda gpu: gpu.axpby(2, V[:, None], 3, X[0]), 2 * V[:, None] + 3 * X[0])],
    "map": [
        (lambda gpu: gpu.map("add", INTEGERS, M), INTEGERS + M),
        (lambda gpu: gpu.map("less", INTEGERS, 5), INTEGERS < 5),
    ],
    "fill": [
        (lambda gpu: gpu.fill((2, 3), 7, "i64"), np.full((2, 3), 7, np.int64)),
        (lambda gpu: gpu.fill_like(A32, 2), np.full((3, 4), 2, np.float32)),
    ],
    "dot": [(lambda gpu: gpu.dot(V, V), V @ V)],
    "norm": [(lambda gpu: gpu.norm(INPUTS, "max"), INPUTS.max())],
    "sum": [
        (lambda gpu: gpu.sum(INTEGERS, 1), INTEGERS.sum(1)),
        (lambda gpu: gpu.sum(INPUTS), INPUTS.sum()),
        (lambda gpu: gpu.sum(M > 1, -1), (M > 1).sum(-1)),
        (lambda gpu: gpu.sum(A32, 0), np.float32(M.sum(0))),
    ],
    "cast": [
        (lambda gpu: gpu.cast(X, "f16"), X.astype(np.float16)),
        (lambda gpu: gpu.cast(A, "f32"), A32),
    ],
    "reshape": [(lambda gpu: gpu.reshape(X, (-1, 2)), X.reshape(-1, 2))],
    "gather": [
        (lambda gpu: gpu.gather(X, np.array([[3, 0]])), X[[[3, 0]], :]),
        (lambda gpu: gpu.gather(INTEGERS, gpu.map("less", M[:2, :3], 1)), INTEGERS[M[:2, :3] < 1]),
        (lambda gpu: gpu.gather(INTEGERS, slice(None, 0, -2), -1), INTEGERS[..., :0:-2]),
        (lambda gpu: gpu.gather(A, [3, 0], 1), A[:, [3, 0]]),
        (lambda gpu: gpu.gather(A, [2, 1], column_indices=[3, 0]), np.array([6.0, 0])),
    ],
    "scatter": [(lambda gpu: gpu.scatter(M, [1, 0, 1], 2), np.stack([M[1], M[0] + M[2]]))],
    "concatenate": [
        (lambda gpu: gpu.concatenate([M, V[:, None]], -1), np.column_stack([M, V])),
        (lambda gpu: gpu.concatenate([A32, S], 1), scipy.sparse.hstack([A, S])),
        (lambda gpu: gpu.block_diag([A, S]), scipy.sparse.block_diag([A, S])),
    ],
    "reduce": [
        (lambda gpu: gpu.reduce(INTEGERS, "max", 1), INTEGERS.max(1)),
        (lambda gpu: gpu.reduce(A32, "argmin", 0), M.argmin(0)),
        (lambda gpu: gpu.reduce(INTEGERS, "mean"), INTEGERS.mean()),
    ],
    "top_k": [
        (lambda gpu: gpu.top_k(INTEGERS, 9).values, INTEGERS[..., ::-1]),
        (lambda gpu: gpu.top_k(A, 2).indices, np.array([[2, 0], [1, -1], [3, 2]])),
    ],
    "coo": [(lambda gpu: gpu.coo(A32.data, *A.nonzero(), (3, 4)), A32)],
    "block_diag": [
        (lambda gpu: gpu.block_diag(X.reshape(2, 2, 5)), scipy.sparse.block_diag([X[:2], X[2:]]))
    ],
    "to_dense": [(lambda gpu: gpu.to_dense(A), M), (lambda gpu: gpu.to_dense(blocks(gpu)), W)],
    "multiply": [
        (lambda gpu: gpu.multiply(A32, V[:, None]), scipy.sparse.csr_array(M * V[:, None])),
        (lambda gpu: gpu.multiply(A, BEST), A.multiply(BEST)),
    ],
    "values": [(lambda gpu: gpu.values(gpu.select(A, "upper")), np.array([1.0, 2, 3, 5, 6]))],
    "with_values": [(lambda gpu: gpu.with_values(A32, 2 * A.data, "stored"), 2 * A)],
    "transpose": [
        (lambda gpu: gpu.transpose(INTEGERS), INTEGERS.transpose(0, 2, 1)),
        (lambda gpu: gpu.transpose(A), A.T),
        (lambda gpu: gpu.transpose(blocks(gpu)), scipy.sparse.csr_array(W.T)),
    ],
    "add": [(lambda gpu: gpu.add(A, A32, beta=2), 3 * A)],
    "diagonal": [
        (lambda gpu: gpu.diagonal(A), M.diagonal()),
        (lambda gpu: gpu.diagonal(A, 2), np.array([np.diag([1.0, 3]), np.diag([5.0, 1])])),
    ],
    "select": [(lambda gpu: gpu.select(A32, "lower"), scipy.sparse.tril(A32))],
    "count_entries": [(lambda gpu: gpu.count_entries(A32, 2, 5), counted(A, 2, 5))],
}


def type_of(value):
    """As the client foresees it, before the server has seen the step."""
    block_size = None if isinstance(value, sparsed.Array) else value.block_size or 0
    return value.dtype, value.shape, block_size


def type_by_the_server(address, request):
    """Of the one output that the request lists."""
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary("/sparsed.v1.SparseService/Prepare")
        reply = service_pb2.PrepareResponse.FromString(call(request.SerializeToString()))
    ((step, types),) = [
        pair for pair in zip(request.steps, reply.steps, strict=True) if pair[0].outputs
    ]
    name = step.outputs[0].output or types.outputs[0].output
    (found,) = [output for output in types.outputs if output.output == name]
    dtype = data_pb2.DType.Name(found.dtype).removeprefix("D_TYPE_").lower()
    dtype = np.dtype(dtype.replace("f", "float").replace("i", "int"))
    block_size = None if found.kind == data_pb2.OBJECT_KIND_DENSE else found.block_size
    return dtype, tuple(found.shape), block_size


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_result_is_numpy_s_and_has_the_foreseen_type(gpu, private_server, calls, operation):
    for compute, expected in CASES[operation]:
        foreseen = []

        def traced(compute=compute, foreseen=foreseen):
            foreseen.append(type_of(value := compute(gpu)))
            return value

        prepared = gpu.prepare(traced)
        request = [request for method, request in calls if method == "Prepare"][-1]
        assert operation in [step.WhichOneof("operation") for step in request.steps]
        assert foreseen == [type_by_the_server(private_server.address, request)]
        result = prepared()
        assert result.dtype == expected.dtype == foreseen[0][0]
        same(result, expected)


@pytest.mark.parametrize("entries", [0, 1, 700])
@pytest.mark.parametrize("grid", [(1, 1), (7, 4), (40, 30), (41, 100)])
def test_count_entries_takes_a_grid_of_any_size(gpu, entries, grid):
    a = scipy.sparse.random(40, 30, entries / 1200, random_state=1)
    same(gpu.count_entries(a, *grid), counted(a, *grid))


def test_count_entries_refuses_a_dense_array_and_a_grid_out_of_range(gpu):
    with pytest.raises(sparsed.errors.OperandMismatchError, match="sparse"):
        gpu.count_entries(V, 1, 1)
    for grid in (0, 5), (5, 16385):
        with pytest.raises(sparsed.errors.InvalidRequestError, match="from 1 to 16384"):
            gpu.count_entries(A, *grid)
