"""NumPy's and SciPy's functions give over an Array or a Matrix what they give locally, or raise."""

import copy
import operator

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg
import scipy.special

import sparsed

from .conftest import laplacian

V = np.array([3.0, -1, 0, 2.5, 2.5, 7])
S = laplacian(6) + scipy.sparse.csr_array(np.eye(6, k=3))
NAMES = {"np": np, "la": scipy.linalg, "sp": scipy.sparse, "sla": scipy.sparse.linalg}
NAMES |= {"special": scipy.special, "graph": scipy.sparse.csgraph, "op": operator, "copy": copy}
NAMES |= {"optimize": scipy.optimize, "V": V, "S": S}


def lines(text):
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


def plain(result):
    if isinstance(result, list | tuple):
        return [array for part in result for array in plain(part)]
    if isinstance(result, sparsed.Matrix):
        result = result.scipy()
    return [result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)]


def check(expression, local, remote, tolerance=1e-12):
    expected = plain(eval(expression, NAMES | local))
    found = plain(eval(expression, NAMES | remote))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


ARRAYS = {"x": V, "m": S.toarray(), "i": np.array([5, 0, 2, 2]), "k": V > 1}


@pytest.mark.parametrize(
    "expression",
    lines("""
    np.sum(x); np.sum(x, keepdims=True); np.sum(m, 1, "f4", None, True); np.sum(a=k); sum(x)
    np.sum(x, where=k); np.sum(x, initial=2); np.sum(i, dtype="u1"); np.sum([x, x], axis=0)
    np.sum(m, 0, out=np.empty(6)); np.mean(m, axis=0); np.mean(k); np.std(x); np.var(x, ddof=1)
    np.prod(i); np.max(m, axis=1); np.min(x); np.argmax(x); np.median(x); np.percentile(x, 30)
    np.any(k); np.all(k); np.count_nonzero(k); np.cumsum(k); np.diff(x); np.ptp(x); np.nansum(x)
    np.average(x, weights=k); np.sort(x); np.argsort(i, kind="stable"); np.unique(i); max(x)
    np.bincount(i); np.histogram(x); np.searchsorted(np.sort(x), x); np.isin(i, i); sorted(x)
    np.where(k, x, 0); np.where(k); np.nonzero(x); np.clip(x, 0, 3); np.round(x); np.square(i)
    np.take(x, i); np.compress(k, x); V[k]; V[i]; V[i[0]]; [0, 1, 2][i[2]]; 2.5 in x; 9 in m
    np.dot(x, x); np.dot(m, x); np.dot(V, m); np.dot(x, 2); np.vdot(m, m); np.inner(x, V)
    np.outer(x, i); np.matmul(m, V); np.einsum("ij,j", m, x); np.kron(i, x); np.trace(m)
    np.diag(m); np.diag(x); np.tril(m); np.transpose(m); np.reshape(m, (4, 9)); np.ravel(m)
    np.reshape(m, (4, 9), order="F"); np.squeeze(x); np.expand_dims(x, 0); np.flip(x); list(m)
    np.roll(x, 1); np.tile(i, 2); np.repeat(x, 2); np.concatenate([x, V]); np.stack((x, x))
    np.vstack([m, x]); np.block([[m, m]]); np.split(x, 2); np.append(x, 1); np.atleast_2d(x)
    np.broadcast_to(x, (2, 6)); np.zeros_like(i); np.full_like(x, 2); np.copy(x); np.array([x, x])
    np.array(k, "f4"); np.shape(m); np.ndim(m); np.size(m); np.size(m, axis=0); np.shape(a=x)
    np.result_type(x, i).name; np.iscomplexobj(x); np.real(x); np.conj(x); np.isnan(x)
    np.allclose(x, V); np.isclose(x, 2.5); np.array_equal(k, V > 1); np.logical_and(k, x)
    np.logical_not(k); np.hypot(x, 2); np.modf(x); np.add.reduce(m); np.maximum.accumulate(x)
    np.multiply.outer(x, i); np.add(x, 1, dtype="f4"); np.add(x, 1, out=np.zeros(6), where=k)
    op.iadd(np.ones(6), x); op.iadd(np.ravel(x + 0), 1); divmod(i, 2); np.interp(x, [0, 9], [1, 2])
    np.linalg.norm(x); np.linalg.norm(m, 1); np.linalg.solve(m, x); np.linalg.inv(m); np.fft.fft(x)
    np.linalg.det(m); np.linalg.eigvalsh(m); np.linalg.matrix_power(m, 2); np.convolve(x, i)
    np.cov(m); la.solve(m, x); la.lu(m); la.norm(x); la.expm(m); la.svdvals(m); special.erf(x)
    special.softmax(x); special.logsumexp(x); S @ x; S @ m; x @ S; m @ S; S.dot(x); sp.csr_array(m)
    sla.spsolve(S, x); sla.aslinearoperator(S) @ x; sla.cg(S @ S.T, x, atol=0)
    round(np.max(x)); round(np.mean(x), 2)
    copy.deepcopy(x); x == None; bool(x[0]); len(m); x.ravel(); round(float(x[3])); x[i]; x[-1]
    """),
)
def test_a_function_of_an_array_gives_its_local_result(gpu, expression):
    check(expression, ARRAYS, {name: gpu.put(array) for name, array in ARRAYS.items()})


