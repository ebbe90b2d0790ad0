import numpy as np

from tests.onnx.operators.oracle import MICROSOFT, check, integers, pick, trials


def test_layers(device):
    for random in trials(device, 10):
        dtype = pick(random, np.uint8, np.int8)

        def parameters(scale=0.03, random=random, dtype=dtype):
            return [
                np.array(scale * random.uniform(0.5, 2), np.float32),
                np.asarray(integers(random, dtype) // 2),
            ]

        def same(name, inputs, **options):
            constants = [place for place, x in enumerate(inputs) if not x.ndim]
            check(device, name, inputs, domain=MICROSOFT, constants=constants, steps=1, **options)

        x, y = ([integers(random, dtype, 2, 4, 6, 6), *parameters()] for _ in range(2))
        same("QLinearAdd", [*x, y[0][:1, :, :1, :1], *y[1:], *parameters()])
        same("QLinearMul", x + y + parameters(0.1))
        same("QLinearSigmoid", x + parameters(0.01))
        same("QLinearLeakyRelu", x + parameters(), alpha=0.2)
        same("QLinearConcat", parameters() + x + y, axis=pick(random, 1, -1))
        same("QLinearWhere", [random.random(x[0].shape) < 0.5, *x, *y, *parameters()])
        same("QLinearGlobalAveragePool", x + parameters(), channels_last=pick(random, 0, 1))
        options = {"count_include_pad": pick(random, 0, 1), "channels_last": pick(random, 0, 1)}
        same("QLinearAveragePool", x + parameters(), kernel_shape=[3, 2], pads=[1, 0, 1, 1], **options)
        same("NhwcMaxPool", x[:1], kernel_shape=[2, 3], strides=[2, 1])
        probabilities = [np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)]
        same(
            "QLinearSoftmax",
            x + probabilities,
            axis=pick(random, 1, 2, -1),
            attributes={"opset": pick(random, 11, 13)},
        )
