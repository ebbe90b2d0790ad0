"""The handwritten digits. As a script, it writes them for solver.prototxt.

Needs `pip install scikit-learn`. README.md in this folder credits the data.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

SIDE = 16
HELD_OUT = 360
DISTORTED_COPIES = 20


def load() -> tuple[np.ndarray, np.ndarray]:
    """Pictures of [count, 1, 16, 16], dark on white, and their classes. The last 360 are held out."""
    digits = load_digits()
    # The data counts ink from 0 to 16.
    small = [Image.fromarray(np.float32(1 - image / 16)) for image in digits.images]
    pictures = [picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for picture in small]
    return np.stack(pictures)[:, None], digits.target


def distorted(pictures: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Shift, turn and stretch each picture a little."""

    def distort(pixels: np.ndarray) -> Image.Image:
        turn, shift = np.eye(2) + generator.normal(0, 0.1, (2, 2)), generator.normal(0, 0.05 * SIDE, 2)
        matrix = np.column_stack([turn, shift + SIDE / 2 * (1 - turn.sum(axis=1))])
        return Image.fromarray(pixels).transform(
            (SIDE, SIDE), Image.Transform.AFFINE, matrix.ravel(), Image.Resampling.BILINEAR, fillcolor=1
        )

    return np.stack([distort(picture[0]) for picture in pictures])[:, None]


def write(folder: Path) -> None:
    pictures, classes = load()
    copies = [np.concatenate([each[:-HELD_OUT]] * DISTORTED_COPIES) for each in (pictures, classes)]
    np.savez(folder / "train.npz", picture=distorted(copies[0], np.random.default_rng(0)), label=copies[1])
    np.savez(folder / "test.npz", picture=pictures[-HELD_OUT:], label=classes[-HELD_OUT:])


if __name__ == "__main__":
    write(Path(sys.argv[1] if sys.argv[1:] else "."))
