"""Memory, transfers, launches and the fault flag, on a real driver."""

import dataclasses
import gc
import pickle
import threading
import time
from concurrent.futures import thread

import ml_dtypes
import numpy as np
import pytest

import anycl
from anycl.errors import BoundsError, DeviceError, InputError
from anycl.runtime import KernelLimitError, KernelSource
from anycl.runtime.selection import device_of_queue

NUMBER_GROUPS = KernelSource(
    "number_groups",
    """kernel void number_groups(global int *out, int base) {
        out[GROUP_INDEX * 2 + get_local_id(0)] = base + GROUP_INDEX;
    }""",
    group_size=2,
)


def simulate(device, **changes):
    return device.simulating(dataclasses.replace(device.capabilities, **changes))


def number_groups(device, groups, **sizes):
    buffer = device.allocate(groups * 8)
    launch = device.launch(NUMBER_GROUPS)
    launch.set_buffer(0, buffer)
    launch.set_value(1, np.int32(5).tobytes())
    launch.resize(groups, **sizes)
    return launch, buffer


def read_ints(device, buffer):
    result = np.empty(buffer.nbytes // 4, np.int32)
    device.download(buffer, result)
    return result


@pytest.mark.parametrize("rounds", [0, 1, 40])
def test_each_round_of_a_launch_is_told_its_number(real_device, rounds):
    device = simulate(real_device, launch_work_limit=100, compute_units=1)
    source = KernelSource(
        "note_rounds",
        """kernel void note_rounds(global int *out, int this_round) {
            out[this_round * 2 + GROUP_INDEX] = this_round ? out[this_round * 2 - 1 - GROUP_INDEX] + 1 : 0;
        }""",
        group_size=1,
    )
    buffer, launch = device.allocate(8 * 40), device.launch(source)
    launch.set_buffer(0, buffer)
    launch.round_argument = 1
    for work, parts in ((30, 1), (200, 2)):
        for run in (device.enqueue, device.time):
            device.upload(buffer, np.full(80, -1, np.int32))
            launch.resize(2, work, rounds=rounds)
            before = device.stats().launches
            run([launch])
            assert device.stats().launches - before == rounds * parts
            expected = [number if number < rounds else -1 for number in range(40) for _ in range(2)]
            assert read_ints(device, buffer)[:80].tolist() == expected


@pytest.mark.parametrize("groups", [0, 1, 37])
def test_a_launch_runs_its_groups(opencl_device, groups):
    launch, buffer = number_groups(opencl_device, groups)
    before = opencl_device.stats().launches
    opencl_device.enqueue([launch])
    np.testing.assert_array_equal(read_ints(opencl_device, buffer), 5 + np.arange(groups).repeat(2))
    assert opencl_device.stats().launches - before == min(groups, 1)


def test_long_work_is_split(real_device):
    device = simulate(real_device, launch_work_limit=1000, compute_units=1)
    launch, buffer = number_groups(device, 37, work=3700)
    before = device.stats().launches
    device.enqueue([launch])
    np.testing.assert_array_equal(read_ints(device, buffer), 5 + np.arange(37).repeat(2))
    assert device.stats().launches - before == 4


def test_loops_past_the_drivers_cap_are_refused(real_device):
    with pytest.raises(DeviceError, match="cuts loops short"):
        number_groups(simulate(real_device, loop_limit=100), 1, iterations=101)


def test_timing_runs_the_launches(real_device):
    (launch, buffer), (empty, _) = number_groups(real_device, 300), number_groups(real_device, 0)
    seconds = real_device.time([launch, empty])
    assert seconds[0] >= 0 and seconds[1] == 0
    assert read_ints(real_device, buffer)[-1] == 304


@pytest.mark.large
def test_the_host_may_run_far_ahead(real_device):
    launch, buffer = number_groups(real_device, 1)
    for base in range(700):
        launch.set_value(1, np.int32(base).tobytes())
        real_device.enqueue([launch])
    assert read_ints(real_device, buffer).tolist() == [699, 699]


def test_a_group_past_the_limit_is_reported(real_device):
    with pytest.raises(KernelLimitError) as caught:
        simulate(real_device, max_group_size=1).build([NUMBER_GROUPS])
    assert (caught.value.source, caught.value.group_size) == (NUMBER_GROUPS, 1)


def test_local_memory_past_the_limit_is_reported(real_device):
    text = """kernel void hoard(global int *out) {
        local int hoard[1024];
        hoard[out[0]] = 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        out[0] = hoard[out[1]];
    }"""
    with pytest.raises(KernelLimitError, match="local memory"):
        simulate(real_device, local_memory=2048, inline_ptx=0).build([KernelSource("hoard", text, 2)])


@pytest.mark.parametrize("unified", [True, False], ids=["direct", "staged"])
@pytest.mark.parametrize("count", [0, 1, 1000, 100_000, pytest.param(7_000_001, marks=pytest.mark.large)])
def test_transfers_round_trip_at_an_offset(real_device, unified, count):
    device = simulate(real_device, unified_memory=unified)
    original = np.random.default_rng(0).integers(0, 1 << 16, count, np.uint16)
    buffer = device.allocate(original.nbytes + 6)
    sent = original.copy()
    device.upload(buffer, sent.view(ml_dtypes.bfloat16), 6)
    sent[:] = 0
    device.download(buffer, sent.view(ml_dtypes.bfloat16), 6)
    np.testing.assert_array_equal(sent, original)


@pytest.mark.parametrize("unified", [True, False], ids=["direct", "staged"])
def test_queued_downloads_each_get_the_value_of_their_moment(real_device, unified):
    device = simulate(real_device, unified_memory=unified)
    buffer = device.allocate(4)

    def queued(value):
        device.upload(buffer, np.array([value], np.int32))
        return device.download_soon(buffer, np.empty(1, np.int32))

    first = queued(1)()
    second, third = queued(2), queued(3)
    assert [third()[0], second()[0], first[0]] == [3, 2, 1]


@pytest.mark.large
@pytest.mark.parametrize("cause", ["exiting", "no more threads"])
def test_staged_transfers_do_without_their_threads(real_device, monkeypatch, cause):
    def refuse(self):
        raise RuntimeError("can't start new thread")

    # A name of its own makes a device of its own, which has started no thread yet.
    device = simulate(real_device, unified_memory=False, architecture=cause)
    original = np.arange(3 << 20, dtype=np.int32)
    buffer, found = device.allocate(original.nbytes), np.empty_like(original)
    if cause == "exiting":
        monkeypatch.setattr(thread, "_shutdown", True)
    else:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    device.upload(buffer, original)
    device.download(buffer, found)
    np.testing.assert_array_equal(found, original)


@pytest.mark.large
def test_an_interrupted_upload_leaves_no_copy_to_spoil_the_next(real_device, monkeypatch):
    submit, handed_over = thread.ThreadPoolExecutor.submit, []

    def interrupted(self, copy, *pair):
        handed_over.append(submit(self, lambda: (time.sleep(0.2), copy(*pair))))
        raise KeyboardInterrupt

    device = simulate(real_device, unified_memory=False)
    original = np.arange(3 << 20, dtype=np.int32)
    buffer, found = device.allocate(original.nbytes), np.empty_like(original)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(thread.ThreadPoolExecutor, "submit", interrupted)
        device.upload(buffer, -original)
    assert all(copy.done() for copy in handed_over)
    device.upload(buffer, original)
    device.download(buffer, found)
    np.testing.assert_array_equal(found, original)


def test_a_freed_buffer_is_the_next_one_out(real_device):
    gc.collect()  # so that no earlier test's array is freed meanwhile
    before = real_device.stats().bytes_in_use
    first, second = real_device.allocate(5000), real_device.allocate(5000)
    serials = first.serial, second.serial
    assert serials[0] != serials[1]
    assert 10_000 <= real_device.stats().bytes_in_use - before <= 11_250
    del first, second
    assert real_device.stats().bytes_in_use == before
    assert real_device.allocate(5000).serial == serials[1]


def test_a_fault_is_raised_once(real_device):
    launch = real_device.launch(
        KernelSource("fault", "kernel void fault(global int *flag) { *flag = 1; }", 1)
    )
    launch.set_buffer(0, real_device.fault_buffer())
    launch.resize(1)
    real_device.enqueue([launch])
    with pytest.raises(BoundsError):
        real_device.synchronize()
    assert read_ints(real_device, real_device.fault_buffer()).tolist() == [0]


def test_devices_pickle_by_identity(device):
    assert pickle.loads(pickle.dumps(device)) is device
    assert anycl.get_device(device) is device


def test_work_on_the_callers_queue_and_buffer(real_device):
    import pyopencl as cl

    context = cl.Context([real_device.handle])
    queue = cl.CommandQueue(context)
    device = device_of_queue(queue)
    assert device_of_queue(queue) is device
    assert device.capabilities == real_device.capabilities  # with what the probe found
    theirs = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 24)
    launch, _ = number_groups(device, 3)
    launch.set_buffer(0, device.adopt(theirs))
    device.enqueue([launch])
    result = np.empty(6, np.int32)
    cl.enqueue_copy(queue, result, theirs)
    assert result.tolist() == read_ints(device, device.adopt(theirs)).tolist() == [5, 5, 6, 6, 7, 7]
    with pytest.raises(InputError, match="another OpenCL context"):
        real_device.adopt(theirs)


@pytest.mark.large
def test_the_pool_is_bounded(real_device):
    device = simulate(real_device, global_memory=16 << 20, vendor="bounded")
    for kibibytes in range(256, 2048, 16):  # their size classes total over 20 MiB
        device.allocate(kibibytes << 10)
        assert device.open().stream.pool.bytes_free <= 4 << 20
