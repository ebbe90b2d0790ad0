"""tinygrad's OpenCL back end on the networks of gpu_networks.py, in float32, under its JIT.

DEV=CL python benchmarks/tinygrad_peer.py resnet50 1

tinygrad takes the first platform, so point OCL_ICD_VENDORS at the GPU's driver alone.
"""

import sys

from gpu_networks import TOKENS, exported
from models import inputs_for
from timing import alternating, require_close
from tinygrad import Device, Tensor, TinyJit
from tinygrad.nn.onnx import OnnxRunner

import anycl
import anycl.array as xp


def main(name: str, batch: int) -> None:
    inputs, model, runner = (
        inputs_for(name, batch, TOKENS),
        anycl.load(exported(name)),
        OnnxRunner(exported(name)),
    )
    tensors = {key: Tensor(value).realize() for key, value in inputs.items()}
    arrays = {key: xp.asarray(value) for key, value in inputs.items()}
    replay, device = (
        TinyJit(lambda **given: next(iter(runner(given).values())).realize()),
        Device[Device.DEFAULT],
    )
    for _ in range(3):
        result = replay(**tensors).numpy()
    require_close("tinygrad", result, *model.run(inputs).values(), 1e-4)
    ours = (lambda: model.run_on_device(arrays), model.device.synchronize)
    times = alternating({"ours": ours, "peer": (lambda: replay(**tensors), device.synchronize)}, rounds=3)
    print(f"{name} at batch {batch}: anycl on {model.device.name} {times['ours'] * 1e3:.2f} ms, ", end="")
    print(f"tinygrad on {device.device_name} {times['peer'] * 1e3:.2f} ms")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
