"""Small versions of the architectures in transformers, with random weights, and their inputs.

Only `built` needs PyTorch and transformers.
"""

from dataclasses import dataclass

import numpy as np

VOCABULARY = 99
SIDE = 32  # of a picture; where `image_size` differs, the positions are interpolated


@dataclass(frozen=True)
class Architecture:
    kind: str  # "encoder", "decoder", "encoder-decoder" or "vision"
    auto_class: str
    settings: dict


_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_POSITIONS = {"max_position_embeddings": 64}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 8, **_POSITIONS}
_WINDOWED = {"sliding_window": 6, **_GROUPED}
_BART = {
    "d_model": 32,
    **_POSITIONS,
    **{
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
    },
}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_decoder_layers": 1, "num_heads": 4}
_RELATIVE = {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], **_POSITIONS}
_PATCHES = {**_LAYERS, "image_size": SIDE, "patch_size": 8}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 2]}
_SWIN = {"image_size": SIDE, "patch_size": 2, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4]}


def _encoder(**settings):
    return Architecture("encoder", "AutoModel", _LAYERS | _TOKENS | settings)


def _decoder(**settings):
    settings = _LAYERS | _TOKENS | {"use_cache": False} | settings
    return Architecture("decoder", "AutoModelForCausalLM", settings)


def _encoder_decoder(**settings):
    settings = _TOKENS | {"use_cache": False, "decoder_start_token_id": 0} | settings
    return Architecture("encoder-decoder", "AutoModelForSeq2SeqLM", settings)


def _vision(auto_class="AutoModel", **settings):
    return Architecture("vision", auto_class, settings)


# Each is named by its `model_type`.
ARCHITECTURES = {
    "bert": _encoder(**_POSITIONS),
    "roberta": _encoder(**_POSITIONS),
    "distilbert": _encoder(hidden_dim=48, **_POSITIONS),
    "albert": _encoder(embedding_size=16, **_POSITIONS),
    "electra": _encoder(embedding_size=16, **_POSITIONS),
    "mpnet": _encoder(**_POSITIONS),
    "deberta": _encoder(**_RELATIVE),
    "deberta-v2": _encoder(position_buckets=8, conv_kernel_size=3, **_RELATIVE),
    "mobilebert": _encoder(embedding_size=16, intra_bottleneck_size=16, num_feedforward_networks=2),
    "squeezebert": _encoder(embedding_size=32, **_POSITIONS),
    "convbert": _encoder(embedding_size=32, **_POSITIONS),
    "roformer": _encoder(embedding_size=32, **_POSITIONS),
    "modernbert": _encoder(local_attention=8, cls_token_id=1, sep_token_id=2, **_POSITIONS),
    "gpt2": _decoder(**_POSITIONS),
    "gpt_neo": _decoder(attention_types=[[["global", "local"], 1]], window_size=6, **_POSITIONS),
    "gpt_neox": _decoder(**_POSITIONS),
    "gptj": _decoder(rotary_dim=4, **_POSITIONS),
    "opt": _decoder(ffn_dim=48, word_embed_proj_dim=16, **_POSITIONS),
    "bloom": _decoder(),
    "falcon": _decoder(**_POSITIONS),
    "llama": _decoder(**_GROUPED),
    "mistral": _decoder(**_WINDOWED),
    "qwen3": _decoder(**_GROUPED),
    "gemma2": _decoder(query_pre_attn_scalar=8, **_WINDOWED),
    "phi": _decoder(**_POSITIONS),
    "cohere": _decoder(**_GROUPED),
    "t5": _encoder_decoder(**_T5),
    "mt5": _encoder_decoder(**_T5),
    "bart": _encoder_decoder(**_BART),
    "m2m_100": _encoder_decoder(**_BART),
    "vit": _vision(**_PATCHES),
    "beit": _vision(use_relative_position_bias=True, **_PATCHES),
    "dinov2": _vision(use_swiglu_ffn=True, **_PATCHES | {"image_size": 48}),
    "clip_vision_model": _vision(**_PATCHES),
    "siglip_vision_model": _vision(**_PATCHES),
    "yolos": _vision("AutoModelForObjectDetection", **_PATCHES | {"image_size": [48, 64]}),
    "swin": _vision(window_size=4, **_SWIN),
    "swinv2": _vision(window_size=4, pretrained_window_sizes=[0, 0], **_SWIN),
    "segformer": _vision(
        "AutoModelForSemanticSegmentation",
        num_encoder_blocks=2,
        num_attention_heads=[1, 2],
        sr_ratios=[2, 1],
        decoder_hidden_size=16,
        **_STAGES,
    ),
    "poolformer": _vision(num_encoder_blocks=2, **_STAGES),
    "convnext": _vision(num_stages=2, **_STAGES),
    "convnextv2": _vision(num_stages=2, **_STAGES),
    "resnet": _vision("AutoModelForImageClassification", embedding_size=16, **_STAGES),
    "regnet": _vision(embedding_size=16, groups_width=8, **_STAGES),
    "bit": _vision(embedding_size=16, num_groups=4, **_STAGES | {"hidden_sizes": [32, 64]}),
    "mobilenet_v1": _vision(depth_multiplier=0.125),
    "mobilenet_v2": _vision(depth_multiplier=0.25),
    "mobilevit": _vision(
        hidden_sizes=[16, 16, 16], neck_hidden_sizes=[8, 8, 8, 16, 16, 16, 32], output_stride=16
    ),
}


def inputs_for(name, batch, length):
    """A batch with unequal padding: at the end, or for a decoder at the start, as in generation."""
    kind, random = ARCHITECTURES[name].kind, np.random.default_rng([batch, length])
    if kind == "vision":
        return {"pixel_values": random.standard_normal((batch, 3, SIDE, SIDE), np.float32)}

    def text(prefix, length):
        mask = (np.arange(length) < np.linspace(length, length // 3, batch)[:, None]).astype(np.int64)
        mask = mask[:, ::-1].copy() if kind == "decoder" else mask
        ids = mask * random.integers(3, VOCABULARY, mask.shape)
        return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": mask}

    return text("", length) | (text("decoder_", length - 3) if kind == "encoder-decoder" else {})


def built(name):
    """A PyTorch module from the arrays of `inputs_for`, in order, to a list of tensors."""
    import torch
    import transformers

    architecture, names = ARCHITECTURES[name], list(inputs_for(name, 1, 8))

    class Positional(torch.nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, *inputs):
            outputs = self.network(**dict(zip(names, inputs, strict=True)))
            return [output for output in outputs.values() if torch.is_tensor(output)]

    torch.manual_seed(0)
    configuration = transformers.AutoConfig.for_model(name, **architecture.settings)
    network = getattr(transformers, architecture.auto_class).from_config(configuration)
    # Fresh weights would hide faults: attention is nearly uniform, and norms and biases do nothing.
    with torch.no_grad():
        for label, values in [*network.named_parameters(), *network.named_buffers()]:
            if label.endswith("running_var"):
                values.uniform_(0.5, 1.5)
            elif isinstance(values, torch.nn.Parameter) and values.ndim > 1:
                values.normal_(0, values[0].numel() ** -0.5)
            elif isinstance(values, torch.nn.Parameter) or label.endswith("running_mean"):
                values.add_(0.2 * torch.randn_like(values))
    # PyTorch fails to export attention whose bias needs a gradient.
    return Positional(network).eval().requires_grad_(False)
