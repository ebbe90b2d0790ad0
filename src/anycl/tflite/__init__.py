"""TFLite files, converted to ONNX. Only converting one imports onnx and the `tflite` extra."""

from typing import Any

__all__: list[str] = []


def convert(data: memoryview) -> Any:
    """The file's first subgraph as a ModelProto, with the same names and layouts at its ends."""
    from anycl.tflite.conversion import converted

    return converted(data)


CONVERTERS = {b"TFL3": convert}  # by the second four bytes of a file
