"""The standard's functions against NumPy's, beyond what each kernel's own tests cover."""

import numpy as np
import pytest

import anycl
import anycl.array as xp

MATRIX = np.random.default_rng(0).integers(-4, 5, (4, 6)).astype(np.float32)
WITH_NAN = np.array([2, np.nan, -0.0, 2, 0, -np.inf, np.nan, 1], np.float32)

CASES = {
    "sort": lambda m, x, v: m.sort(x, axis=0),
    "argsort": lambda m, x, v: m.argsort(v, stable=True),
    "searchsorted": lambda m, x, v: m.stack(
        [m.searchsorted(m.sort(v), v, side=side) for side in ("left", "right")]
    ),
    "isin": lambda m, x, v: m.isin(x, v),
    "nonzero": lambda m, x, v: m.stack(m.nonzero(x)),
    "unique": lambda m, x, v: m.concat([m.reshape(part, (-1,)) for part in m.unique_all(x)[1:]]),
    "repeat": lambda m, x, v: m.repeat(
        m.repeat(x, 2, axis=1), m.asarray([0, 2, 1, 3], device=x.device), axis=0
    ),
    "roll": lambda m, x, v: m.roll(m.roll(x, 7), (1, -8), axis=(0, 1)),
    "diff": lambda m, x, v: m.diff(x, n=2, axis=0, prepend=x[:1]),
    "std": lambda m, x, v: m.std(x, axis=1, correction=1),
    "cumulative_sum": lambda m, x, v: m.cumulative_sum(x, axis=0, include_initial=True),
    "triangles": lambda m, x, v: (
        m.tril(x, k=1) + m.triu(x, k=-1) + m.eye(4, 6, k=2, dtype=x.dtype, device=x.device)
    ),
    "meshgrid": lambda m, x, v: m.stack(m.meshgrid(x[0], x[:, 0])),
    "linspace": lambda m, x, v: m.linspace(-1, 2, 7, dtype=x.dtype, device=x.device),
    "logaddexp": lambda m, x, v: m.logaddexp(v * 100, v[::-1] * 100),
    "tensordot": lambda m, x, v: m.tensordot(m.reshape(x, (2, 2, 6)), x.T, axes=([2], [0])),
    "vecdot": lambda m, x, v: m.vecdot(x, x[0]),
    "cross": lambda m, x, v: m.linalg.cross(x[:, :3], x[:, 3:]),
    "trace": lambda m, x, v: m.stack([m.linalg.trace(x, offset=offset) for offset in (-5, -1, 0, 4, 7)]),
    "matrix_power": lambda m, x, v: m.linalg.matrix_power(x[:, :4], 5),
    "vector_norm": lambda m, x, v: m.stack(
        [m.linalg.vector_norm(x, axis=0, ord=p) for p in (0, 1, 2, 3, -1, m.inf)]
    ),
    "matrix_norm": lambda m, x, v: m.stack(
        [m.linalg.matrix_norm(x, ord=p) for p in ("fro", 1, -1, m.inf, -m.inf)]
    ),
    "wide comparison": lambda m, x, v: m.astype(m.abs(x), m.uint8) > -1,
}


def compare(name, device):
    with np.errstate(all="ignore"):
        expected = CASES[name](np, MATRIX, WITH_NAN)
    result = CASES[name](xp, xp.asarray(MATRIX, device=device), xp.asarray(WITH_NAN, device=device))
    np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name):
    compare(name, "numpy")


@pytest.mark.parametrize("name", ["searchsorted", "nonzero", "unique"])
def test_composed_functions_on_opencl(real_device, name):
    compare(name, real_device)


