"""Rewrites the nodes of ai.onnx.ml at load, so that all their arithmetic can be part of a plan."""

from dataclasses import replace

import numpy as np

from anycl.errors import ModelError
from anycl.onnx.structure import Operation, PackedTensor

DOMAIN = "ai.onnx.ml"

_FORESTS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_INTEGER_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}


def prepared(operation: Operation, constants: dict[str, np.ndarray | PackedTensor]) -> list[Operation]:
    """The operations that do the work of one. A tree ensemble adds its tables to `constants`."""
    if len(operation.inputs) != 1 or not operation.outputs:
        if operation.op_type in _FORESTS:
            raise ModelError(f"{operation} must have one input, and an output")
        return [operation]
    try:
        operation, *naming = _with_numbered_classes(operation)
        if operation.op_type in _FORESTS:
            from anycl.onnx.forests import packed

            tables, attributes = packed(operation.op_type, operation.attributes)
            names = [f"{max(operation.outputs)}\0table {number}" for number in range(len(tables))]
            constants.update(zip(names, tables, strict=True))
            operation = replace(operation, inputs=(*operation.inputs, *names), attributes=attributes)
    except ModelError as error:
        raise ModelError(f"{operation}: {error}") from error
    except (TypeError, ValueError) as error:
        raise ModelError(f"{operation} has an attribute of the wrong type: {error}") from error
    return [operation, *naming]


def _with_numbered_classes(operation: Operation) -> list[Operation]:
    """A classifier with string labels gives numbers, and a second operation names them on the host."""
    attributes, (label, *scores) = dict(operation.attributes), operation.outputs
    if operation.op_type not in _INTEGER_LABELS or not (names := attributes.pop("classlabels_strings", ())):
        return [replace(operation, attributes=attributes)]
    numbers, number = tuple(range(len(names))), f"{max(operation.outputs)} (class number)"
    attributes[_INTEGER_LABELS[operation.op_type]] = numbers
    categories = {"cats_int64s": numbers, "cats_strings": names}
    return [
        replace(operation, outputs=(number, *scores), attributes=attributes),
        Operation("CategoryMapper", DOMAIN, 1, operation.name, (number,), (label,), categories),
    ]
