"""Small models for the commands to run."""

from pathlib import Path

import onnx

DIGITS = Path(__file__).parents[2] / "examples" / "digits"

ECHO = "(float[n, 3, h, w] x) => (float[n, 3, h, w] y) { y = Identity(x) }"
DOUBLE = "(float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }"
TWO_WAY = """(float[n, k] a, float[n, k] b) => (float[n, k] sum, float[n, k] file)
             { sum = Add(a, b)  file = Sub(a, b) }"""


def parse_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19, "other": 1]> main {graph}')


def save_model(graph, path="model.onnx"):
    onnx.save(parse_model(graph), path)
    return path
