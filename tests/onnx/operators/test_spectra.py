import numpy as np
import pytest

from tests.onnx.operators.oracle import assert_close, check, floats, maybe, pick, run, sizes, trials


def test_transforms(device):
    for random in trials(device, 60):
        shape, inverse, parts = (
            sizes(random, pick(random, 2, 3), 2, 17),
            pick(random, 0, 1),
            pick(random, 1, 2),
        )
        axis, length = int(random.integers(1, len(shape))), maybe(random, np.array(random.integers(2, 20)))
        options = {
            "inverse": inverse,
            "onesided": pick(random, 0, 1) * (parts == 1 and not inverse),
            "tolerance": 1e-4,
        }
        x = floats(random, *shape, parts)
        check(device, "DFT", [x, length], opset=17, axis=axis, **options)
        check(device, "DFT", [x, length, np.array(axis - x.ndim)], opset=20, constants=[1, 2], **options)


@pytest.mark.parametrize("length", [None, 2, 7, 12, 15])
def test_inverse_of_one_side(any_device, length):
    x = floats(np.random.default_rng(0), 3, 6, 2)
    actual = run(any_device, "DFT", [x, length and np.array(length)], inverse=1, onesided=1)
    assert_close(actual, [np.fft.irfft(x.view(np.complex64), length, axis=1)])


@pytest.mark.parametrize("length", [1000, 1031, 2 * 1031, 1 << 19])
def test_long_and_prime_lengths(any_device, length):
    x = floats(np.random.default_rng(0), 2, length, 2)
    spectrum = np.fft.fft(x.astype(np.float64).view(np.complex128), axis=1)
    assert_close(run(any_device, "DFT", [x]), [spectrum.view(np.float64).astype(np.float32)], tolerance=2e-6)


def test_short_time_transforms(device):
    for random in trials(device, 30):
        length = pick(random, 8, 15, 32)
        window = maybe(random, floats(random, length))
        inputs = [floats(random, 2, 70, 1), np.array(random.integers(1, 20)), window, np.array(length)]
        check(device, "STFT", inputs, opset=17, constants=[1, 3], onesided=pick(random, 0, 1), tolerance=1e-4)


@pytest.mark.parametrize("name", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(device, name):
    for random in trials(device, 10):
        check(device, name, [np.array(random.integers(3, 500))], opset=17, periodic=pick(random, 0, 1))


def test_mel_filters(device):
    for random in trials(device, 30):
        counts = [
            np.array(pick(random, *choices)) for choices in ((8, 40, 80), (64, 400, 512), (16000, 22050))
        ]
        edges = [np.array(random.uniform(*span), np.float32) for span in ((0, 300), (3000, 7900))]
        check(device, "MelWeightMatrix", counts + edges, opset=17)
