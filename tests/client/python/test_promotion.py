"""Drawn expressions give NumPy 2's value and type, or raise where it does."""

# Each lambda in a loop is called at once.
# ruff: noqa: B023

import contextlib
import operator
import warnings
import zlib

import numpy as np
import pytest

import sparsed

TYPES = ["?", "i4", "i8", "f2", "f4", "f8"]
# These exist only in this process.
LOCAL_TYPES = ["i1", "u1", "i2", "u4", "u8", ">f4"]
HUGE = 2**70
NUMBERS = [False, True, 0, 1, 2, 3, -1, 70_000, 2**31, 2**53 + 1, HUGE, 0.1, -2.5, 1e10, np.nan]
SHAPES = [(), (3,), (2, 3), (2, 1), (2, 2, 3), (0, 3)]

OPERATORS = "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne"
IN_PLACE = "iadd isub imul itruediv ifloordiv imod ipow iand ior ixor ilshift irshift"
BINARY = [getattr(operator, name) for name in f"{OPERATORS} {IN_PLACE}".split()]
BINARY += [np.add, np.power, np.minimum, np.maximum, np.arctan2]
UNARY = [operator.neg, operator.pos, operator.abs, operator.invert, np.sign, np.floor, np.ceil]
UNARY += [np.rint, np.isfinite, np.sqrt, np.exp, np.log, np.sin, np.cos, np.tanh]
INEXACT = {"pow", "ipow", "power", "arctan2", "exp", "log", "sin", "cos", "tanh"}
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}

REFUSALS = TypeError, ValueError, OverflowError
NUMPY_1 = np.lib.NumpyVersion(np.__version__) < "2.0.0"


@contextlib.contextmanager
def numpy_2():
    """NumPy 1.24 has these rules as an option. The client must do without it."""
    if NUMPY_1:
        np._set_promotion_state("weak")
    try:
        yield
    finally:
        if NUMPY_1:
            np._set_promotion_state("legacy")


def reference(function, *operands):
    """What NumPy 2.1 or later gives, or the exception that it raises."""
    name, first = function.__name__, operands[0]
    operands = [x.copy() if isinstance(x, np.ndarray) else x for x in operands]
    if name.startswith("i") and name in IN_PLACE.split() and not np.ndim(first):
        operands[0] = first[()] if isinstance(first, np.ndarray) else first
    if name in ("floor", "ceil", "pos") and first.dtype.kind in "bi":
        return first
    if name in ("pow", "ipow"):  # The operator's shortcuts differ from one NumPy to the next.
        in_place = name == "ipow" and np.ndim(first)
        function = (lambda x, y: np.power(x, y, out=x)) if in_place else np.power
    integers = all(type(x) is int or np.asarray(x).dtype.kind in "biu" for x in operands)
    try:
        np.broadcast_shapes(*map(np.shape, operands if name in COMPARISONS else []))
        if name in COMPARISONS and integers:  # By their values, whatever their types.
            return np.asarray(function(*(np.asarray(x).astype(object) for x in operands)), bool)
        with numpy_2():
            result = np.asarray(function(*operands))
    except REFUSALS as error:
        return error
    # NumPy 1.24 still turns to Python's objects for an integer that no type holds.
    huge = any(x is HUGE for x in operands) and integers and result.dtype.kind != "f"
    return OverflowError() if NUMPY_1 and (huge or result.dtype == object) else result


def draw_array(random, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        pool = [False, True]
    elif dtype.kind == "f":
        pool = [0, 1, -1, 2, 0.1, -2.5, 3.7, 300, 1 / 3, np.inf, np.nan]
    else:
        low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
        pool = [n for n in (0, 1, 2, 3, 7, -1, -5, 70_000, 2**53 + 1) if low <= n <= high]
        pool += [low, high]
    return np.asarray(random.choice(np.array(pool, dtype), shape), dtype)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def draw_other(random, gpu):
    """An operand for NumPy, and the same for us."""
    form = pick(random, ["remote", "remote", "array", "scalar", "number", "number", "list"])
    if form == "number":
        return (pick(random, NUMBERS),) * 2
    dtype = pick(random, TYPES if form in ("remote", "list") else TYPES + LOCAL_TYPES)
    x = draw_array(random, dtype, () if form == "scalar" else pick(random, SHAPES[:5]))
    if form == "list":
        return (x.tolist(),) * 2
    return (x, gpu.put(x)) if form == "remote" else (x[()],) * 2 if form == "scalar" else (x, x)


def agrees(compute, expected, case, ulps=0):
    """Returns whether there was a result."""
    if isinstance(expected, Exception):
        try:
            result = compute()
        except REFUSALS:
            return False
        pytest.fail(f"{case} gives {result!r}, where NumPy raises {expected!r}")
    result = compute()
    found = np.asarray(result)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), case
    if ulps and expected.dtype.kind == "f":
        info = np.finfo(expected.dtype)
        rtol, atol = ulps * float(info.eps), float(info.tiny)
        np.testing.assert_allclose(found, expected, rtol, atol, err_msg=str(case))
    else:
        np.testing.assert_array_equal(found, expected, err_msg=str(case))
    return True


