"""Checks where the commands are to write, and saves arrays there."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from anycl.errors import InputError
from anycl.execution.saving import whole_file


def check_destination(path: Path, *, sources: Iterable[str | Path | None] = ()) -> None:
    """Refuse a path that cannot be written, or would replace a source, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {path.parent} does not exist")
    if path.exists() and any(
        source and os.path.exists(source) and path.samefile(source) for source in sources
    ):
        raise InputError(f"will not write {path}: it is one of the files being read")


def check_array_destination(path: Path, names: list[str]) -> None:
    """Refuse a file type that cannot hold the arrays of these names."""
    if path.suffix.lower() not in (".npy", ".npz"):
        raise InputError(f"cannot write {path}: the name must end in .npy or .npz")
    if path.suffix.lower() == ".npy" and len(names) > 1:
        raise InputError(
            f"cannot write {path}: a .npy file holds one array, and the outputs are {', '.join(names)}. "
            "Write a .npz file, or choose one with --only"
        )


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], *, durable: bool = True) -> None:
    """Write one array as .npy, or any number by name as .npz."""
    check_array_destination(path, list(arrays))
    with whole_file(path, durable=durable) as file:
        if path.suffix.lower() == ".npy":
            (array,) = arrays.values()
            np.save(file, standard_array(array), allow_pickle=False)
            return
        # np.savez takes names as keywords, so it cannot save an array named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, standard_array(array), allow_pickle=False)


def standard_array(array: np.ndarray) -> np.ndarray:
    """The same values in one of NumPy's own dtypes: bfloat16 and its kin would be saved as opaque bytes."""
    if not isinstance(array, np.ndarray):
        raise InputError("an output that is a sequence or a map cannot be saved; choose others with --only")
    if array.dtype == object:
        return array.astype(str)
    return array if array.dtype.type.__module__ == "numpy" else array.astype(np.float32)
