"""Arrays, matrices and indices for Hypothesis, and exact comparisons of sparse results."""

import numpy as np
import scipy.sparse
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

# Few values, so that there are ties, and sums are exact in any order.
FINITE = (-2.0, -1.0, -0.0, 0.0, 0.5, 1.0, 3.0)
SPECIAL = (*FINITE, np.nan, np.inf, -np.inf)
DTYPES = ("f2", "f4", "f8", "i4", "i8", "bool")

extents = st.integers(0, 7)


def shapes(least=0, most=5, shortest=0):
    return hnp.array_shapes(min_dims=least, max_dims=most, min_side=shortest, max_side=4)


@st.composite
def arrays(draw, shape=None, dtypes=DTYPES, values=SPECIAL):
    shape, dtype = (
        draw(shapes()) if shape is None else shape,
        np.dtype(draw(st.sampled_from(dtypes))),
    )
    random = np.random.default_rng(draw(st.integers(0, 999)))
    return np.asarray(random.choice(values if dtype.kind == "f" else FINITE, shape)).astype(dtype)


@st.composite
def matrices(draw, shape=None, values=SPECIAL, dtypes=("f4", "f8")):
    """Some entries are explicit zeros."""
    shape = (draw(extents), draw(extents)) if shape is None else shape
    numbers = draw(arrays(shape, dtypes, values))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    stored = random.random(shape) < draw(st.sampled_from([0.5, 0.2, 1, 0]))
    return scipy.sparse.csr_matrix((numbers[stored], stored.nonzero()), shape)


def integers_for(extent, shape=None):
    """They repeat, come in any order, and may be negative."""
    if extent == 0:
        return st.just(np.zeros(0, "i8"))
    return hnp.arrays(
        st.sampled_from(["i8", "i4"]),
        st.integers(0, 9) if shape is None else shape,
        elements=st.integers(-extent, extent - 1),
    )


def choices_for(extent):
    return integers_for(extent) | hnp.arrays(bool, extent) | st.slices(extent)


def skewed(lengths, columns, dtype="f8", seed=0, spread=50):
    """A matrix of small integers, with rows of these lengths."""
    random = np.random.default_rng(seed)
    indices = np.concatenate([np.sort(random.choice(columns, n, replace=False)) for n in lengths])
    values = random.integers(-spread, spread, indices.size).astype(dtype)
    offsets = np.append(0, np.cumsum(lengths))
    return scipy.sparse.csr_matrix((values, indices, offsets), (len(lengths), columns))


def ranked(row, smallest=False):
    """The places of a vector's elements, the best first."""
    ranks = np.unique(row, return_inverse=True)[1].reshape(-1)
    return np.argsort(ranks if smallest else -ranks, kind="stable")


def pruned(a, top_k=None, larger_than=None):
    """What `select` keeps of sorted CSR."""
    rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
    kept = np.flatnonzero(~(abs(a.data) <= (-1 if larger_than is None else larger_than)))
    if top_k is not None:
        kept = kept[ranked(a.data[kept])]
        kept = kept[np.argsort(rows[kept], kind="stable")]
        places = np.arange(kept.size) - np.searchsorted(rows[kept], rows[kept])
        kept = np.sort(kept[places < top_k])
    offsets = np.searchsorted(rows[kept], np.arange(a.shape[0] + 1))
    return scipy.sparse.csr_matrix((a.data[kept], a.indices[kept], offsets), a.shape)


def identical(remote, expected):
    """The same type, pattern and values, in sorted rows."""
    found, expected = remote.scipy(), scipy.sparse.csr_matrix(expected).sorted_indices()
    assert (remote.shape, remote.dtype) == (expected.shape, expected.dtype)
    for part in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part), part)


def equal(remote, expected):
    """An array with the same type, shape and values."""
    expected = np.asarray(expected)
    assert (remote.shape, remote.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(remote.numpy(), expected)
