import ml_dtypes
import numpy as np
import pytest
import scipy.special

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.core import apply
from anycl.graph.dtypes import kind_of
from anycl.graph.functions import FUNCTIONS
from tests.comparing import Compiled, check, eagerly, random

NUMPY = anycl.get_device("numpy")
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-3, 20.0, -90.0, np.inf, -np.inf, np.nan]


def arity(name):
    return 1 + sum(any(place in form for form in FUNCTIONS[name].forms.values()) for place in ("{1}", "{2}"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint16, np.int64, np.bool_])
def test_every_scalar_function_matches_numpy(real_device, dtype):
    kind = kind_of(np.dtype(dtype))
    if kind == "float":
        values = np.array(EDGES, dtype)
    elif kind == "bool":
        values = np.array([0, 1, 1, 0, 1], dtype)
    else:
        values = np.array([0, 1, -1, 2, 3, -7, 64, np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    x, y = (np.ascontiguousarray(grid).reshape(-1) for grid in np.meshgrid(values, values))
    names = [
        name
        for name, row in FUNCTIONS.items()
        if kind in row.forms
        and arity(name) < 3
        and name not in ("checked_index", "round_tf32", "one_plus_erf", "one_plus_tanh")
    ]

    def function(x, y):
        # One kernel for all the functions of a result type, as a build costs far more than a run.
        results = [apply(name, *(x, y)[: arity(name)]) for name in names]
        choice = xp.reshape(xp.arange(len(names)), (-1, 1))
        total = xp.zeros((len(names), x.size), dtype=dtype)
        for number, result in enumerate(results):
            total = xp.where(choice == number, xp.astype(result, dtype), total)
        return total

    (found,), (expected,) = Compiled(function, real_device).run(x, y), eagerly(function, (x, y), NUMPY)
    for name, found_row, expected_row in zip(names, found, expected, strict=True):
        if kind == "float":
            np.testing.assert_allclose(
                found_row, expected_row, rtol=16 * np.finfo(dtype).eps, atol=1e-37, err_msg=name
            )
        else:
            np.testing.assert_array_equal(found_row, expected_row, err_msg=name)


def test_rounding_within_bounds_takes_ties_to_even_and_nan_to_the_lowest(device):
    x = np.float32([*np.arange(-260, 260) / 2, 0.49999997, 1e30, -np.inf, np.inf, np.nan])
    (found,) = Compiled(lambda x: apply("round_within", x, -128, 127), device).run(x)
    np.testing.assert_array_equal(found, [*np.clip(np.rint(x[:-1]), -128, 127), -128])


def test_own_transcendentals_are_within_a_few_ulp(device):
    x = np.concatenate(
        [np.linspace(-87, 88, 2048), np.linspace(-5, 5, 4096), np.logspace(-20, 0, 256)]
    ).astype(np.float32)
    found = Compiled(lambda x: (xp.exp(x), xp.tanh(x), nn.erf(x)), device).run(x)
    for result, exact in zip(found, (np.exp, np.tanh, scipy.special.erf), strict=True):
        np.testing.assert_allclose(result, exact(x.astype(np.float64)), rtol=3 * 2.0**-23)


def test_one_plus_erf_or_tanh_is_as_exact_as_the_sum_would_be(device):
    x = np.concatenate([np.linspace(-12, 12, 8192), [-1e30, 1e30, -50], EDGES]).astype(np.float32)
    found = Compiled(lambda x: (1 + nn.erf(x), xp.tanh(x) + 1), device).run(x)
    for result, exact in zip(found, (scipy.special.erf, np.tanh), strict=True):
        np.testing.assert_allclose(result, 1 + exact(x.astype(np.float64)), rtol=0, atol=3 * 2.0**-23)
        assert not result[x <= -50].any()


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bit_floats_round_to_nearest_even(opencl_device, narrow):
    x = np.concatenate(
        [random(61) * 100, [1 + 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8, 7e4, np.nan, -np.inf]]
    ).astype(np.float32)
    check(
        lambda x: (xp.astype(x, narrow), xp.astype(xp.astype(x * 2, narrow), np.float32)),
        opencl_device,
        x,
        tolerance=0,
    )
    check(
        lambda x: xp.astype(x[::-1], np.float32),
        opencl_device,
        np.float32(x[:61]).astype(narrow),
        tolerance=0,
    )


def test_views_broadcasts_and_gathers_fuse_into_one_kernel(opencl_device):
    def function(x, row, table, index):
        picked = xp.take(table, index, axis=0)
        return xp.where(x.mT[:, ::-1] > row, picked, xp.astype(xp.arange(21), np.float32))

    inputs = random(3, 21, 5), random(21), random(10, 21), random(3, 5, dtype=np.int64)
    assert check(function, opencl_device, *inputs).steps == ["map"]


def test_an_index_out_of_range_is_reported(device):
    gather = Compiled(lambda x, index: xp.take(x, index, axis=0), device)
    with pytest.raises(IndexError, match="out of range"):
        gather.run(random(4, 8), np.array([1, 4]))
    gather.check(random(4, 8), np.array([-4, 3]))


@pytest.mark.parametrize("shape", [(2, 64, 80), (3, 70, 17)])
def test_transposes_have_a_kernel_of_their_own(opencl_device, shape):
    compiled = check(lambda x, row: x.mT * 2 + row, opencl_device, random(*shape), random(shape[2], 1))
    assert compiled.steps == ["transpose"]


def test_concat_and_pad(opencl_device):
    check(
        lambda x, y: nn.pad(xp.concat([x * 2, y.T], axis=1), [(1, 2), (-1, 3)], 7),
        opencl_device,
        random(5, 6),
        random(9, 5),
    )


def test_a_chain_too_long_for_one_kernel_is_cut(real_device):
    def function(*parts):
        return sum(part * (number + 2) for number, part in enumerate(parts))

    steps = check(function, real_device, *[random(3, 8, seed=seed) for seed in range(60)]).steps
    assert 1 < len(steps) < 15


def test_a_widened_int_keeps_its_sign(opencl_device):
    # Mesa 22 gets these comparisons wrong unless the prelude hides the widening.
    x = np.array([-5, -1, 0, 3, 2], np.int32)
    check(lambda x: (xp.take(x, x), xp.where(x < 0, xp.astype(x, np.int64), 9)), opencl_device, x)


def test_outputs_with_work_in_common_are_one_kernel(opencl_device):
    def function(x, scale):
        y = xp.exp(x * scale)
        first = y + 1
        return first, y > 1, xp.astype(first * y, xp.float16), first

    assert check(function, opencl_device, random(5, 13), random(13), tolerance=1e-3).steps == ["map", "map"]


def test_outputs_that_share_a_product_are_its_epilogue(opencl_device):
    def function(x, y):
        product = x @ y
        return product + 1, xp.tanh(product)

    assert len(check(function, opencl_device, random(20, 24), random(24, 20)).steps) == len(
        check(lambda x, y: x @ y, opencl_device, random(20, 24), random(24, 20)).steps
    )


def test_an_output_that_feeds_a_reduction_is_not_put_off(opencl_device):
    check(lambda x: (y := xp.exp(x), y / xp.sum(y), y * 2), opencl_device, random(50))


def test_a_complex_chain_is_one_kernel(opencl_device):
    z = xp.asarray(np.arange(20, dtype=np.complex64) * 1j, device=opencl_device)
    launches = opencl_device.stats().launches
    np.testing.assert_allclose(
        np.asarray(xp.exp(z) * z + 1), np.exp(np.asarray(z)) * np.asarray(z) + 1, rtol=1e-5
    )
    assert opencl_device.stats().launches == launches + 1


@pytest.mark.large
def test_a_vector_beyond_the_caches(real_device):
    check(lambda x: x * 2 + 1, real_device, random((1 << 22) + 1501))


def test_a_stored_bool_is_one_as_a_number(opencl_device):
    check(lambda x: xp.astype(x, np.int32), opencl_device, np.arange(8) % 3 == 0)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_numbers_of_every_width_reach_one_kernel(real_device, count):
    dtypes = [np.int8, np.uint16, np.float16, np.int64, np.uint8][:count]

    def function(*arrays):
        return sum(xp.astype(x * (3 + place), xp.float32) for place, x in enumerate(arrays))

    inputs = [np.arange(21).astype(dtype) for dtype in dtypes]
    assert len(check(function, real_device, *inputs).steps) == 1
    np.testing.assert_array_equal(
        eagerly(function, inputs, real_device)[0], eagerly(function, inputs, NUMPY)[0]
    )
