"""Gets a model's inputs from users' files, or makes random ones."""

import math
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from anycl.cli.paths import split_argument
from anycl.cli.pictures import PictureOptions, PictureReader
from anycl.cli.shapes import parse_sizes, shape_text, usual_shape
from anycl.errors import InputError
from anycl.model import Model

ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
_MOST_RANDOM_VALUES = 1 << 31


def describe_inputs(model: Model) -> str:
    return ", ".join(
        f"{spec.name} ({spec.dtype}{'' if spec.shape is None else ' ' + shape_text(spec.shape)})"
        for spec in model.inputs
    )


def picture_reader(model: Model, spec: Any, options: PictureOptions) -> PictureReader:
    return PictureReader(spec.name, spec.dtype, usual_shape(model, spec), options)


def read_arrays(file: IO[bytes]) -> np.ndarray | dict[str, np.ndarray]:
    """The array in a .npy file, or those in a .npz. Pickles are refused, since they can run code."""
    start = file.read(6)
    file.seek(0)
    if not start.startswith((b"\x93NUMPY", b"PK")):
        raise InputError("it was not written by numpy.save or numpy.savez" if start else "it is empty")
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _native(loaded)
        return {name: _native(loaded[name]) for name in loaded.files}
    except Exception as error:  # from NumPy's header parser, zipfile and zlib
        raise InputError(f"it is truncated, damaged, or not plain arrays ({error})") from None


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def named_arrays(arrays: np.ndarray | dict[str, np.ndarray], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Arrays that were saved without names take `names` in order."""
    if isinstance(arrays, np.ndarray):
        arrays = {"arr_0": arrays}
    if list(arrays) != [f"arr_{index}" for index in range(len(arrays))] or set(arrays) <= set(names):
        return arrays
    if len(arrays) > len(names):
        raise InputError("the model has no input left for it")
    return dict(zip(names, arrays.values(), strict=False))


def read_inputs(model: Model, arguments: Sequence[str], options: PictureOptions) -> dict[str, np.ndarray]:
    """The inputs that `arguments` give. Several pictures for one input make a batch."""
    specs = {spec.name: spec for spec in model.inputs}
    files = [split_argument(argument) for argument in arguments]
    inputs: dict[str, np.ndarray] = {}
    pictured: set[str] = set()
    for name, path in sorted(files, key=lambda file: file[0] is None):
        if name is not None and name not in specs:
            raise InputError(f"the model has no input {name!r}. It takes {describe_inputs(model)}")
        free = [name] if name else [other for other in specs if other not in inputs]
        try:
            with path.open("rb") as file:
                if path.suffix.lower() in ARRAY_SUFFIXES:
                    _add_arrays(inputs, read_arrays(file), name, free)
                    continue
                if not (target := next(iter(free or (specs if len(specs) == 1 else [])), None)):
                    raise InputError("the model has no input left for it")
                picture = picture_reader(model, specs[target], options).read(file)
            if target in inputs:
                if target not in pictured or picture.ndim != 4:
                    raise InputError(f"input {target!r} is already given")
                if picture.shape[1:] != inputs[target].shape[1:]:
                    raise InputError("its size differs from the picture's before it: use --resize")
                picture = np.concatenate([inputs[target], picture])
            inputs[target] = picture
            pictured.add(target)
        except (InputError, OSError) as error:
            raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if not pictured and options != PictureOptions():
        raise InputError(
            "--resize, --crop, --mean, --std, --white and --bgr are for pictures, and none is given"
        )
    return inputs


def _add_arrays(
    inputs: dict[str, np.ndarray],
    arrays: np.ndarray | dict[str, np.ndarray],
    name: str | None,
    free: list[str],
) -> None:
    if name and isinstance(arrays, dict):
        if name not in arrays and len(arrays) != 1:
            raise InputError(f"it has no array {name!r}, but has {', '.join(arrays) or 'none'}")
        arrays = arrays[name if name in arrays else next(iter(arrays))]
    for key, array in named_arrays(arrays, free).items():
        if key in inputs:
            raise InputError(f"input {key!r} is already given")
        inputs[key] = array


def given_or_random_inputs(
    model: Model, arguments: Sequence[str], shapes: Sequence[str]
) -> dict[str, np.ndarray]:
    """The inputs that `arguments` give, and the same random ones each time for the rest."""
    inputs = read_inputs(model, arguments, PictureOptions())
    missing = [spec for spec in model.inputs if spec.name not in inputs]
    chosen = {name: array.shape for name, array in inputs.items()} | _parse_shapes(model, missing, shapes)
    # A free size that one input has been given holds for the others that share its name.
    bound: dict[str, int] = {}
    for spec in model.inputs:
        bound.update(_named_sizes(spec, chosen.get(spec.name, ())))
    generator = np.random.default_rng(0)
    for spec in missing:
        shape = chosen[spec.name] if spec.name in chosen else _default_shape(model, spec, bound)
        if math.prod(shape) > _MOST_RANDOM_VALUES:
            raise InputError(f"{shape_text(shape)} has more than {_MOST_RANDOM_VALUES:,} values")
        dtype = np.dtype(np.float32) if spec.dtype is None else spec.dtype
        # Ones are valid as tokens, masks, lengths and indices alike.
        values = np.ones(shape, dtype) if dtype.kind in "biu" else generator.random(shape, np.float32)
        inputs[spec.name] = values.astype(dtype, copy=False)
    return inputs


def _parse_shapes(model: Model, specs: list[Any], options: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for option in sorted(options, key=lambda option: "=" in option):
        name, _, text = option.rpartition("=")
        sizes = parse_sizes("--shape", text)
        fitting = [spec for spec in specs if spec.shape is None or len(spec.shape) == len(sizes)]
        names = (
            [spec.name for spec in specs if spec.name == name] if name else [spec.name for spec in fitting]
        )
        if not names:
            raise InputError(
                f"--shape {option} fits no random input. The model takes {describe_inputs(model)}"
            )
        shapes |= dict.fromkeys(names, sizes)
    return shapes


def _default_shape(model: Model, spec: Any, bound: dict[str, int]) -> tuple[int, ...]:
    usual = usual_shape(model, spec)
    if usual is None:
        raise InputError(
            f"input {spec.name!r} has no declared shape: give a file, or --shape {spec.name}=..."
        )
    shape = [bound.get(size, default) for size, default in zip(spec.shape, usual, strict=True)]
    guesses = [1, 3, 224, 224] if len(shape) == 4 else [1] + [128] * len(shape)
    if len(shape) == 4 and shape[3] in (1, 3):
        guesses[1] = 224
    sizes = tuple(
        size if isinstance(size, int) else guess for size, guess in zip(shape, guesses, strict=False)
    )
    if not all(isinstance(size, int) for size in shape[1:]):
        print(f"Taking {spec.name} as {shape_text(sizes)}; --shape sets other sizes", file=sys.stderr)
    bound.update(_named_sizes(spec, sizes))
    return sizes


def _named_sizes(spec: Any, shape: tuple[int, ...]) -> dict[str, int]:
    pairs = zip(spec.shape or (), shape, strict=False)
    return {name: size for name, size in pairs if isinstance(name, str) and name != "?"}
