"""Writes the OpenCL C that every kernel family shares: types, arguments, reads and epilogues."""
