"""Cuts, branches, loops, sequences and functions."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import anycl
from anycl.onnx import binding, tasks
from tests.onnx.graphs import assert_matches_peer, assert_same, declared, model_of, parsed


@pytest.fixture(params=["numpy", "opencl"])
def engine(request):
    return anycl.get_device("numpy") if request.param == "numpy" else request.getfixturevalue("real_device")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def checked(model, device, *runs):
    loaded = anycl.load(model, device=device)
    for inputs in runs:
        assert_matches_peer(
            model, loaded, {name: x if isinstance(x, list) else np.asarray(x) for name, x in inputs.items()}
        )
    return loaded


def test_shape_arithmetic_costs_one_trace(engine):
    model = parsed(
        """g (float[a, b] x) => (float[] y, int64[] sizes) {
            shape = Shape(x)
            scaled = Cast<to = 1>(shape)
            halves = Mul(scaled, half)
            rounded = Ceil(halves)
            sizes = Cast<to = 7>(rounded)
            part = Slice(x, zeros, sizes)
            y = Reshape(part, flat)
        }""",
        half=np.float32(0.5), zeros=[0, 0], flat=[-1],
    )  # fmt: skip
    loaded = checked(model, engine, *[{"x": floats(rows, rows + 3)} for rows in range(4, 10)])
    assert loaded._setting.trace_count == 1


def test_sizes_that_are_equal_or_divisible_by_chance_cost_no_trace():
    model = parsed(
        """g (float[n, 4] x) => (float[] y, int64 third) {
            scaled = Mul(x, w)
            y = Add(scaled, w)
            rows = Size(x)
            third = Div(rows, three)
        }""",
        w=floats(4),
        three=3,
    )
    assert checked(model, "numpy", *[{"x": floats(n, 4)} for n in range(2, 8)])._setting.trace_count == 1


def test_a_length_that_depends_on_data_becomes_a_size(engine):
    model = parsed(
        """g (float[n] x) => (float[] y, float[] z) {
            positive = Greater(x, zero)
            places = NonZero(positive)
            picked = Gather(x, places)
            y = Exp(picked)
            z = Compress(x, positive)
        }""",
        zero=np.float32(0),
    )
    runs = [{"x": np.arange(-3, count, dtype=np.float32)} for count in range(4, 12)]
    loaded = checked(model, engine, *runs[:2])
    traces = loaded._setting.trace_count
    for inputs in runs:
        assert_matches_peer(model, loaded, inputs)
    assert loaded._setting.trace_count == traces
    assert "read" in [step.name for step in loaded.explain(runs[0]).steps]
    assert_matches_peer(model, loaded, {"x": np.float32([-1, -2])})


BRANCHES = """
    y = If(condition) <
        then_branch = a () => (float[] t) { t = Mul(x, weights) },
        else_branch = b () => (float[] e) { doubled = Concat<axis = 0>(x, x)  e = Neg(doubled) }>
    z = Abs(y)
