"""ResNet, BERT and a decoder, each as a PyTorch module and as a loss that anycl computes from its weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import anycl.array as xp
from anycl import nn


@dataclass
class Network:
    module: object  # takes the inputs and the labels, and gives an object with a `loss`
    loss: Callable  # of the weights and statistics by name, the inputs and the labels
    inputs: np.ndarray
    labels: np.ndarray


def pytorch_step(forward: Callable, inputs, labels, optimizer, scaler) -> Callable:
    """A whole step, which gives its loss. It is in mixed precision if the GradScaler is enabled."""
    import torch

    def step():
        optimizer.zero_grad()
        with torch.autocast(inputs.device.type, torch.float16, enabled=scaler.is_enabled()):
            loss = forward(inputs, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return step


def resnet(layers: int, batch: int, side: int = 224) -> Network:
    import transformers

    deep = layers == 50
    config = transformers.ResNetConfig(
        depths=[3, 4, 6, 3] if deep else [2] * 4,
        hidden_sizes=[(256 if deep else 64) << stage for stage in range(4)],
        layer_type="bottleneck" if deep else "basic",
        num_labels=1000,
    )

    def loss(weights, x, labels):
        def layer(x, name, stride=1):
            taps = weights[f"{name}.convolution.weight"]
            norm = [weights[f"{name}.normalization.{part}"] for part in _NORM_PARTS]
            return nn.batch_norm(
                nn.conv(x, taps, stride=stride, padding=taps.shape[2] // 2), *norm, training=True
            )

        x = nn.max_pool(nn.relu(layer(x, "resnet.embedder.embedder", 2)), 3, stride=2, padding=1)
        for stage, depth in enumerate(config.depths):
            for block in range(depth):
                name, stride = (
                    f"resnet.encoder.stages.{stage}.layers.{block}",
                    2 if stage and not block else 1,
                )
                y = x
                for number, step in enumerate((1, stride, 1) if deep else (stride, 1)):
                    y = layer(nn.relu(y) if number else y, f"{name}.layer.{number}", step)
                x = nn.relu(y + (x if x.shape == y.shape else layer(x, f"{name}.shortcut", stride)))
        return nn.cross_entropy(_linear(weights, "classifier.1", xp.mean(x, axis=(2, 3))), labels)

    generator = np.random.default_rng(0)
    pictures = generator.standard_normal((batch, 3, side, side), np.float32)
    module = transformers.ResNetForImageClassification(config)
    return Network(module, loss, pictures, generator.integers(0, 1000, batch))


_NORM_PARTS = "running_mean", "running_var", "weight", "bias"


def _linear(weights, name, x):
    return nn.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))


def _heads(x, count):
    return xp.moveaxis(xp.reshape(x, (*x.shape[:2], count, -1)), 2, 1)


def _joined(x):
    return xp.reshape(xp.moveaxis(x, 1, 2), (x.shape[0], x.shape[2], -1))


def bert(batch: int, tokens: int = 128, dropout: float = 0.1, **sizes: int) -> Network:
    import transformers

    config = transformers.BertConfig(
        hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout, **sizes
    )

    def loss(weights, ids, labels):
        def normalized(x, name):
            scale, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
            return nn.layer_norm(x, scale, shift, epsilon=config.layer_norm_eps)

        def output(x, residual, name):
            return normalized(nn.dropout(_linear(weights, f"{name}.dense", x), dropout) + residual, name)

        words, places, kinds = (
            weights[f"bert.embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = nn.embedding(ids, words) + kinds[0] + places[: ids.shape[1]]
        x = nn.dropout(normalized(x, "bert.embeddings"), dropout)
        for layer in range(config.num_hidden_layers):
            name = f"bert.encoder.layer.{layer}"
            heads = [
                _heads(_linear(weights, f"{name}.attention.self.{part}", x), config.num_attention_heads)
                for part in ("query", "key", "value")
            ]
            x = output(_joined(nn.attention(*heads, dropout=dropout)), x, f"{name}.attention.output")
            x = output(nn.gelu(_linear(weights, f"{name}.intermediate.dense", x)), x, f"{name}.output")
        pooled = xp.tanh(_linear(weights, "bert.pooler.dense", x[:, 0]))
        return nn.cross_entropy(_linear(weights, "classifier", nn.dropout(pooled, dropout)), labels)

    generator = np.random.default_rng(0)
    ids = generator.integers(1, config.vocab_size, (batch, tokens))
    return Network(
        transformers.BertForSequenceClassification(config), loss, ids, generator.integers(0, 2, batch)
    )


def decoder(batch: int, tokens: int = 48) -> Network:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=500, hidden_size=64, intermediate_size=176, num_hidden_layers=2, num_attention_heads=4,
        num_key_value_heads=2, tie_word_embeddings=True,
    )  # fmt: skip
    angles = np.outer(np.arange(tokens), 10000.0 ** -(np.arange(8) / 8)).astype(np.float32)

    def rotated(x):
        low, high, cos, sin = x[..., :8], x[..., 8:], np.cos(angles), np.sin(angles)
        return xp.concat([low * cos - high * sin, high * cos + low * sin], axis=-1)

    def loss(weights, ids, labels):
        table = weights["model.embed_tokens.weight"]
        x = nn.embedding(ids, table)
        for layer in range(config.num_hidden_layers):
            name = f"model.layers.{layer}"
            y = nn.rms_norm(x, weights[f"{name}.input_layernorm.weight"])
            q, k, v = (
                _heads(_linear(weights, f"{name}.self_attn.{part}_proj", y), count)
                for part, count in zip("qkv", (4, 2, 2), strict=True)
            )
            attended = nn.attention(rotated(q), rotated(k), v, causal=True)
            x = x + _linear(weights, f"{name}.self_attn.o_proj", _joined(attended))
            y = nn.rms_norm(x, weights[f"{name}.post_attention_layernorm.weight"])
            gate, up = (_linear(weights, f"{name}.mlp.{part}_proj", y) for part in ("gate", "up"))
            x = x + _linear(weights, f"{name}.mlp.down_proj", nn.silu(gate) * up)
        logits = nn.linear(nn.rms_norm(x, weights["model.norm.weight"]), table)
        return nn.cross_entropy(logits[:, :-1], labels[:, 1:])

    ids = np.random.default_rng(0).integers(0, 500, (batch, tokens))
    return Network(transformers.LlamaForCausalLM(config), loss, ids, ids)
