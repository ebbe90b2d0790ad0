"""Graphs that are spelt as exporters spell them, against ONNX Runtime."""

import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as peer_errors

import anycl
from tests.onnx.graphs import assert_near_peak, assert_same, peer
from tests.onnx.random_nodes import GENERATORS
from tests.onnx.respelt_graphs import single_node, text_network, vision_network

NETWORKS = {"text": text_network, "vision": vision_network}
REFUSALS = (
    peer_errors.NotImplemented,
    peer_errors.InvalidGraph,
    peer_errors.Fail,
    peer_errors.InvalidArgument,
    peer_errors.RuntimeException,
)
INDEXING = ("Gather", "GatherElements")


def slow(values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def compare_network(kind, seed, device):
    model, runs = NETWORKS[kind](seed)
    ours, theirs, host_steps = anycl.load(model, device=device), peer(model), device.stats().host_steps
    for inputs in runs:
        assert_near_peak(ours.run(inputs).values(), theirs.run(None, inputs), 1e-4)
    assert device.stats().host_steps == host_steps


def compare_nodes(op_type, seeds, device):
    compared = 0
    for seed in seeds:
        model, (inputs,) = single_node(op_type, seed)
        try:
            expected = peer(model).run(None, inputs)
        except REFUSALS:
            continue  # ONNX Runtime lacks this dtype, or refuses this shape
        try:
            assert_same(list(anycl.load(model, device=device).run(inputs).values()), expected)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        compared += 1
    assert compared >= len(seeds) / 4


@pytest.mark.on_numpy
@pytest.mark.parametrize("seed", [*range(9), *slow(range(9, 100))])
@pytest.mark.parametrize("kind", NETWORKS)
def test_networks_on_numpy(kind, seed):
    compare_network(kind, seed, anycl.get_device("numpy"))


def test_a_text_network_at_a_fixed_batch_on_opencl(real_device):
    """With this seed a constant index is expanded over the batch, as BERT's token types are."""
    compare_network("text", 0, real_device)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 7))
@pytest.mark.parametrize("kind", NETWORKS)
def test_networks_in_both_forms(kind, seed, opencl_device):
    compare_network(kind, seed, opencl_device)


@pytest.mark.on_numpy
@pytest.mark.parametrize("seeds", [range(8), *slow([range(8, 60)])], ids=["few", "many"])
@pytest.mark.parametrize("op_type", sorted(GENERATORS))
def test_nodes_on_numpy(op_type, seeds):
    compare_nodes(op_type, seeds, anycl.get_device("numpy"))


@pytest.mark.parametrize("op_type", [*INDEXING, *slow(sorted(GENERATORS.keys() - INDEXING))])
def test_nodes_on_opencl(op_type, real_device):
    compare_nodes(op_type, range(4), real_device)
