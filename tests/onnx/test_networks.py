"""Whole networks against ONNX Runtime, and what their runs cost in launches, builds and traces.

MiniLM is fetched. The other real models are tested once benchmarks/models.py has put them in the cache.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

import anycl
from benchmarks import models
from tests.conftest import from_the_hub
from tests.onnx import networks
from tests.onnx.graphs import assert_near_peak, peer

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
SHAPES = {
    "minilm": [(1, 16), (3, 37), (2, 128)],
    "bert": [(1, 16), (3, 21), (2, 64)],
    "resnet50": [(1, 0), (2, 0), (3, 0)],
    "minilm-int8": [(1, 16), (3, 37)],
    "distilgpt2": [(1, 7), (2, 12)],
    "ocr-detector": [(1, 96), (2, 160)],
    "ocr-classifier": [(1, 192), (3, 96)],
    "ocr-recognizer": [(1, 320), (2, 168)],
    "silero": [(1, 576), (3, 288)],
    "piper": [(1, 15), (1, 26)],
}


@pytest.fixture(params=["numpy", "opencl"])
def engine(request):
    return anycl.get_device("numpy") if request.param == "numpy" else request.getfixturevalue("real_device")


def path_of(name):
    if name.startswith("minilm"):
        return from_the_hub(*models.ON_THE_HUB[name])
    if models.cached(name) is None:
        pytest.skip(f"`python benchmarks/models.py {name}` puts this model in the cache")
    return str(models.cached(name))


def source_of(name):
    """A real model's path, or the narrow network of its structure."""
    builders = {"narrow resnet50": networks.resnet, "narrow bert": networks.bert}
    return builders[name]() if name in builders else path_of(name)


def launches_of(model, inputs):
    model.run(inputs)
    before = model.device.stats().launches
    model.run(inputs)
    return model.device.stats().launches - before


@pytest.mark.parametrize(
    "name",
    [
        "minilm",
        "narrow resnet50",
        *(pytest.param(name, marks=pytest.mark.slow) for name in [*SHAPES][1:]),
        "narrow bert",
    ],
)
def test_matches_onnx_runtime(name, engine):
    source, kind = source_of(name), name.removeprefix("narrow ")
    model, theirs = (
        anycl.load(MINILM if name == "minilm" else source, device=engine),
        peer(source, optimize=True),
    )
    host_steps = engine.stats().host_steps
    for batch, length in SHAPES[kind]:
        inputs = models.inputs_for(kind, batch, length)
        actual, expected = list(model.run(inputs).values()), theirs.run(None, inputs)
        if name == "minilm-int8":
            norms = np.linalg.norm(actual[0], axis=-1) * np.linalg.norm(expected[0], axis=-1)
            assert ((actual[0] * expected[0]).sum(-1) / norms).mean() > 0.99
        else:
            assert_near_peak(actual, expected, 1e-4 if kind in ("minilm", "bert", "resnet50") else 1e-3)
    assert engine.stats().host_steps == host_steps
    if engine.kind != "numpy":
        assert "host" not in {step.place for step in model.explain(inputs).steps}


def test_minilm_takes_few_launches_and_serves_all_lengths_with_few_builds(real_device):
    model = anycl.load(path_of("minilm"), device=real_device)
    for length in (16, 64, 128):
        assert 0 < launches_of(model, models.inputs_for("minilm", 1, length)) <= 90
    builds, traces = real_device.stats().builds, model._setting.trace_count
    for length in range(8, 129):
        model.run(models.inputs_for("minilm", 1, length))
    assert real_device.stats().builds - builds <= 5
    # The disk cache could hide builds, but not traces.
    assert model._setting.trace_count - traces <= 5


@pytest.mark.parametrize("name", ["narrow resnet50", pytest.param("resnet50", marks=pytest.mark.slow)])
def test_resnet_takes_few_launches_and_little_memory(name, real_device):
    model, inputs = anycl.load(source_of(name), device=real_device), models.inputs_for("resnet50", 1, 0)
    assert 0 < launches_of(model, inputs) <= 70
    explanation = model.explain(inputs)
    assert 0 < explanation.arena_bytes <= 1.5 * explanation.live_bytes


def test_a_second_process_builds_and_traces_nothing(real_device, tmp_path):
    path = tmp_path / "decoder.onnx"
    path.write_bytes(networks.decoder().SerializeToString())
    script = (
        "import sys, numpy as np, anycl\n"
        "model, past = anycl.load(sys.argv[1]), np.ones((1, 2, 5, 32), 'float32')\n"
        "model.run({'tokens': [[1, 2, 3]], 'keys': past, 'values': past})\n"
        "print(model.device.stats().builds, model._setting.trace_count, 'onnx' in sys.modules)"
    )
    environment = os.environ | {"ANYCL_CACHE_DIR": str(tmp_path / "cache")}
    first, second = (
        subprocess.check_output([sys.executable, "-c", script, path], env=environment, text=True).split()
        for _ in range(2)
    )
    assert int(first[0]) > 0
    assert second == ["0", "0", "False"]


def decoded(run, next_inputs, prompt, count, after_each=lambda: None):
    tokens, outputs, chosen = np.array([prompt]), None, []
    for _ in range(count):
        outputs = run(next_inputs(tokens, outputs))
        chosen.append(int(np.asarray(next(iter(outputs.values())))[0, -1].argmax()))
        tokens = np.array([chosen[-1:]])
        after_each()
    return chosen


def narrow_decoder_inputs(tokens, previous):
    keys, values = (
        [np.zeros((1, 2, 0, 32), np.float32)] * 2 if previous is None else list(previous.values())[1:]
    )
    return {"tokens": tokens, "keys": keys, "values": values}


@pytest.mark.parametrize("name", ["narrow", pytest.param("distilgpt2", marks=pytest.mark.slow)])
def test_decoding_keeps_its_cache_on_the_device_and_its_plan(name, engine):
    source = networks.decoder() if name == "narrow" else path_of(name)
    next_inputs = narrow_decoder_inputs if name == "narrow" else models.decoder_inputs
    model, theirs, counts = anycl.load(source, device=engine), peer(source, optimize=True), []
    names, prompt = [info.name for info in model.outputs], [16, 11, 17, 11, 18, 11, 19, 11]  # 1,2,3,4,
    expected = decoded(
        lambda inputs: dict(zip(names, theirs.run(None, inputs), strict=True)), next_inputs, prompt, 100
    )

    def count():
        counts.append((model._setting.trace_count, engine.stats().builds))

    assert decoded(model.run_on_device, next_inputs, prompt, 100, count) == expected
    assert len(set(expected)) > 3
    assert counts[3] == counts[-1]
