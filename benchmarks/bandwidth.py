"""Kernels that memory bounds, against the driver's copy of a buffer, in bytes read and written a second."""

import numpy as np
import pyopencl as cl
from timing import alternating, require_close

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.staging import Staged


def softmax(x):
    exponentials = np.exp(x - x.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


CASES = {
    # Our function, its definition, and how many times the array passes through memory.
    "map": (lambda x: xp.maximum(x * 2 + 1, 0), lambda x: np.maximum(x * 2 + 1, 0), 2),
    "sum": (lambda x: xp.sum(x * x), lambda x: np.sum(x * x, dtype=np.float64), 1),
    "softmax": (nn.softmax, softmax, 2),
    "layer norm": (
        lambda x: nn.normalize(x, 1, 1e-5),
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
        2,
    ),
    "transpose": (lambda x: x.T, lambda x: x.T, 2),
}


def main() -> None:
    device = anycl.get_device()
    host = np.random.default_rng(0).standard_normal(
        (65536 if device.kind == "gpu" else 16384, 1024), np.float32
    )
    x, buffers = xp.asarray(host, device=device), [device.allocate(host.nbytes) for _ in range(2)]
    device.upload(buffers[0], host)
    handles = [buffer.handle for buffer in reversed(buffers)]
    copy = (lambda: cl.enqueue_copy(device.queue, *handles, byte_count=host.nbytes), device.queue.finish)
    print(f"Device: {device.name}. {host.shape[0]} by {host.shape[1]} float32.")
    for name, (function, definition, passes) in CASES.items():
        traced = Staged(lambda arguments, function=function: [function(*arguments)], device)
        require_close(name, traced([x])[0], definition(host), 1e-5)
        times = alternating(
            {"ours": (lambda traced=traced: traced([x]), device.synchronize), "copy": copy}, rounds=5
        )
        ours, peer = passes * host.nbytes / times["ours"], 2 * host.nbytes / times["copy"]
        print(f"{name:11} {ours / 1e9:7.0f} GB/s, copy {peer / 1e9:7.0f} GB/s, ratio {ours / peer:.2f}")


if __name__ == "__main__":
    main()
