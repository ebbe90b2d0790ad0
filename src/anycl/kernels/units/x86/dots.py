"""VNNI in its two encodings, and the multiplication of 16-bit pairs that every x86 processor has."""

from anycl.kernels.units.dots import DotUnit
from anycl.runtime import Capabilities

_INTEGER_VECTORS = {16: "ssse3", 32: "avx2", 64: "avx512bw"}  # the processor's flag for each size of vector


def _vnni(encoding: str, registers: str) -> str:
    """As assembly, since a driver's compiler may be older than the processor."""
    operands = f'"+{registers}"(sums) : "{registers}"(left), "{registers}"(right)'
    return f'__asm__("{encoding}vpdpbusd %2, %1, %0" : {operands})'


class _AvxVnni(DotUnit):
    """Its encoding reaches only the first 16 registers, which assembly calls "x", and 32 bytes of each."""

    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return super().exists(arithmetic, capabilities) and capabilities.vector_bytes <= 32


class _Pmaddwd(DotUnit):
    def exists(self, arithmetic: str, capabilities: Capabilities) -> bool:
        return _INTEGER_VECTORS[capabilities.vector_bytes] in capabilities.dot_features


VNNI = DotUnit(name="vnni", instruction="vpdpbusd", feature="avx512_vnni", statement=_vnni("", "v"))
AVX_VNNI = _AvxVnni(
    name="avx_vnni", instruction="vpdpbusd", feature="avx_vnni", statement=_vnni("%{vex%} ", "x")
)
PMADDWD = _Pmaddwd(
    name="pmaddwd",
    instruction="v?pmaddwd",
    statement="sums += HALF_PRODUCTS(0) + HALF_PRODUCTS(1)",
    small_statement="sums += SMALL_PRODUCTS",
    declarations="units/x86/pairs",
    has_halves=True,
)
