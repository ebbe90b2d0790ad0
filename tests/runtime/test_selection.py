"""Choosing among devices that are made from real devices' facts."""

import pytest

import anycl
from anycl.runtime import OpenCLDevice, selection
from anycl.runtime.discovery import search as discovery
from tests.runtime.known_devices import KNOWN


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    names = ("nvidia-rtx4070-laptop", "nvidia-geforce-940m", "intel-iris-xe-neo", "apple-cpu-i7-8750h")
    devices = [OpenCLDevice(None, KNOWN[name]) for name in names]
    monkeypatch.setattr(discovery, "_found", discovery.Discovery(None, devices=devices))
    monkeypatch.setattr(selection, "_best", None)
    monkeypatch.delenv("ANYCL_DEVICE", raising=False)
    return devices


@pytest.mark.parametrize(
    ("spec", "place"),
    [("gpu", 0), (" GPU:1 ", 1), ("cpu", 3), ("numpy", 4), ("940", 1), ("iris", 2), ("opencl graphics", 2)],
)
def test_a_spec_names_a_device(spec, place, monkeypatch):
    assert anycl.get_device(spec) is anycl.devices()[place]
    monkeypatch.setenv("ANYCL_DEVICE", spec)
    assert anycl.get_device() is anycl.devices()[place]


@pytest.mark.parametrize("spec", ["gpu:3", "accelerator", "radeon", "", "gpu:-1"])
def test_a_missing_device_is_never_replaced(spec):
    with pytest.raises(anycl.DeviceError, match=r"(?s)No device matches.*gpu:1: GeForce 940M.*numpy"):
        anycl.get_device(spec)


def test_an_ambiguous_name_lists_its_matches():
    with pytest.raises(anycl.DeviceError, match=r"(?s)more than one.*gpu:0.*gpu:1"):
        anycl.get_device("geforce")


def test_gpus_whose_contexts_fail_give_way_to_the_cpu(listed, monkeypatch, caplog):
    def open_only_cpus(device):
        if device.kind == "gpu":
            raise anycl.DeviceError(f"{device.name} cannot be opened")

    monkeypatch.setattr(OpenCLDevice, "open", open_only_cpus)
    assert anycl.get_device() is anycl.get_device() is listed[3]
    assert len(caplog.records) == 1 and "GeForce 940M cannot be opened" in caplog.text
    assert anycl.get_device("gpu") is listed[0]
