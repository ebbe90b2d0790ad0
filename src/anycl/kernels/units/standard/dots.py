"""Khronos's dot product of bytes, and the one in plain C that any device has."""

from anycl.kernels.units.dots import DotUnit

KHRONOS_DOT = DotUnit(
    name="khr_dot",
    instruction="dp4a",
    feature="cl_khr_integer_dot_product",
    statement="sums += dot_4x8packed_ss_int(as_uint(left), as_uint(right))",
    declarations="units/standard/khronos",
)
# This needs no probe, and is taken where no other passes one.
PLAIN_DOT = DotUnit(
    name="plain_dot",
    instruction="",
    statement="sums += BYTE_PRODUCT(0) + BYTE_PRODUCT(1) + BYTE_PRODUCT(2) + BYTE_PRODUCT(3)",
    declarations="units/standard/plain",
    unpacks=True,
)
