"""On a real cluster of two worker processes, on loopback."""

import gc
import json
import logging
import os
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import anycl
from anycl.cli import main
from tests.cli.models import DIGITS, DOUBLE, parse_model
from tests.conftest import needed

distributed = needed("distributed")
clustering = needed("anycl.batching.cluster")
Client, LocalCluster = distributed.Client, distributed.LocalCluster


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def model(any_device):
    return anycl.load(DIGITS / "digits.onnx", device=any_device)


def pictures(count):
    return np.random.default_rng(0).random((count, 1, 1, 16, 16), np.float32)


def shipments(client):
    def held(dask_worker):
        return {name: id(plugin) for name, plugin in dask_worker.plugins.items() if name.startswith("anycl")}

    return client.run(held)


def wait_until(condition):
    deadline = time.monotonic() + 600  # only so that a failure ends
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_same(results, expected):
    np.testing.assert_array_equal(
        [result["probabilities"] for result in results], [result["probabilities"] for result in expected]
    )


def test_results_equal_the_local_ones_and_the_model_travels_once(client, model, monkeypatch):
    expected, packed, source = list(model.map(pictures(40))), [], anycl.Model._source
    monkeypatch.setattr(anycl.Model, "_source", lambda self: packed.append(1) or source(self))
    assert_same(model.map(pictures(40), client=client), expected)
    held = shipments(client)
    assert_same(model.map(pictures(40), client=client), expected)
    assert (len(packed), shipments(client)) == (1, held)
    assert len(set(client.run(lambda dask_worker: dask_worker.anycl_seat[0]).values())) == 2


def test_nothing_is_lost_or_doubled_when_a_worker_is_killed(client, model):
    victim, results = psutil.Process(min(client.run(os.getpid).values())), []
    for result in model.map(pictures(100), client=client):
        results.append(result)
        if len(results) == 30:
            victim.kill()
    assert_same(results, model.map(pictures(100)))
    # The worker that takes its place gets the model too.
    wait_until(lambda: len(set(client.run(os.getpid, on_error="ignore").values()) - {victim.pid}) == 2)
    wait_until(lambda: all(shipments(client).values()))


def test_it_reads_a_bounded_way_ahead_of_a_reused_buffer(client):
    model, buffer, loaded = anycl.load(parse_model(DOUBLE), device="numpy"), np.zeros((1, 3), np.float32), []

    def load():
        for index in range(50):
            buffer[:] = index
            loaded.append(index)
            yield buffer
        yield np.zeros(4, np.float32)

    results = model.map(load(), client=client)
    for index in range(50):
        assert next(results)["y"].tolist() == [[2 * index] * 3]
        assert len(loaded) <= index + 7
    with pytest.raises(anycl.InputError, match="rank 2"):
        next(results)


def test_batches_that_are_done_are_not_kept(client):
    model, x = anycl.load(parse_model(DOUBLE), device="numpy"), np.zeros((20_000, 3), np.float32)
    tracemalloc.start()  # the scheduler is in this process too
    try:
        assert sum(1 for _ in model.map([x] * 100, client=client)) == 100
        wait_until(lambda: gc.collect() >= 0 and tracemalloc.get_traced_memory()[0] < 30 * x.nbytes)
    finally:
        tracemalloc.stop()


def test_workers_let_go_of_a_model_when_it_or_its_client_goes(client):
    def released():
        gc.collect()
        return not any(shipments(client).values())

    wait_until(released)
    model, x = anycl.load(parse_model(DOUBLE), device="numpy"), np.zeros((1, 3), np.float32)
    with Client(client.scheduler.address, set_as_default=False) as visitor:
        unfinished = model.map([x] * 20, client=visitor)
        next(unfinished)
        assert not released()
    unfinished.close()
    wait_until(released)
    list(model.map([x], client=client))
    assert not released()
    del model
    wait_until(released)


def test_a_folder_job_joins_the_cluster(client, model, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for index, picture in enumerate(pictures(9)):
        np.save(tmp_path / "in" / f"{index}.npy", picture)
    arguments = ["run", DIGITS / "digits.onnx", tmp_path / "in", "-o", tmp_path / "out", "--batch-size", 1]
    assert main([*map(str, arguments), "--scheduler", client.scheduler.address, "--json"]) == 0
    assert model.device.name in json.loads(capsys.readouterr().out)["devices"][0]
    saved = [{"probabilities": np.load(tmp_path / "out" / f"{index}.npy.npy")} for index in range(9)]
    assert_same(saved, model.map(pictures(9)))


@pytest.mark.parametrize(("spec", "expected"), [(None, "abab"), ("gpu", "abab"), ("gpu:0", "aaaa")])
def test_a_machines_workers_go_round_its_best_devices(monkeypatch, spec, expected):
    listed = [
        ("a", "gpu", "discrete"),
        ("b", "gpu", "discrete"),
        ("c", "gpu", "integrated"),
        ("d", "cpu", "pocl"),
    ]
    devices = [SimpleNamespace(name=name, kind=kind, platform=platform) for name, kind, platform in listed]
    monkeypatch.setattr(clustering, "devices", lambda: devices)
    monkeypatch.setattr(clustering, "get_device", lambda _: devices[0])
    monkeypatch.delenv("ANYCL_DEVICE", raising=False)
    assert "".join(clustering.device_for_seat(spec, seat).name for seat in range(4)) == expected
