"""Reads a folder that transformers has saved: config.json, safetensors and the tokenizer's files."""

import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from anycl.errors import ModelError
from anycl.execution.model_files import Files
from anycl.language.architecture import Family, architecture_of, family_of
from anycl.language.checkpoint import FLOATS, Checkpoint, Tensor
from anycl.language.tokenizer import Tokenizer

_NAME = re.compile(r"(?:model\.|language_model\.)*(?:layers\.(\d+)\.)?(.+)\.(weight|bias)")
_NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}
_WITH_POST_NORMS = _NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise ModelError(f"{path.name}: {getattr(error, 'strerror', None) or error}") from error


def _json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        entries = json.loads(_text(path)) if path.exists() else {}
    except ValueError as error:
        raise ModelError(f"{path.name} is truncated or malformed: {error}") from error
    if not isinstance(entries, dict):
        raise ModelError(f"{path.name} does not hold a JSON object")
    return entries


def read_config(folder: Path) -> dict[str, Any]:
    """That of the decoder, if the model also takes pictures."""
    config = _json(folder / "config.json")
    family_of(config.get("model_type"))
    if quantization := config.get("quantization_config"):
        raise ModelError(
            f"its weights are quantised with {quantization.get('quant_method', 'an unknown method')}, which "
            "is not supported; use the original with `quantize`, or a GGUF file"
        )
    return config | {
        name: value for name, value in config.get("text_config", {}).items() if value is not None
    }


def _shards(folder: Path) -> list[str]:
    if (folder / "model.safetensors").exists():
        return ["model.safetensors"]
    if names := sorted(set(_json(folder / "model.safetensors.index.json").get("weight_map", {}).values())):
        if outside := [name for name in names if Path(name).name != name]:
            raise ModelError(f"its index names {outside[0]!r}, which is not in the model's folder")
        return names
    pickled = any(folder.glob("pytorch_model*.bin"))
    raise ModelError("it has no model.safetensors" + "; pickled weights are not read" * pickled)


def _tensors(path: Path, files: Files, family: Family) -> dict[str, Tensor]:
    """The library checks the file and lists its tensors, but would copy each, so they are mapped here."""
    try:
        data = np.frombuffer(files.read(path), np.uint8)
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            listed = [(name, each.get_dtype(), tuple(each.get_shape())) for name, each in slices.items()]
    except ModelError as error:
        raise ModelError(f"{path.name}: {error}") from error
    except SafetensorError as error:
        raise ModelError(f"{path.name} is truncated or malformed: {error}") from error
    names, tensors, end = _WITH_POST_NORMS if family.has_post_norms else _NAMES, {}, len(data)
    for name, kind, shape in reversed(listed):  # the format allows no gaps, and nothing after the last
        bits = int(match[0]) if (match := re.search(r"\d+", kind)) else 8
        start = end - math.prod(shape) * bits // 8
        if (match := _NAME.fullmatch(name)) and match[2] in names:
            if kind not in FLOATS:
                raise ModelError(
                    f"{name} is in {kind}, which is not supported; these are: {', '.join(FLOATS)}"
                )
            layer = f"blk.{match[1]}." if match[1] else ""
            values = data[start:end].view(FLOATS[kind]).reshape(shape)
            tensors[f"{layer}{names[match[2]]}.{match[3]}"] = Tensor(shape, values)
        end = start
    return tensors


def _template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return _text(path)
    template = settings.get("chat_template") or _json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        return next((each["template"] for each in template if each["name"] == "default"), None)
    return template


def _tokenizer(folder: Path, ends: list[int]) -> Tokenizer:
    if not (folder / "tokenizer.json").exists():
        raise ModelError("it has no tokenizer.json; transformers writes one when it saves a tokenizer")
    settings = _json(folder / "special_tokens_map.json") | _json(folder / "tokenizer_config.json")
    special = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in settings.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    return Tokenizer(_text(folder / "tokenizer.json"), _template(folder, settings), special, ends)


def _generation(settings: dict[str, Any]) -> dict[str, Any]:
    """As in transformers, a model is greedy unless it says that it samples."""
    names = ("temperature", "top_k", "top_p", "min_p") if settings.get("do_sample") else ()
    defaults = {name: settings[name] for name in names if settings.get(name) is not None}
    return ({"temperature": 1.0} if names else {}) | defaults | {"max_tokens": settings.get("max_new_tokens")}


def read_folder(folder: Path) -> Checkpoint:
    config, files, settings = read_config(folder), Files(), _json(folder / "generation_config.json")
    family, tensors = family_of(config["model_type"]), dict[str, Tensor]()
    for name in _shards(folder):
        tensors |= _tensors(folder / name, files, family)
    architecture = architecture_of(config, len(tensors))
    ends = config.get("eos_token_id") if settings.get("eos_token_id") is None else settings["eos_token_id"]
    return Checkpoint(
        architecture,
        tensors,
        files,
        partial(_tokenizer, folder, [ends] if isinstance(ends, int) else list(ends or ())),
        _generation(settings),
        norm_offset=float(family.has_post_norms),
    )
