"""The families of decoders, as a table of their differences, and one model's sizes from its config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from anycl.errors import ModelError
from anycl.language.rotary import Rotary, rotary_of

Config = Mapping[str, Any]  # in the words of transformers' config.json

ACTIVATIONS = ("silu", "gelu", "gelu_pytorch_tanh")


@dataclass(frozen=True)
class Family:
    """Biases and fused matrices are not listed: a model has them if its file does."""

    defaults: Config = field(default_factory=dict)  # of the entries that a config may leave out
    has_head_norms: bool = False  # of queries and keys
    # Gemma's ways: a norm after each block, norms' weights stored less one, and scaled embeddings.
    has_post_norms: bool = False
    passes_float16: bool = False  # its activations do, so matrix units must take them as bfloat16


_DEFAULTS = {
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "use_sliding_window": True,
}
_QWEN = {
    "max_position_embeddings": 32768,
    "max_window_layers": 28,
    "sliding_window": 4096,
    "use_sliding_window": False,
}
_GEMMA = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 131072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "rope_local_base_freq": 1e4,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
    "tie_word_embeddings": True,
}
FAMILIES = {
    "llama": Family(),
    "mistral": Family({"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096}),
    "qwen2": Family(_QWEN),
    "qwen3": Family(_QWEN | {"head_dim": 128}, has_head_norms=True),
    "gemma3": Family(_GEMMA, has_head_norms=True, has_post_norms=True, passes_float16=True),
    "phi3": Family(
        {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
    ),
}


@dataclass(frozen=True)
class Attention:
    """How one layer's queries see the keys."""

    rotary: Rotary
    window: int | None  # how many keys, with the query's own


@dataclass(frozen=True)
class Architecture:
    family: Family
    layers: tuple[Attention, ...]
    width: int
    mlp_width: int
    heads: int
    shared_heads: int  # of keys and values
    head_width: int
    trained_context: int
    epsilon: float
    activation: str
    score_scale: float
    logit_cap: float
    ties_embeddings: bool


def family_of(name: object) -> Family:
    if not isinstance(name, str) or (family := FAMILIES.get(name.removesuffix("_text"))) is None:
        raise ModelError(f"the architecture {name!r} is not supported; these are: {', '.join(FAMILIES)}")
    return family


def _count(config: Config, name: str, otherwise: int | None = None) -> int:
    value = otherwise if config.get(name) is None else config[name]
    if type(value) is not int or value < 1:
        raise ModelError(f"its {name} must be a positive whole number, not {value!r}")
    return value


def _is_windowed(config: Config, layer: int) -> bool:
    if not (config.get("sliding_window") and config["use_sliding_window"]):
        return False
    if kinds := config.get("layer_types"):
        return kinds[layer] == "sliding_attention"
    if period := config.get("sliding_window_pattern"):
        return (layer + 1) % period != 0
    return layer >= config.get("max_window_layers", 0)


def _rope_parameters(config: Config, is_windowed: bool) -> dict[str, Any]:
    """transformers 5 saves them together, perhaps for each kind of layer. Earlier ones save loose entries."""
    names = "rope_theta", "partial_rotary_factor", "max_position_embeddings"
    loose = {name: config[name] for name in (*names, "original_max_position_embeddings") if config.get(name)}
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if "full_attention" in given:
        given = given["sliding_attention" if is_windowed else "full_attention"]
    elif is_windowed and "rope_local_base_freq" in config:
        given = {}
    if is_windowed and "rope_local_base_freq" in config:
        loose["rope_theta"] = config["rope_local_base_freq"]
    return loose | {name: value for name, value in given.items() if value is not None}


def architecture_of(given: Config, tensor_count: int) -> Architecture:
    family = family_of(given.get("model_type"))
    config = {**_DEFAULTS, **family.defaults, **given}
    if given["model_type"] == "llama":  # which ignores a window that a converter has left in its config
        config["sliding_window"] = None
    if config.get("use_bidirectional_attention"):
        raise ModelError("it attends in both directions, so it is an encoder and cannot generate text")
    activation = config.get("hidden_activation") or config["hidden_act"]
    if activation not in ACTIVATIONS:
        raise ModelError(
            f"the activation {activation!r} is not supported; these are: {', '.join(ACTIVATIONS)}"
        )
    width, heads = _count(config, "hidden_size"), _count(config, "num_attention_heads")
    shared_heads = _count(config, "num_key_value_heads", heads)
    head_width, count = _count(config, "head_dim", width // heads), _count(config, "num_hidden_layers")
    if heads % shared_heads or head_width % 2:
        raise ModelError(f"{heads} heads of width {head_width} cannot share {shared_heads} rotated keys")
    if count > tensor_count:
        raise ModelError(f"it should have {count} layers, but holds only {tensor_count} tensors")
    windows = [
        _count(config, "sliding_window") if _is_windowed(config, layer) else None for layer in range(count)
    ]
    kinds = {
        window: Attention(rotary_of(_rope_parameters(config, bool(window)), head_width), window)
        for window in set(windows)
    }
    stretched = [kind.rotary.stretched_context for kind in kinds.values()]
    return Architecture(
        family=family,
        layers=tuple(kinds[window] for window in windows),
        width=width,
        mlp_width=_count(config, "intermediate_size"),
        heads=heads,
        shared_heads=shared_heads,
        head_width=head_width,
        trained_context=max(_count(config, "max_position_embeddings"), *stretched),
        epsilon=float(config["rms_norm_eps"]),
        activation=activation,
        score_scale=float(config.get("query_pre_attn_scalar") or head_width) ** -0.5,
        logit_cap=float(config.get("final_logit_softcapping") or 0),
        ties_embeddings=bool(config.get("tie_word_embeddings")),
    )
