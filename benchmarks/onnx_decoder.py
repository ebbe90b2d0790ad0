"""Decoding speed of Llama 1B's shape as ONNX Runtime's model builder writes it, with random weights.

python benchmarks/onnx_decoder.py [--device DEVICE] [--layers N] [--profile] [float16 4bit]

As in a user's loop, the cache goes from each run's outputs to the next one's inputs, and the host reads the
logits before it starts the next token. The limit is that of language.py.
"""

import argparse
import tempfile

import numpy as np
import onnx
import timing
from language import CONTEXTS, PROMPT, copy_speed, print_profile
from onnx import helper, numpy_helper

import anycl

WIDTH, HIDDEN, HEADS, SHARED_HEADS, HEAD_WIDTH, VOCABULARY = 2048, 8192, 32, 8, 64, 128256


class Graph:
    def __init__(self, is_packed):
        self.nodes, self.weights, self.matrix_bytes = [], [], 0
        self._is_packed, self._random = is_packed, np.random.default_rng(0)
        self._noise = (self._random.standard_normal(1 << 20, np.float32) * 0.02).astype(np.float16)

    def random(self, *shape):
        return np.resize(self._noise[len(self.weights) :], shape)

    def constant(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op, *inputs, more_outputs=(), **attributes):
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name, *more_outputs], **attributes))
        return name

    def linear(self, x, depth, outputs):
        self.matrix_bytes += depth * outputs * (18 if self._is_packed else 64) // 32
        if not self._is_packed:
            return self.node("MatMul", x, self.constant(self.random(depth, outputs)))
        codes = self.constant(self._random.integers(0, 256, (outputs, depth // 32, 16), np.uint8))
        scales = self.constant(self.random(outputs * depth // 32) / 4)
        sizes = {"K": depth, "N": outputs, "bits": 4, "block_size": 32}
        return self.node("MatMulNBits", x, codes, scales, domain="com.microsoft", **sizes)

    def norm(self, x):
        gains = self.constant(1 + self.random(WIDTH))
        return self.node("SimplifiedLayerNormalization", x, gains, epsilon=1e-5, axis=-1)


def tensor(name, dtype, *shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def write(path, layers, is_packed):
    """Gives the bytes of the matrices that a token reads."""
    graph = Graph(is_packed)
    node, linear, one = graph.node, graph.linear, graph.constant([1])
    angles = np.arange(8192)[:, None] * 5e5 ** (-np.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
    tables = [graph.constant(function(angles).astype(np.float16)) for function in (np.cos, np.sin)]
    last = node("Sub", node("ReduceSum", "mask", one), one)
    total = node("Gather", node("Shape", "mask"), graph.constant(1))
    lengths = [node("Cast", length, to=onnx.TensorProto.INT32) for length in (last, total)]
    inputs, outputs = [tensor("ids", np.int64, 1, "new"), tensor("mask", np.int64, 1, "total")], []
    options = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": SHARED_HEADS, "do_rotary": 1}
    x = node("Gather", graph.constant(graph.random(VOCABULARY, WIDTH)), "ids")
    for layer in range(layers):
        past, present = ([f"{when}{layer}{part}" for part in "kv"] for when in ("past", "present"))
        inputs += [tensor(name, np.float16, 1, SHARED_HEADS, "past", HEAD_WIDTH) for name in past]
        outputs += [tensor(name, np.float16, 1, SHARED_HEADS, "total", HEAD_WIDTH) for name in present]
        y = graph.norm(x)
        heads = [linear(y, WIDTH, count * HEAD_WIDTH) for count in (HEADS, SHARED_HEADS, SHARED_HEADS)]
        y = node("GroupQueryAttention", *heads, *past, *lengths, *tables, more_outputs=present, **options)
        x = node("Add", x, linear(y, WIDTH, WIDTH))
        y = graph.norm(x)
        gate, up = (linear(y, WIDTH, HIDDEN) for _ in range(2))
        x = node("Add", x, linear(node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), HIDDEN, WIDTH))
    graph.nodes.append(helper.make_node("Identity", [linear(graph.norm(x), WIDTH, VOCABULARY)], ["logits"]))
    outputs.append(tensor("logits", np.float16, 1, "new", VOCABULARY))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "decoder", inputs, outputs), opset_imports=opsets, ir_version=9
    )
    for weight in graph.weights:  # one by one, since a message may not pass 2 GB when it is copied
        model.graph.initializer.add().CopyFrom(weight)
    onnx.save(model, path, save_as_external_data=True, location="weights")
    return graph.matrix_bytes


def measure(form, folder, device, bandwidth, options):
    weights = write(path := f"{folder}/model.onnx", options.layers, form == "4bit")
    model, cache = anycl.load(path, device=device), {}

    def step(count=1):
        total = cache["past0k"].shape[2] + count
        given = {"ids": np.arange(count)[None], "mask": np.ones((1, total), np.int64)}
        results = model.run_on_device(cache | given)
        if not np.isfinite(np.asarray(results.pop("logits")[:, -1])).all():
            raise SystemExit("The logits are not finite.")
        cache.update({name.replace("present", "past"): value for name, value in results.items()})

    for context in CONTEXTS:
        cache.update(
            {info.name: np.zeros((1, SHARED_HEADS, 0, HEAD_WIDTH), "e") for info in model.inputs[2:]}
        )
        for start in range(0, context, PROMPT):
            step(min(PROMPT, context - start))
        step()
        before = device.stats().launches
        step()
        launches = device.stats().launches - before
        seconds = timing.alternating({"token": (step, timing.nothing)}, rounds=21, seconds=0)["token"]
        limit = (weights + options.layers * SHARED_HEADS * HEAD_WIDTH * 4 * context) / bandwidth
        print(
            f"{form} at {context:4}: {1 / seconds:6.1f} tokens/s, {limit / seconds:.2f} of the limit, "
            f"{launches} launches"
        )
        if options.profile:
            print_profile(step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=["float16", "4bit"])
    parser.add_argument("--device")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    device = anycl.get_device(options.device)
    bandwidth = copy_speed(device)
    print(f"{device.name}: a copy moves {bandwidth / 1e9:,.0f} GB/s")
    for form in options.forms:
        with tempfile.TemporaryDirectory() as folder:
            measure(form, folder, device, bandwidth, options)


if __name__ == "__main__":
    main()
