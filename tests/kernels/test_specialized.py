import numpy as np

from anycl.array import Array
from anycl.array.context import using
from anycl.execution.cache import PlanCache
from anycl.execution.stored import Stored
from anycl.execution.trace import Trace
from anycl.graph.primitives import placeholder
from anycl.graph.sizes import Scope


def mixed(x, scale):
    for number in range(15):
        x = (x * (number - 7) + (scale * 3 - number) * scale) & (2**40 + 12345)
    return x


def test_an_expression_with_many_numbers_is_one_kernel(opencl_device):
    x, scale = np.arange(-50, 51), np.array([-9])
    inputs = [placeholder(value.shape, value.dtype) for value in (x, scale)]
    with opencl_device.lock:
        with using(opencl_device, tracing=True):
            output = mixed(*[Array(node, opencl_device) for node in inputs]).node
        plan = PlanCache(opencl_device, specialize=True).add((), Trace(Scope(), inputs, [output]))
        before = opencl_device.stats().launches
        (result,) = plan.run([Stored.of(value, opencl_device) for value in (x, scale)])
    np.testing.assert_array_equal(result.read(), mixed(x, scale))
    assert opencl_device.stats().launches == before + 1
