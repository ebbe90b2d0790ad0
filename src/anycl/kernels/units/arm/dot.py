"""Mali's dot product of bytes, from the G52 and G76 on."""

from anycl.kernels.units.dots import DotUnit

ARM_DOT = DotUnit(
    name="arm_dot",
    instruction="IDP",
    feature="cl_arm_integer_dot_product_int8",
    statement="sums = ACCUMULATED_DOT(as_char4(left), as_char4(right), sums)",
    declarations="units/arm/declarations",
)
