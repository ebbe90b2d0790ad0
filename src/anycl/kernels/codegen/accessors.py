"""Generates the functions through which a kernel reads a field, or runs its epilogue.

A kernel has a few indices, such as `row` and `column`, and each stands for a group of the field's axes. The
last index counts a vector's lanes. The generated function splits the indices into coordinates, and evaluates
the field's expression there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anycl.graph.dtypes import BOOL, INT64, is_integer, kind_of
from anycl.graph.functions import FUNCTIONS
from anycl.graph.primitives import reach
from anycl.graph.sizes import Shape, Size, always_multiple, product, same
from anycl.kernels.codegen import c_types
from anycl.kernels.codegen.builder import Builder
from anycl.kernels.codegen.c_types import converted, decoded, encoded, storage_type, value_type, vector_of
from anycl.kernels.codegen.fields import Epilogue, Field, Term, terms_of
from anycl.kernels.codegen.source import calls_library

Groups = Mapping[str, Sequence[int]]


@dataclass(frozen=True, eq=False)
class Run:
    """Neighbouring axes that every tensor steps through evenly, and so need only one coordinate."""

    extent: Size
    axis: int  # the innermost, which has the run's stride


def runs_of(shape: Shape, axes: Sequence[int], strided: Sequence[Term]) -> list[Run]:
    runs: list[Run] = []
    for axis in axes:
        extent = shape[axis]
        if extent != 1:
            if runs and all(
                same(term.strides[runs[-1].axis], term.strides[axis] * extent) for term in strided
            ):
                extent = runs.pop().extent * extent
            runs.append(Run(extent, axis))
    return runs


def _varying(terms: Sequence[Term], axis: int | None) -> set[Term]:
    """The terms whose value differs between a vector's lanes, which lie along `axis`."""
    varying: set[Term] = set()
    for term in terms:
        moves = term.is_strided and axis is not None and not same(term.strides[axis], 0)
        if moves or term.op == "value" or any(operand in varying for operand in term.operands):
            varying.add(term)
    return varying


def can_vectorize(roots: Sequence[Term], shape: Shape, axes: Sequence[int], width: int) -> bool:
    """Whether `width` neighbours along the index of `axes` can be computed by vector instructions."""
    terms = terms_of(roots)
    runs = runs_of(shape, axes, [term for term in terms if term.is_strided])
    if not runs or (len(runs) > 1 and not always_multiple(runs[-1].extent, width)):
        return False
    varying = _varying(terms, runs[-1].axis)
    for term in varying:
        if term.op == "load" and varying.intersection(term.operands):
            return False
        on_integers = term.op in FUNCTIONS and is_integer(dtype := term.operands[-1].dtype)
        if on_integers and calls_library(FUNCTIONS[term.op].forms[kind_of(dtype)]):
            return False
    return True


def _description(term: Term) -> str:
    return term.op if term.displacement is None else "gather" if term.displacement.is_gather else "shift"


