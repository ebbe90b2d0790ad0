import json

import anycl


def test_every_device_is_listed_with_the_text_that_chooses_it(command):
    listed = json.loads(command("devices", "--json").output)
    assert [anycl.get_device(device["selector"]) for device in listed] == anycl.devices()
    status, output, _ = command("devices")
    assert status == 0 and all(device.name in output for device in anycl.devices())
