"""Runs a function of arrays on a device and on the NumPy reference, and compares the results."""

import numpy as np

import anycl
import anycl.array as xp
from anycl.array.context import using
from anycl.array.core import constant, evaluate
from anycl.array.staging import Staged
from anycl.execution.cache import running_with


def random(*shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iub":
        return generator.integers(-9 if np.dtype(dtype).kind == "i" else 0, 10, shape).astype(dtype)
    return generator.standard_normal(shape).astype(dtype)


def weights(*shape, dtype=np.float32, seed=1):
    return constant(random(*shape, dtype=dtype, seed=seed))


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def eagerly(function, inputs, device):
    with using(device):
        results = listed(function(*[xp.asarray(value) for value in inputs]))
        evaluate(*results)
        return [np.asarray(result) for result in results]


def assert_close(found, expected, tolerance=1e-5):
    """Floats agree within `tolerance` of the largest expected value, and all else exactly."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(found, expected)
        return
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * peak)


class Compiled:
    """A traced function, checked on every call against the same function run node by node on NumPy."""

    def __init__(self, function, device, **options):
        self.function, self.device, self.report = function, device, None
        self.traced = Staged(lambda arguments: listed(function(*arguments)), device, **options)

    def run(self, *inputs):
        def runner(plan, call):
            results = plan.run(call)
            self.report = plan.report()
            return results

        with running_with(runner):
            results = self.traced([xp.asarray(value, device=self.device) for value in inputs])
        return [np.asarray(result) for result in results]

    def check(self, *inputs, tolerance=1e-5):
        expected = eagerly(self.function, inputs, anycl.get_device("numpy"))
        for found, wanted in zip(self.run(*inputs), expected, strict=True):
            assert_close(found, wanted, tolerance)
        return self

    @property
    def steps(self):
        return [step.name for step in self.report.steps]


def check(function, device, *inputs, tolerance=1e-5, **options):
    return Compiled(function, device, **options).check(*inputs, tolerance=tolerance)
