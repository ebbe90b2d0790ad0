import numpy as np

from tests.comparing import Compiled, random, weights


def test_rounding_a_slice_leaves_the_rest_of_its_source_exact(opencl_device):
    def function(x):
        y = x + 1
        return y[:, :4] @ weights(4, 4), y[:, 4] - 5000

    x = np.column_stack([random(4, 4), np.arange(5000, 5004, dtype=np.float32)])
    compiled = Compiled(function, opencl_device, precision="float16").check(x, tolerance=1e-2)
    np.testing.assert_array_equal(compiled.run(x)[1], [1, 2, 3, 4])