def test_a_descending_sort_is_stable():
    order = xp.argsort(xp.asarray(WITH_NAN, device="numpy"), descending=True)
    assert np.asarray(order).tolist() == [1, 6, 0, 3, 7, 2, 4, 5]


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_a_norm_neither_overflows_nor_underflows(size):
    assert float(
        xp.linalg.vector_norm(xp.asarray([3 * size, 4 * size], device="numpy"))
    ) / size == pytest.approx(5)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: xp.asarray([1.5]), xp.float32),
        (lambda: xp.asarray([[1, 2j]]), xp.complex64),
        (lambda: xp.asarray(np.ones(2)) * 2.0, xp.float64),
        (lambda: xp.asarray([np.ones(2)]), xp.float64),
        (lambda: xp.arange(3) * xp.ones(3, dtype=xp.float16), xp.float16),
        (lambda: xp.arange(3) / 2, xp.float32),
        (lambda: xp.ones(3, dtype=xp.float64) * 1j, xp.complex128),
        (lambda: xp.ones(3, dtype=xp.int8) + xp.ones(3, dtype=xp.uint8), xp.int16),
    ],
)
def test_promotion(monkeypatch, make, dtype):
    monkeypatch.setenv("ANYCL_DEVICE", "numpy")
    assert make().dtype == dtype


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda x, y: x.__iadd__(y[:2]), [r"\(3,\)", r"\(2,\)"]),
        (lambda x, y: x.__iadd__(xp.stack([y, y])), [r"\(3,\)", r"\(2, 3\)"]),
        (lambda x, y: x.__setitem__(slice(2), y), [r"\(3,\)", r"\(2,\)"]),
        (lambda x, y: x.__setitem__([0, 1], y), [r"\(3,\)", r"\(2,\)"]),
        (lambda x, y: x.__imatmul__(xp.stack([y, y])), [r"\(3,\)", r"\(2, 3\)"]),
        (lambda x, y: x.__iadd__(y / 2), ["int64", "float32"]),
        (lambda x, y: x.__iadd__(xp.astype(y, xp.uint64)), ["int64", "uint64"]),
        (lambda x, y: x.__setitem__(..., y * 1j), ["int64", "complex64"]),
    ],
)
def test_a_mismatch_names_both_sides_and_changes_nothing(any_device, change, named):
    x, y = xp.asarray([1, 2, 3], device=any_device), xp.asarray([4, 5, 6], device=any_device)
    with pytest.raises(anycl.InputError) as raised:
        change(x, y)
    for pattern in named:
        raised.match(pattern)
    assert np.asarray(x).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "combine",
    [
        lambda x, y: x.__iadd__(y),
        lambda x, y: x.__setitem__(..., y),
        lambda x, y: x.__setitem__(y > 0, 0),
        lambda x, y: x[y],
        lambda x, y: xp.concat([x, y]),
        lambda x, y: x * (y * 1j),
        lambda x, y: xp.einsum("i,i", x, y),
        anycl.jit(lambda x, y: x + y),
    ],
)
def test_devices_do_not_mix(real_device, combine):
    x = xp.asarray([1, 2], device=real_device)
    with pytest.raises(anycl.DeviceError) as raised:
        combine(x, xp.asarray([1, 0], device="numpy"))
    assert real_device.name in str(raised.value) and "NumPy" in str(raised.value)
    assert np.asarray(x).tolist() == [1, 2]


def test_numpy_operands_join_the_other_operands_device():
    taken = xp.take(MATRIX, xp.asarray([1], device="numpy"), axis=0)
    assert xp.concat([MATRIX, taken]).device.kind == "numpy"
    np.testing.assert_array_equal(np.asarray(taken), MATRIX[[1]])


@pytest.mark.parametrize(
    "call", [lambda x: xp.sum("text"), lambda x: xp.reshape(x, (2.0, 12)), lambda x: x[1.5:]]
)
def test_arguments_of_the_wrong_type_are_named(call):
    with pytest.raises(anycl.InputError):
        call(xp.asarray(MATRIX, device="numpy"))


def test_nextafter_steps_by_one_half_float(any_device):
    values = np.array([0, -0.0, 1, -1, 6e-8, 65504, np.inf, np.nan], np.float16)
    result = xp.nextafter(xp.asarray(values[:, None], device=any_device), values)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(np.asarray(result), np.nextafter(values[:, None], values), strict=True)


def test_integers_are_clipped_to_within_any_bounds():
    x = xp.asarray([0, 100, 255], dtype=xp.uint8, device="numpy")
    assert np.asarray(xp.clip(x, 0.5, 300)).tolist() == [1, 100, 255]


def test_can_cast_follows_promotion():
    assert xp.can_cast(xp.int64, xp.float32) and xp.can_cast(xp.float32, xp.complex128)
    assert not xp.can_cast(xp.float32, xp.int64) and not xp.can_cast(xp.uint64, xp.int64)
