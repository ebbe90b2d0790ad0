"""Plans on disk: a later process traces nothing, and a damaged or stale entry is never used."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import anycl
from anycl.execution import encoding, model_files
from anycl.graph.node import in_order
from anycl.runtime import disk_cache, tuning_files
from tests.comparing import random
from tests.onnx.graphs import parsed, peer
from tests.vendors.plans import program_of
from tests.vendors.targets import TARGETS


def network(seed=0, steps=1, scale=1.7):
    """It has packed and folded weights, sizes that go through floats, and a cut."""
    text = """g (float[n, 3, h, 6] x) => (y, places, shape) {
        a = Conv <pads = [1, 1, 1, 1]> (x, filters)
        b = BatchNormalization(a, scale, shift, shift, scale)
        c = Resize(b, , scales)
        d = MatMul(c, w)
        y = Gather <axis = 1> (d, steps)
        positive = Relu(y)
        places = NonZero(positive)
        sizes = Shape(c)
        real = Cast <to = 1> (sizes)
        scaled = Mul(real, scales)
        whole = Cast <to = 7> (scaled)
        shape = ConstantOfShape(whole)
    }"""
    constants = {
        "filters": random(8, 3, 3, 3, seed=seed),
        "scale": np.abs(random(8)) + 1,
        "shift": random(8),
        "scales": np.float32([1, 1, scale, 1]),
        "w": random(6, 20, seed=seed),
        "steps": np.arange(70) * steps % 8,
    }
    return parsed(text, **constants)


def traces_of(model, device, shapes=((2, 3, 5, 6),), source=None, **options):
    loaded = anycl.load(source or model, device=device, **options)
    oracle = peer(model)
    for shape in shapes:
        x = random(*shape)
        for found, expected in zip(loaded.run(x).values(), oracle.run(None, {"x": x}), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4, strict=True)
    return loaded._setting.trace_count


def test_a_stored_plan_serves_other_shapes_too(device, stored_plans):
    assert traces_of(network(), device) > 0
    builds = device.stats().builds
    assert traces_of(network(), device, [(2, 3, 5, 6), (3, 3, 6, 6)]) == 0
    assert device.stats().builds == builds


def test_a_second_process_makes_no_trace_and_no_build(any_device, stored_plans, tmp_path):
    onnx.save(network(scale=2), tmp_path / "first.onnx")
    shutil.copy(tmp_path / "first.onnx", tmp_path / "second.onnx")
    script = (
        "import sys, numpy, anycl; model = anycl.load(sys.argv[1]);"
        "total = sum(model.run(numpy.ones((n, 3, 5, 6), 'f'))['y'].sum() for n in (1, 2));"
        "unneeded = 'compiler.compile', 'onnx.operators', 'array.namespace';"
        "imports = any(f'anycl.{name}' in sys.modules for name in unneeded);"
        "print(total, model._setting.trace_count, model.device.stats().builds, imports)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, tmp_path / name], text=True).split()
        for name in ("first.onnx", "second.onnx")
    )
    assert int(first[1]) > 0 and second == [first[0], "0", "0", "False"]


def test_a_plan_serves_no_other_model_option_or_version(stored_plans, monkeypatch):
    traces = traces_of(network(), "numpy")
    assert traces_of(network(), "numpy") == 0
    assert traces_of(network(seed=1), "numpy") == traces_of(network(steps=3), "numpy") == traces
    assert traces_of(network(), "numpy", precision="tf32") == traces
    monkeypatch.setenv("ANYCL_VENDOR_PATHS", "0")
    assert traces_of(network(), "numpy") == traces
    monkeypatch.setattr(disk_cache, "source_version", lambda: "another")
    assert traces_of(network(), "numpy") == traces


def test_a_plan_ends_when_the_tuning_results_change(real_device, stored_plans):
    model = parsed("g (float[2] x) => (y) {y = Neg(x)}")
    path = tuning_files.save([])
    traces = []
    for choice in ("first", "first", "second"):
        path.write_text(tuning_files.text_of([tuning_files.Entry.of(real_device, "kind", (1,), choice)]))
        tuning_files.entries_in.cache_clear()  # as in a new process
        traces.append(traces_of(model, real_device, [(2,)]))
    assert traces == [1, 0, 1]


def test_external_data_that_changes_in_place_is_seen(stored_plans, tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_COARSEST_CLOCK", -1)
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    text = "g (float[9] x) => (y) {y = Mul(x, w)}"
    onnx.save(
        parsed(text, w=random(9)), path, save_as_external_data=True, location=data.name, size_threshold=0
    )
    for seed in (1, 2):
        data.write_bytes(random(9, seed=seed).tobytes())
        os.utime(data, (seed, seed))
        model = parsed(text, w=random(9, seed=seed))
        assert [traces_of(model, "numpy", [(9,)], path) for _ in range(2)] == [1, 0]


@pytest.mark.skipif(os.name != "posix", reason="files are mapped only there")
def test_a_model_does_not_read_the_file_of_an_equal_one(tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_SMALLEST_MAPPED", 0)
    x, paths = np.ones(1 << 16, np.int8), [tmp_path / "first.onnx", tmp_path / "second.onnx"]
    for path in paths:
        onnx.save(parsed("g (int8[n] x) => (y) {y = Mul(x, w)}", w=x * 2), path)
    first, second = (anycl.load(path, device="numpy") for path in paths)
    assert (first.run(x)["y"] == 2).all() and (second.run(x)["y"] == 2).all()
    with paths[0].open("r+b") as file:
        file.write(bytes(paths[0].stat().st_size))
    assert (second.run(x)["y"] == 2).all()


def test_a_cache_that_cannot_be_written_costs_only_traces(stored_plans, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(disk_cache, "_warned", False)
    (tmp_path / "cache").write_text("not a folder")
    assert traces_of(network(), "numpy") == traces_of(network(), "numpy") > 0
    assert caplog.text.count("Cannot write the cache") == 1


def test_a_file_that_is_replaced_in_disguise_is_seen(stored_plans, tmp_path, monkeypatch):
    monkeypatch.setattr(model_files, "_COARSEST_CLOCK", -1)
    path = tmp_path / "model.onnx"
    for steps in (1, 3):
        onnx.save(network(steps=steps), tmp_path / "new.onnx")
        os.utime(tmp_path / "new.onnx", (1e9, 1e9))
        os.replace(tmp_path / "new.onnx", path)
        assert traces_of(network(steps=steps), "numpy", source=path) > 0
        assert traces_of(network(steps=steps), "numpy", source=path) == 0


@pytest.mark.parametrize("damage", [None, b"", b"[[0]]\n[]", b"[[1, 999]]"])
def test_a_damaged_entry_is_made_again(stored_plans, damage):
    traces = traces_of(network(), "numpy")
    for path in stored_plans():
        path.write_bytes(path.read_bytes()[:-9]) if damage is None else disk_cache.write(path.name, damage)
    assert traces_of(network(), "numpy") == traces
    assert traces_of(network(), "numpy") == 0


def test_two_axes_may_be_resized_by_one_scale(stored_plans):
    text = "g (float[1, 1, h, w] x) => (y) {y = Resize(x, , scales)}"
    model = parsed(text, scales=np.float32([1, 1, 1.7001, 1.7001]))
    assert [traces_of(model, "numpy", [(1, 1, 5, 6)]) for _ in range(2)] == [1, 0]


def test_random_numbers_are_not_stored(stored_plans):
    model = parsed("g (float[9] x) => (y) {y = RandomUniformLike(x)}")
    models = [anycl.load(model, device="numpy") for _ in range(2)]
    first, second = (loaded.run(random(9))["y"] for loaded in models)
    assert models[1]._setting.trace_count == 0 and not np.isin(first, second).any()


def test_a_stored_plan_can_be_explained_and_checked(real_device, stored_plans):
    x = random(2, 3, 5, 6)
    fresh = anycl.load(network(), device=real_device)
    fresh.run(x)
    restored = anycl.load(network(), device=real_device)
    restored.run(x)
    assert restored._check(x) is None and str(restored.explain(x)) == str(fresh.explain(x))


@pytest.mark.parametrize(
    ("chip", "plan"),
    [
        ("sm_86", "mobilenet-8"),
        ("sm_90a", "decoder-prompt"),
        ("sm_90a", "lstm1024-64"),
        ("gfx1100", "bert-1"),
    ],
)
def test_the_plans_of_gpus_can_be_stored(chip, plan):
    """One that cannot is only slower to start, which no other test would notice."""
    program = program_of(plan, "float16", TARGETS[chip], chained=True)
    assert program.chains or plan != "mobilenet-8"
    weights = [node for node in in_order(program.bound.values()) if node.op == "constant"]
    data = encoding.encode(program, weights)
    restored = encoding.decode(data, weights)
    assert [step.source for step in restored.launched] == [step.source for step in program.launched]
    assert encoding.encode(restored, weights) == data


@pytest.mark.parametrize(
    ("maker", "name"),
    [
        ("function", "os:getcwd"),
        ("function", "anycl.execution.model_files:Path"),
        ("record", "anycl.model:load"),
    ],
)
def test_an_entry_is_only_data(maker, name):
    rows = [name, [encoding._MAKER_NUMBERS[maker], 0], [encoding._MAKER_NUMBERS["list"], 1]]
    with pytest.raises(ValueError, match="is not"):
        encoding.decode(json.dumps(rows).encode(), [])
