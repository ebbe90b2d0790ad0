import ml_dtypes
import numpy as np
import pytest

from tests.onnx.operators.oracle import MICROSOFT, check, floats, integers, maybe, pick, trials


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