@pytest.mark.parametrize(
    "expression",
    lines("""
    np.copyto(x, 0); np.put(x, 0, 1); np.place(x, k, 1); np.putmask(x, k, 1); np.add.at(x, i, 1)
    np.fill_diagonal(m, 0); np.add(V, 1, out=x); np.cumsum(V, 0, None, x); np.sum(m, 0, out=x)
    np.dot(m, V, out=x); op.setitem(x, 0, 1); np.random.default_rng(0).shuffle(x)
    bool(x); hash(x); x + None; x * 1j; x[1.0]; x[x]; m[0, 0.5]; x[True]; x[6]; x[-7]; x @ 2
    sp.diags(x)
    """),
)
def test_what_an_array_cannot_do_raises(gpu, expression):
    remote = {name: gpu.put(array) for name, array in ARRAYS.items()}
    with pytest.raises((TypeError, ValueError)):
        eval(expression, NAMES | remote)


@pytest.mark.parametrize(
    "expression",
    lines("""
    A @ V; V @ A; A @ A; S @ A; A @ S; sp.csr_matrix(S) @ A; S.tocoo() @ A; A + S; S - A; -A
    A.dot(V); A.dot(2); A.transpose(); np.transpose(A); np.shape(A); np.ndim(A); A.diagonal()
    2 * A; np.float32(2) * A; A / 4; op.imul(A * 1, 2); op.iadd(A * 1, A); np.iscomplexobj(A)
    A @ [1, 2, 3, 4, 5, 6]; A @ (V > 1); np.eye(6, dtype=int) @ A; copy.copy(A)
    sla.aslinearoperator(A).matvec(V); sla.aslinearoperator(A).H @ V; sla.aslinearoperator(A)(V)
    (sla.aslinearoperator(A) + sla.aslinearoperator(S)) @ V
    (sla.aslinearoperator(S) - sla.aslinearoperator(A).T).rmatvec(V)
    (sla.aslinearoperator(S) @ sla.aslinearoperator(A)).H @ V
    (sla.aslinearoperator(A) @ sla.aslinearoperator(S)) @ V
    """),
)
def test_a_function_of_a_matrix_gives_its_local_result(gpu, expression):
    check(expression, {"A": S}, {"A": gpu.put(S)})


@pytest.mark.parametrize(
    "expression", ["np.dot(A, V)", "np.dot(V, A)", "np.dot(A, A)", "np.dot(2, A)"]
)
def test_numpys_dot_of_a_matrix_is_its_product(gpu, expression):
    check(expression, {"A": S.toarray()}, {"A": gpu.put(S)})
    check(expression, {"A": S.toarray()}, {"A": gpu.put(S), "V": gpu.put(V)})


@pytest.mark.parametrize(
    "expression",
    lines("""
    A == A; A != A.T; A == S; A == 0; A < A; V == A; x == A; bool(A); len(A); list(A); A[0, 0, None]
    A * A; A * V; V * A; x * A; S * A; A ** 2; 1 / A; A + 1; A + np.eye(6); x + A; A @ 2; float(A)
    np.asarray(A); np.array([A, A]); np.prod(A); np.std(A); np.abs(A); np.sqrt(A)
    np.trace(A); np.diag(A); np.inner(A, V); np.outer(A, V); np.kron(A, V); np.multiply(A, 2)
    np.einsum("ij,j", A, V); np.tensordot(A, V, 1); np.allclose(A, A); np.array_equal(A, A)
    np.count_nonzero(A); np.nonzero(A); np.where(A); np.any(A); np.size(A); np.zeros_like(A)
    np.vstack([A, A]); np.concatenate([x, A]); np.linalg.norm(A); np.linalg.solve(A, V); V.dot(A)
    np.linalg.multi_dot([A, A, V]); la.solve(A, V); la.eigvals(A); la.norm(A); sla.norm(A)
    sla.spsolve(A, V); sla.splu(A); sla.inv(A); sla.expm(A); sp.csr_array(A); sp.tril(A)
    sp.vstack([A, A]); sp.kron(A, S); S.multiply(A); graph.connected_components(A)
    """),
)
def test_what_a_matrix_cannot_do_raises(gpu, expression):
    with pytest.raises((TypeError, ValueError)):
        eval(expression, NAMES | {"A": gpu.put(S), "x": gpu.put(V)})


@pytest.mark.parametrize(
    "expression",
    [
        f"sla.{name}(A, b, b / 2, atol=0)"
        for name in ["cg", "cgs", "bicg", "bicgstab", "qmr", "tfqmr"]
    ]
    + [f"sla.{name}(A, b, b / 2, M=A.T, atol=0)" for name in ["gmres", "lgmres", "gcrotmk"]]
    + lines("""
    sla.minres(A, b, b / 2); sla.lsqr(A, b, x0=b)[0]; sla.lsmr(A, b, x0=b)[0]; sla.onenormest(A)
    sla.eigsh(A, 2, v0=b)[0]; np.sort(sla.eigs(A, 2, v0=b)[0]); sla.svds(A, 2, v0=b)[1]
    sla.eigsh(A, 2, M=A @ A, v0=b)[0]; sla.lobpcg(A, X, maxiter=200, tol=1e-5)[0]
    sla.lobpcg(A, X, B=A @ A, maxiter=200, tol=1e-5)[0]; sla.expm_multiply(A, b, traceA=75)
    sla.expm_multiply(-A, X, start=0, stop=9, num=3, traceA=-75)
    optimize.lsq_linear(A, b, (0, 1), lsmr_tol=1e-10).x
    optimize.least_squares(lambda v: np.asarray(A @ v) - b, b, lambda v: A).x
    """),
)
def test_scipy_takes_a_matrix_wherever_it_takes_an_operator(gpu, expression):
    a, x = laplacian(30), np.random.default_rng(0).random((30, 2))
    local, remote = (
        {"A": matrix, "b": x[:, 0].copy(), "X": x.copy()} for matrix in (a, gpu.put(a))
    )
    check(expression, local, remote, 1e-4)
