"""Element-wise work that a GPU product does on its left operand while loading it, such as a norm and ReLU."""

from dataclasses import dataclass, replace

from anycl.graph.dtypes import BOOL, FLOAT32
from anycl.graph.functions import FUNCTIONS
from anycl.graph.sizes import same
from anycl.kernels.codegen.accessors import reader, statements
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.fields import Field, Term

_WIDTH = 4  # elements of the depth that are loaded together
_MOST_VECTORS = 2
_MOST_CALLS = 6  # every tile of the columns does the work again


@dataclass(frozen=True, eq=False)
class Prologue:
    """`term` is a function of value 0, from the operand's tensor, and of a value from each of `vectors`."""

    term: Term
    vectors: list[Field]  # along the depth


def split_off_prologue(field: Field) -> tuple[Field, Prologue] | None:
    """The field as one tensor and a little arithmetic with vectors along its last axis, if it is that."""
    terms, loads = field.terms(), field.loads()
    calls = [term for term in terms if term.op not in ("load", "number") or term.operands]
    is_light = 0 < len(calls) <= _MOST_CALLS and all(
        term.op in FUNCTIONS and FUNCTIONS[term.op].cheap for term in calls
    )
    if not is_light or any(
        term.dtype != FLOAT32 and not (term.dtype == BOOL and term.operands) for term in terms
    ):
        return None

    def is_vector(load: Term) -> bool:
        return all(
            extent == 1 or same(stride, 0)
            for extent, stride in zip(field.shape[:-1], load.strides, strict=False)
        )

    tensors = [load for load in loads if not is_vector(load)]
    vectors = [load for load in loads if is_vector(load)]
    if len(tensors) != 1 or len(vectors) > _MOST_VECTORS or field.dtype != FLOAT32:
        return None
    values = {load: Term("value", FLOAT32, value=number) for number, load in enumerate([*tensors, *vectors])}
    term = field.rewritten(field.shape, lambda term: values.get(term, term)).term
    lines = [Field(field.shape[-1:], replace(load, strides=load.strides[-1:])) for load in vectors]
    return Field(field.shape, tensors[0]), Prologue(term, lines)


def declare_prologue(builder: Builder, prologue: Prologue) -> None:
    """Generate `a_vectors` and `a_prologue`, for fetching.cl."""
    reads = ["(float4)0"] * _MOST_VECTORS
    for number, vector in enumerate(prologue.vectors):
        reader(builder, f"a_vector{number}", vector, {"at": [0]}, _WIDTH)
        reads[number] = f"a_vector{number}(ARGUMENTS, at, {_WIDTH})"
    builder.function(
        f"INLINE float8 a_vectors(PARAMETERS, INDEX at) {{ return (float8)({', '.join(reads)}); }}\n"
    )
    lines, (result,) = statements(builder, [prologue.term], _WIDTH)
    body = "".join(f"    {line}\n" for line in lines)
    builder.function(
        "INLINE float4 a_prologue(PARAMETERS, const float16 fetched) {\n"
        f"    const float4 values[3] = {{fetched.s0123, fetched.s4567, fetched.s89ab}};\n{body}"
        f"    return {result};\n}}\n"
    )
