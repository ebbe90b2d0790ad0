import ml_dtypes
import numpy as np
import pytest

import anycl
from anycl.compiler.probes import matrix_unit
from anycl.onnx.reader import read_model
from tests.kernels.emulated_units import SMALL, emulated
from tests.kernels.test_integer_products import on_unit  # noqa: F401
from tests.kernels.test_units import emulation, gpu_form_of
from tests.onnx.graphs import parsed
from tests.onnx.operators.oracle import (
    MICROSOFT,
    assert_close,
    check,
    expected_of,
    floats,
    integers,
    maybe,
    one_node,
    pick,
    trials,
)


def test_matmul_of_packed_weights(device):
    for random in trials(device, 60):
        bits, block, depth, columns = (
            pick(random, 4, 8, 2),
            pick(random, 16, 32, 128),
            pick(random, 128, 40, 272),
            pick(random, 24, 7),
        )
        blocks = -(-depth // block)
        packed_zeros = integers(random, np.uint8, columns, -(-blocks * bits // 8))
        zeros = pick(
            random,
            None,
            packed_zeros,
            8 * random.random((columns, blocks), np.float32) if bits == 4 else None,
        )
        inputs = [
            floats(random, *pick(random, (1,), (2, 9), (3,)), depth),
            integers(random, np.uint8, columns, blocks, block * bits // 8),
            floats(random, columns, blocks),
            zeros,
            None,
            maybe(random, floats(random, columns)),
        ]
        options = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        check(device, "MatMulNBits", inputs, domain=MICROSOFT, constants=range(1, 6), **options)


def test_reordered_groups(device):
    random = np.random.default_rng(0)
    inputs = [
        floats(random, 3, 64),
        integers(random, np.uint8, 8, 4, 8),
        floats(random, 32),
        None,
    ]
    inputs.append(random.permutation(np.arange(64, dtype=np.int32) // 16))
    check(
        device,
        "MatMulNBits",
        inputs,
        domain=MICROSOFT,
        constants=range(1, 5),
        K=64,
        N=8,
        bits=4,
        block_size=16,
    )


@pytest.mark.parametrize("kind", [0, 1])
def test_code_books(device, kind):
    random = np.random.default_rng(0)
    inputs = [floats(random, 3, 40), integers(random, np.uint8, 140), floats(random, 9)]
    check(
        device,
        "MatMulBnb4",
        inputs,
        domain=MICROSOFT,
        constants=[1, 2],
        K=40,
        N=7,
        block_size=32,
        quant_type=kind,
    )


def test_gather(device):
    for random in trials(device, 40):
        dtype, width = pick(random, ml_dtypes.int4, np.uint8, ml_dtypes.uint4), pick(random, 32, 48)
        bits = pick(random, 4, 8) if dtype == np.uint8 else 4
        axes = (0, 1) if dtype == np.uint8 else (pick(random, 0, 1), pick(random, 0, 1))
        shape, each = [20, width], [20, width]
        each[axes[1]] = -(-shape[axes[1]] // 16)
        stored = [[rows, -(-size * bits // 8) if dtype == np.uint8 else size] for rows, size in (shape, each)]
        data, zeros = (integers(random, np.uint8, *part).astype(dtype) for part in stored)
        inputs = [data, random.integers(-20, 20, (2, 3)), floats(random, *each), maybe(random, zeros)]
        options = {"bits": bits, "block_size": 16, "gather_axis": axes[0], "quantize_axis": axes[1]}
        check(device, "GatherBlockQuantized", inputs, domain=MICROSOFT, constants=[0, 2, 3], **options)


def explained(device, model, feeds, tolerance=2e-5):
    """What `explain` says of a model that agrees with ONNX Runtime."""
    loaded = anycl.load(model, device=device)
    assert_close(list(loaded.run(feeds).values()), expected_of(model, feeds), tolerance=tolerance)
    return str(loaded.explain(feeds))


def at_level(level, rows):
    random = np.random.default_rng(0)
    inputs = [floats(random, rows, 96), integers(random, np.uint8, 21, 3, 16), floats(random, 21, 3)]
    inputs.append(integers(random, np.uint8, 21, 2))
    options = {"K": 96, "N": 21, "bits": 4, "block_size": 32, "accuracy_level": level}
    return one_node("MatMulNBits", inputs, domain=MICROSOFT, constants=[1, 2, 3], **options)


@pytest.mark.parametrize(("level", "note"), [(0, "on floats as no accuracy_level"), (4, "on integers")])
def test_accuracy_level(device, level, note):
    # ONNX Runtime rounds its activations in the same way, on processors where it rounds them at all.
    text = explained(device, *at_level(level, 2), 1e-2 if level else 2e-5)
    assert note in text or device.kind == "numpy"


@emulation
@pytest.mark.parametrize(
    ("level", "name", "tolerance"), [(1, "float32", 2e-5), (2, "float16", 1e-3), (4, "bfloat16", 1e-2)]
)
def test_accuracy_level_lets_many_rows_reach_a_matrix_unit(real_device, on_unit, level, name, tolerance):  # noqa: F811
    if not real_device.capabilities.uses_work_groups:
        on_unit(emulated("wmma-gfx12", shapes=SMALL))
    device = gpu_form_of(real_device)
    if level > 1 and not matrix_unit(device, name, device.capabilities):
        pytest.skip(f"the device has no matrix unit for {name}")
    assert f"on {name} as a GPU's tiles" in explained(device, *at_level(level, 19), tolerance)


def blocked(random, dtype, shape, axis, block):
    """The codes, scales and zero points of a DequantizeLinear."""
    each = [-(-size // block) if place == axis else size for place, size in enumerate(shape)]
    codes, zeros = (integers(random, np.uint8, *part).astype(dtype) for part in (shape, each))
    return {
        "w": codes,
        "s": floats(random, *each),
        "z": zeros if random.random() < 0.6 else np.zeros_like(zeros),
    }


def test_products_of_blocked_dequantization(device):
    for random in trials(device, 40):
        dtype = pick(random, ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8)
        axis, block, columns = pick(random, 0, 1), pick(random, 32, 16, 256), pick(random, 38, 21)
        product = "Gemm<transB=1>" if axis else "MatMul"
        model = parsed(
            f"""g (float[n, 72] a) => (y) {{
                v = DequantizeLinear<axis={axis}, block_size={block}>(w, s, z)  y = {product}(a, v) }}""",
            opset=21,
            **blocked(random, dtype, (columns, 72) if axis else (72, columns), axis, block),
        )
        text = explained(device, model, {"a": floats(random, pick(random, 1, 11), 72)})
        assert ("weights, matmul" in text and "unpack" not in text) or device.kind == "numpy"


def test_a_tied_embedding_is_neither_unpacked_nor_held_twice(real_device):
    random = np.random.default_rng(0)
    model = parsed(
        """g (int64[1, n] tokens) => (y) {
            table = DequantizeLinear<axis=1, block_size=32>(w, s, z)  x = Gather(table, tokens)
            head = Transpose(table)  y = MatMul(x, head) }""",
        opset=21,
        **blocked(random, ml_dtypes.int4, (256, 128), 1, 32),
    )
    text = explained(real_device, model, {"tokens": np.array([[255, -3]])})
    assert "256x128" not in text.replace("2x256x128", "")
    assert "20 KiB of weights" in text
    assert read_model(model)[0].graph.constants["w"].octets.nbytes == 256 * 128 // 2
