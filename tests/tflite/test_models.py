"""Whole files: their ends, the ways they store weights, their subgraphs, and what is refused."""

import numpy as np
import onnx
import pytest

import anycl
from anycl import tflite
from tests.onnx.graphs import assert_same, peer
from tests.tflite.files import (
    Operator,
    Table,
    Tensor,
    classifier,
    file_of,
    given,
    on_litert,
    random,
    run,
    weights,
)


def assert_as_litert(data, *arrays):
    assert_same(run(data, arrays), on_litert(data, arrays))


def test_names_and_layouts_stay_and_the_batch_is_free(any_device):
    data = classifier()
    model = anycl.load(data, device=any_device)
    ends = [(info.name, info.shape[1:]) for info in (*model.inputs, *model.outputs)]
    assert ends == [("t:0", (6, 6, 3)), ("t:1", (3,))]
    for count in (2, 5):
        x = random(count, 6, 6, 3)
        assert_same([model.run(x)["t:1"]], on_litert(data, [x]))


def test_integers_at_the_ends_keep_their_scales():
    x = Tensor(np.arange(256, dtype=np.uint8), scaling=(0.5, 100, 0))
    wide, real = Tensor(np.zeros(256, np.int16), scaling=(0.125, 0, 0)), given(256)
    narrow = Tensor(np.zeros(256, np.int8), scaling=(0.5, -28, 0))
    steps = [("QUANTIZE", x, narrow), ("DEQUANTIZE", narrow, real), ("QUANTIZE", real, wide)]
    data = file_of(([x], [Operator(kind, [a], [b]) for kind, a, b in steps], [narrow, real, wide]))
    assert_as_litert(data, x.array)
    onnx.checker.check_model(model := tflite.convert(memoryview(data)), full_check=True)
    assert {entry.key: entry.value for entry in model.metadata_props}["t:0.zero_point"] == "100"
    assert_same(peer(model).run(None, {"t:0": x.array}), on_litert(data, [x.array]))


def test_weights_of_four_bits():
    codes = np.int8([[-8, 7, 0], [1, -1, 3]])
    nibbles, x, y = codes.ravel().view(np.uint8) & 15, given(4, 3), given(4, 2)
    fields = {"shape": np.int32([2, 3]), "type": 17}
    matrix = Tensor(nibbles[::2] | nibbles[1::2] << 4, True, ([0.5, 2], [0, 0], 0), fields)
    data = file_of(([x], [Operator("FULLY_CONNECTED", [x, matrix], [y])], [y]))
    assert_same(run(data, [x.array]), [x.array @ (codes.T * np.float32([0.5, 2]))])


def sparse_file(indices):
    def vector(name, values):
        return {f"array_{name}_type": 1, f"array_{name}": Table("Int32Vector", values=np.int32(values))}

    rows, block = (Table("DimensionMetadata", dense_size=size) for size in (3, 2))
    columns = Table(
        "DimensionMetadata", format=1, **vector("segments", [0, 2, 2, 3]), **vector("indices", indices)
    )
    order = {"traversal_order": np.int32([0, 1, 2]), "block_map": np.int32([1])}
    sparsity = Table("SparsityParameters", **order, dim_metadata=[rows, columns, block])
    packed = Tensor(random(6), True, fields={"shape": np.int32([3, 6]), "sparsity": sparsity})
    x, dense, y = given(2, 6), given(3, 6), given(2, 3)
    product = Operator("FULLY_CONNECTED", [x, dense, None], [y], Table("FullyConnectedOptions"))
    return file_of(([x], [Operator("DENSIFY", [packed], [dense]), product], [y]))


def test_sparse_weights():
    assert_as_litert(sparse_file([0, 2, 1]), random(2, 6))
    with pytest.raises(anycl.ModelError, match="damaged"):
        anycl.load(sparse_file([0, 3, 1]))


def single(kind, inputs, result, *constants):
    return inputs, [Operator(kind, [*inputs, *constants], [result])], [result]


def branching(then_index=1):
    flag, x, y = Tensor(np.array([True])), given(3), given(3)
    choice = Operator(
        "IF", [flag, x], [y], Table("IfOptions", then_subgraph_index=then_index, else_subgraph_index=2)
    )
    return file_of(([flag, x], [choice], [y]), single("NEG", [x], y), single("MUL", [x], y, weights(3)))


def test_branches():
    for flag in (True, False):
        assert_as_litert(branching(), np.array([flag]), random(3))


def test_loops():
    x, y, three = Tensor(np.float32([1])), given(1), Tensor(np.float32([3]), True)
    loop = Operator("WHILE", [x], [y], Table("WhileOptions", cond_subgraph_index=1, body_subgraph_index=2))
    condition = single("LESS", [x], Tensor(np.array([True])), Tensor(np.float32([50]), True))
    for start in (1, 60):
        assert_as_litert(
            file_of(([x], [loop], [y]), condition, single("MUL", [x], y, three)), np.float32([start])
        )


def negating(**fields):
    return file_of(single("NEG", [Tensor(random(3), fields=fields)], given(3)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (classifier()[:300], "TFLite file, but is truncated or damaged"),
        (
            file_of(single("FlexErf", [given(3)], given(3)), single("SVDF", [given(3)], given(3))),
            "FlexErf, SVDF",
        ),
        (negating(type=5), "tensor 't:0': its type STRING"),
        (negating(shape=np.int32([1 << 30] * 2)), "past the limit"),
        (branching(then_index=0), "calls itself"),
        (branching(then_index=7), "lacks subgraph 7"),
        (
            file_of(([], [Operator("NEG", [given(3)], [y := given(3)])], [y])),
            "nothing defines the tensor 't:1'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_run_is_refused_at_load(data, message):
    with pytest.raises(anycl.ModelError, match=message):
        anycl.load(data, device="numpy")
