"""Sums, means and extremes, against NumPy."""

import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sparsed import errors

from .drawn import arrays, equal, matrices, skewed

KINDS = ["max", "min", "argmax", "argmin", "mean", "sum"]


def check(remote, x, kind, axis, keepdims=False):
    """`x` is dense."""
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = getattr(x, kind)(axis=axis, keepdims=keepdims)
    except ValueError:
        with pytest.raises(errors.OperandMismatchError, match="no element"):
            getattr(remote, kind)(axis=axis, keepdims=keepdims)
        return
    found = getattr(remote, kind)(axis=axis, keepdims=keepdims)
    if kind != "mean":
        return equal(found, expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.numpy(), expected, atol=8 * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(x=arrays(), keepdims=st.booleans(), data=st.data())
def test_a_reduction_of_an_array_is_numpy_s(gpu, kind, x, keepdims, data):
    axes = st.none() | (st.nothing() if "arg" in kind else hnp.valid_tuple_axes(x.ndim))
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1) | axes if x.ndim else axes)
    check(gpu.put(x), x, kind, axis, keepdims)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(a=matrices(), axis=st.sampled_from([1, 0, None, -1]), keepdims=st.booleans())
def test_a_reduction_of_a_matrix_counts_its_zeros(gpu, kind, a, axis, keepdims):
    check(gpu.put(a), a.toarray(), kind, axis, keepdims)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_of_any_length_are_reduced_whole(gpu, dtype):
    lengths = [2047, 1, 2048, 0, 2049, 70_000, 0, 0, 3, 4096, 69_999, 5, 2050]
    a = skewed(lengths, 70_000, dtype)
    a.data[a.indptr[10] : a.indptr[11]] -= 100  # Its maximum is the one zero that is not stored.
    dense = a.toarray()
    for remote, x in (gpu.put(a), dense), (gpu.put(a.T), dense.T), (gpu.put(dense), dense):
        for kind in "sum", "max", "argmax", "argmin":
            for axis in 0, 1, None:
                wide = getattr(x.astype("f8"), kind)(axis=axis)
                equal(getattr(remote, kind)(axis), wide if "arg" in kind else wide.astype(dtype))


def test_numpy_s_functions_run_in_the_batch(gpu):
    x = np.array([[2**62 + 1, 2**62], [-(2**63), 7]])
    a = gpu.put(skewed([2, 1], 3))
    with gpu.batch():
        remote = gpu.map("add", x, 0)
        found = np.max(remote), np.argmin(remote, 0), np.mean(remote[1], None, "f4"), np.sum(a, 1)
    expected = x.max(), x.argmin(0), x[1].mean(dtype="f4"), a.scipy().toarray().sum(1)
    for pair in zip(found, expected, strict=True):
        equal(*pair)


def test_numpy_s_functions_give_numpy_s_types_for_a_computed_array(gpu):
    x = np.array([[1.0, 5], [7, 2]])
    remote = gpu.put(x)
    for scope in contextlib.nullcontext(), gpu.batch():
        with scope:
            for function in np.max, np.min, np.mean, np.argmax, np.argmin:
                assert repr(function(remote)) == repr(function(x))
                assert repr(function(remote, axis=0)) == repr(function(x, axis=0))
