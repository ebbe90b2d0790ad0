"""The same PyTorch code on anycl's device and on PyTorch's own: CUDA beside a GPU, and otherwise the host.

python benchmarks/pytorch.py training [--models resnet50,bert] [--precisions float32,float16] [--ways eager]
python benchmarks/pytorch.py inference [--models resnet50,bert] [--precisions native,float16]

A step is the forward pass, the backward pass and the default form of the optimiser: SGD with momentum for the
ResNet, AdamW for BERT. Neither side uses TF32, and float16 means autocast with a GradScaler. The peer is
timed first, since registering a device takes CUDA's place in a process. Compiled inference is compared with
the same module exported to ONNX.
"""

import argparse
import copy
import cProfile
import importlib
import itertools
import pstats
import time
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from timing import alternating, nothing, require_close
from trained_networks import bert, pytorch_step, resnet

import anycl
import anycl.array as xp
from anycl.execution.device_plan import DevicePlan

NETWORKS = {"resnet50": lambda batch: resnet(50, batch), "bert": bert}


def training_step(network, name, precision, where, *, compiled=False):
    module = copy.deepcopy(network.module).to(where).train()
    inputs, labels = (torch.from_numpy(x).to(where) for x in (network.inputs, network.labels))
    parameters, mixed = module.parameters(), precision == "float16"
    optimizer = (
        torch.optim.AdamW(parameters, 2e-5) if name == "bert" else torch.optim.SGD(parameters, 1e-3, 0.9)
    )
    forward = torch.compile(module, backend="anycl") if compiled else module
    scaler = torch.amp.GradScaler(where, init_scale=256, enabled=mixed)
    return pytorch_step(forward, inputs, labels, optimizer, scaler)


def print_profile(step) -> None:
    """Where the device's time goes, and then the host's."""
    kinds, families, run = defaultdict(list), defaultdict(list), DevicePlan.run

    def timed(plan, inputs):
        results, seconds = plan.profile(inputs)
        for each, spent in zip(plan.report().steps, seconds, strict=True):
            kinds[f"{each.name} {each.description}"].append(spent)
            families[each.name].append(spent)
        return results

    DevicePlan.run = timed
    step()
    DevicePlan.run = run
    for table in (families, kinds):
        for kind, times in sorted(table.items(), key=lambda item: -sum(item[1]))[:30]:
            print(f"  {sum(times) * 1e3:8.3f} ms {len(times):4} x {kind[:150]}")
    with cProfile.Profile() as profile:
        step()
    pstats.Stats(profile).strip_dirs().sort_stats("cumulative").print_stats(40)


def compare_training(networks, options) -> None:
    device, peers = anycl.get_device(), {}
    where, wait = ("cuda", torch.cuda.synchronize) if device.kind == "gpu" else ("cpu", nothing)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    cases = list(itertools.product(networks, (options.precisions or "float32").split(",")))
    for name, precision in cases:
        contender = training_step(networks[name], name, precision, where), wait
        peers[name, precision] = alternating({where: contender}, rounds=3, seconds=0.15)[where]
    importlib.import_module("anycl.torch")
    for (name, precision), way in itertools.product(cases, options.ways.split(",")):
        step, start = (
            training_step(networks[name], name, precision, "anycl", compiled=way == "compiled"),
            time.time(),
        )
        losses = [float(step()) for _ in range(4)]
        warming, peer = time.time() - start, peers[name, precision]
        own = alternating({way: (step, device.synchronize)}, rounds=3, seconds=0.2)[way]
        print(
            f"{name}, {precision}, {way}: {own * 1e3:.1f} ms; eager on {where} {peer * 1e3:.1f} ms; ratio "
            f"{peer / own:.2f}. The first four steps took {warming:.0f} s, with losses {np.round(losses, 3)}"
        )
        if options.profile:
            print_profile(step)
    assert device.stats().host_steps == 0


class Logits(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x).logits


@torch.no_grad()
def compare_inference(name, network, options) -> None:
    module, inputs = Logits(network.module).eval(), torch.from_numpy(network.inputs)
    program = torch.onnx.export(module, (inputs,), dynamo=True, verbose=False)
    importlib.import_module("anycl.torch")
    module, array, tensor = module.to("anycl"), xp.asarray(network.inputs), inputs.to("anycl")
    for precision in (options.precisions or "native").split(","):
        model = anycl.load(program, precision=precision)
        compiled = torch.compile(module, backend="anycl", options={"precision": precision})
        (expected,) = model.run(array).values()
        require_close(name, compiled(tensor).cpu(), expected, 1e-3 if precision == "native" else 3e-2)
        runs = {"ONNX": partial(model.run_on_device, array), "compiled": partial(compiled, tensor)}
        times = alternating({way: (run, model.device.synchronize) for way, run in runs.items()}, seconds=0.06)
        print(
            f"{name}, {precision}: compiled {times['compiled'] * 1e3:.2f} ms; "
            f"ONNX {times['ONNX'] * 1e3:.2f} ms; ratio {times['ONNX'] / times['compiled']:.2f}"
        )
        for run in runs.values() if options.profile else ():
            print_profile(run)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["training", "inference"])
    parser.add_argument("--models", default=",".join(NETWORKS))
    parser.add_argument("--precisions")
    parser.add_argument("--ways", default="compiled,eager")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--profile", action="store_true", help="list what takes longest")
    options = parser.parse_args()
    print(f"{anycl.get_device().name}; PyTorch {torch.__version__}")
    torch.manual_seed(0)
    networks = {name: NETWORKS[name](options.batch) for name in options.models.split(",")}
    if options.what == "training":
        compare_training(networks, options)
    for name in networks if options.what == "inference" else ():
        compare_inference(name, networks[name], options)


if __name__ == "__main__":
    main()
