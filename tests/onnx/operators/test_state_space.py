import numpy as np
from onnx.reference import ReferenceEvaluator

import anycl
from tests.onnx.operators.oracle import assert_close, floats, needs_opset_29, one_node


@needs_opset_29
def test_linear_attention_over_any_length(device):
    random = np.random.default_rng(0)

    def inputs(length):
        sequences = [0.3 * floats(random, 2, length, width) for width in (12, 6, 10)]
        gates = [-random.random((2, length, 6), np.float32), random.random((2, length, 2), np.float32)]
        return [*sequences, floats(random, 2, 2, 3, 5), *gates]

    options = {
        "opset": 29,
        "outputs": 3,
        "q_num_heads": 4,
        "kv_num_heads": 2,
        "varying": dict.fromkeys((0, 1, 2, 4, 5), 1),
    }
    source, _ = one_node("LinearAttention", inputs(2), **options)
    model = anycl.load(source, device=device)
    for length in (37, 1):
        _, feeds = one_node("LinearAttention", inputs(length), **options)
        assert_close(list(model.run(feeds).values()), ReferenceEvaluator(source).run(None, feeds))
