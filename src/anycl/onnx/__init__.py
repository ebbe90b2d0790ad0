"""The ONNX front end: reads a model, and runs its operators on the array layer."""
