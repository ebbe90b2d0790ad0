"""Importing this gives PyTorch the device "anycl", whose tensors hold lazy arrays."""

import anycl.aten  # noqa: F401  # checks PyTorch's version
from anycl.torch.registration import register

register()
del register
