"""Which models are proved to keep their samples apart. Each verdict is compared with what the model does."""

import numpy as np
import pytest

import anycl
from anycl.batching.independence import why_samples_may_mix
from tests.onnx import networks
from tests.onnx.graphs import parsed

BATCH = 4
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "back": [-1],
    "far": [-99],
    "first": 0,
    "step": 1,
    "heads": [-1, 2, 4],
    "samples": [-1, 4, 4],
    "by_token": [-1, 4],
    "tokens_first": [4, -1, 4],
    "margins": [0, 1, 0, 0, 0, 2],
    "weights": np.arange(16, dtype=np.float32).reshape(4, 4),
    "cell": np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 4, 4),
    "token": np.ones((1, 1, 4), np.float32),
    "filters": np.ones((4, 4, 3), np.float32),
}
COUNT = "s = Shape(x)  n = Gather(s, first)"
ROWS = f"{COUNT}  r = Range(first, n, step)"
# All three axes of x have the batch's size, so no rule can tell them apart by size.
APART = {
    "a product": "y = MatMul(x, weights)",
    "attention": "k = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(x, k)  q = Softmax(p)  y = MatMul(q, x)",
    "a convolution": "c = Conv<pads = [1, 1]>(x, filters)  y = MaxPool<kernel_shape = [2]>(c)",
    "a sample's own peak": "m = ReduceMax(x, one)  y = Div(x, m)",
    "heads in the batch": "h = Reshape(x, heads)  p = LayerNormalization(h, token)  y = Reshape(p, samples)",
    "tokens first": "t = Transpose<perm = [1, 0, 2]>(x)  r = Reshape(t, by_token)  p = Gemm(r, weights)"
    "  b = Reshape(p, tokens_first)  c = CumSum(b, first)  y = Transpose<perm = [1, 0, 2]>(c)",
    "a class token": "n = Shape<end = 1>(x)  s = Concat<axis = 0>(n, one, one)  t = Expand(token, s)"
    "  y = Concat<axis = 1>(t, x)",
    "a scale from another size": "s = Shape(x)  d = Gather(s, two)  f = Cast<to = 1>(d)  y = Div(x, f)",
    "slices and pads": "p = Pad(x, margins)  y = Slice(p, back, far, one, back)",
    "an embedding": "i = ArgMax<axis = 2>(x)  y = Gather(weights, i)",
    "a mask that is read by each sample's number": f"{ROWS}  y = Gather(x, r)",
    "a recurrence": "t = Transpose<perm = [1, 0, 2]>(x)  h = RNN<hidden_size = 4>(t, cell, cell)"
    "  y = Transpose<perm = [2, 0, 1, 3]>(h)",
    "the best two": "y, i = TopK(x, two)",
}
MIXED = {
    "the batch's peak": "m = ReduceMax(x)  y = Div(x, m)",
    "a softmax": "y = Softmax<axis = 0>(x)",
    "a running sum": "y = CumSum(x, first)",
    "a reversal": "y = Slice(x, back, far, zero, back)",
    "the first sample": "f = Gather(x, first)  y = Sub(x, f)",
    "a transpose": "y = Transpose<perm = [1, 0, 2]>(x)",
    "a sum with the transpose": "t = Transpose<perm = [1, 0, 2]>(x)  y = Add(x, t)",
    "a reshape for a transpose": "t = Transpose<perm = [1, 0, 2]>(x)  y = Reshape(t, samples)",
    "similarities": "f = Flatten(x)  p = Gemm<transB = 1>(f, f)  y = MatMul(p, f)",
    "a shared quantiser": "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
    "a sample's place": f"{ROWS}  f = Cast<to = 1>(r)  u = Unsqueeze(f, one)"
    "  v = Unsqueeze(u, one)  y = Add(x, v)",
    "a neighbour's row": f"{ROWS}  i = Sub(r, step)  y = Gather(x, i)",
    "a row that is right in small batches": f"{ROWS}  i = Min(r, two)  y = Gather(x, i)",
    "a recurrence over the samples": "y = RNN<hidden_size = 4>(x, cell, cell)",
    "a roll": "a = Slice(x, zero, one)  n = Shape<end = 1>(x)  b = Slice(x, one, n)"
    "  y = Concat<axis = 0>(b, a)",
}
COUNTING = {
    "a mean": f"{COUNT}  f = Cast<to = 1>(n)  y = Div(x, f)",
    "a limited count": "n = Shape<end = 1>(x)  m = Min(n, two)  f = Cast<to = 1>(m)  y = Mul(x, f)",
    "a column for each count": "n = Shape<end = 1>(x)  m = Sub(n, one)  y = Gather<axis = 1>(x, m)",
    "a slice as long as the batch": "n = Shape<end = 1>(x)  y = Slice(x, zero, n, one)",
}


def examined(nodes, fixed):
    """Whether a batch is proved to give the results of its samples alone, and whether one does."""
    constants = {name: np.asarray(value) for name, value in CONSTANTS.items()}
    graph = f"g (float[{BATCH if fixed else 'batch'}, 4, 4] x) => (y) {{ {nodes} }}"
    model = anycl.load(parsed(graph, **constants), device="numpy")
    x = np.random.default_rng(0).standard_normal((BATCH, 4, 4), np.float32)
    reason = why_samples_may_mix(model, {"x": x[:1]}, ["y"], batch=BATCH, fixed=fixed)
    together = model.run(x)["y"]
    # A fixed batch is filled with copies of the sample.
    alone = np.concatenate(
        [model.run(sample[None].repeat(BATCH if fixed else 1, 0))["y"][:1] for sample in x]
    )
    return reason is None, together.shape == alone.shape and np.allclose(together, alone, atol=1e-4)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", [*APART, *MIXED, *COUNTING])
def test_verdicts(name, fixed):
    apart = name in APART or (fixed and name in COUNTING)
    assert examined((APART | MIXED | COUNTING)[name], fixed) == (apart, apart)


@pytest.mark.parametrize(
    ("network", "shape"),
    [(lambda: networks.resnet(4), (1, 3, 224, 224)), (lambda: networks.bert(32, 1), (1, 9))],
    ids=["ResNet", "BERT"],
)
def test_usual_networks_are_proved(network, shape):
    model = anycl.load(network(), device="numpy")
    sample = {spec.name: np.ones(shape, spec.dtype) for spec in model.inputs}
    assert why_samples_may_mix(model, sample, [model.outputs[0].name], batch=32, fixed=False) is None
