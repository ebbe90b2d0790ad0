"""The self-test that `anycl doctor` runs: it passes here, and it can fail."""

import json

import pytest

from anycl.cli import main, self_test


def test_every_family_passes(opencl_device):
    before = opencl_device.stats()
    outcomes = list(self_test.self_test(opencl_device))
    assert [outcome for outcome in outcomes if not outcome.passed] == []
    assert opencl_device.stats().launches - before.launches >= len(outcomes) >= len(self_test.CHECKS) - 1
    assert opencl_device.stats().host_steps == before.host_steps


@pytest.mark.parametrize("error", [0, 1e-3, float("nan")])
def test_doctor_fails_on_a_wrong_answer(real_device, monkeypatch, capsys, error):
    planted = self_test.Check(lambda x: x + (0 if x.device.kind == "numpy" else error), ((9,),))
    monkeypatch.setattr(self_test, "CHECKS", {"planted": planted})
    monkeypatch.setattr(
        self_test, "can_start_child", lambda: False
    )  # a child would not see the planted check
    assert main(["doctor", "--json"]) == (error != 0)
    report = json.loads(capsys.readouterr().out)
    assert real_device.name in [device["name"] for device in report["devices"]]
    assert {result["passed"] for result in report["self_test"]} == {error == 0}
