"""Code that others wrote for the standard runs on our arrays."""

import os
import subprocess
import sys

import pytest

from tests.conftest import needed

SCIPY = """
import numpy as np, anycl.array as xp
from scipy import cluster, fft, special, stats

values = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
functions = [lambda x: special.softmax(x, axis=1), lambda x: stats.skew(x, axis=0), cluster.vq.whiten]
for function in (*functions, fft.rfft, lambda x: fft.fftshift(fft.ifftn(x, (6, 67)))):
    result = function(xp.asarray(values))
    assert isinstance(result, xp.Array)
    np.testing.assert_allclose(np.asarray(result), function(values), rtol=1e-4, atol=1e-6)
"""

SCIKIT_LEARN = """
import numpy as np, anycl.array as xp, sklearn
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture
from sklearn.utils import all_estimators, get_tags

estimators = [PCA(3, svd_solver=solver) for solver in ("full", "covariance_eigh")]
estimators += [PCA(3, svd_solver="randomized", power_iteration_normalizer="QR"), Ridge(solver="svd")]
estimators += [GaussianMixture(2, init_params="random")]
for _, kind in all_estimators():
    try:
        estimators += [kind()] * get_tags(kind()).array_api_support
    except (TypeError, AttributeError):  # it wraps another estimator
        pass
random = np.random.default_rng(0)
samples = random.normal(size=(200, 6)) * np.arange(1, 7)
targets, classes = abs(samples @ random.normal(size=6) / 9), (samples[:, 0] > random.normal(size=200)) * 1
for estimator in estimators:
    estimator.set_params(**{"random_state": 0} if "random_state" in estimator.get_params() else {})
    data = {"LabelEncoder": [classes], "KernelCenterer": [samples @ samples.T]}.get(
        type(estimator).__name__, [samples, classes if is_classifier(estimator) else targets]
    )
    names = [name for name in ("transform", "predict", "score_samples") if hasattr(estimator, name)]
    expected = [getattr(clone(estimator).fit(*data), name)(data[0]) for name in names]
    with sklearn.config_context(array_api_dispatch=True):
        estimator.fit(*map(xp.asarray, data))
        found = [getattr(estimator, name)(xp.asarray(data[0])) for name in names]
    assert found and all(isinstance(result, xp.Array) for result in found), estimator
    for pair in zip(found, expected):
        np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-6, err_msg=repr(estimator))
print(len(estimators), "estimators agree")
"""


def run(script, **settings):
    # SciPy reads this variable when it is imported.
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)} | settings
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.slow
def test_scipy_functions():
    run(SCIPY)


@pytest.mark.slow
def test_scikit_learn():
    """On OpenCL it builds hundreds of kernels, so that takes ANYCL_TEST_ALL=1."""
    needed("sklearn")
    run(SCIKIT_LEARN, **{} if os.environ.get("ANYCL_TEST_ALL") else {"ANYCL_DEVICE": "numpy"})
