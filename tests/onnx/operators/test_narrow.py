import ml_dtypes
import numpy as np
import pytest

from anycl.onnx.values import number_of
from tests.onnx.operators.oracle import run

FLOATS = [
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float4_e2m1fn",
]


def cast(device, x, dtype, **options):
    return run(device, "Cast", [x], opset=28, to=number_of(np.dtype(dtype)), **options)[0]


def every_value(dtype):
    bits = (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits
    return np.arange(1 << bits, dtype=np.uint8).view(dtype)


@pytest.mark.parametrize("name", [*FLOATS, "int4", "uint4", "int2", "uint2"])
def test_every_code_is_read(any_device, name):
    codes = every_value(np.dtype(getattr(ml_dtypes, name)))
    np.testing.assert_array_equal(cast(any_device, codes, np.float32), codes.astype(np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_rounding_at_and_beside_every_tie(any_device, name, saturate):
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.unique(every_value(dtype).astype(np.float32))
    values = values[np.isfinite(values)]
    past = 2 * values[-1] - values[-2]
    values = np.concatenate([[-past], values, [past]])
    ties = (values[1:] + values[:-1]) / 2
    special = np.float32([-0.0, 1e-30, -1e-30, 3e38, np.inf, -np.inf, *[np.nan] * name.startswith("float8")])
    x = np.concatenate([values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), special])
    expected = (np.clip(x, values[1], values[-2]) if saturate else x).astype(dtype)
    actual = cast(any_device, x, dtype, saturate=saturate)
    np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))


@pytest.mark.parametrize(
    ("round_mode", "saturate", "codes"),
    [
        ("up", 1, [0, 0, 1, 127, 128, 128, 254, 254, 255]),
        ("down", 1, [0, 0, 0, 127, 127, 127, 254, 254, 255]),
        ("nearest", 0, [255, 0, 0, 127, 127, 128, 255, 255, 255]),
    ],
)
def test_exponents(any_device, round_mode, saturate, codes):
    x = np.float32([0, 2.0**-127, 1.25 * 2.0**-127, 1, 1.49, 1.5, 3e38, np.inf, np.nan])
    actual = cast(any_device, x, ml_dtypes.float8_e8m0fnu, round_mode=round_mode, saturate=saturate)
    assert actual.view(np.uint8).tolist() == codes
