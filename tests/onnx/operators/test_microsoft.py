import numpy as np
import pytest

from tests.onnx.operators.oracle import (
    MICROSOFT,
    assert_close,
    check,
    floats,
    integers,
    maybe,
    pick,
    run,
    trials,
)


@pytest.mark.parametrize("name", ["Gelu", "BiasGelu", "FastGelu", "QuickGelu"])
def test_gelu_forms(device, name):
    random = np.random.default_rng(0)
    for size in (1, 100):
        bias = floats(random, 8) if name in ("BiasGelu", "FastGelu") else None
        check(device, name, [size * floats(random, 2, 3, 8), bias], domain=MICROSOFT)


def test_fused_conv(device):
    for random in trials(device, 20):
        activation, parameters = pick(
            random,
            ("Relu", None),
            ("Clip", [0.0, 0.6]),
            ("LeakyRelu", [0.2]),
            ("HardSigmoid", [0.3, 0.4]),
            ("Tanh", None),
        )
        inputs = [
            floats(random, 2, 4, 6, 6),
            floats(random, 6, 2, 3, 3),
            floats(random, 6),
            maybe(random, floats(random, 2, 6, 6, 6)),
        ]
        options = {"activation": activation, "activation_params": parameters, "group": 2, "pads": [1] * 4}
        check(device, "FusedConv", inputs, domain=MICROSOFT, constants=[1, 2], **options)


def test_fused_products(device):
    for random in trials(device, 30):
        flags = {name: pick(random, 0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
        check(
            device,
            "FusedMatMul",
            [floats(random, 3, 3, 3, 3) for _ in range(2)],
            domain=MICROSOFT,
            alpha=0.3,
            **flags,
        )
        options = pick(random, {"activation": "Relu"}, {"activation": "LeakyRelu", "activation_alpha": 0.3})
        inputs = [floats(random, 3, 5), floats(random, 4, 5), floats(random, 4)]
        check(device, "FusedGemm", inputs, domain=MICROSOFT, transB=1, beta=0.5, **options)


def test_normalizations(device):
    for random in trials(device, 12):
        x, skip, scale = (
            floats(random, 2, 3, 8),
            floats(random, *pick(random, (2, 3), (1, 3), (3,)), 8),
            floats(random, 8),
        )
        shift, bias = maybe(random, floats(random, 8)), maybe(random, floats(random, 8))
        options = {"domain": MICROSOFT, "outputs": [True, False, False, True], "epsilon": maybe(random, 0.1)}
        check(device, "SkipLayerNormalization", [x, skip, scale, shift, bias], **options)
        check(device, "SkipSimplifiedLayerNormalization", [x, skip, scale, bias], **options)
        check(device, "SimplifiedLayerNormalization", [x, scale], outputs=2)


def test_embeddings(device):
    for random in trials(device, 12):
        ids, segment_ids = random.integers(0, 9, (2, 5), np.int32), random.integers(0, 2, (2, 5), np.int32)
        mask = maybe(random, (np.arange(5) < [[5], [3]]).astype(np.int32))
        shapes = [(9, 8), (7, 8), (2, 8), (8,), (8,)]
        inputs = [
            ids,
            segment_ids,
            *[floats(random, *shape) for shape in shapes],
            mask,
            maybe(random, ids % 7),
        ]
        check(device, "EmbedLayerNormalization", inputs, domain=MICROSOFT, outputs=3)
        inputs = [ids, segment_ids, *[integers(random, np.uint8, *shape) for shape in shapes], mask]
        inputs += [
            *map(np.asarray, random.random(5, np.float32)),
            *map(np.asarray, integers(random, np.uint8, 5)),
        ]
        check(device, "QEmbedLayerNormalization", inputs, domain=MICROSOFT, outputs=2)


def test_diffusion_forms(any_device):
    """ONNX Runtime has these for GPUs only, so they are compared with their definitions."""
    from scipy.special import erf

    random = np.random.default_rng(0)
    x, skip, (scale, shift, bias) = floats(random, 2, 3, 3, 4), floats(random, 2, 4), floats(random, 3, 4)
    total = x + skip[:, None, None] + bias
    groups = total.reshape(2, 9, 2, 2)
    groups = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    y = groups.reshape(x.shape) * scale + shift
    options = {"domain": MICROSOFT, "groups": 2}
    actual = run(
        any_device, "SkipGroupNorm", [x, scale, shift, skip, bias], outputs=2, activation=1, **options
    )
    assert_close(actual, [y / (1 + np.exp(-y)), total])
    actual = run(
        any_device,
        "GroupNorm",
        [np.moveaxis(total, -1, 1), scale, shift],
        activation=0,
        channels_last=0,
        **options,
    )
    assert_close(actual, [np.moveaxis(y, -1, 1)])
    left, right = np.split(x[0] + bias, 2, -1)
    assert_close(
        run(any_device, "BiasSplitGelu", [x[0], bias], domain=MICROSOFT),
        [left * right / 2 * (1 + erf(right / 2**0.5))],
    )
    assert_close(run(any_device, "BiasAdd", [x[0], bias, x[1]], domain=MICROSOFT), [x[0] + bias + x[1]])
    weights = floats(random, 5, 3, 3, 4)
    expected = np.einsum("nhwc,fhwc->nf", x, weights)[:, None, None]
    assert_close(run(any_device, "NhwcConv", [x, weights], domain=MICROSOFT), [expected])
