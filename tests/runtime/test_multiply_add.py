"""The measured choice of the multiply-add form."""

import dataclasses
import math

import pytest

from anycl.runtime import disk_cache
from anycl.runtime.multiply_add import chosen_capabilities
from anycl.tuner import multiply_add
from anycl.tuner.multiply_add import tune_multiply_add


@pytest.mark.large
def test_every_form_gives_the_right_result(real_device):
    for form in real_device.capabilities.multiply_add_forms:
        capabilities = dataclasses.replace(real_device.capabilities, multiply_add=form, compute_units=1)
        assert math.isfinite(multiply_add._time(real_device.simulating(capabilities)))


def test_only_a_clear_gain_replaces_the_default(real_device, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYCL_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("ANYCL_MULTIPLY_ADD", raising=False)
    default = chosen_capabilities(real_device.facts).multiply_add
    for seconds, expected in ((0.9, default), (0.1, "fma")):
        timings = {"a*b+c": 1, "mad": 1, "fma": seconds}
        monkeypatch.setattr(
            multiply_add, "_time", lambda device, known=timings: known[device.capabilities.multiply_add]
        )
        assert (
            tune_multiply_add(real_device)[0]
            == chosen_capabilities(real_device.facts).multiply_add
            == expected
        )
    disk_cache.clear()
    assert chosen_capabilities(real_device.facts).multiply_add == "fma"
    monkeypatch.setenv("ANYCL_MULTIPLY_ADD", "a*b+c")
    assert chosen_capabilities(real_device.facts).multiply_add == "a*b+c"
