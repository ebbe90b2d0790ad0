"""Registering a device changes PyTorch for the whole process, so these tests run apart: `make test-torch`."""

import pytest
import torch

import anycl.torch


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def second():
    """The NumPy device, by a number other than 0."""
    if torch.anycl.device_count() < 2 or anycl.get_device().kind == "numpy":
        pytest.skip("there is only one device")
    return f"anycl:{torch.anycl.device_count() - 1}"
