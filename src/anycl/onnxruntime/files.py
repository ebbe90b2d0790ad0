"""What a session's options do to its model's file: they supply weights, and ask for a copy."""

import logging
import os
from pathlib import Path
from typing import Any

from anycl.errors import InputError, ModelError
from anycl.onnxruntime.options import SessionOptions

_log = logging.getLogger(__name__)
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"


def assembled(source: Any, options: SessionOptions) -> Any:
    """The ModelProto with all its weights, of which those in the options take the place of the file's."""
    import onnx
    from google.protobuf.message import DecodeError

    is_path = not isinstance(source, bytes)
    try:
        model = onnx.ModelProto.FromString(Path(source).read_bytes() if is_path else source)
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        for name, value in options._initializers.items():
            if name not in tensors:
                raise InputError(f"the options have the initialiser {name!r}, which the model lacks")
            tensors[name].CopyFrom(onnx.numpy_helper.from_array(value.numpy(), name))
        if is_path:
            onnx.load_external_data_for_model(model, os.path.dirname(source))
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"cannot read {source if is_path else 'the model'} as ONNX: {error}") from error
    return model


def write_copy(source: Any, options: SessionOptions) -> None:
    """ONNX Runtime's tools go on from the optimised file, so they get one that computes the same."""
    import onnx

    path, weights = Path(options.optimized_model_filepath), options._entries.get(_WEIGHTS_FILE)
    try:
        if path.suffix == ".ort":
            raise ModelError("that is ONNX Runtime's own format")
        if isinstance(source, bytes) or not (path.exists() and path.samefile(source)):
            model = assembled(source, options)
            onnx.save(model, path, "protobuf", save_as_external_data=bool(weights), location=weights)
        _log.warning("anycl optimises plans, not files, so %s has the model as it was.", path)
    except (OSError, ValueError, ModelError) as error:
        _log.warning("anycl writes no optimised model to %s: %s", path, error)
