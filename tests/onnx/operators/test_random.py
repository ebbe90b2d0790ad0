import numpy as np
import pytest
from scipy import stats

import anycl
from tests.onnx.operators.oracle import one_node, run

COUNT = 20_000
UNLIKELY = 1e-4


def test_distributions(device):
    like = np.zeros(COUNT, np.float32)
    for name, inputs, shape in (("", [], [COUNT]), ("Like", [like], None)):
        (x,) = run(device, f"RandomUniform{name}", inputs, shape=shape, low=-1.0, high=3.0, seed=1.0)
        assert x.dtype == np.float32 and stats.kstest(x, stats.uniform(-1, 4).cdf).pvalue > UNLIKELY
        (x,) = run(device, f"RandomNormal{name}", inputs, shape=shape, mean=2.0, scale=0.5, seed=1.0)
        assert x.dtype == np.float32 and stats.kstest(x, stats.norm(2, 0.5).cdf).pvalue > UNLIKELY


def test_bernoulli(device):
    chances = np.repeat(np.array([[0], [0.3], [1]], np.float32), COUNT, 1)
    (x,) = run(device, "Bernoulli", [chances], dtype=9, seed=1.0)
    assert not x[0].any() and x[2].all()
    assert stats.binomtest(int(x[1].sum()), COUNT, 0.3).pvalue > UNLIKELY


def test_multinomial(device):
    logits = np.array([[-np.inf, 0, np.log(3), -np.inf], [500, 500, 500, 500]], np.float32)
    (x,) = run(device, "Multinomial", [logits], sample_size=COUNT, seed=1.0)
    assert (x.shape, x.dtype, set(x[0])) == ((2, COUNT), np.int32, {1, 2})
    assert stats.binomtest(int((x[0] == 1).sum()), COUNT, 0.25).pvalue > UNLIKELY
    assert stats.chisquare(np.bincount(x[1])).pvalue > UNLIKELY


@pytest.mark.parametrize("seed", [None, 0.0, 7.0])
def test_runs_differ_and_a_seed_repeats_them_on_every_device(device, seed):
    source, _ = one_node("RandomUniform", [], shape=[50], seed=seed)
    models = anycl.load(source, device=device), anycl.load(source, device="numpy")
    ours, others = (np.stack([model.run({})["y0"] for _ in range(3)]) for model in models)
    assert len(np.unique(ours)) == ours.size
    assert np.array_equal(ours, others) == (seed is not None)
