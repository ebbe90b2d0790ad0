import numpy as np

from anycl.array import Array
from anycl.array.context import using
from anycl.compiler.compile import compile_together
from anycl.compiler.plan import Call
from anycl.compiler.stored import Stored
from anycl.graph.primitives import placeholder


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
        (plan,) = compile_together([(inputs, [output])], opencl_device)
        assert plan.accepts(())
        before = opencl_device.stats().launches
        (result,) = plan.run(Call([Stored.of(value, opencl_device) for value in (x, scale)]))
    np.testing.assert_array_equal(result.read(), mixed(x, scale))
    assert opencl_device.stats().launches == before + 1
