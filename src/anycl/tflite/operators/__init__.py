"""Importing this fills the table of converters."""

from anycl.tflite.operators import (  # noqa: F401
    control,
    detection,
    elementwise,
    layers,
    mediapipe,
    movement,
    reductions,
)
