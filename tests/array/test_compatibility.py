"""Code that others wrote for the standard runs on our arrays."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np, anycl.array as xp
from scipy import cluster, special, stats

values = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
for function in (lambda x: special.softmax(x, axis=1), lambda x: stats.skew(x, axis=0), cluster.vq.whiten):
    result = function(xp.asarray(values))
    assert isinstance(result, xp.Array)
    np.testing.assert_allclose(np.asarray(result), function(values), rtol=1e-4)
"""


def test_scipy_functions():
    # SciPy reads this variable when it is imported.
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
