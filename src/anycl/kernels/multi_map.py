"""One launch that stores many fields of one expression, as an optimiser's update of all its parameters is."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from anycl.graph.sizes import Size, always_multiple, divide_up, same, structure
from anycl.kernels.codegen.accessors import can_vectorize, writer
from anycl.kernels.codegen.builder import Builder, Kernel, vector_width
from anycl.kernels.codegen.fields import Epilogue, Field, Memory, Term, terms_of
from anycl.runtime import Capabilities

_MOST_MEMBERS = 48
_GPU_SPAN, _CPU_SPAN = 2, 256  # vectors that an item stores
_POINTER_BYTES = 16  # with its offset


def _loaded_first(field: Field) -> Field:
    """The field with equal loads as one, and ahead of its stores, which may overwrite what they read."""
    loads: dict[Hashable, Term] = {}

    def shared(term: Term) -> Term:
        if same(field.size, 1) and term.is_strided and term.op != "position":
            term = replace(term, strides=(1,))
        is_plain = term.op == "load" and not term.operands
        return (
            loads.setdefault((term.memory, structure((term.offset, term.strides))), term)
            if is_plain
            else term
        )

    term = field.rewritten(field.shape, shared).term
    return Field(field.shape, Term("last", term.dtype, (*loads.values(), term)))


@dataclass(frozen=True, eq=False)
class Member:
    """A flat field and its output. Each tensor that it touches is dense, or a single number."""

    field: Field
    output: Field

    @classmethod
    def of(cls, field: Field, output: Field) -> "Member | None":
        flat, target = field.reshaped((field.size,)), output.reshaped((field.size,))
        if flat is None or target is None:
            return None
        flat, target = _loaded_first(flat), Field(flat.shape, replace(target.term, strides=(1,)))
        strided = [term for term in terms_of([flat.term, target.term]) if term.is_strided]
        is_plain = all(
            term.op != "position" and not term.displacement and term.strides[0] in (0, 1) for term in strided
        )
        return (
            cls(flat, target) if is_plain and can_vectorize([flat.term, target.term], (4,), [0], 4) else None
        )

    @property
    def terms(self) -> list[Term]:
        return terms_of([self.field.term, self.output.term])

    @property
    def tensors(self) -> list[tuple[Memory, Size]]:
        """The memory and offset of each tensor, each once."""
        moving = [term for term in self.terms if term.memory and same(term.strides[0], 1)]
        return [
            *{
                (term.memory, structure(term.offset)): (term.memory, term.offset)
                for term in moving
                if term.memory
            }.values()
        ]

    def place_of(self, term: Term) -> int | None:
        places = (
            place
            for place, (memory, offset) in enumerate(self.tensors)
            if memory is term.memory and same(offset, term.offset)
        )
        return next(places, None) if same(term.strides[0], 1) else None

    def pattern(self) -> Hashable:
        """Equal for members that differ only in their sizes and in where their tensors lie."""
        numbers = {term: number for number, term in enumerate(self.terms)}

        def described(term: Term) -> Hashable:
            if term.memory is None:
                return repr(structure(term.value))
            place = self.place_of(term)
            return (
                (term.memory, structure(term.offset))
                if place is None
                else (place, always_multiple(term.offset, 4))
            )

        return tuple(
            (term.op, term.dtype, *map(numbers.get, term.operands), described(term)) for term in numbers
        )


def batches(members: Sequence[Member], capabilities: Capabilities) -> list[list[Member]]:
    """The members that can share each launch."""
    alike: dict[Hashable, list[Member]] = defaultdict(list)
    for member in members:
        alike[member.pattern()].append(member)
    found = []
    for group in alike.values():
        terms = group[0].terms
        shared = sum(_POINTER_BYTES if term.is_strided else 8 * (term.op == "number") for term in terms) + 64
        room = min(capabilities.max_argument_bytes, 4096) - shared
        most = max(1, min(_MOST_MEMBERS, room // (_POINTER_BYTES * len(group[0].tensors) + 8)))
        size = -(-len(group) // -(-len(group) // most))  # even batches, so that they share a kernel
        found += [group[first : first + size] for first in range(0, len(group), size)]
    return found


def store_batch(members: Sequence[Member], capabilities: Capabilities) -> Kernel:
    first, builder = members[0], Builder("multi_map", capabilities)
    width = vector_width(first.output.dtype, capabilities)
    group_size = min(256, capabilities.max_group_size) if capabilities.uses_work_groups else 1
    span = _GPU_SPAN if capabilities.uses_work_groups else _CPU_SPAN
    ragged = not all(always_multiple(member.field.size, width) for member in members)
    builder.vectors(first.field.dtype, width, width + ragged)
    builder.define(SPAN=span)
    # The first member's store serves them all. Its shape here says only whether a last vector may be partial.
    model = [Field((width + ragged,), field.term) for field in (first.field, first.output)]
    with builder.unchecked() as pointers:
        writer(builder, "store", Epilogue(model[0], model[1], [[0]]), ["at"], width)
    places = {name: place for name, term in pointers.items() if (place := first.place_of(term)) is not None}
    written = {
        first.place_of(term) for term in first.terms if term.op == "beside" or term is first.output.term
    }
    ends = list(accumulate(divide_up(member.field.size, group_size * span * width) for member in members))
    choices = []
    for number, member in enumerate(members):
        starts = [
            builder.tensor(
                f"tensor{number}_{place}",
                member.field.shape,
                Term("load", memory.dtype, (), memory, (1,), offset),
                writes=place in written,
            )
            for place, (memory, offset) in enumerate(member.tensors)
        ]
        builder.sizes(**{f"size{number}": member.field.size, f"end{number}": ends[number]})
        begin = f"end{number - 1}" if number else 0
        choice = "".join(f"start{place} = {start}, " for place, start in enumerate(starts))
        choices.append(f"if (task < end{number}) {choice}size = size{number}, first = {begin};")
    types = [builder.pointer_type(f"tensor0_{place}") for place in range(len(first.tensors))]
    declared = " ".join(f"{kind} start{place} = 0;" for place, kind in enumerate(types))
    renamed = [
        f"{types[place]} {name} = start{place}; const long {name}_offset = 0;"
        for name, place in places.items()
    ]
    builder.define(FIND_MEMBER=f"{declared} {' else '.join(choices)}", TAKE_ITS_TENSORS=" ".join(renamed))
    total = sum(member.field.size for member in members)
    return builder.finish(
        ["multi_map"], extents=(len(members), total), tasks=ends[-1], group_size=group_size,
        work=total * len(first.terms) * 4, iterations=span,
    )  # fmt: skip
