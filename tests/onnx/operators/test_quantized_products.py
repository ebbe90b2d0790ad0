import numpy as np

from tests.onnx.operators.oracle import MICROSOFT, check, floats, integers, maybe, pick, run, sizes, trials

TYPES = ((np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8))


def scale(random, *shape, size=0.01):
    return np.asarray(size * random.uniform(0.5, 2, shape), np.float32)


def weights(random, dtype, *shape):
    """Signed ones have 7 bits: ONNX Runtime's sums of two products saturate at 16 bits on some processors."""
    return integers(random, dtype, *shape) // (2 if dtype == np.int8 else 1)


def test_matmul_integer_is_exact(device):
    for random in trials(device, 40):
        (left, right), (rows, depth, columns) = pick(random, *TYPES), sizes(random, 3, 1, 40)
        a = integers(random, left, *pick(random, (rows,), (2, rows), ()), depth)
        b = weights(random, right, *pick(random, (), (), (2,)), depth, columns)
        zeros = [
            maybe(random, integers(random, left)),
            maybe(
                random,
                integers(random, right, *pick(random, (), (*b.shape[:-2], *[1] * (b.ndim - 2), columns))),
            ),
        ]
        check(device, "MatMulInteger", [a, b, *zeros], constants=pick(random, [], [1, 3]))


def test_large_sums_and_zero_points_by_row(device):
    random = np.random.default_rng(0)
    a, b = integers(random, np.uint8, 3, 5000) | 128, integers(random, np.uint8, 5000, 4) | 128
    a_zero, b_zero = np.uint8([0, 1, 7]), np.uint8([3, 0, 5, 255])
    expected = (a.astype(np.int64) - a_zero[:, None]) @ (b.astype(np.int64) - b_zero)
    np.testing.assert_array_equal(run(device, "MatMulInteger", [a, b, a_zero, b_zero])[0], expected)


def test_scaled_matmuls(device):
    for random in trials(device, 25):
        (left, right), (rows, depth, columns) = pick(random, *TYPES), sizes(random, 3, 2, 30)
        each, bias = pick(random, (), (columns,)), maybe(random, floats(random, columns))
        a, a_scale, a_zero = integers(random, left, rows, depth), scale(random), integers(random, left)
        b, b_scale, b_zero = (
            weights(random, right, depth, columns),
            scale(random, *each),
            weights(random, right, *each),
        )
        y = [scale(random, size=0.05), integers(random, left)]
        check(device, "QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, *y], steps=1)
        check(
            device, "MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias], domain=MICROSOFT
        )
        inputs = [floats(random, 2, rows, depth), b, b_scale, b_zero, bias]
        check(device, "DynamicQuantizeMatMul", inputs, domain=MICROSOFT, constants=[1, 2, 3])
        inputs = [
            a,
            a_scale,
            a_zero,
            b.T,
            b_scale,
            b_zero,
            maybe(random, integers(random, np.int16, columns).astype(np.int32)),
        ]
        check(device, "QGemm", inputs + pick(random, [], y), domain=MICROSOFT, transB=1, alpha=0.5, steps=1)


def test_convolutions(device):
    for random in trials(device, 50):
        rank, group, (left, right) = pick(random, 2, 2, 1, 3), pick(random, 1, 2, 4), pick(random, *TYPES)
        image, window, each = sizes(random, rank, 5, 8), sizes(random, rank, 1, 3), pick(random, (), (8,))
        options = pick(
            random,
            {"pads": sizes(random, 2 * rank, 0, 2), "dilations": sizes(random, rank, 1, 2)},
            {"auto_pad": pick(random, "SAME_UPPER", "SAME_LOWER", "VALID")},
        ) | {"group": group, "strides": sizes(random, rank, 1, 2)}
        x, w = integers(random, left, 2, 4, *image), weights(random, right, 8, 4 // group, *window)
        x_zero, w_zero = integers(random, left), np.full(each, pick(random, 0, 5), right)
        inputs = [
            x,
            scale(random),
            x_zero,
            w,
            scale(random, *each),
            w_zero,
            scale(random, size=0.05),
            integers(random, left),
        ]
        bias = maybe(random, integers(random, np.int16, 8).astype(np.int32))
        check(device, "QLinearConv", [*inputs, bias], constants=range(1, 9), steps=1, **options)
        check(
            device,
            "ConvInteger",
            [x, w, x_zero, w_zero.flat[0]],
            constants=pick(random, [], [1, 3]),
            **options,
        )
