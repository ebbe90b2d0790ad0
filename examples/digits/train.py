"""Trains the digit classifier with anycl, and writes digits.onnx and labels.txt.

python train.py [FOLDER]
"""

import math
import sys
from pathlib import Path

import numpy as np
import onnx
from data import HELD_OUT, SIDE, distorted, load
from onnx import numpy_helper, parser

import anycl
import anycl.array as xp
from anycl import nn

LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CHANNELS = {"first": (1, 16), "second": (16, 32)}
FEATURES = 32 * (SIDE // 4) ** 2
EPOCHS, BATCH, LEARNING_RATE = 40, 64, 5e-3

# Each batch norm is folded into the convolution before it.
GRAPH = f"""<ir_version: 9, opset_import: ["": 19]>
digits (float[batch, 1, {SIDE}, {SIDE}] picture) => (float[batch, 10] probabilities) {{
    first = Conv <pads = [1, 1, 1, 1]> (picture, first_taps, first_bias)
    first_active = Relu (first)
    first_pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (first_active)
    second = Conv <pads = [1, 1, 1, 1]> (first_pooled, second_taps, second_bias)
    second_active = Relu (second)
    second_pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (second_active)
    features = Reshape (second_pooled, rows)
    logits = Gemm <transB = 1> (features, weight, bias)
    probabilities = Softmax (logits)
}}"""


def initial() -> tuple[dict, dict]:
    """The parameters, and each batch norm's running mean and variance."""
    generator = xp.random.default_rng(0)
    parameters = {"weight": generator.normal(0, FEATURES**-0.5, (10, FEATURES)), "bias": xp.zeros(10)}
    for name, (inputs, outputs) in CHANNELS.items():
        taps = generator.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))
        parameters[name] = taps, xp.ones(outputs), xp.zeros(outputs)
    return parameters, {name: (xp.zeros(count), xp.ones(count)) for name, (_, count) in CHANNELS.items()}


def loss(parameters: dict, statistics: dict, x: xp.Array, classes: xp.Array) -> xp.Array:
    for name in CHANNELS:
        taps, gain, bias = parameters[name]
        x = nn.batch_norm(nn.conv(x, taps, padding=1), *statistics[name], gain, bias, training=True)
        x = nn.max_pool(nn.relu(x), 2)
    logits = nn.linear(xp.reshape(x, (-1, FEATURES)), parameters["weight"], parameters["bias"])
    return nn.cross_entropy(logits, classes, label_smoothing=0.02)


def train(pictures: np.ndarray, classes: np.ndarray) -> tuple[dict, dict]:
    (parameters, statistics), generator = initial(), np.random.default_rng(0)
    optimizer = anycl.optimizers.AdamW(LEARNING_RATE)

    @anycl.jit
    def step(parameters, statistics, x, classes):
        value, gradients = anycl.value_and_grad(loss)(parameters, statistics, x, classes)
        optimizer.update(parameters, gradients)
        return value

    for epoch in range(EPOCHS):
        optimizer.learning_rate = LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        order = generator.permutation(len(pictures))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            value = step(parameters, statistics, distorted(pictures[batch], generator), classes[batch])
        print(f"epoch {epoch + 1}: loss {value:.3f}")
    return parameters, statistics


def exported(parameters: dict, statistics: dict) -> onnx.ModelProto:
    weights = {"weight": parameters["weight"], "bias": parameters["bias"], "rows": np.array([-1, FEATURES])}
    for name in CHANNELS:
        (taps, gain, bias), (mean, variance) = parameters[name], statistics[name]
        scale = gain / xp.sqrt(variance + 1e-5)
        weights |= {f"{name}_taps": taps * scale[:, None, None, None], f"{name}_bias": bias - mean * scale}
    model = parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def main(folder: Path) -> None:
    pictures, classes = load()
    onnx.save(exported(*train(pictures[:-HELD_OUT], classes[:-HELD_OUT])), folder / "digits.onnx")
    (folder / "labels.txt").write_text("\n".join(LABELS) + "\n")
    guesses = anycl.load(folder / "digits.onnx").run(pictures[-HELD_OUT:])["probabilities"].argmax(axis=1)
    print(f"{np.sum(guesses == classes[-HELD_OUT:])} of {HELD_OUT} held-out digits are right")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "."))
