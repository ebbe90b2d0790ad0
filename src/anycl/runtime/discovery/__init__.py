"""Finds the OpenCL devices that work. No driver is loaded before a child process has survived it."""
