"""Class names, and the classes that a model's scores rank first."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anycl.cli.saving import standard_array
from anycl.cli.shapes import shape_text
from anycl.errors import InputError


def read_labels(path: Path) -> list[str]:
    """One name a line; or JSON: a list, names by number, or a Hugging Face config.json."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if path.suffix.lower() != ".json":
        names = [line.strip() for line in text.split("\n") if line.strip()]
    else:
        try:
            names = _names_in(json.loads(text))
        except ValueError as error:
            raise InputError(
                f"{path} is neither a JSON list of names, nor names by number from 0: {error}"
            ) from None
    if not names:
        raise InputError(f"{path} has no labels")
    return names


def _names_in(document: Any) -> list[str]:
    entries = document.get("id2label", document) if isinstance(document, dict) else document
    if isinstance(entries, dict):
        if missing := [number for number in range(len(entries)) if str(number) not in entries]:
            raise ValueError(f"it has {len(entries)} keys, and none is {missing[0]}")
        entries = [entries[str(number)] for number in range(len(entries))]
    if not isinstance(entries, list):
        raise ValueError("it holds a single value")
    # Keras's index pairs each name with its WordNet number.
    names = [entry[-1] if entry and isinstance(entry, list) else entry for entry in entries]
    for number, name in enumerate(names):
        if not isinstance(name, str | int | float):
            raise ValueError(f"class {number} is {json.dumps(name)}")
    return list(map(str, names))


def scores_output(outputs: Mapping[str, Any], labels: list[str]) -> str:
    """The name of the first output that has one score for each label."""
    shapes = {
        name: output.shape
        for name, output in outputs.items()
        if isinstance(output, np.ndarray) and output.dtype.kind not in "OSU"
    }
    for name, shape in shapes.items():
        if _classes_in(shape) == len(labels):
            return name
    raise _no_scores(shapes, labels)


def check_declared_classes(specs: Sequence[Any], labels: list[str]) -> None:
    """Refuse labels that fit none of these outputs, whatever their free sizes turn out to be."""
    counts = [None if spec.shape is None else _classes_in(spec.shape) for spec in specs]
    if all(isinstance(count, int) and count not in (0, len(labels)) for count in counts):
        raise _no_scores({spec.name: spec.shape for spec in specs}, labels)


def _classes_in(shape: Sequence[Any]) -> Any:
    """Convolutional classifiers leave axes of size one after the classes."""
    return next((size for size in reversed(shape) if size != 1), 1)


def _no_scores(shapes: Mapping[str, Sequence[Any]], labels: list[str]) -> InputError:
    found = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
    return InputError(f"there are {len(labels)} labels, and no output has that many classes: {found}")


def best_classes(scores: np.ndarray, labels: list[str], count: int) -> list[list[dict[str, Any]]]:
    """For each row of scores, its best classes. Scores that are not probabilities go through a softmax."""
    rows = standard_array(scores).reshape(-1, len(labels)).astype(np.float64)
    probabilities = rows
    if not (np.all(rows >= 0) and np.allclose(rows.sum(1), 1, atol=1e-2)):
        with np.errstate(invalid="ignore"):
            powers = np.exp(rows - rows.max(1, keepdims=True))
        probabilities = powers / powers.sum(1, keepdims=True)
    return [
        [
            {"index": index, "label": labels[index], "score": row[index], "probability": chances[index]}
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row, chances in zip(rows, probabilities, strict=True)
    ]
