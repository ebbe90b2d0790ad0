import pytest

from tests.conftest import device_named


@pytest.fixture(params=["numpy", "opencl"])
def device(request):
    """Operators are the same on every device, so kernels' GPU forms are left to their own tests."""
    return device_named(request.param)
