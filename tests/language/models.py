"""Small random models of each family, saved as transformers and as llama.cpp's converter would save them."""

import json
import zlib

import gguf
import numpy as np
from safetensors.numpy import save_file

VOCABULARY = 272
_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 257,
}
_SHORT = {"original_max_position_embeddings": 32}
_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | _SHORT
_LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1, 2, 3, 5, 8, 9],
}
_GEMMA = {
    "model_type": "gemma3_text",
    "head_dim": 32,
    "query_pre_attn_scalar": 32,
    "tie_word_embeddings": True,
}
CONFIGS = {
    name: _SIZES | config
    for name, config in {
        "llama": {"model_type": "llama", "tie_word_embeddings": True},
        "llama3": {"model_type": "llama", "rope_scaling": _LLAMA3},
        "llama-biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 24},
        "mistral": {"model_type": "mistral", "sliding_window": 7},
        "qwen2": {
            "model_type": "qwen2",
            "use_sliding_window": True,
            "sliding_window": 9,
            "max_window_layers": 1,
        },
        "qwen2-yarn": {"model_type": "qwen2", "rope_scaling": {"type": "yarn", "factor": 32.0} | _SHORT},
        "qwen3": {"model_type": "qwen3", "head_dim": 32},
        "gemma3": _GEMMA
        | {"sliding_window": 6, "sliding_window_pattern": 2, "query_pre_attn_scalar": 20}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "final_logit_softcapping": 5.0},
        "gemma3-six": _GEMMA | {"sliding_window": 6, "num_hidden_layers": 6},
        "phi3": {"model_type": "phi3", "sliding_window": 11},
        "phi3-long": {"model_type": "phi3", "rope_scaling": _LONGROPE, "partial_rotary_factor": 0.75}
        | _SHORT,
    }.items()
}
TOKENS = np.random.RandomState(0).randint(0, 256, 40).tolist()
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "{{ bos_token + m.role + ': ' + m.content + eos_token }}{% endfor %}{{ bos_token }}assistant: "
)
_GGUF_ARCHITECTURES = {"mistral": "llama", "gemma3_text": "gemma3"}


def _shapes(config):
    kind, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width)}
    mlp = {"gate": (hidden, width), "up": (hidden, width)}
    if kind == "phi3":
        attention, mlp = {"qkv": (queries + 2 * keys, width)}, {"gate_up": (2 * hidden, width)}
    matrices = {
        f"self_attn.{name}_proj": shape for name, shape in (attention | {"o": (width, queries)}).items()
    }
    matrices |= {f"mlp.{name}_proj": shape for name, shape in (mlp | {"down": (width, hidden)}).items()}
    layer = {f"{name}.weight": shape for name, shape in matrices.items()}
    biased = list(matrices)[:3] if kind == "qwen2" else matrices if config.get("mlp_bias") else ()
    layer |= {f"{name}.bias": matrices[name][:1] for name in biased}
    norms = ["input", "post_attention"] + ["pre_feedforward", "post_feedforward"] * (kind == "gemma3_text")
    layer |= {f"{name}_layernorm.weight": (width,) for name in norms}
    if kind in ("qwen3", "gemma3_text"):
        layer |= {f"self_attn.{name}_norm.weight": (head,) for name in "qk"}
    shapes = {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = VOCABULARY, width
    layers = range(config["num_hidden_layers"])
    return shapes | {
        f"model.layers.{number}.{name}": shape for number in layers for name, shape in layer.items()
    }


def weights_of(config, dtype=np.float32):
    """They are large enough that each query prefers some keys, so that a wrong rotation or mask shows."""
    weights = {}
    for name, shape in _shapes(config).items():
        values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        is_gain = "norm" in name and config["model_type"] != "gemma3_text"
        weights[name] = (values * (1.3 * shape[1] ** -0.5 if shape[1:] else 0.2) + is_gain).astype(dtype)
    return weights


def _tokens():
    """Each byte as GPT-2 spells it, and two special tokens. The remaining embeddings have no token."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    return [chr(byte if byte in plain else 256 + others.index(byte)) for byte in range(256)] + ["<s>", "</s>"]


def save_folder(folder, config, weights=None, *, shards=1, **generation):
    folder.mkdir(exist_ok=True)
    weights = weights or weights_of(config)
    files = {"config.json": config, "generation_config.json": generation}
    names = [f"model-{number + 1:05}-of-{shards:05}.safetensors" for number in range(shards)]
    places = {
        name: names[at % shards] if shards > 1 else "model.safetensors" for at, name in enumerate(weights)
    }
    for file in set(places.values()):
        own = {name: value for name, value in weights.items() if places[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        files["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    files["tokenizer.json"] = {
        "version": "1.0",
        "added_tokens": [{"id": number, "content": _tokens()[number]} | flags for number in (256, 257)],
        "pre_tokenizer": as_bytes,
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": {token: at for at, token in enumerate(_tokens())}, "merges": []},
    }
    files["tokenizer_config.json"] = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    for name, entries in files.items():
        (folder / name).write_text(json.dumps(entries))
    return folder


def add_byte_vocabulary(writer):
    unused = [f"[PAD{number}]" for number in range(258, VOCABULARY - 1)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*_tokens(), *unused, "ÿÿ"])
    writer.add_token_types([1] * 256 + [3, 3] + [5] * len(unused) + [1])
    writer.add_token_merges(["ÿ ÿ"])
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(257)
    writer.add_chat_template(TEMPLATE)


def _add_rope(writer, config, head):
    scaling = config.get("rope_scaling", {})
    kind = scaling.get("rope_type", scaling.get("type"))
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(int(head * config.get("partial_rotary_factor", 1)))
    writer.add_rope_scaling_orig_ctx_len(32)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(scaling["factor"])
    elif kind == "llama3":
        turns = 32 * config["rope_theta"] ** -(np.arange(0, head, 2) / head) / (2 * np.pi)
        writer.add_tensor("rope_freqs.weight", np.float32(1 / np.interp(turns, [1, 4], [1 / 8, 1])))
    elif kind == "longrope":
        writer.add_rope_scaling_attn_factors(2**0.5)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(scaling[f"{length}_factor"]))


def save_gguf(path, config, encode=None, vocabulary=add_byte_vocabulary, **options):
    """`encode` gives the data and the type for a matrix's name and values."""
    kind = _GGUF_ARCHITECTURES.get(config["model_type"], config["model_type"])
    writer, head = gguf.GGUFWriter(path, kind, **options), config.get("head_dim", config["hidden_size"] // 4)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if kind in ("gemma3", "phi3"):
        writer.add_sliding_window(config.get("sliding_window", 0))
    _add_rope(writer, config, head)
    vocabulary(writer)
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == kind)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for name, values in weights_of(config).items():
        if kind == "llama" and ("q_proj" in name or "k_proj" in name):
            values = values.reshape(-1, 2, head // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
        values = values + np.float32(kind == "gemma3" and "norm" in name)
        data, stored_as = encode(name, values) if encode and values.ndim == 2 else (values, None)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), data, raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
