"""Greedy decoding of distilgpt2 with its cache on the device: a new length against a repeated one.

python benchmarks/decoding.py [DEVICE]
"""

import statistics
import sys
import time

import numpy as np
import onnxruntime
from models import decoder_inputs, path_of

import anycl

PROMPT = [16, 11, 17, 11, 18, 11, 19, 11]  # "1,2,3,4,"
TOKENS, WARM_UP = 100, 4


def decode(run):
    """The tokens, and the seconds of each at its new length and at the same length again."""
    tokens, outputs, chosen, new, repeated = np.array([PROMPT]), None, [], [], []
    for _ in range(TOKENS):
        inputs = decoder_inputs(tokens, outputs)
        for seconds in (new, repeated):
            start = time.perf_counter()
            outputs = run(inputs)
            token = int(np.asarray(outputs["logits"])[0, -1].argmax())
            seconds.append(time.perf_counter() - start)
        chosen.append(token)
        tokens = np.array([[token]])
    return chosen, statistics.median(new[WARM_UP:]), statistics.median(repeated[WARM_UP:])


def main(device=None):
    path = path_of("distilgpt2")
    model, session = anycl.load(path, device=device), onnxruntime.InferenceSession(path)
    names, counts = [info.name for info in model.outputs], []

    def ours(inputs):
        counts.append(np.array([model._setting.trace_count, model.device.stats().builds]))
        return model.run_on_device(inputs)

    tokens, new, repeated = decode(ours)
    expected, peer, _ = decode(lambda inputs: dict(zip(names, session.run(None, inputs), strict=True)))
    if tokens != expected:
        raise SystemExit("The tokens differ from ONNX Runtime's.")
    traces, builds = counts[-1] - counts[2 * WARM_UP]
    print(f"Device: {model.device.name}")
    print(f"{TOKENS} tokens, the same as ONNX Runtime's")
    print(f"After the first {WARM_UP}: {traces} traces, {builds} builds")
    print(f"A token at a new length: {1e3 * new:.2f} ms; at a repeated one: {1e3 * repeated:.2f} ms")
    target = 1.5 if model.device.kind == "gpu" else 1.25
    print(f"New / repeated: {new / repeated:.2f} (target: at most {target})")
    print(f"ONNX Runtime on the CPU: {1e3 * peer:.2f} ms; our speed is {peer / new:.2f} of it")


if __name__ == "__main__":
    main(*sys.argv[1:])
