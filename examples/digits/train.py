"""Trains digits.onnx, and writes seven.png and labels.txt beside it.

Needs `pip install torch onnxscript scikit-learn pillow`. README.md in this folder credits the data.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIDE = 16
HELD_OUT = 360
EPOCHS = 30


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def distort(pictures: torch.Tensor) -> torch.Tensor:
    """Shift, turn and stretch each picture a little."""
    transforms = torch.eye(2, 3) + 0.1 * torch.randn(len(pictures), 2, 3)
    grid = functional.affine_grid(transforms, list(pictures.shape), align_corners=False)
    return 1 - functional.grid_sample(1 - pictures, grid, align_corners=False)


def train(pictures: torch.Tensor, classes: torch.Tensor) -> nn.Module:
    network = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * (SIDE // 4) ** 2, 10))
    optimiser = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(pictures)).split(64):
            optimiser.zero_grad()
            functional.cross_entropy(network(distort(pictures[batch])), classes[batch]).backward()
            optimiser.step()
        schedule.step()
    return nn.Sequential(network, nn.Softmax(1)).eval()


def export(network: nn.Module, example: torch.Tensor) -> None:
    names = {"input_names": ["picture"], "output_names": ["probabilities"]}
    model = torch.onnx.export(network, (example,), dynamic_shapes=[{0: "batch"}], **names).model_proto
    # The exporter notes stack traces, with the paths of the machine that it ran on.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(model, FOLDER / "digits.onnx")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    # The data counts ink from 0 to 16; pictures are dark on white.
    pictures = 1 - torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    pictures = functional.interpolate(pictures, size=SIDE, mode="bilinear")
    classes = torch.tensor(digits.target)

    network = train(pictures[:-HELD_OUT], classes[:-HELD_OUT])
    right = network(pictures[-HELD_OUT:]).argmax(1) == classes[-HELD_OUT:]
    print(f"{right.sum()} of {HELD_OUT} held-out digits are right")
    export(network, pictures[:2])

    # Of the held-out sevens, the one nearest to their mean.
    sevens = digits.images[-HELD_OUT:][digits.target[-HELD_OUT:] == 7]
    seven = sevens[np.square(sevens - sevens.mean(0)).sum((1, 2)).argmin()]
    picture = Image.fromarray(np.uint8(255 - seven * 255 / 16))
    picture.resize((96, 96), Image.Resampling.BICUBIC).save(FOLDER / "seven.png")
    (FOLDER / "labels.txt").write_text("\n".join(LABELS) + "\n")


if __name__ == "__main__":
    main()
