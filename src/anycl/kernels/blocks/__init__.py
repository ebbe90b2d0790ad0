"""Kernels on block-quantised weights."""
