"""Searches for the fastest kernels on one device. `anycl tune` is its interface."""
