"""Products with block-quantised weights: against ONNX Runtime on a CPU, and a copy and float16 on a GPU.

python benchmarks/block_quantized.py [PART ...]    # the parts are row, rows, formats and model
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pyopencl as cl
import startup
from models import decoder_inputs, inputs_for, path_of
from onnx import helper, numpy_helper
from timing import alternating, nothing, require_close

import anycl
import anycl.array as xp
from anycl.array.core import constant
from anycl.array.nn import packed
from anycl.array.staging import Staged

RANDOM = np.random.default_rng(0)
SHAPES = [(4096, 4096), (4096, 14336), (14336, 4096)]  # the depth and outputs of Llama 8B's layers
WIDE_SHAPES = [(4096, 28672), (8192, 28672), (4096, 128256)]  # its gate and up as one, 70B's up, the head
BEYOND_CACHES = 1 << 28  # bytes


def matmul_nbits(depth, outputs, dtype, level=0):
    """A model of one 4-bit MatMulNBits in blocks of 32, the bytes of its weights, and their first columns."""
    codes = RANDOM.integers(0, 256, (outputs, depth // 32, 16), np.uint8)
    scales = RANDOM.uniform(0.002, 0.004, (outputs, depth // 32)).astype(dtype)
    options = {"K": depth, "N": outputs, "bits": 4, "block_size": 32, "accuracy_level": level}
    node = helper.make_node("MatMulNBits", ["a", "b", "s"], ["y"], domain="com.microsoft", **options)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ends = [[helper.make_tensor_value_info(name, kind, ["rows", None])] for name in "ay"]
    weights = [numpy_helper.from_array(codes, "b"), numpy_helper.from_array(scales, "s")]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", *ends, weights)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    first = ((codes[:64, :, :, None] >> [0, 4] & 15).reshape(64, -1, 32) - 8.0) * scales[:64, :, None]
    return model.SerializeToString(), codes.nbytes + scales.nbytes, first.reshape(64, depth).T


def peer_session(source, device):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = device.capabilities.compute_units
    return onnxruntime.InferenceSession(source, options)


def on_a_cpu(runs):
    """ONNX Runtime's threads go on spinning after their work, so there is a pause."""
    contenders = {name: (run, nothing) for name, run in runs.items()}
    return alternating(contenders, rounds=5, seconds=0.06, pause=0.1).values()


def against_onnxruntime(device, count, depth, outputs):
    for level in (0, 4):
        source, size, first = matmul_nbits(depth, outputs, np.float32, level)
        model, session = anycl.load(source, device=device), peer_session(source, device)
        a = RANDOM.standard_normal((count, depth), np.float32)
        require_close("MatMulNBits", model.run(a)["y"][:, :64], a @ first, 2e-2 if level else 1e-5)
        runs = {"ours": partial(model.run, a), "peer": partial(session.run, None, {"a": a})}
        ours, peer = on_a_cpu(runs)
        print(
            f"{count:3} x {depth:5} x {outputs:5}, level {level}: {1e3 * ours:7.3f} ms, "
            f"{size / ours / 1e9:3.0f} GB/s; ONNX Runtime {1e3 * peer:7.3f} ms; ratio {peer / ours:.2f}"
        )


