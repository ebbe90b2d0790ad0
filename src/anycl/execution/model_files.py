"""The files of a model: finding them, keeping external data inside the model's folder, and mapping them."""

import mmap
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath

from anycl.errors import ModelError
from anycl.execution.foreign_formats import of_folder

_SMALLEST_MAPPED = 64 << 20
_COARSEST_CLOCK = 2  # seconds, of a file system
HUB_NAME = re.compile(r"hf:([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.+)|/)?")


class _Mapping:
    """A large file whose pages the system loads when they are read, and may drop again."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, os.dup(descriptor)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self.pages = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def has_changed(self) -> bool:
        return self._current_stamp() != self._stamp


class Files:
    """Opens a model's files. `locate` gives the path for the name of an external data file."""

    def __init__(self, locate: Callable[[PurePosixPath], Path] | None = None) -> None:
        self._locate = locate
        self.source: bytes | memoryview | None = None  # the model as ONNX, whose initialisers may be empty
        # What changes when a file does, for each that was read; None for one too new to be sure of that.
        self.stamps: list[tuple[int, ...] | None] = []
        self._mappings: list[_Mapping] = []
        self._external: dict[str, memoryview] = {}

    def read(self, path: Path) -> memoryview:
        try:
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                is_settled = (
                    status.st_size and time.time() - max(status.st_mtime, status.st_ctime) > _COARSEST_CLOCK
                )
                stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                self.stamps.append(stamp if is_settled else None)
                # Windows would forbid deleting a mapped file.
                if status.st_size < _SMALLEST_MAPPED or os.name != "posix":
                    return memoryview(file.read())
                self._mappings.append(_Mapping(path, file.fileno()))
                return memoryview(self._mappings[-1].pages)
        except (OSError, ValueError) as error:
            raise ModelError(getattr(error, "strerror", None) or str(error)) from error

    def external(self, location: str) -> memoryview:
        if location not in self._external:
            if self._locate is None:
                raise ModelError(f"its weights are in the external file {location!r}, so load it by its path")
            name = PureWindowsPath(location)  # takes both kinds of slash
            if name.anchor or ".." in name.parts or not name.parts or "\0" in location:
                raise ModelError(f"external data {location!r} is not inside the model's folder")
            path = self._locate(PurePosixPath(*name.parts))
            try:
                self._external[location] = self.read(path)
            except ModelError as error:
                raise ModelError(f"external data {location!r}: {error}") from error
        return self._external[location]

    def check_unchanged(self) -> None:
        """Call this before weights are read."""
        for mapping in self._mappings:
            if mapping.has_changed():
                raise ModelError(f"{mapping.path} was overwritten after the model was loaded; load it again")

    def release_pages(self) -> None:
        """Call this once the device has its own copy of the weights."""
        for mapping in self._mappings:
            mapping.pages.madvise(mmap.MADV_DONTNEED)


def _blob_stores(folder: Path, real: Path) -> list[Path]:
    """The folders that a snapshot's links lead to, if the model is in Hugging Face's cache.

    Its files are <cache>/<repository>/snapshots/<revision>/..., and link into <repository>/blobs. Large ones
    may link on into <cache>/blobs, which all repositories share.
    """
    for repository in (parent.parent for parent in folder.parents if parent.name == "snapshots"):
        stores = [repository / "blobs"]
        if "--" in repository.name:  # as in models--owner--name
            stores.append(repository.parent / "blobs")
        if any(map(real.is_relative_to, stores)):
            return stores
    return []


def _beside(model: Path) -> Callable[[PurePosixPath], Path]:
    folder, real = model.parent.resolve(), model.resolve()
    stores = _blob_stores(folder, real)

    def locate(name: PurePosixPath) -> Path:
        for base in (folder, real.parent):
            if os.path.isfile(base / name):
                path = (base / name).resolve()
                if not any(path.is_relative_to(root) for root in (base, *stores)):
                    raise ModelError(
                        f"external data {str(name)!r} links to a file outside the model's folder"
                    )
                return path
        raise ModelError(f"its external data file {folder / name} is missing")

    return locate


@contextmanager
def fetching(what: object, repository: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # which ones depends on the version, and on its HTTP library
        reason = " ".join(str(error).split())
        raise ModelError(f"cannot fetch {what} from {repository}: {reason}") from error


def _from_hub(source: str) -> tuple[Path, Files]:
    match = HUB_NAME.fullmatch(source)
    if match is None or match[3] is None or ".." in PureWindowsPath(match[3]).parts:
        raise ModelError("a Hugging Face name has the form hf:owner/repo[@revision]/path/file.onnx")
    from huggingface_hub import hf_hub_download

    repository, name = match[1], PurePosixPath(match[3])

    def download(file: PurePosixPath, revision: str | None) -> Path:
        with fetching(file, repository):
            return Path(hf_hub_download(repository, str(file), revision=revision))

    path = download(name, match[2])
    # The snapshot's folder is named after its commit, which keeps the weights in step with the graph.
    commit = path.parents[len(name.parts) - 1].name
    return path, Files(lambda external: download(name.parent / external, commit))


def open_model(source: str | os.PathLike[str]) -> tuple[memoryview, Files]:
    """The bytes of the model at a path or an `hf:` name, and the way to its other files."""
    if isinstance(source, str) and source.startswith("hf:"):
        path, files = _from_hub(source)
    else:
        path = Path(os.path.expanduser(source))
        if not os.path.exists(path):
            raise ModelError("there is no such file")
        if path.is_dir():
            raise ModelError(f"it is {of_folder(path)}")
        files = Files(_beside(path))
    return files.read(path), files
