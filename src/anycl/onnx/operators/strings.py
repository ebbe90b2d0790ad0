"""Operators on text, which lives on the host as arrays of str objects."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import anycl.array as xp
from anycl.array import Array
from anycl.array.core import constant
from anycl.array.gathering import scatter
from anycl.errors import InputError, ModelError
from anycl.graph.dtypes import FLOAT32, INT64
from anycl.onnx.operators.narrow import cast_narrow, is_whole
from anycl.onnx.registry import operator
from anycl.onnx.values import STRING, is_narrow

_REASON = "strings live on the host"
# What RE2 spells differently from Python.
_CLASSES = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "ascii": r"\x00-\x7f", "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f", "digit": "0-9", "graph": "!-~", "lower": "a-z", "print": " -~",
    "punct": r"!-/:-@\[-`{-~", "space": r"\t-\r ", "upper": "A-Z", "word": r"\w", "xdigit": "0-9A-Fa-f",
}  # fmt: skip


def _each(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), STRING)


def _number(text: str, whole: bool) -> int | float:
    try:
        return int(text) if whole and text.strip().lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise InputError(f"the string {text!r} is not a number") from None


def cast_strings(x: Any, dtype: np.dtype) -> Any:
    """Cast, where either type is string."""
    values = np.asarray(x)
    if dtype == STRING:
        if values.dtype == STRING:
            return values
        if values.dtype == bool or is_whole(values.dtype):
            return _each(lambda value: str(int(value)), values)
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        floats = values if values.dtype == np.float64 else values.astype(FLOAT32)
        texts = [np.format_float_positional(value, trim="-") for value in floats.reshape(-1)]
        return np.array([special.get(text, text) for text in texts], STRING).reshape(values.shape)
    numbers = _each(lambda text: _number(text, is_whole(dtype)), values)
    if is_narrow(dtype):
        return cast_narrow(constant(numbers.astype(FLOAT32)), dtype)
    try:
        return numbers.astype(dtype) if is_whole(dtype) else numbers.astype(np.float64).astype(dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(f"a string's number does not fit in {dtype}: {error}") from error


@operator("StringConcat", since=20, host=_REASON)
def string_concat(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _each(str.__add__, x, y)


def _padded(rows: list[list[str]], filler: str, shape: tuple[int, ...]) -> np.ndarray:
    width = max(map(len, rows), default=0)
    return np.array([row + [filler] * (width - len(row)) for row in rows], STRING).reshape(*shape, width)


@operator("StringSplit", since=20, host=_REASON)
def string_split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> tuple[np.ndarray, np.ndarray]:
    pieces: list[list[str]] = [
        (text if delimiter else text.strip()).split(delimiter or None, maxsplit) if text else []
        for text in x.flat
    ]
    return _padded(pieces, "", x.shape), np.array(list(map(len, pieces)), INT64).reshape(x.shape)


@operator("StringNormalizer", since=10, host=_REASON)
def string_normalizer(
    x: np.ndarray,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> np.ndarray:
    """Case follows Unicode, whatever the locale."""
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
    if case_change_action not in changes:
        raise ModelError(f"there is no case_change_action {case_change_action!r}")
    if x.shape[:-1] not in ((), (1,)):
        raise InputError(f"strings must have the shape [count] or [1, count], got {x.shape}")
    compared = changes["NONE" if is_case_sensitive else "LOWER"]
    stopped = set(map(compared, stopwords))
    kept = [changes[case_change_action](text) for text in x.flat if compared(text) not in stopped]
    return np.array(kept or [""], STRING).reshape(*x.shape[:-1], -1)


def _python_form(part: re.Match[str]) -> str:
    quoted, name = part.groups()
    if quoted is not None:
        return re.escape(quoted)
    if name is not None and name not in _CLASSES:
        raise ModelError(f"the class [:{name}:] is not supported in patterns")
    return _CLASSES[name] if name else {r"\z": r"\Z"}.get(part[0], part[0])


def _compiled(pattern: str) -> re.Pattern[str]:
    translated = re.sub(r"\\Q(.*?)(?:\\E|$)|\\.|\[:(\^?\w+):\]", _python_form, pattern)
    try:
        return re.compile(translated, re.ASCII)
    except (re.error, RecursionError, OverflowError) as error:
        raise ModelError(f"the pattern {pattern!r} is not supported: {error}") from error


@operator("RegexFullMatch", since=20, host=_REASON)
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> np.ndarray:
    compiled = _compiled(pattern)
    return _each(lambda text: compiled.fullmatch(text) is not None, x).astype(bool)


def _places(known: np.ndarray, x: Array) -> Array:
    """Where each element is among the sorted numbers `known`, or -1."""
    table = constant(known, x.device)
    place = xp.minimum(xp.searchsorted(table, x), known.size - 1)
    return xp.where(xp.take(table, place) == x, place, -1)


def _occurrences(grams: np.ndarray, windows: Array) -> Array:
    """[rows, grams]: how many of each row's windows, [rows, windows, length], equal each gram.

    A gram is looked up a token at a time, by the number of its prefix, so a large pool costs little.
    """
    tokens, listed = np.unique(grams, return_inverse=True)
    listed, seen = listed.reshape(grams.shape), _places(tokens, windows)
    numbers, found, count = listed[:, 0], seen[:, :, 0], len(tokens)
    # One more than there are tokens, so that a -1 on either side makes no known prefix.
    base = len(tokens) + 1
    for place in range(1, grams.shape[1]):
        prefixes, numbers = np.unique(numbers * base + listed[:, place], return_inverse=True)
        found, count = _places(prefixes, found * base + seen[:, :, place]), len(prefixes)
    totals = xp.zeros((found.shape[0], count + 1), dtype=FLOAT32)  # the first is for all other windows
    rows = xp.arange(found.shape[0])[:, None]
    totals = scatter(totals, [rows, found + 1], xp.ones(found.shape, dtype=FLOAT32), combine="sum")
    return xp.take(totals, constant(numbers + 1, windows.device), axis=1)


@operator("TfIdfVectorizer", since=9)
def count_grams(
    x: Array | np.ndarray,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    """Strings are given numbers on the host. The counting is on the device."""
    if mode not in ("TF", "IDF", "TFIDF") or not ngram_indexes or min(ngram_indexes) < 0:
        raise ModelError(f"the mode {mode!r} or the ngram_indexes are not valid")
    if isinstance(x, np.ndarray):
        numbers = {text: number for number, text in enumerate(pool_strings)}
        pool_int64s = [numbers[text] for text in pool_strings]
        x = xp.asarray(_each(lambda text: numbers.get(text, -1), x), dtype=INT64)
    if x.ndim not in (1, 2):
        raise InputError(f"the tokens must be a row or a matrix, got shape {x.shape}")
    rows = xp.astype(x if x.ndim == 2 else x[None], INT64)
    pool, size, counts = np.array(pool_int64s, INT64), x.shape[-1], []
    for length, part in enumerate(np.split(pool, ngram_counts[1:]), 1):
        grams = part.reshape(-1, length)
        total = xp.zeros((rows.shape[0], len(grams)), dtype=FLOAT32)
        steps = range(1, (max_skip_count if length > 1 else 0) + 2)
        for step in steps if len(grams) and min_gram_length <= length <= max_gram_length else ():
            if (starts := size - (length - 1) * step) <= 0:
                break
            windows = xp.take(rows, xp.arange(starts)[:, None] + xp.arange(length) * step, axis=1)
            total = total + _occurrences(grams, windows)
        counts.append(total)
    found = xp.concat(counts, axis=-1)
    found = found if x.ndim == 2 else found[0]
    if found.shape[-1] != len(ngram_indexes):
        raise ModelError(f"the pool has {found.shape[-1]} n-grams but there are {len(ngram_indexes)} indexes")
    found = xp.minimum(found, 1) if mode == "IDF" else found
    found = found * xp.asarray(weights, dtype=FLOAT32) if weights and mode != "TF" else found
    result = xp.zeros((max(ngram_indexes) + 1, *x.shape[:-1]), dtype=FLOAT32)
    return scatter(result, [xp.asarray(ngram_indexes)], found.T, combine="sum").T


@operator("Tokenizer", domain="com.microsoft", host=_REASON)
def tokenize(
    x: np.ndarray,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> np.ndarray:
    """scikit-learn's text pipelines start with this."""
    patterns = [_compiled(pattern) for pattern in ([tokenexp] if tokenexp else separators) if pattern]

    def tokens(text: str) -> list[str]:
        found = [match[0] for match in patterns[0].finditer(text)] if tokenexp else [text]
        for pattern in () if tokenexp else patterns:
            found = [part for token in found for part in pattern.split(token)[:: pattern.groups + 1]]
        kept = [token for token in (found if patterns else text) if len(token) >= max(mincharnum, 1)]
        return ["\x02", *kept, "\x03"] if mark else kept

    return _padded(list(map(tokens, x.flat)), pad_value, x.shape)


def _murmur(data: bytes, seed: int) -> int:
    """Austin Appleby's MurmurHash3, of 32 bits."""
    mask, state = 0xFFFFFFFF, seed

    def rotated(word: int, bits: int) -> int:
        word &= mask
        return (word << bits | word >> (32 - bits)) & mask

    for start in range(0, len(data), 4):
        word = int.from_bytes(data[start : start + 4], "little")
        state ^= rotated(word * 0xCC9E2D51, 15) * 0x1B873593
        if start + 4 <= len(data):
            state = rotated(state, 13) * 5 + 0xE6546B64
    state = (state ^ len(data)) & mask
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & mask
    return state


@operator("MurmurHash3", domain="com.microsoft", host=_REASON)
def hash_elements(x: np.ndarray, *, positive: int = 1, seed: int = 0) -> np.ndarray:
    """scikit-learn's FeatureHasher starts with this. A number is hashed as its bytes."""
    hashes = [_murmur(item.encode() if x.dtype == STRING else item.tobytes(), seed) for item in x.flat]
    return np.array(hashes, np.uint32).view(np.uint32 if positive else np.int32).reshape(x.shape)
