"""Finds a model's files, here or on Hugging Face, and has them read."""

import os
import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path, PureWindowsPath

from anycl.errors import ModelError
from anycl.execution.model_files import HUB_NAME, fetching
from anycl.language.checkpoint import Checkpoint
from anycl.runtime import disk_cache

_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_HUB_SETTINGS = "HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE"
# Nothing else is fetched: neither code, nor other copies of the weights.
_FOLDER_FILES = [
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
]


def _parts_of(name: str) -> list[str]:
    """A large GGUF model is split into numbered files."""
    if not (match := _SPLIT_NAME.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{number + 1:05}-of-{match[2]}.gguf" for number in range(max(int(match[2]), 1))]


def _only_model(names: Sequence[str]) -> str:
    """Where there is no config.json."""
    models = sorted({_parts_of(name)[0] for name in names if name.lower().endswith(".gguf")})
    if not models:
        raise ModelError("it holds neither a config.json nor a .gguf file")
    if models[1:]:
        raise ModelError(f"it holds several models; name one of them: {', '.join(models)}")
    return models[0]


def _fetched(source: str) -> Path:
    match = HUB_NAME.fullmatch(source)
    if match is None or ".." in PureWindowsPath(match[3] or "").parts:
        raise ModelError("a Hugging Face name has the form hf:owner/repo[@revision][/file.gguf]")
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    from anycl.language.folders import read_config

    repository, revision, name = match.groups()
    if name is None:
        with fetching("config.json", repository):
            try:
                folder = Path(hub.hf_hub_download(repository, "config.json", revision=revision)).parent
            except LocalEntryNotFoundError:
                raise
            except EntryNotFoundError:
                name = _only_model(hub.list_repo_files(repository, revision=revision))
    if name is None:
        read_config(folder)  # an unknown architecture is refused before its weights are fetched
        with fetching("the weights", repository):
            return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=_FOLDER_FILES))
    with fetching(name, repository):
        paths = [hub.hf_hub_download(repository, part, revision=revision) for part in _parts_of(name)]
    return Path(paths[0])


def _record(path: Path) -> bytes:
    """It changes each day, and when a file of the model is removed."""
    files = sorted(file for file in (path if path.is_dir() else path.parent).glob("*") if file.exists())
    return os.fsencode(f"{path}\0{date.today()} {files}")


def read_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    if not (isinstance(source, str) and source.startswith("hf:")):
        return _read(Path(os.path.expanduser(source)))
    # Importing the hub's library and asking it for news is a quarter of a small model's start.
    entry = disk_cache.entry_name("fetched", source, [os.environ.get(name) for name in _HUB_SETTINGS])
    record = disk_cache.read(entry)
    if record and record == _record(path := Path(os.fsdecode(record.partition(b"\0")[0]))):
        return _read(path)
    checkpoint = _read(path := _fetched(source))  # without a network, only a part of it may be here
    disk_cache.write(entry, _record(path), quiet=True)
    return checkpoint


def _read(path: Path) -> Checkpoint:
    if not os.path.exists(path):
        may_be_on_the_hub = len(path.parts) == 2 and not path.parent.exists() and path.suffix != ".gguf"
        advice = f"; for a model on Hugging Face, write hf:{path.as_posix()}"
        raise ModelError("there is no such file or folder" + advice * may_be_on_the_hub)
    if path.name == "config.json" or path.suffix == ".safetensors":
        path = path.parent
    if path.is_dir() and not (path / "config.json").exists():
        path /= _only_model(os.listdir(path))
    # Each reader imports its format's library, which takes a while.
    if path.is_dir():
        from anycl.language.folders import read_folder

        return read_folder(path)
    from anycl.language.gguf_files import read_gguf

    return read_gguf([path.with_name(name) for name in _parts_of(path.name)])