"""


def test_a_branch_on_data(engine):
    text = f"g (float[n] x) => (float[] z) {{ s = ReduceSum(x)  condition = Greater(s, zero) {BRANCHES} }}"
    model = parsed(text, zero=np.float32(0), weights=np.float32([3]))
    checked(model, engine, *[{"x": np.float32(x)} for x in ([1, 2], [-1, -2], [1, 2, 3], [-4, 1, 1])])


def test_a_branch_on_a_size_is_traced_inline(engine):
    text = f"g (float[n] x) => (float[] z) {{ s = Size(x)  condition = Greater(s, three) {BRANCHES} }}"
    model = parsed(text, three=3, weights=np.float32([3]))
    loaded = checked(model, engine, *[{"x": floats(size)} for size in (2, 5, 3, 9)])
    assert loaded._setting.trace_count == 2
    assert {"If", "read"}.isdisjoint(step.name for step in loaded.explain(floats(4)).steps)


def test_a_branch_that_needs_a_cut_of_its_own(engine):
    model = parsed(
        """g (bool c, float[n] x) => (int64[] y) {
            y = If(c) <then_branch = a () => (int64[] t) { t = NonZero(x) },
                       else_branch = b () => (int64[] e) { e = Cast<to = 7>(x) }>
        }"""
    )
    checked(model, engine, *[{"c": c, "x": np.float32([0, 2, 3, 0])} for c in (False, True, False, True)])


LOOP = """g (int64 limit, bool go, float[n] x) => (float[] last, float[] all) {
    last, all = Loop(limit, go, x) <
        body = b (int64 turn, bool going, float[n] state) => (bool more, float[n] next, float[1] total) {
            step = Cast<to = 1>(turn)
            grown = Add(state, step)
            next = Add(grown, x)
            total = ReduceSum(next)
            peak = ReduceMax<keepdims = 0>(next)
            more = Less(peak, ceiling)
        }>
}"""


def test_a_loop_stops_by_count_or_by_condition_and_replays_its_body(engine):
    runs = [
        {"limit": limit, "go": go, "x": floats(3)}
        for limit, go in [(5, True), (99, True), (0, True), (4, False)]
    ]
    loaded = checked(parsed(LOOP, ceiling=np.float32(300)), engine, *runs)
    assert len(loaded.run(runs[1])["all"]) > 20
    assert loaded._setting.trace_count <= 5


def test_a_loop_builds_a_sequence_without_a_trace_for_each_length(engine):
    model = parsed(
        """g (int64 limit, float[n, 2] x) => (float[] y) {
            empty = SequenceEmpty()
            rows = Loop(limit, true, empty) <
                body = b (int64 turn, bool going, seq(float[]) before) => (bool more, seq(float[]) after) {
                    row = Gather(x, turn)
                    squared = Mul(row, row)
                    after = SequenceInsert(before, squared)
                    more = Identity(going)
                }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
        }""",
        true=True,
    )
    assert checked(model, engine, {"limit": 40, "x": floats(40, 2)})._setting.trace_count <= 8


def test_nested_loops_with_a_state_that_grows():
    model = parsed(
        """g (int64 limit, float[n] x) => (float[] y) {
            y = Loop(limit, true, x) <body = outer (int64 i, bool c, float[] a) => (bool c, float[] b) {
                b = Loop(i, true, a) <body = inner (int64 j, bool d, float[] p) => (bool e, float[] q) {
                    e = Identity(d)
                    q = Concat<axis = 0>(p, x)
                }>
            }>
        }""",
        true=True,
    )
    checked(model, "numpy", {"limit": 5, "x": floats(2)}, {"limit": 3, "x": floats(3)})


def test_scan_with_axes_and_directions(engine):
    model = parsed(
        """g (float[2] start, float[2, n] x, float[n, 2] w) => (float[] last, float[] all) {
            last, all = Scan<num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[2] s, float[2] p, float[2] q) => (float[2] t, float[2] u) {
                    m = Mul(p, q)
                    t = Add(s, m)
                    u = Neg(t)
                }>(start, x, w)
        }"""
    )
    checked(model, engine, *[{"start": floats(2), "x": floats(2, n), "w": floats(n, 2)} for n in (3, 19)])


def test_scan_8_has_a_batch_with_lengths():
    model = parsed(
        """g (int64[2] lengths, float[2, 3] start, float[2, 4, 3] x) => (float[] last, float[] all) {
            last, all = Scan<num_scan_inputs = 1, directions = [1],
                body = b (float[3] s, float[3] p) => (float[3] t, float[3] u) { t = Add(s, p)  u = Neg(t) }
            >(lengths, start, x)
        }""",
        opset=8,
    )
    checked(
        model, "numpy", {"lengths": [4, 2] * np.ones(2, int), "start": floats(2, 3), "x": floats(2, 4, 3)}
    )


def test_sequences_as_inputs_and_outputs(engine):
    model = parsed(
        """g (seq(float[]) given, float[n] x, int64 place)
            => (seq(float[]) pieces, seq(float[]) rest, float[] y) {
            pieces = SplitToSequence(x, two)
            longer = SequenceInsert(given, x, place)
            rest = SequenceErase(longer)
            y = SequenceAt(pieces, place)
        }""",
        two=2,
    )
    runs = [
        {"given": [floats(2), floats(3)], "x": floats(n), "place": p} for n, p in [(5, 1), (8, -1), (5, 0)]
    ]
    checked(model, engine, *runs)


def test_an_optional_input_may_be_left_out():
    model = anycl.load(
        parsed(
            """g (optional(float[2]) x) => (float[] y) {
                has = OptionalHasElement(x)
                y = If(has) <then_branch = a () => (float[] t) { v = OptionalGetElement(x)  t = Neg(v) },
                             else_branch = b () => (float[] e) { e = Constant<value_floats = [7.0]>() }>
            }"""
        ),
        device="numpy",
    )
    results = [model.run(inputs)["y"].tolist() for inputs in ({"x": [1, 2]}, {}, {"x": None}, {"x": [3, 4]})]
    assert results == [[-1, -2], [7], [7], [-3, -4]]


def test_strings_are_moved_on_the_host_and_shown_there(engine):
    nodes = [
        helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
        helper.make_node("Gather", ["labels", "best"], ["y"]),
    ]
    model = model_of(
        nodes, [declared("x", "float32", ["n", 3])], ["y"], {"labels": np.array(["a", "é", ""], object)}
    )
    before = engine.stats().host_steps
    loaded = checked(model, engine, {"x": floats(6, 3)})
    assert engine.stats().host_steps == before + 1
    assert ("Gather", "host") in [(step.name, step.place) for step in loaded.explain(floats(6, 3)).steps]


def test_local_functions_take_attributes_defaults_and_subgraphs(engine):
    model = parsed(
        """g (float[n] x, bool c) => (float[] y) { t = local.Outer<slope = 0.5>(x, c)  y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18]>
        Leak <alpha: float = 0.125> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope> (t, c) => (x) {
            y = Neg(t)
            x = If(c) <then_branch = a () => (float[] p) { p = local.Leak<alpha: float = @slope>(y) },
                       else_branch = b () => (float[] q) { q = Identity(t) }>
        }""",
        domains=["local"],
    )
    loaded = anycl.load(model, device=engine)
    assert loaded.run({"x": [8, -8], "c": True})["y"].tolist() == [-0.5, 8]
    assert loaded.run({"x": [8, -8], "c": False})["y"].tolist() == [8, -1]


@pytest.mark.parametrize(
    "call", ["Softsign(x)", "Selu<gamma = 2.0>(x)", "LayerNormalization(x, w)", "LogSoftmax<axis = 0>(x)"]
)
def test_a_standard_operator_that_we_lack_runs_as_its_function(call, monkeypatch):
    name, find = call.replace("<", "(").partition("(")[0], binding.find_operator
    for module in (binding, tasks):
        monkeypatch.setattr(module, "find_operator", lambda *key: None if key[1] == name else find(*key))
    monkeypatch.setattr(binding, "all_operators", dict)
    model = parsed(f"g (float[n, 4] x) => (float[] y) {{ y = {call} }}", w=floats(4))
    checked(model, "numpy", {"x": floats(2, 4)}, {"x": floats(3, 4)})


def test_dropout_draws_anew_on_each_turn_and_run():
    model = parsed(
        """g (float[200] x) => (float[] y) {
            y = Loop(two, true) <
                body = b (int64 i, bool c) => (bool c, float[200] d) { d = Dropout(x, half, true) }>
        }""",
        two=2, true=True, half=np.float32(0.5),
    )  # fmt: skip
    loaded = anycl.load(model, device="numpy")
    rows = np.concatenate([loaded.run(np.ones(200, np.float32))["y"] for _ in range(2)])
    assert len({row.tobytes() for row in rows}) == 4
    assert set(rows.flat) == {0, 2}


def test_nodes_need_not_be_in_order():
    nodes = [helper.make_node("Neg", ["t"], ["y"]), helper.make_node("Abs", ["x"], ["t"])]
    model = model_of(nodes, [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)], ["y"])
    assert_same(anycl.load(model, device="numpy").run(np.float32([1, -2]))["y"], np.float32([-1, -2]))