def against_float16(device, count, depth, outputs):
    source, _, first = matmul_nbits(depth, outputs, np.float16)
    model, a = anycl.load(source, device=device), RANDOM.standard_normal((count, depth)).astype(np.float16)
    x, floats = xp.asarray(a, device=device), constant(np.tile(first.astype(a.dtype), outputs // 64), device)
    plain = partial(Staged(lambda given: [given[0] @ floats], device), [x])
    for found in (model.run(a)["y"], np.asarray(plain()[0])):
        require_close("The product", found[:, :64], a @ first, 2e-3)
    runs = {"ours": partial(model.run_on_device, {"a": x}), "float16": plain}
    ours, peer = alternating(
        {name: (run, device.synchronize) for name, run in runs.items()}, rounds=5
    ).values()
    print(
        f"{count:3} x {depth:5} x {outputs:5}: {1e6 * ours:6.1f} us; float16 {1e6 * peer:6.1f} us; "
        f"ratio {peer / ours:.2f}"
    )


def random_weights(name, depth, outputs, device):
    """In one of GGUF's formats. The first 256 rows repeat."""
    file = packed.GGUF_FORMATS[name]
    blocks = RANDOM.integers(0, 256, (256, depth // file.format.block, file.size), np.uint8)
    for start in (where for where in file.streams.values() if isinstance(where, int)):
        blocks[..., start : start + 2] = np.array([2e-4], np.float16).view(np.uint8)
    return packed.from_gguf(name, [blocks.reshape(256, -1)] * (outputs // 256), device)


def against_a_copy(device, name, depth, outputs, *, int8=False):
    """Products with one row take turns on so many copies of the weights that no cache holds them."""
    weights = random_weights(name, depth, outputs, device)
    size, x = (
        4 * weights.words.size,
        xp.asarray(RANDOM.standard_normal((1, depth), np.float32), device=device),
    )
    copies = [weights.words ^ 0 for _ in range(-(-BEYOND_CACHES // size))]

    def products(given):
        # Each takes the result of the one before, as a model's layers do, or several would share a launch.
        row, results = given[0], []
        for words in given[1:]:
            results.append(replace(weights, words=words).linear(row, int8=int8))
            row = results[-1][:, :depth]
        return [results[0], results[-1]]

    run = partial(Staged(products, device), [x, *copies])
    expected = np.asarray(x) @ np.asarray(weights.take(xp.arange(64, device=device))).T
    require_close(name, np.asarray(run()[0])[:, :64], expected, 2e-2 if int8 else 1e-5)
    buffers = [device.uploaded(np.ones(BEYOND_CACHES, np.uint8)) for _ in range(2)]
    copy = partial(
        cl.enqueue_copy, device.queue, *[each.handle for each in buffers], byte_count=BEYOND_CACHES
    )
    times = alternating({"ours": (run, device.synchronize), "copy": (copy, device.queue.finish)}, rounds=3)
    ours, peer = len(copies) * size / times["ours"], 2 * BEYOND_CACHES / times["copy"]
    print(
        f"{name:6} 1 x {depth:5} x {outputs:6}: {ours / 1e9:4.0f} GB/s; copy {peer / 1e9:4.0f} GB/s; "
        f"ratio {ours / peer:.2f}"
    )


def language_model(device, name="smollm2-int4"):
    """The time of a token after 16, and the peak memory of whole processes that take those 16."""
    path, prompt = path_of(name), inputs_for(name, 1, 16)
    model, session = anycl.load(path, device=device), peer_session(path, device)
    step = decoder_inputs(np.array([[100]]), model.run(prompt), "smollm2")
    for what, inputs in (("16 tokens", prompt), ("a token", step)):
        runs = {"ours": partial(model.run, inputs), "peer": partial(session.run, None, inputs)}
        # Roundings to int8 that fall the other way add up over 30 layers.
        require_close(name, runs["ours"]()["logits"], runs["peer"]()[0], 0.1)
        ours, peer = on_a_cpu(runs)
        print(f"{what}: {1e3 * ours:.1f} ms; ONNX Runtime {1e3 * peer:.1f} ms; ratio {peer / ours:.2f}")
    startup.MODELS[name] = startup.MODELS["smollm2"]
    with tempfile.TemporaryDirectory() as folder:
        cold, warm, peer = (
            startup.run(who, name, path, Path(folder)).peak_mebibytes
            for who in ("anycl", "anycl", "onnxruntime")
        )
    print(f"Peak: {warm:.0f} MiB; ONNX Runtime {peer:.0f} MiB; ratio {warm / peer:.2f}")
    print(f"Peak with empty caches: {cold:.0f} MiB; ratio {cold / peer:.2f}")


def main(*parts):
    device, parts = anycl.get_device(), parts or ("row", "rows", "formats", "model")
    on_gpu = device.kind == "gpu"
    print(f"Device: {device.name}")
    if "row" in parts and on_gpu:
        for shape in (*SHAPES[:2], *WIDE_SHAPES):
            against_a_copy(device, "Q4_0", *shape)
    elif "row" in parts:
        for shape in (*SHAPES, (4096, 65536)):
            against_onnxruntime(device, 1, *shape)
    if "rows" in parts and on_gpu:
        for shape in SHAPES:
            against_float16(device, 512, *shape)
    elif "rows" in parts:
        against_onnxruntime(device, 128, *SHAPES[0])
    for name in packed.GGUF_FORMATS if "formats" in parts else ():
        against_a_copy(device, name, *SHAPES[1], int8=not on_gpu)
    if "model" in parts and not on_gpu:
        language_model(device)


if __name__ == "__main__":
    main(*sys.argv[1:])
