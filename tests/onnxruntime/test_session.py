"""Our InferenceSession beside ONNX Runtime's own."""

import importlib.util
import os
import queue
import runpy
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import anycl
import anycl.onnxruntime as ours
from tests.onnx.graphs import assert_same, parsed

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.float32([[1, -2, 3], [4, 5, -6]])


@pytest.fixture
def path(tmp_path):
    model = parsed(
        """g (float[batch, 3] x, float[3] w) => (float[batch, 3] y, int64[2] size, seq(float[]) rows) {
            y = Mul(x, w)
            size = Shape(x)
            rows = SplitToSequence(x)
        }""",
        w=np.float32([1, 2, 3]),
    )
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "A scaling"
    helper.set_model_props(model, {"character": "a\nb"})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "model.onnx"


def session_of(module, source):
    options = module.SessionOptions()
    options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    return module.InferenceSession(source, sess_options=options, providers=providers)


def described(module, path):
    session = session_of(module, str(path))
    values = (*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers())
    metadata = session.get_modelmeta()
    fields = ("custom_metadata_map", "producer_name", "version", "description", "graph_name", "domain")
    return [(value.name, value.type, value.shape) for value in values], [
        getattr(metadata, name) for name in fields
    ]


def plain_runs(module, path):
    session = session_of(module, path.read_bytes())
    value = module.OrtValue.ortvalue_from_numpy(X)
    return [
        session.run(None, {"x": X}),
        session.run([], {"x": X.tolist()}, module.RunOptions()),
        session.run(["size", "y"], {"x": value, "w": X[0]}),
        [result.numpy() for result in session.run_with_ort_values(["y"], {"x": value})],
    ]


def bound_runs(module, path):
    session, target = session_of(module, path), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    [first], copies = binding.get_outputs(), binding.copy_outputs_to_cpu()
    assert (first.shape(), first.data_type(), first.device_name()) == ([2, 3], "tensor(float)", "cpu")
    binding.bind_ortvalue_input("x", first)
    binding.bind_output("y", "cpu", 0, np.float32, target.shape, target.ctypes.data)
    session.run_with_iobinding(binding)
    copies.append(target.copy())
    binding.bind_input("x", first.device_name(), 0, np.float32, first.shape(), first.data_ptr())
    session.run_with_iobinding(binding)
    return [*copies, target, np.asarray(first), np.from_dlpack(module.OrtValue.from_dlpack(X))]


def test_it_describes_a_model_alike(path):
    assert described(ours, path) == described(onnxruntime, path)


@pytest.mark.parametrize("program", [plain_runs, bound_runs])
def test_it_gives_the_same_results(program, path):
    assert_same(program(ours, path), program(onnxruntime, path))


def test_asking_for_the_cpu_provider_leaves_the_best_device(path, any_device):
    session = ours.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert session.model.device is any_device
    session.set_providers(["AnyclExecutionProvider"], [{"device": "numpy"}])
    assert session.model.device.kind == "numpy"
    with pytest.raises(anycl.InputError, match="device and precision"):
        ours.InferenceSession(path, providers=[("AnyclExecutionProvider", {"gpu": 1})])


def test_run_async_reports_results_and_errors(path):
    session, reports = ours.InferenceSession(path), queue.Queue()
    session.run_async(["size"], {"x": X}, lambda *report: reports.put(report), "mine")
    [size], *rest = reports.get(timeout=900)
    assert (size.tolist(), rest) == ([2, 3], ["mine", ""])
    session.run_async(None, {}, lambda *report: reports.put(report), None)
    assert "'x' is missing" in reports.get(timeout=900)[2]


def test_run_async_calls_back_after_any_failure(path, monkeypatch):
    def run(*arguments):
        raise MemoryError

    session, reports = ours.InferenceSession(path), queue.Queue()
    monkeypatch.setattr(session, "run", run)
    session.run_async(None, {"x": X}, lambda *report: reports.put(report), None)
    assert reports.get(timeout=900) == ([], None, "MemoryError")


def test_provider_options_must_be_a_list(path):
    with pytest.raises(anycl.errors.InputError, match="a dict for each provider"):
        ours.InferenceSession(path, None, ["AnyclExecutionProvider"], {"device": "numpy"})


def test_set_seed_repeats_random_numbers(monkeypatch):
    monkeypatch.setattr(ours.InferenceSession, "_seed", None)
    data = parsed("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }").SerializeToString()

    def draw():
        return (
            ours.InferenceSession(data, providers=[("AnyclExecutionProvider", {"device": "numpy"})])
            .run(None, {})[0]
            .tolist()
        )

    assert draw() != draw()
    ours.set_seed(5)
    assert draw() == draw()


