"""Answers to `import onnxruntime`, and leaves the tools of an installed ONNX Runtime importable."""

import logging
import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from anycl.errors import DeviceError, Error, InputError, ModelError

# They are plain Python, and make their sessions through `onnxruntime.InferenceSession`.
SUBPACKAGES = ("backend", "datasets", "quantization", "tools", "transformers")

_log = logging.getLogger(__name__)
_COMPILED = "onnxruntime_pybind11_state"
_ERRORS = {
    "EPFail": DeviceError,
    "InvalidArgument": InputError,
    **dict.fromkeys(("EngineError", "Fail", "ModelLoaded", "NotFound", "RuntimeException"), Error),
    **dict.fromkeys(
        ("InvalidGraph", "InvalidProtobuf", "NoModel", "NoSuchFile", "NotImplemented"), ModelError
    ),
}


class _Finder:
    """Finds what the real package has in `folders`, which are empty if it is not installed."""

    def __init__(self, folders: list[str], version: str) -> None:
        self._folders, self._version = folders, version

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent, _, child = name.partition(".")
        if parent != "onnxruntime" or child not in SUBPACKAGES:
            return None
        if not self._folders:
            raise ModuleNotFoundError(
                f"{name} is a part of ONNX Runtime that anycl does not replace. "
                "`pip install onnxruntime` adds it, and sessions still run on anycl.",
                name=name,
            )
        return PathFinder.find_spec(name, self._folders)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Some programs ask importlib.metadata whether the package is there."""
        from importlib.metadata import Distribution

        metadata = f"Name: onnxruntime\nVersion: {self._version}\n"

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                return metadata if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        return [StandIn()] if getattr(context, "name", None) == "onnxruntime" and not self._folders else []


def _quantizers(folders: list[str], imported: ModuleType | None) -> Callable[[str], Any]:
    """A module's __getattr__. The tools round weights to 4 bits with functions of the compiled module."""

    @cache
    def compiled() -> ModuleType | None:
        # Under its own name it would take the place of ours, and it can be loaded only once.
        spec = PathFinder.find_spec(f"{__name__}.{_COMPILED}", folders)
        if imported or not spec or not spec.loader:
            return imported
        spec.loader.exec_module(module := module_from_spec(spec))
        return module

    def find(name: str) -> Any:
        if name.startswith(("quantize_", "pack_")) and compiled():
            return getattr(compiled(), name)
        raise AttributeError(f"anycl's onnxruntime.capi has no {name!r}")

    return find


def answer_with(ours: ModuleType, contents: Mapping[str, Any]) -> None:
    if sys.modules.get("onnxruntime") is not None:
        _log.warning(
            "onnxruntime was imported before install(); modules that already hold it go on using it."
        )
    real = PathFinder.find_spec("onnxruntime")
    folders = list(real.submodule_search_locations or ()) if real and real.origin else []
    inner = [f"{folder}/capi" for folder in folders]
    quantizers = _quantizers(inner, sys.modules.get(f"onnxruntime.capi.{_COMPILED}"))
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = ours
    sys.meta_path.append(_Finder(folders, ours.__version__))
    # Programs take ONNX Runtime's exceptions, and sometimes its classes, from these.
    for name in ("", f".{_COMPILED}", "._pybind_state", ".onnxruntime_inference_collection"):
        spec = ModuleSpec(f"onnxruntime.capi{name}", None)
        spec.submodule_search_locations = None if name else inner
        module = sys.modules[spec.name] = module_from_spec(spec)
        vars(module).update(contents, **_ERRORS, __getattr__=quantizers)
        parent, _, child = spec.name.rpartition(".")
        setattr(sys.modules[parent], child, module)
