"""Data sets on disk, each as a sequence of examples. An example has an array for each of a layer's tops."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from google.protobuf.message import DecodeError

from anycl.caffe.training.schema import new_datum
from anycl.cli.pictures import SUFFIXES, PictureOptions, PictureReader
from anycl.errors import Error, InputError

Finder = Callable[..., Path]  # from a name, and folders to try, to a path


@dataclass
class Source:
    count: int
    example: Callable[[int], Sequence[Any]]
    decodes: bool = False  # so that several threads should read it


def _optional(module: str, what: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise Error(f"reading {what} needs {module}: pip install 'anycl[train]'") from None


def _lines(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise InputError(f"{path} must be a list of files, as text in UTF-8") from None


def _picture(file: IO[bytes], name: object, shape: Sequence[int | None]) -> np.ndarray:
    """As Caffe gives it: blue first, and white at 255. `shape` has the channels, height and width."""
    try:
        return PictureReader("data", np.float32, (1, *shape), PictureOptions(bgr=True, white=255)).read(file)[
            0
        ]
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _pictures(entries: Sequence[tuple[Path, float]], shape: Sequence[int | None]) -> Source:
    def example(number: int) -> Sequence[Any]:
        path, label = entries[number]
        with path.open("rb") as file:
            return _picture(file, path, shape), label

    return Source(len(entries), example, decodes=True)


def _visible(paths: Any) -> list[Path]:
    return sorted(path for path in paths if not path.name.startswith((".", "__MACOSX")))


def classes_in(folder: Path) -> list[str]:
    return [path.name for path in _visible(folder.iterdir()) if path.is_dir()]


def folder_source(folder: Path, classes: Sequence[str], shape: Sequence[int | None]) -> Source:
    """A folder with a folder of pictures for each class."""
    entries = []
    for name in classes_in(folder):
        if name not in classes:
            raise InputError(f"{folder / name} is a class that the training data lacks")
        files = [path for path in _visible((folder / name).rglob("*")) if path.suffix.lower() in SUFFIXES]
        label = float(classes.index(name))
        entries += [(path, label) for path in files]
    if not entries:
        raise InputError(f"{folder} must hold a folder of pictures for each class, or an LMDB's data.mdb")
    return _pictures(entries, shape)


def list_source(path: Path, root: str, shape: Sequence[int | None], find: Finder) -> Source:
    """ImageData's list: on each line a picture's name and its label."""
    entries = []
    for line in _lines(path):
        try:
            name, label = line.rsplit(maxsplit=1)
            entries.append(
                (find(str(Path(root, name.lstrip("/") if root else name)), path.parent), float(label))
            )
        except ValueError:
            raise InputError(f"{path}: {line[:80]!r} must be a picture's name and a number") from None
    return _pictures(entries, shape)


def _columns(arrays: Any, tops: Sequence[str], path: Path) -> list[Any]:
    """By the tops' names or, of just two arrays, the pictures and then the labels."""
    if all(top in arrays for top in tops):
        columns = [arrays[top] for top in tops]
    elif len(arrays) == len(tops) == 2 and len({arrays[name].size for name in arrays}) == 2:
        columns = sorted((arrays[name] for name in arrays), key=lambda array: -array.size)
    else:
        raise InputError(
            f"{path} must hold the arrays {', '.join(tops)}; it has {', '.join(arrays) or 'none'}"
        )
    if any(getattr(column, "dtype", np.dtype(object)).kind not in "biuf" for column in columns):
        raise InputError(f"{path} must hold arrays of real numbers")
    if len({column.shape[:1] for column in columns}) != 1 or not columns[0].shape:
        shapes = " and ".join(str(column.shape) for column in columns)
        raise InputError(f"{path} must hold equally many rows in each array, and has {shapes}")
    return columns


def npz_source(path: Path, tops: Sequence[str], *, of_pictures: bool) -> Source:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            columns = _columns(dict(arrays), tops, path)
    except (BadZipFile, ValueError, EOFError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path} is not an .npz file of numbers: {error}") from None
    shape = columns[0].shape
    if of_pictures and len(shape) == 3:
        columns[0] = columns[0][:, None]
    elif of_pictures and len(shape) == 4 and shape[3] in (1, 3) and min(shape[1:3]) > 4:
        raise InputError(
            f"{path} has pictures of shape {shape}, with channels last: transpose them by (0, 3, 1, 2)"
        )
    return Source(len(columns[0]), lambda number: [column[number] for column in columns])


def hdf5_source(path: Path, tops: Sequence[str], find: Finder) -> Source:
    """An HDF5 file, or a list of them."""
    h5py = _optional("h5py", "HDF5")
    paths, files = [path] if h5py.is_hdf5(path) else [find(line, path.parent) for line in _lines(path)], []
    for each in paths:
        if not h5py.is_hdf5(each):
            raise InputError(f"{each} is missing, or is not an HDF5 file")
        files.append(_columns(h5py.File(each, "r"), tops, each))
    starts = np.cumsum([0, *[len(columns[0]) for columns in files]])

    def example(number: int) -> Sequence[Any]:
        file = int(np.searchsorted(starts, number, "right")) - 1
        return [column[number - starts[file]] for column in files[file]]

    return Source(int(starts[-1]), example)


def lmdb_source(folder: Path, channels: int | None, opened: dict[Path, Any]) -> Source:
    """A process may open a database only once, so those that are `opened` are shared."""
    lmdb = _optional("lmdb", "LMDB")
    try:
        if folder.resolve() not in opened:
            opened[folder.resolve()] = lmdb.open(str(folder), readonly=True, lock=False)
        database = opened[folder.resolve()]
        with database.begin() as transaction:
            keys = list(transaction.cursor().iternext(values=False))
    except lmdb.Error as error:
        raise InputError(f"cannot read {folder}: {error}") from None

    def example(number: int) -> Sequence[Any]:
        datum, name = new_datum(), f"record {keys[number][:80]!r} of {folder}"
        try:
            with database.begin() as transaction:
                datum.ParseFromString(transaction.get(keys[number]))
            if not datum.encoded:
                values = np.frombuffer(datum.data, np.uint8) if datum.data else np.array(datum.float_data)
                return values.reshape(datum.channels, datum.height, datum.width), datum.label
        except (DecodeError, ValueError, lmdb.Error):
            raise InputError(f"{name} is not a whole Datum") from None
        return _picture(
            io.BytesIO(datum.data), name, (channels or datum.channels or 3, None, None)
        ), datum.label

    return Source(len(keys), example)
