import numpy as np
import pytest

import anycl
from tests.onnx.operators.oracle import check, floats, maybe, pick, run, sizes, trials


@pytest.mark.parametrize("name", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(device, name):
    for random in trials(device, 40):
        rest, ignored = sizes(random, pick(random, 0, 1, 2)), pick(random, None, 2, -100)
        labels = random.choice([0, 1, 2, 3, ignored or 4], (6, *rest))
        inputs = [30 * floats(random, 6, 5, *rest), labels, maybe(random, random.random(5, np.float32))]
        check(
            device,
            name,
            inputs,
            opset=13,
            ignore_index=ignored,
            reduction=pick(random, "none", "sum", "mean"),
        )


def test_a_class_that_is_not_there_is_reported(device):
    with pytest.raises(anycl.Error, match="out of range"):
        run(device, "NegativeLogLikelihoodLoss", [np.zeros((2, 3), np.float32), np.array([1, 3])])