class _Body:
    """The statements of one generated function."""

    def __init__(
        self, builder: Builder, shape: Shape, roots: Sequence[Term], groups: Groups, width: int
    ) -> None:
        self.builder, self.shape, self.width = builder, shape, width
        self.lines: list[str] = []
        self.names: dict[Term, str] = {}
        self.coordinates: list[tuple[str, Run]] = []
        terms = terms_of(roots)
        strided = [term for term in terms if term.is_strided]
        runs: list[Run] = []
        for index, axes in groups.items():
            runs = runs_of(shape, axes, strided)
            builder.counts_to(product(run.extent for run in runs))
            self._split(index, runs)
        self.lane_axis = runs[-1].axis if runs and width > 1 else None
        self.ragged = width > 1 and not builder.counts_on_multiple(runs[-1].extent, width)
        self.varying = _varying(terms, self.lane_axis) if width > 1 else set()

    def _split(self, index: str, runs: Sequence[Run]) -> None:
        for run in reversed(runs[1:]):
            extent = self.builder.divisor(self.builder.new_name("extent"), run.extent)
            self.lines.append(f"const INDEX {extent}_outer = DIVIDE({index}, {extent});")
            self.lines.append(f"const INDEX {extent}_inner = {index} - {extent}_outer * {extent};")
            self.coordinates.append((f"{extent}_inner", run))
            index = f"{extent}_outer"
        self.coordinates += [(index, run) for run in runs[:1]]

    def _displacement(self, term: Term, name: str) -> tuple[str, str]:
        """The sum of coordinates times strides, and the stride from lane to lane."""
        parts: list[str] = []
        step = "0"
        for coordinate, run in self.coordinates:
            stride = term.strides[run.axis]
            if not same(stride, 0):
                factor = "1" if same(stride, 1) else self.builder.size(f"{name}_stride{len(parts)}", stride)
                if not self.builder.capabilities.uses_work_groups:
                    coordinate = f"(long){coordinate}"  # so that a loop can step a pointer
                parts.append(coordinate if factor == "1" else f"{coordinate} * {factor}")
                step = factor if run.axis == self.lane_axis else step
        return " + ".join(parts) or "0", step

    def _address(self, term: Term, *, writes: bool) -> tuple[str, str, bool]:
        """Where a load's first lane is, the stride between lanes, and whether the vector is aligned."""
        name = self.builder.new_name("output" if writes else "input")
        start = self.builder.tensor(name, self.shape, term, writes=writes)
        displacement, step = self._displacement(term, name)
        address = " + ".join(
            [start, f"({displacement})", *[self.names[operand] for operand in term.operands]]
        )
        others = [term.strides[run.axis] for _, run in self.coordinates if run.axis != self.lane_axis]
        steps = [term.offset, *others, *(term.displacement.strides if term.displacement else ())]
        # GPUs load 16 bytes at once only through a pointer that promises alignment. CPUs do not mind.
        aligned = self.builder.capabilities.uses_work_groups and all(
            self.builder.counts_on_multiple(size, self.width) for size in steps
        )
        return address, step, aligned

    def _avoids_vload(self, term: Term) -> bool:
        capabilities = self.builder.capabilities
        return not capabilities.uses_work_groups and (capabilities.is_pocl_cpu or term.dtype.itemsize < 4)

    def _load(self, term: Term, width: int) -> str:
        address, step, aligned = self._address(term, writes=False)
        vector = storage_type(term.dtype, width)
        by_lane = f"read_lanes_{vector}({address}, {step}, {'count' if self.ragged else width})"
        if width == 1:
            bits = f"*({address})"
        elif step == "1":
            bits = f"*(global const {vector} *)({address})" if aligned else f"vload{width}(0, {address})"
            bits = f"read_unaligned_{vector}({address})" if self._avoids_vload(term) else bits
            bits = f"count == {width} ? {bits} : {by_lane}" if self.ragged else bits
        else:
            bits = by_lane
        return decoded(bits, term.dtype, width)

    def store(self, value: str, term: Term) -> None:
        address, step, aligned = self._address(term, writes=True)
        width, vector = self.width, storage_type(term.dtype, self.width)
        self.lines.append(f"const {vector} bits = {encoded(value, term.dtype, width)};")
        by_lane = f"write_lanes_{vector}(bits, {address}, {step}, {'count' if self.ragged else width});"
        if width == 1:
            self.lines.append(f"*({address}) = bits;")
        elif step == "1":
            whole = (
                f"*(global {vector} *)({address}) = bits;"
                if aligned
                else f"vstore{width}(bits, 0, {address});"
            )
            whole = f"write_unaligned_{vector}(bits, {address});" if self._avoids_vload(term) else whole
            self.lines += [f"if (count == {width}) {whole}", f"else {by_lane}"] if self.ragged else [whole]
        else:
            self.lines.append(by_lane)

    def _position(self, term: Term, width: int) -> str:
        name = self.builder.number(self.builder.new_name("start"), term.offset, INT64)
        displacement, step = self._displacement(term, name)
        lowest, highest = reach(0, term.strides, self.shape)
        self.builder.counts_to(highest - lowest)
        lanes = f" + (long){step} * (long{width})({', '.join(map(str, range(width)))})" if width > 1 else ""
        return f"{name} + ({displacement}){lanes}"

    def widened(self, term: Term, width: int) -> str:
        """The name of a term's value, spread over the lanes if it is the same in all."""
        if width == 1 or term in self.varying:
            return self.names[term]
        return f"(({value_type(term.dtype, width)})({'-' if term.dtype == BOOL else ''}{self.names[term]}))"

    def _call(self, term: Term, width: int) -> str:
        operands, dtype = [self.widened(operand, width) for operand in term.operands], term.operands[-1].dtype
        if term.op == "cast":
            value = converted(operands[0], dtype, term.dtype, width)
            rounds = c_types.is_packed_float(term.dtype)
            return decoded(encoded(value, term.dtype, width), term.dtype, width) if rounds else value
        if term.op == "bitcast":
            return decoded(
                f"as_{storage_type(term.dtype, width)}({encoded(operands[0], dtype, width)})",
                term.dtype,
                width,
            )
        if term.op == "checked_index":
            self.builder.fault()
        if term.op == "where" and width > 1:
            operands[0] = f"convert_{c_types.mask_type(dtype, width)}({operands[0]})"
        row, unsigned = FUNCTIONS[term.op], vector_of("ulong" if dtype.itemsize == 8 else "uint", width)
        value = row.forms[kind_of(dtype)].format(
            *operands, T=value_type(dtype, width), U=unsigned, bits=8 * dtype.itemsize
        )
        return f"convert_int{width}({value})" if row.predicate and width > 1 else value

    def evaluate(self, root: Term) -> str:
        for term in terms_of([root]):
            width = self.width if term in self.varying else 1
            if term in self.names:
                continue
            if term.op == "value":
                self.names[term] = "value" if term.value is None else f"values[{term.value}]"
            elif term.op == "literal":
                self.names[term] = f"as_{value_type(term.dtype)}({int(term.value.view(np.uint64)):#x}UL)"
            elif term.op == "number":
                self.names[term] = self.builder.number(
                    self.builder.new_name("number"), term.value, term.dtype
                )
            elif term.op == "last":
                self.names[term] = self.widened(term.operands[-1], width)
            elif term.op == "beside":
                kept, other = term.operands
                self.lines.append("{")
                self.store(self.widened(other, self.width), replace(term, dtype=other.dtype, operands=()))
                self.lines.append("}")
                self.names[term] = self.widened(kept, width)
            else:
                value = {"load": self._load, "position": self._position}.get(term.op, self._call)(term, width)
                self.names[term] = f"term{len(self.names)}"
                self.lines.append(f"const {value_type(term.dtype, width)} {self.names[term]} = {value};")
                if term.operands:
                    self.builder.fused.append(_description(term))
        return self.widened(root, self.width)