@pytest.fixture
def random(request):
    """Also silences the overflows and invalid values that are drawn on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.filterwarnings("ignore", "elementwise comparison failed")
        yield np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
def test_a_binary_operator_raises_only_where_numpy_does(gpu, random, function):
    results = 0
    for dtype in TYPES:
        x = draw_array(random, dtype, pick(random, SHAPES))
        remote = gpu.put(x)
        for _ in range(12):
            y, other = draw_other(random, gpu)
            order = 1 if function.__name__ in IN_PLACE.split() else pick(random, [1, -1])
            local, ours = (x, y)[::order], (remote, other)[::order]
            expected = reference(function, *local)
            if isinstance(y, list) and not x.shape:  # NumPy's scalars would repeat a list.
                expected = reference(function, *(x, np.array(y))[::order])
            ulps = 4 * (function.__name__ in INEXACT)
            results += agrees(lambda: function(*ours), expected, local, ulps)
    assert results >= 5


@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.__name__)
@pytest.mark.parametrize("dtype", TYPES)
def test_a_unary_function_runs_on_the_server(gpu, random, function, dtype):
    x = draw_array(random, dtype, (4, 6))
    remote, ulps = gpu.put(x), 4 * (function.__name__ in INEXACT)
    if agrees(lambda: function(remote), reference(function, x), x, ulps):
        assert isinstance(function(remote), sparsed.Array)


def test_where_promotes_its_branches_and_not_its_condition(gpu, random):
    for _ in range(80):
        test = draw_array(random, pick(random, TYPES), (3,))
        types = random.choice(TYPES, 2)
        a, b = draw_array(random, types[0], (2, 1)), draw_array(random, types[1], (3,))
        expected = reference(np.where, test, a, b)
        agrees(lambda: gpu.map("where", gpu.put(test), a, gpu.put(b)), expected, types)
    mask = gpu.put([True, False])
    agrees(lambda: gpu.map("where", mask, 1, 0), np.array([1, 0]), "integers")
    agrees(lambda: gpu.map("where", mask, np.float32(2), 0.5), np.array([2, 0.5], "f4"), "weak")


@pytest.mark.parametrize("dtype", TYPES)
def test_a_reduction_gives_numpys_result(gpu, random, dtype):
    for _ in range(40):
        x = np.asarray(random.integers(-2, 3, pick(random, SHAPES))).astype(dtype)
        axes = [None, 0, -1, (0, 1), (-1, 0), (), 3] if x.ndim else [None]
        options = {"axis": pick(random, axes), "keepdims": pick(random, [False, True])}
        name = pick(random, ["sum", "sum", "any", "all"])
        if name == "sum":
            options["dtype"] = pick(random, [None, None, *TYPES])
        method, remote = operator.methodcaller(name, **options), gpu.put(x)
        expected = reference(lambda x: method(x), x)
        agrees(lambda: method(remote), expected, (name, x, options))
        agrees(lambda: getattr(np, name)(remote, **options), expected, (name, x, options))


@pytest.mark.parametrize("left", TYPES)
def test_dense_products_and_casts_give_numpys_result(gpu, random, left):
    pairs = [((3,), (3,)), ((2, 3), (3,)), ((3,), (3, 2)), ((1, 2, 3), (2, 3, 2)), ((3,), (1,))]
    for right in TYPES:
        for shapes in pairs:
            a, b = (random.integers(-3, 4, shape) for shape in shapes)
            a, b = a.astype(left), b.astype(right)
            x, y = pick(random, [(gpu.put(a), b), (a, gpu.put(b)), (gpu.put(a), gpu.put(b))])
            agrees(lambda: x @ y, reference(np.matmul, a, b), (a, b))
        agrees(lambda: gpu.put(a).astype(right), a.astype(right), (a, right))


def test_a_nested_expression_in_a_batch_gives_numpys_result(gpu, random, calls):
    functions = [operator.add, operator.sub, operator.mul, operator.truediv]
    functions += [operator.and_, operator.xor, operator.lt, operator.eq]

    def draw(depth):
        if not depth:
            x = draw_array(random, pick(random, TYPES), pick(random, SHAPES[:4]))
            return x, gpu.put(x)
        x, ours = draw(depth - 1)
        y, other = pick(random, [lambda: draw(depth - 1), lambda: (3, 3), lambda: (0.1, 0.1)])()
        while isinstance(
            expected := reference(function := pick(random, functions), x, y), Exception
        ):
            pass
        return expected, function(ours, other)

    for _ in range(40):
        calls.clear()
        with gpu.batch():
            expected, result = draw(3)
        assert [method for method, _ in calls].count("Execute") == 1
        agrees(lambda: result, expected, expected)


@pytest.mark.parametrize(
    ("other", "dtype"),
    [(0.5, "bf16"), (True, "bf16"), ("?", "bf16"), ("i1", "bf16"), ("f2", "f32"), ("i4", "f64")],
)
def test_bf16_promotes_as_f16_does(gpu, other, dtype):
    other = np.ones(2, other) if isinstance(other, str) else other
    result = gpu.put([1.5, 3], dtype="bf16") + other
    assert result.dtype == gpu.fill(1, 0, dtype).dtype
    assert result.numpy().tolist() == (np.array([1.5, 3]) + other).tolist()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_python_number_is_rounded_to_the_arrays_type(gpu, dtype):
    assert gpu.put([0.1], dtype=dtype) == 0.1
    assert gpu.fill(1, 0.1, dtype) - 0.1 == 0


def test_counts_and_integers_are_exact_or_raise(gpu):
    assert (gpu.put(np.ones(100_000, "f2")) > 0).sum().item() == 100_000
    assert (gpu.put([70_000]) ** 2 - 70_000).item() == 70_000 * 69_999
    assert gpu.put(np.full(3, 2**30, "i4")).sum().item() == 3 * 2**30
    assert (gpu.put([2**62, 1]) @ [1, 1]).item() == 2**62 + 1
    assert list(range(gpu.put([True, True]).sum())) == [0, 1]
    for large, dtype in (2**62, None), (2**30, "i4"):
        with pytest.raises(sparsed.SparsedError, match="fit"):
            gpu.put([large] * 3).sum(dtype=dtype)


def test_an_in_place_operator_binds_a_new_array_of_the_same_type(gpu):
    first = x = gpu.put(np.ones((2, 2), "f4"))
    x += np.ones(2)
    x @= np.ones((2, 2))
    x //= 3
    agrees(lambda: x + first, np.full((2, 2), 2, "f4"), "in place")
    assert isinstance(x, sparsed.Array)


def test_casts_travel_with_their_step_and_leave_no_object(gpu, calls):
    x, y = gpu.put([1, 2]), gpu.put(np.ones(2, "f4"))
    calls.clear()
    total = x + y
    ((_, request),) = calls
    assert [step.WhichOneof("operation") for step in request.steps] == ["cast", "cast", "map"]
    assert {value.handle for value in gpu.objects()} == {x.handle, y.handle, total.handle}


def test_a_mask_selects_along_as_many_axes_as_it_has(gpu):
    x = np.arange(24).reshape(2, 3, 4)
    remote = gpu.put(x)
    for mask in x % 5 == 0, x[..., 0] > 4, np.array([False, True]), np.zeros(2, bool):
        on_server = gpu.put(mask)
        with gpu.batch():
            results = remote[mask], remote[on_server], remote[on_server].sum(0, keepdims=True)
            assert results[0].shape == x[mask].shape
        for result, expected in zip(results, [x[mask]] * 2 + [x[mask].sum(0)[None]], strict=True):
            agrees(lambda: result, expected, mask)
