"""Block-quantised weights on NumPy. They are packed and unpacked a few panels at a time, never whole."""

from collections.abc import Callable, Iterator

import numpy as np

from anycl.graph.block_formats import (
    PANEL,
    SMALLEST_PEAK,
    STEP,
    BitFields,
    BlockFormat,
    Codes,
    FileFormat,
    Stream,
)
from anycl.graph.dtypes import FLOAT16, FLOAT32

Streams = dict[str, np.ndarray]  # each with a row for each output; a code takes a byte

_AT_ONCE = 1 << 18  # weights, whose temporaries stay in a core's cache
_PAGE_BYTES = 4096
_EACH_BYTE = 0x01010101


def _stretches(count: int, depth: int) -> Iterator[slice]:
    """Of `count` outputs, in whole panels."""
    length = max(1, _AT_ONCE // (PANEL * max(depth, 1))) * PANEL
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def split_bytes(octets: np.ndarray, bits: int, run: int = 1) -> np.ndarray:
    """The fields of the bytes along the last axis, in the order that `BitFields` describes."""
    if bits == 8:
        return octets
    # As one element, a run is moved without an inner loop.
    octets, element = np.ascontiguousarray(octets), f"V{run}" if run > 1 else "u1"
    fields = [(octets >> shift & (1 << bits) - 1).view(element) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).view(np.uint8).reshape(*octets.shape[:-1], octets.shape[-1] * 8 // bits)


def _numbers(blocks: np.ndarray, count: int, parts: list[BitFields]) -> np.ndarray:
    numbers = np.zeros((len(blocks), count), np.uint8)
    for part in parts:
        octets = np.ascontiguousarray(blocks[:, part.start : part.start + part.length])
        if part.shift is None:
            fields = split_bytes(octets, part.bits, part.run)
        else:
            fields = octets >> part.shift & (1 << part.bits) - 1
        numbers[:, part.first : part.first + fields.shape[1]] |= fields * np.uint8(1 << part.place)
    return numbers


def read_blocks(file: FileFormat, rows: np.ndarray) -> Streams:
    """The streams in rows of a file's bytes."""
    blocks, format, streams = np.ascontiguousarray(rows).reshape(-1, file.size), file.format, {}
    for name, where in file.streams.items():
        if isinstance(where, int):
            values = blocks[:, where : where + 2].view(FLOAT16)
        else:
            values = _numbers(blocks, format.block // (1 if name == "codes" else format.group), where)
            values += np.uint8(file.added.get(name, 0) % 256)
        streams[name] = values.reshape(len(rows), -1)
    return streams


def read_codes(format: BlockFormat, codes: Codes, octets: np.ndarray, outputs: slice) -> np.ndarray:
    """The unsigned codes of outputs that start on a panel."""
    if codes.axis == 1:
        fields = split_bytes(octets[outputs], codes.bits)
    else:
        own = octets[outputs.start * codes.bits // 8 : -(-outputs.stop * codes.bits // 8)]
        fields = split_bytes(own.T, codes.bits).T[: outputs.stop - outputs.start]
    return fields ^ np.uint8(1 << format.bits - 1) if codes.signed else fields


def _widened(rows: np.ndarray, length: int) -> np.ndarray:
    """With zeros after each row, up to `length`."""
    return (
        rows[:, :length] if rows.shape[1] >= length else np.pad(rows, [(0, 0), (0, length - rows.shape[1])])
    )


def quantize_blocks(format: BlockFormat, rows: np.ndarray) -> Streams:
    """Round floats to a format that has only scales. A block's peak takes the longer side of the codes."""
    blocks = _widened(rows.astype(FLOAT32), -(-rows.shape[1] // format.block) * format.block)
    blocks = blocks.reshape(-1, format.block)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    with np.errstate(all="ignore"):
        scales = (peaks / -format.zero_point).astype(format.scale_dtype)
        blocks *= np.where(scales == 0, 0, 1 / scales.astype(FLOAT32))
        blocks += format.zero_point + 0.5
        codes = np.clip(blocks, 0, (1 << format.bits) - 1, out=blocks).astype(np.uint8)
    return {"codes": codes.reshape(len(rows), -1), "scales": scales.reshape(len(rows), -1)}


def _view(words: np.ndarray, stream: Stream) -> np.ndarray:
    """A stream as [panel, value, output]."""
    length = stream.length * PANEL * stream.dtype.itemsize // 4
    values = words[:, stream.start : stream.start + length].view(stream.dtype)
    return values.reshape(len(words), stream.length, PANEL)


def _planes(format: BlockFormat, codes: np.ndarray) -> np.ndarray:
    """The words of whole steps."""
    quads, planes = np.ascontiguousarray(codes).view(np.uint32), []
    for bits, place in zip(format.planes, (0, format.planes[0]), strict=True):
        if bits:
            fields = quads >> place & ((1 << bits) - 1) * _EACH_BYTE if bits != format.bits else quads
            fields = fields.reshape(-1, 8 // bits)
            words = fields[:, 0].copy()
            for number in range(1, 8 // bits):
                words |= fields[:, number] << number * bits
            planes.append(words.reshape(-1, bits))
    return (np.concatenate(planes, 1) if planes[1:] else planes[0]).reshape(len(codes), -1)


def _blank_words(panels: int, length: int) -> np.ndarray:
    """They start on a page, so that a CPU device can use them where they lie."""
    room = np.empty(4 * panels * length + _PAGE_BYTES, np.uint8)
    room.fill(0)  # `np.zeros` may not ask for huge pages, from which weights stream faster
    start = -room.ctypes.data % _PAGE_BYTES
    return room[start : start + 4 * panels * length].view(np.uint32).reshape(panels, length)


def pack(format: BlockFormat, outputs: int, depth: int, read: Callable[[slice], Streams]) -> np.ndarray:
    """The words of a matrix, of which `read` gives any stretch of outputs."""
    words, streams = _blank_words(*format.words_shape(outputs, depth)), format.streams(depth)
    for stretch in _stretches(outputs, depth):
        given = read(stretch)
        given["codes"] = _planes(format, _widened(given["codes"], depth + -depth % STEP))
        panels = words[stretch.start // PANEL : -(-stretch.stop // PANEL)]
        for name, stream in streams.items():
            values = _widened(given[name], stream.length)
            values = np.pad(values, [(0, -len(values) % PANEL), (0, 0)]) if len(values) % PANEL else values
            _view(panels, stream)[...] = values.reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
    return words


def _weights(format: BlockFormat, depth: int, streams: Streams) -> np.ndarray:
    count, (low, high) = len(streams["codes"]), format.planes
    words = np.ascontiguousarray(streams["codes"]).reshape(-1, format.bits)
    codes = split_bytes(np.ascontiguousarray(words[:, :low]).view(np.uint8), low, 4)
    if high:
        codes = codes | split_bytes(np.ascontiguousarray(words[:, low:]).view(np.uint8), high, 4) << low
    if format.code_book:
        codes = np.array(format.code_book, np.uint8)[codes]
    weights = codes.astype(FLOAT32).reshape(count, -1, format.run)

    def spread(name: str, span: int, otherwise: int) -> np.ndarray | int:
        if name not in streams:
            return otherwise
        return np.repeat(streams[name].astype(FLOAT32), span // format.run, 1)[:, : weights.shape[1], None]

    weights -= spread("zero_points", format.group, format.zero_point)
    weights *= spread("scales", format.block, 1) * spread("multipliers", format.group, 1)
    if format.offset_sign:
        offsets = spread("offsets", format.block, 0) * spread("offset_multipliers", format.group, 1)
        weights += format.offset_sign * offsets
    return weights.reshape(count, -1)[:, :depth]


def unpack_rows(format: BlockFormat, depth: int, words: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The float32 weights of these outputs."""
    views = {name: _view(words, stream) for name, stream in format.streams(depth).items()}
    result = np.empty((len(outputs), depth), FLOAT32)
    for stretch in _stretches(len(outputs), depth):
        panel, lane = np.divmod(outputs[stretch], PANEL)
        result[stretch] = _weights(
            format, depth, {name: view[panel, :, lane] for name, view in views.items()}
        )
    return result


def rounded_to_int8(a: np.ndarray, run: int) -> np.ndarray:
    """Each `run` of a row as whole multiples, from -127 to 127, of one scale."""
    runs = _widened(a, a.shape[1] + -a.shape[1] % run).reshape(-1, run)
    peaks = np.abs(runs).max(1, keepdims=True)
    rounded = np.rint(runs * np.where(peaks > SMALLEST_PEAK, 127 / peaks, 0)) * (peaks / 127)
    return rounded.reshape(len(a), -1)[:, : a.shape[1]]


def multiply(format: BlockFormat, a: np.ndarray, words: np.ndarray, outputs: int) -> np.ndarray:
    result, depth = np.empty((len(a), outputs), FLOAT32), a.shape[1]
    for stretch in _stretches(outputs, depth):
        result[:, stretch] = a @ unpack_rows(format, depth, words, np.arange(stretch.start, stretch.stop)).T
    return result
