"""The primitives on NumPy: the device of last resort, the constant folder, and the oracle for kernels."""

from anycl.reference.interpreter import evaluate

__all__ = ["evaluate"]
