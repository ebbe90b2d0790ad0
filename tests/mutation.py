"""Damages our own small models at random. Each must then give a result, or one of anycl's errors.

python -m tests.mutation FORMAT COUNT [FIRST SEED]

A file gets `SECONDS` of processor time, which other work on the machine does not change, and the process
gets `MEMORY`.
"""

import logging
import math
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import anycl
from tests.caffe.nets import caffemodel, declare, random
from tests.onnx import forests
from tests.onnx.graphs import parsed
from tests.tflite.files import classifier

SECONDS, MEMORY = 20, 2 << 30
MOST_FED = 1 << 16  # elements of an input; a model that wants more is only loaded
NUMBERS = (0, 1, 2, 3, 7, 127, 128, 255, 1 << 15, (1 << 31) - 1, -1, -(1 << 31))


def tflite_files():
    from tests.tflite import test_models, test_operators

    singles = [
        test_operators.file_and_inputs(test_operators.completed(case))[0] for case in test_operators.CASES
    ]
    whole = [classifier(), test_models.sparse_file([0, 2, 1]), test_models.branching()]
    return [{"m.tflite": data} for data in singles + whole * 20]


def caffe_files():
    layers = [
        ("Convolution", "convolution_param { num_output: 4 kernel_size: 3 pad: 1 stride: 1 }"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }"),
        ("LRN", "lrn_param { local_size: 3 }"),
        ("Tile", "tile_param { axis: 1 tiles: 1 }"),
        ("Reshape", "reshape_param { shape { dim: 0 dim: -1 } }"),
        ("InnerProduct", "inner_product_param { num_output: 3 }"),
        ("Softmax", "softmax_param { axis: 1 }"),
    ]
    text = declare("b0", (1, 3, 3, 3)) + "\n".join(
        f'layer {{ name: "{kind}" type: "{kind}" bottom: "b{n}" top: "b{n + 1}" {options} }}'
        for n, (kind, options) in enumerate(layers)
    )
    weights = {"Convolution": [random(4, 3, 3, 3), random(4)], "InnerProduct": [random(3, 4), random(3)]}
    return [{"m.prototxt": text.encode(), "m.caffemodel": caffemodel(weights)}]


def onnx_files():
    network = parsed(
        """g (float[n, 2, 4, 4] x, bool c) => (float[n, 3] y) {
            a = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w)
            b = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(a)
            d = Pad(b, pads)
            e = Reshape(d, shape)
            f = Gather<axis = 1>(e, places)
            y = If<then_branch = t () => (u) { u = Softmax(f) }, else_branch = o () => (v) { v = Neg(f) }>(c)
        }""",
        w=random(1, 2, 3, 3),
        pads=[0] * 7 + [1],
        shape=[0, -1],
        places=[5, 0, 2],
    )
    trees = forests.by_identifiers(np.random.default_rng(0), "target", 2, trees=2, depth=2)
    return [{"m.onnx": m.SerializeToString()} for m in (network, forests.regressor(random(2, 4), 2, **trees))]


def mutated(data, generator, is_text):
    data = bytearray(data)
    for _ in range(generator.integers(1, 3)):
        place, number = generator.integers(len(data) + 1), int(generator.choice(NUMBERS))
        match generator.integers(10):
            case 0:
                del data[place : place + generator.choice([1, 8, len(data)])]
            case _ if is_text and (numbers := list(re.finditer(rb"(?<= )-?\d+", data))) and place % 4:
                data[slice(*numbers[place % len(numbers)].span())] = b"%d" % number
            case 1 | 2 | 3:
                data[place & -4 : (place & -4) + 4] = np.int32(number).tobytes()
            case 4 | 5 | 6:
                data[place : place + 1] = bytes([number & 255])
            case _ if place < len(data):
                data[place] ^= 1 << generator.integers(8)
    return data


def outcome_of(path):
    try:
        model = anycl.load(path, device="numpy")
        shapes = [[size if isinstance(size, int) else 3 for size in x.shape or ()] for x in model.inputs]
        if any(math.prod(max(size, 1) for size in shape) > MOST_FED for shape in shapes):
            return "loaded"
        model.run(
            {x.name: np.ones(shape, x.dtype or "f") for x, shape in zip(model.inputs, shapes, strict=True)}
        )
    except anycl.errors.InternalError:
        raise
    except anycl.Error:
        return "refused"
    return "ran"


def out_of_time(*_):
    raise KeyboardInterrupt(f"it took more than {SECONDS} s")  # which no `except Exception` hides


def main(kind, count, first=0):
    models, outcomes = {"tflite": tflite_files, "caffe": caffe_files, "onnx": onnx_files}[kind](), Counter()
    logging.disable()
    warnings.simplefilter("ignore")
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY, resource.getrlimit(resource.RLIMIT_AS)[1]))
    signal.signal(signal.SIGPROF, out_of_time)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(first) + int(count)):
            generator = np.random.default_rng(seed)
            files = models[generator.integers(len(models))]
            chosen = generator.choice(list(files))
            for name, data in files.items():
                is_text = name.endswith("txt")
                Path(folder, name).write_bytes(mutated(data, generator, is_text) if name == chosen else data)
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                outcomes[outcome_of(Path(folder, next(iter(files))))] += 1
            except (Exception, KeyboardInterrupt):
                outcomes["failed"] += 1
                print(f"seed {seed}: {traceback.format_exc(-3)}")
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    return int(outcomes["failed"] > 0 or not outcomes["ran"] or not outcomes["refused"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