def test_install_answers_to_every_usual_import(path):
    script = """
import importlib.util, sys
import anycl.onnxruntime
anycl.onnxruntime.install()
import onnxruntime as ort
from onnxruntime import InferenceSession, get_available_providers
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert ort is anycl.onnxruntime and importlib.util.find_spec("onnxruntime")
try:
    InferenceSession(sys.argv[1], providers=get_available_providers()).run(None, {"z": 1})
except InvalidArgument as error:
    print(error)
"""
    assert "no input 'z'" in subprocess.check_output([sys.executable, "-c", script, path], text=True)


def test_the_real_tools_work_on_our_sessions(tmp_path):
    weights = np.random.default_rng(0).standard_normal((32, 8), np.float32)
    model = parsed("g (float[n, 32] x) => (float[n, 8] y) { y = MatMul(x, w) }", opset=21, w=weights)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    script = """
import importlib.util, numpy as np, anycl.onnxruntime
anycl.onnxruntime.install()
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.tools.onnx_model_utils import optimize_model
import onnxruntime.transformers.float16
assert quantization.calibrate.onnxruntime is anycl.onnxruntime
assert importlib.util.find_spec("onnxruntime.training") is None
class Reader(quantization.CalibrationDataReader):
    batches = iter([{"x": np.eye(32, dtype="f")}])
    def get_next(self): return next(self.batches, None)
quantization.quant_pre_process("a.onnx", "b.onnx", skip_symbolic_shape=True)
quantization.quantize_static("b.onnx", "8.onnx", Reader())
(quantizer := MatMulNBitsQuantizer("a.onnx", block_size=32)).process()
quantizer.model.save_model_to_file("4.onnx")
"""
    environment = os.environ | {"ANYCL_DEVICE": "numpy"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    for name, tolerance in (("8.onnx", 0.05), ("4.onnx", 0.4)):
        (found,) = onnxruntime.InferenceSession(tmp_path / name).run(None, {"x": np.eye(32, dtype="f")})
        assert 0 < np.abs(found - weights).max() < tolerance


def test_without_the_real_package_a_tool_says_what_to_install():
    script = """
import importlib.metadata, os, sys, anycl.onnxruntime
sys.path[:] = [folder for folder in sys.path if not os.path.isdir(f"{folder}/onnxruntime")]
anycl.onnxruntime.install()
print(importlib.metadata.version("onnxruntime"))
for statement in ("import onnxruntime.tools.onnx_model_utils", "from onnxruntime import quantization"):
    try:
        exec(statement)
    except ImportError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith(ours.__version__)
    assert printed.count("pip install onnxruntime") == 2


def test_a_subclass_has_the_private_attributes_and_may_use_any_name(path):
    def program(module):
        class Session(module.InferenceSession):
            def __init__(self, path):
                self.model = self._options = self._names = "mine"
                super().__init__(path)

        session = Session(path)
        assert session._providers == session.get_providers() == list(session._provider_options)
        assert_same(session.run(["y"], {"x": X}), [X * np.float32([1, 2, 3])])
        return session.model, session._model_path, session._model_bytes, session._inputs_meta[0].name

    assert program(ours) == program(onnxruntime)


def test_options_supply_weights_and_get_a_copy_of_the_model(path):
    options = ours.SessionOptions()
    options.add_external_initializers(["w"], [ours.OrtValue.ortvalue_from_numpy(X[1])])
    options.optimized_model_filepath = str(path.with_name("copy.onnx"))
    sessions = ours.InferenceSession(path, options), onnxruntime.InferenceSession(path.with_name("copy.onnx"))
    for session in sessions:
        assert_same(session.run(["y"], {"x": X}), [X * X[1]])
    options.add_initializer("v", ours.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(anycl.InputError, match="'v', which the model lacks"):
        ours.InferenceSession(path, options)


def run_example(name, package, *arguments):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_rapidocr_reads_a_page():
    printed = run_example("read_page.py", "rapidocr_onnxruntime").replace(" ", "")
    for line in runpy.run_path(str(EXAMPLES / "read_page.py"))["LINES"]:
        assert line.replace(" ", "") in printed


def test_piper_speaks(tmp_path):
    run_example("speak.py", "piper", "Hello from any device.", tmp_path / "speech.wav")
    with wave.open(str(tmp_path / "speech.wav")) as sound:
        samples = np.frombuffer(sound.readframes(-1), np.int16) / 32768
        assert 0.8 < len(samples) / sound.getframerate() < 4
    # Speech is loud, and changes slowly from one sample to the next, which noise does not.
    assert samples.std() > 0.03
    assert np.corrcoef(samples[1:], samples[:-1])[0, 1] > 0.5
