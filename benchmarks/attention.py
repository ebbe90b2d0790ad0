"""How the device memory of causal attention grows with the number of tokens. 12 heads of 64."""

import numpy as np
from timing import alternating, require_close

import anycl
import anycl.array as xp
from anycl.array import nn
from anycl.array.staging import Staged
from anycl.execution.cache import running_with


def attention(arguments):
    q, k, v = arguments
    places = xp.arange(q.shape[1])
    return [nn.softmax(xp.where(places <= places[:, None], q @ k.mT / 8, -np.inf)) @ v]


def measure(device, tokens: int, precision: str) -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, 12, tokens, 64), np.float32)
    arrays = [xp.asarray(value, device=device) for value in (q, k, v)]
    traced, reports = Staged(attention, device, precision=precision), []
    with running_with(lambda plan, call: (plan.run(call), reports.append(plan.report()))[0]):
        result = np.asarray(traced(arrays)[0])
    weights = np.exp(q[:, -1:] @ k.mT / 8)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    require_close("attention", result[:, -1:], expected, 1e-4 if precision == "native" else 1e-2)
    total = 4 * q.nbytes + reports[0].arena_bytes + reports[0].constant_bytes
    seconds = alternating({"ours": (lambda: traced(arrays), device.synchronize)}, rounds=3)["ours"]
    print(f"{precision:8} {tokens:6} {total / 2**20:8.1f} {total / tokens:14.0f} {seconds * 1e3:8.3f}")


def main() -> None:
    device = anycl.get_device()
    print(f"Device: {device.name}. Memory counts the operands, the result, intermediates and constants.")
    print("type     tokens      MiB  bytes a token       ms")
    for precision in ("native", "float16"):
        for tokens in (1024, 2048, 4096, 8192):
            measure(device, tokens, precision)


if __name__ == "__main__":
    main()
