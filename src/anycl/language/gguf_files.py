"""Reads GGUF files, and puts their metadata in the words of transformers' config."""

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from anycl.errors import ModelError
from anycl.execution.model_files import Files
from anycl.graph.block_formats import GGUF_FORMATS
from anycl.language.architecture import architecture_of, family_of
from anycl.language.checkpoint import FLOATS, Checkpoint, Tensor, widened
from anycl.language.gguf_vocabulary import tokenizer_of

_CONFIG = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
}
_ROPE = {
    "rope.scale_linear": "factor",  # in early files
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_ROPE_TENSORS = {
    "rope_freqs": "factor",
    "rope_factors_long": "long_factor",
    "rope_factors_short": "short_factor",
}
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_GEMMA_27B_LAYERS = 62  # the one Gemma whose scores are not scaled by its heads' width; no entry says so


class _Reader(gguf.GGUFReader):
    """Reads lists whole. The library makes a few arrays for each token, which takes many seconds."""

    def __init__(self, path: Path) -> None:
        self._lists: dict[int, list[Any]] = {}
        super().__init__(path)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        data = self.data.data
        kind, count = struct.unpack_from("<IQ", data, orig_offs)
        end, items = orig_offs + 12, []
        if kind == gguf.GGUFValueType.STRING:
            for _ in range(count):
                start = end + 8
                end = start + struct.unpack_from("<Q", data, end)[0]
                items.append(str(data[start:end], "utf-8", "replace"))
        elif kind in self.gguf_scalar_to_np:
            numbers = np.frombuffer(data, self.gguf_scalar_to_np[kind], count, end)
            end, items = end + numbers.nbytes, numbers.tolist()
        else:
            return super()._get_field_parts(orig_offs, raw_type)
        marker = np.zeros(end - orig_offs, np.uint8)  # the library finds the next field by its parts' sizes
        self._lists[id(marker)] = items
        return marker.nbytes, [marker], [], [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType(kind)]

    def metadata(self) -> dict[str, Any]:
        return {
            name: self._lists.get(id(field.parts[-1])) or field.contents()
            for name, field in self.fields.items()
        }


def _read_part(path: Path, files: Files) -> tuple[dict[str, Any], dict[str, Tensor]]:
    data = np.frombuffer(files.read(path), np.uint8)
    if data[:4].tobytes() != b"GGUF":
        raise ModelError("it is not a GGUF file. Give one, or a folder with config.json and safetensors")
    try:
        reader = _Reader(path)
        metadata = reader.metadata()
    except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
        raise ModelError(f"{path.name} is truncated or malformed: {error}") from error
    if reader.byte_order != "I":
        raise ModelError("it was written for a processor with the other byte order")
    if "general.architecture" in metadata:  # which is the better reason to give for an unknown type
        family_of(metadata["general.architecture"])
    tensors = {}
    for tensor in reader.tensors:
        kind, shape = tensor.tensor_type.name, tuple(tensor.shape.tolist()[::-1])
        values = data[tensor.data_offset : tensor.data_offset + tensor.n_bytes]
        if kind in FLOATS:
            tensors[tensor.name] = Tensor(shape, values.view(FLOATS[kind]).reshape(shape))
        elif kind in GGUF_FORMATS and len(shape) > 1:
            tensors[tensor.name] = Tensor(shape, values.reshape(shape[0], -1), kind)
        else:
            supported = ", ".join([*FLOATS, *GGUF_FORMATS])
            raise ModelError(f"{tensor.name} is in {kind}, which is not supported; these are: {supported}")
    return metadata, tensors


def _config(name: str, metadata: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    own = {key.removeprefix(f"{name}."): value for key, value in metadata.items()}
    if own.get("expert_count"):
        raise ModelError("it is a mixture of experts, which is not supported")
    config: dict[str, Any] = {"model_type": name, "tie_word_embeddings": "output.weight" not in tensors}
    config |= dict.fromkeys(["head_dim", "num_key_value_heads", "sliding_window"])
    config |= {entry: own[key] for key, entry in _CONFIG.items() if key in own}
    width = config["hidden_size"] // config["num_attention_heads"]
    if name == "gemma3":
        config["query_pre_attn_scalar"] = width if config["num_hidden_layers"] == _GEMMA_27B_LAYERS else None
    width = config["head_dim"] or width
    rope: dict[str, Any] = {"rope_type": "linear"}  # what a factor with no type means
    rope |= {entry: own[key] for key, entry in _ROPE.items() if own.get(key)}
    if rope["rope_type"] == "none" or "factor" not in rope:
        rope["rope_type"] = "default"
    rope["partial_rotary_factor"] = own.get("rope.dimension_count", width) / width
    for key, entry in _ROPE_TENSORS.items():
        if tensor := tensors.get(f"{key}.weight"):
            rope |= {"rope_type": "linear", entry: widened(tensor.data)}
    if "long_factor" in rope:
        rope["attention_factor"] = own.get("rope.scaling.attn_factor")
    return config | {"rope_parameters": rope}


def read_gguf(paths: Sequence[Path]) -> Checkpoint:
    """`paths` are the parts of one model."""
    if absent := [path.name for path in paths if not path.exists()]:
        raise ModelError(f"its part {absent[0]} is missing")
    files = Files()
    parts = [_read_part(path, files) for path in paths]
    metadata, tensors = parts[0][0], {name: tensor for _, part in parts for name, tensor in part.items()}
    name = metadata["general.architecture"]
    sampling = {
        option: metadata[full]
        for key, option in _SAMPLING.items()
        if (full := f"general.sampling.{key}") in metadata
    }
    return Checkpoint(
        architecture_of(_config(name, metadata, tensors), len(tensors)),
        tensors,
        files,
        partial(tokenizer_of, metadata),
        sampling,
        has_adjacent_pairs=name == "llama",
    )
