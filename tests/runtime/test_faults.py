"""Forks, threads, memory running out and Ctrl-C: a clear error or a right answer, and work goes on."""

import dataclasses
import gc
import inspect
import itertools
import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import anycl
import anycl.array as xp
from anycl.array.core import evaluate
from tests.portability.small_model import expected_output, small_model, tokens


def limited(device, **limits):
    return device.simulating(dataclasses.replace(device.capabilities, **limits))


def test_eight_threads_share_a_model(device):
    model = anycl.load(small_model(), device=device)

    def work(thread):
        for step in range(20):
            x = tokens(2 + (thread + step) % 9, seed=100 * thread + step)
            np.testing.assert_allclose(model.run({"x": x})["y"], expected_output(x), atol=1e-5)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_a_tensor_past_the_allocation_limit(real_device):
    x = xp.asarray(np.arange(1 << 20, dtype=np.float32), device=real_device)
    with pytest.raises(anycl.DeviceError, match=r"4 TiB is past the limit .* for one allocation"):
        evaluate(x[:, None] + x)
    assert float((x + x)[3]) == 6


def test_the_pool_is_drained_before_memory_runs_out(real_device):
    device = limited(real_device, global_memory=8 << 20, max_allocation=(7 << 20) + 1)
    device.allocate(1 << 20), device.allocate(3 << 19)
    held = device.allocate((7 << 20) + 1)
    with pytest.raises(
        anycl.DeviceError, match=r"out of memory: it has no room for 2 MiB, with 7 MiB of 8 MiB"
    ):
        device.allocate(2 << 20)
    del held
    assert device.allocate(2 << 20).nbytes == 2 << 20


def test_the_driver_running_out_of_memory(machine):
    output, _ = machine.run("""
        import resource, numpy as np, anycl, anycl.array as xp
        x = xp.asarray(np.arange(1 << 14, dtype=np.float32))
        float((x + x)[3])
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (700 << 20), -1))
        try:
            (x[:, None] + x).__array__()
        except anycl.DeviceError as error:
            print(error)
        print(float((x + x)[4]))
    """)
    assert "is out of memory" in output[0] and output[1] == "8.0"


def test_use_after_a_fork(machine):
    output, errors = machine.run("""
        import os, sys, numpy as np, anycl, anycl.array as xp
        x = xp.asarray(np.ones(100, np.float32)) + 1
        float(x[0])
        if os.fork() == 0:
            for attempt in (lambda: np.asarray(x + 1), lambda: np.asarray(x), anycl.get_device().synchronize):
                try:
                    attempt()
                except anycl.DeviceError as error:
                    print("spawn" in str(error))
            print(float(xp.sum(xp.ones(3, device="numpy"))))
            sys.exit(0)
        print(os.wait()[1], float(xp.sum(x)))
    """)
    assert (output, errors) == (["True", "True", "True", "3.0", "0 200.0"], "")


def test_a_fork_before_any_use_is_harmless(machine):
    output, _ = machine.run("""
        import os, anycl
        from tests.runtime.small_kernels import run
        print(run(1) if os.fork() == 0 else os.wait()[1])
    """)
    assert output == ["1", "0"]


# The kernel ends only when the host clears its flag, which it can on a CPU, where the two share memory.
ENDLESS_RUN = """
import signal, numpy as np, pyopencl as cl, anycl
from anycl.runtime import KernelSource
from tests.runtime.small_kernels import run
signal.signal(signal.SIGINT, signal.default_int_handler)
device = anycl.get_device()
flag = device.allocate(4)
shared, _ = cl.enqueue_map_buffer(device.queue, flag.handle, cl.map_flags.WRITE, 0, (1,), np.int32)
shared[0] = 1
launch = device.launch(KernelSource("spin", "kernel void spin(volatile global int *f) { while (*f); }", 1))
launch.set_buffer(0, flag)
launch.resize(1, work=10**12)
device.enqueue([launch])
device.upload(device.allocate(1 << 20), np.zeros(1 << 20, np.uint8))  # which must not wait
try:
    print("waiting", flush=True)
    device.download(flag, np.empty(1, np.int32))
except KeyboardInterrupt:
"""


def interrupt(process):
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    return process


def test_work_goes_on_after_ctrl_c(machine):
    process = interrupt(machine.start(ENDLESS_RUN + "    shared[0] = 0; run(1); print('went on')"))
    assert machine.finish(process) == (["went on"], "")


def test_ctrl_c_ends_the_process_while_the_device_is_busy(machine):
    process = interrupt(machine.start(ENDLESS_RUN + "    raise"))
    assert "KeyboardInterrupt" in machine.finish(process, -signal.SIGINT)[1]


@pytest.mark.parametrize("size", [64, 1 << 16], ids=["copied", "borrowed and lent"])
def test_a_warm_run_has_no_finalizer_that_could_drop_ctrl_c(real_device, size):
    """Python drops an exception that is raised in a finalizer. So raise one in each function in turn."""
    x = np.ones(size, np.float32)
    text = '<ir_version: 9, opset_import: ["": 19]> g (float[n] x) => (float[n] y) { y = Add(x, x) }'
    model, step = anycl.load(onnx.parser.parse_model(text), device=real_device), anycl.jit(lambda x: x + x)

    def work():
        on_device = xp.asarray(x, device=real_device)
        return np.asarray(step(on_device))[0] + np.asarray(on_device + 1)[0] + model.run(x)["y"][0]

    def is_interrupted(at_call):
        def count(frame, event, _):
            if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
                calls.append(frame.f_code.co_qualname)
                if len(calls) == at_call:
                    raise KeyboardInterrupt

        calls = []
        try:
            sys.setprofile(count)
            work()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        assert len(calls) < at_call, f"Ctrl-C was dropped in {calls[-1]}"
        return False

    work(), work(), gc.collect()
    before = real_device.stats().bytes_in_use
    gc.disable()  # other tests' garbage may have finalizers
    try:
        interrupted = sum(1 for _ in itertools.takewhile(is_interrupted, itertools.count(1)))
    finally:
        gc.enable()
    assert interrupted > 20 and work() == 6
    gc.collect()
    assert real_device.stats().bytes_in_use <= before


SELF_TEST = """
import anycl, json
from anycl.cli import main, self_test
self_test.CHECKS = {name: self_test.CHECKS[name] for name in ("scan", "integers")}
anycl.get_device()
"""


def self_test_results(machine, script=""):
    output, _ = machine.run(f"{SELF_TEST}{script}\nraise SystemExit(main(['doctor', '--json']))", status=1)
    return [(result["passed"], result["detail"]) for result in json.loads("".join(output))["self_test"]]


def test_doctor_outlives_a_driver_that_crashes_in_its_self_test(machine, faulty_driver):
    machine.register(faulty_driver("CRASHES_ON_SCANS"))
    assert self_test_results(machine) == [(False, "it crashed (Aborted)"), (True, "error 0.0e+00")]


@pytest.mark.slow
def test_doctor_outlives_a_driver_that_hangs_in_its_self_test(machine, faulty_driver):
    machine.register(faulty_driver("HANGS_ON_SCANS"))
    [(passed, detail)] = self_test_results(machine, "self_test.TIME_LIMIT = 5")
    assert not passed and "hung for 5 seconds" in detail