def _function(
    builder: Builder, result: str, name: str, value: str, groups: Groups, lines: Sequence[str]
) -> None:
    parameters = [
        "PARAMETERS",
        *[f"const {value} value"] * bool(value),
        *[f"const INDEX {index}" for index in groups],
    ]
    statements = "".join(f"    {line}\n" for line in lines)
    builder.function(f"INLINE {result} {name}({', '.join(parameters)}, const int count) {{\n{statements}}}\n")


def _value_dtype(field: Field) -> np.dtype | None:
    return next((term.dtype for term in field.terms() if term.op == "value"), None)


def _generate(
    builder: Builder, name: str, field: Field, output: Field | None, groups: Groups, width: int
) -> None:
    roots, given = [field.term, *([output.term] if output else [])], _value_dtype(field)
    result = "void" if output else value_type(field.dtype, width)
    value = "" if given is None else value_type(given, width)
    if width == 1 or can_vectorize(roots, field.shape, list(groups.values())[-1], width):
        body = _Body(builder, field.shape, roots, groups, width)
        root = field.term
        if output and root.op == "cast" and c_types.is_packed_float(root.dtype):
            # Storing rounds anyway.
            body.store(
                converted(body.evaluate(root.operands[0]), root.operands[0].dtype, root.dtype, width),
                output.term,
            )
        elif output:
            body.store(body.evaluate(root), output.term)
        else:
            body.lines.append(f"return {body.evaluate(root)};")
        _function(builder, result, name, value, groups, body.lines)
        return
    _generate(builder, f"{name}_lane", field, output, groups, 1)
    # A GPU may keep an array in memory, so there each lane is rotated into a vector's first place in turn.
    rotates, rotation = builder.capabilities.uses_work_groups, f"s{'123456789abcdef'[: width - 1]}0"
    lines, arguments, after = [], ["ARGUMENTS"], []
    if given is not None:
        if rotates:
            lines.append(f"{value} given = value;")
            after.append(f"given = given.{rotation};")
        else:
            lines += [f"{value_type(given)} given[{width}];", f"vstore{width}(value, 0, given);"]
        arguments.append(("given.s0" if rotates else "given[lane]") + " & 1" * (given == BOOL))
    call = f"{name}_lane({', '.join([*arguments, *groups])} + lane, 1)"
    element = "-" * (field.dtype == BOOL) + call
    if output:
        lines.append(f"for (int lane = 0; lane < count; lane++) {{ {' '.join([f'{call};', *after])} }}")
    elif rotates:
        step = " ".join([f"if (lane < count) lanes.s0 = {element};", f"lanes = lanes.{rotation};", *after])
        lines += [
            f"{result} lanes = 0;",
            f"for (int lane = 0; lane < {width}; lane++) {{ {step} }}",
            "return lanes;",
        ]
    else:
        lines += [
            f"{value_type(field.dtype)} lanes[{width}] = {{0}};",
            f"for (int lane = 0; lane < count; lane++) lanes[lane] = {element};",
            f"return vload{width}(0, lanes);",
        ]
    _function(builder, result, name, value, groups, lines)


