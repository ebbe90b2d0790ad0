import numpy as np
import pytest

import anycl
from anycl.graph import classifiers
from tests.comparing import assert_close, check, random
from tests.onnx import forests


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("count", "targets", "boosted", "aggregate", "dtype"),
    [
        (301, 3, False, "SUM", np.float32),
        (1, 19, False, "MAX", np.float32),
        (70, 3, True, "MIN", np.float32),
        (13, 1, False, "AVERAGE", np.float64),
        pytest.param(9001, 1, False, "SUM", np.float32, marks=pytest.mark.large),
    ],
)
def test_a_forest(opencl_device, count, targets, boosted, aggregate, dtype):
    if dtype == np.float64 and not opencl_device.capabilities.fp64:
        pytest.skip("the device has no float64")
    generator = np.random.default_rng(0)
    x = forests.rows(generator, count, dtype=dtype)
    trees = forests.by_identifiers(generator, "target", targets, trees=11, boosted=boosted)
    source = forests.regressor(x, targets, aggregate_function=aggregate, **trees)
    assert_close(*(anycl.load(source, device=device).run(x)["y0"] for device in (opencl_device, "numpy")))


@pytest.mark.sweep
@pytest.mark.parametrize("classes", [3, 2, 20])
def test_coupling(opencl_device, classes):
    roots = random(70, classes, classes)
    forms = roots @ roots.mT / classes + np.eye(classes, dtype=np.float32)
    compiled = check(
        lambda q: q.like(classifiers.couple(q.node, 1e-6, 100)), opencl_device, forms, tolerance=1e-4
    )
    assert compiled.steps == ["coupling"]