def reader(builder: Builder, name: str, field: Field, groups: Groups, width: int) -> None:
    """Generate `name(ARGUMENTS, [value,] indices..., count)`, which gives `count` lanes of `field`.

    What the other lanes hold is not defined.
    """
    _generate(builder, name, field, None, groups, width)


def statements(builder: Builder, roots: Sequence[Term], width: int) -> tuple[list[str], list[str]]:
    """Statements that compute terms of the vectors in the array `values`, and the names of the results."""
    body = _Body(builder, (width,), roots, {"lane": [0]}, width)
    return body.lines, [body.evaluate(root) for root in roots]


def _pair_writer(builder: Builder, name: str, epilogue: Epilogue, groups: Groups, width: int) -> None:
    """The kernel gives a vector that starts at an even column, as it would to any epilogue."""
    field, dtype = epilogue.field, _value_dtype(epilogue.field)
    assert dtype is not None and width % 2 == 0
    roots, (*others, column) = [field.term, epilogue.output.term], groups
    pairs = width // 2 if can_vectorize(roots, field.shape, groups[column], width // 2) else 1
    body = _Body(builder, field.shape, roots, groups, pairs)
    body.lines.append(f"const {value_type(dtype, pairs)} values[] = {{value.even, value.odd}};")
    body.store(body.evaluate(field.term), epilogue.output.term)
    _function(builder, "void", f"{name}_pairs", value_type(dtype, 2 * pairs), groups, body.lines)
    calls = []
    for lane in range(0, width, 2 * pairs):
        value = "value" if 2 * pairs == width else f"value.s{lane:x}{lane + 1:x}"
        arguments = ", ".join(["ARGUMENTS", value, *others, f"({column} + {lane}) / 2", "count / 2"])
        calls.append(f"if (count > {lane}) {name}_pairs({arguments});")
    _function(builder, "void", name, value_type(dtype, width), groups, calls)


def writer(builder: Builder, name: str, epilogue: Epilogue, indices: Sequence[str], width: int) -> None:
    """Generate `name(ARGUMENTS, [value,] indices..., count)`, which runs the epilogue on `count` lanes."""
    groups = dict(zip(indices, epilogue.groups, strict=True))
    if epilogue.is_paired:
        _pair_writer(builder, name, epilogue, groups, width)
    else:
        _generate(builder, name, epilogue.field, epilogue.output, groups, width)
