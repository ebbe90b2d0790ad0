"""Training against PyTorch: gradients, optimisers' steps, and the time and memory of a whole step.

python benchmarks/training.py agreement
python benchmarks/training.py speed [--models resnet50,bert] [--precisions native,float16] [--batch 32]
                                    [--compile] [--profile]

A step is the forward pass, the backward pass and the update: SGD with momentum for a ResNet, AdamW for BERT.
PyTorch runs on the same kind of device, with its quicker layout for images and its fused optimisers. In
float32 it may not use TF32; in float16 it has autocast and a GradScaler.
"""

import argparse
import copy
import gc
import time
from collections import defaultdict

import numpy as np
import torch
from timing import alternating, nothing
from trained_networks import bert, decoder, pytorch_step, resnet

import anycl
import anycl.array as xp
from anycl import optimizers
from anycl.execution.cache import running_with

SMALL_BERT = {"vocab_size": 500, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def on_device(network):
    """The weights, the statistics, the inputs and the labels."""
    weights = {name: xp.asarray(x.detach().numpy()) for name, x in network.module.named_parameters()}
    statistics = {
        name: xp.asarray(x.numpy()) for name, x in network.module.named_buffers() if "running" in name
    }
    return weights, statistics, xp.asarray(network.inputs), xp.asarray(network.labels)


def differentiated(network):
    return anycl.value_and_grad(
        lambda weights, statistics, *batch: network.loss(weights | statistics, *batch)
    )


def relative_error(found, expected) -> float:
    found, expected = (
        np.concatenate([np.asarray(x, np.float64).ravel() for x in xs]) for xs in (found, expected)
    )
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def peer_gradients(network, dtype):
    """For float16, under autocast with a scaled loss."""
    mixed = dtype == torch.float16
    where = "cuda" if mixed and torch.cuda.is_available() else "cpu"
    dtype, scale = (torch.float32, 256) if mixed else (dtype, 1)
    module = copy.deepcopy(network.module).to(where, dtype).train()
    inputs, labels = (torch.from_numpy(x).to(where) for x in (network.inputs, network.labels))
    with torch.autocast(where, torch.float16, enabled=mixed):
        loss = module(inputs.to(dtype) if inputs.is_floating_point() else inputs, labels=labels).loss
    (loss * scale).backward()
    return [x.grad.cpu() / scale for x in module.parameters()]


def compare_gradients(name, network, precision="native") -> None:
    gradients = anycl.jit(differentiated(network), precision=precision)(*on_device(network))[1].values()
    dtype = torch.float16 if precision == "float16" else torch.float32
    alike, double = (peer_gradients(network, each) for each in (dtype, torch.float64))
    print(
        f"{name}, {precision}: gradients are {relative_error(gradients, alike):.1e} from PyTorch's, and "
        f"{relative_error(gradients, double):.1e} from its float64 ones, from which its own are "
        f"{relative_error(alike, double):.1e}"
    )


def compare_optimizers() -> None:
    pairs = [
        ("SGD", "SGD", {"momentum": 0.9, "weight_decay": 0.01}),
        ("SGD", "SGD", {"momentum": 0.9, "nesterov": True}),
        ("AdaGrad", "Adagrad", {}),
        ("AdaDelta", "Adadelta", {}),
        ("RMSProp", "RMSprop", {}),
        ("Adam", "Adam", {"weight_decay": 0.01}),
        ("AdamW", "AdamW", {}),
    ]
    start, *gradients = np.random.default_rng(0).standard_normal((51, 1000), np.float32)
    for name, peer_name, options in pairs:
        ours, theirs = xp.asarray(start), torch.tensor(start)
        optimizer = getattr(optimizers, name)(0.05, **options)
        peer = getattr(torch.optim, peer_name)([theirs], 0.05, **options)
        for gradient in gradients:
            optimizer.update(ours, xp.asarray(gradient))
            theirs.grad = torch.tensor(gradient)
            peer.step()
        print(f"{name} {options}: 50 steps end {relative_error([ours], [theirs]):.1e} from PyTorch's")


def peer_step(network, name, precision, where, *, layout=torch.channels_last, compiled=False):
    module = copy.deepcopy(network.module).to(where).train()
    inputs, labels = (torch.from_numpy(x).to(where) for x in (network.inputs, network.labels))
    if name == "bert":
        optimizer = torch.optim.AdamW(module.parameters(), 2e-5, fused=True)
    else:
        module, inputs = module.to(memory_format=layout), inputs.to(memory_format=layout)
        optimizer = torch.optim.SGD(module.parameters(), 1e-3, momentum=0.9, fused=True)
    forward, mixed = torch.compile(module) if compiled else module, precision == "float16"
    scaler = torch.amp.GradScaler(where, enabled=mixed)
    return pytorch_step(forward, inputs, labels, optimizer, scaler)


def own_step(network, name, precision):
    optimizer = optimizers.AdamW(2e-5) if name == "bert" else optimizers.SGD(1e-3, momentum=0.9)
    arguments, gradient = on_device(network), differentiated(network)

    def step(weights, *others):
        loss, gradients = gradient(weights, *others)
        optimizer.update(weights, gradients)
        return loss

    jitted = anycl.jit(step, precision=precision)
    return lambda: jitted(*arguments)


def inspected(step, *, profile: bool) -> int:
    """Runs a step, and gives the bytes of its intermediates."""
    reports = []

    def runner(plan, inputs):
        results, seconds = plan.profile(inputs) if profile else (plan.run(inputs), [])
        reports.append((plan.report(), seconds))
        return results

    with running_with(runner):
        step()
    (report, seconds), kinds, families = reports[-1], defaultdict(list), defaultdict(list)
    for each, spent in zip(report.steps, seconds, strict=False):
        kinds[f"{each.name} {each.description}"].append(spent)
        families[each.name].append(spent)
    for table in (families, kinds):
        for kind, times in sorted(table.items(), key=lambda item: -sum(item[1]))[:70]:
            print(f"  {sum(times) * 1e3:8.3f} ms {len(times):4} x {kind[:150]}")
    return report.arena_bytes


def busy_seconds(step) -> float:
    """How long PyTorch's kernels take in a step, without the gaps that a slow host leaves between them."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def compare_speed(name, network, precision, options) -> None:
    device = anycl.get_device()
    where = "cuda" if device.kind == "gpu" else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    wait = torch.cuda.synchronize if where == "cuda" else nothing
    gc.collect()
    before, ours = device.stats().bytes_in_use, own_step(network, name, precision)
    start = time.perf_counter()
    losses = [float(ours()) for _ in range(4)]
    print(f"{name}, {precision}: the first four steps take {time.perf_counter() - start:.0f} s")
    print(f"  their losses are {np.round(losses, 3)}")
    memory = device.stats().bytes_in_use - before + inspected(ours, profile=options.profile)
    contenders = {"anycl": (ours, device.synchronize)}
    peers = {"eager": {}} | (
        {} if name == "bert" else {"eager, channels first": {"layout": torch.contiguous_format}}
    )
    for label, settings in (peers | ({"compiled": {"compiled": True}} if options.compile else {})).items():
        before = torch.cuda.memory_allocated()
        step = peer_step(network, name, precision, where, **settings)
        step()
        if where == "cuda":
            torch.cuda.reset_peak_memory_stats()  # the first step tries algorithms that need much more
            step()
            peak, busy = torch.cuda.max_memory_allocated() - before, busy_seconds(step)
            print(f"  {label}: {peak / 2**20:.0f} MiB; its kernels alone take {busy * 1e3:.1f} ms")
        contenders[label] = step, wait
    times = alternating(contenders, rounds=5 if where == "cuda" else 3, seconds=0.1, pause=0.02)
    own = times.pop("anycl")
    ratios = "; ".join(
        f"{label} {spent * 1e3:.1f} ms, ratio {spent / own:.2f}" for label, spent in times.items()
    )
    print(f"{name}, {precision}: {own * 1e3:.1f} ms, {memory / 2**20:.0f} MiB; {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["agreement", "speed"])
    parser.add_argument("--models")
    parser.add_argument("--precisions", default="native")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--profile", action="store_true", help="list the kernels that take longest")
    options = parser.parse_args()
    print(f"{anycl.get_device().name}; PyTorch {torch.__version__}")
    makers = {
        "resnet18": lambda: resnet(18, options.batch),
        "resnet50": lambda: resnet(50, options.batch),
        "bert": lambda: bert(options.batch),
    }
    if options.what == "agreement":
        makers = {
            "resnet18": lambda: resnet(18, 4, 64),
            "bert": lambda: bert(4, 32, dropout=0, intermediate_size=256, **SMALL_BERT),
            "decoder": lambda: decoder(4),
        }
        compare_optimizers()
    for name in options.models.split(",") if options.models else makers:
        torch.manual_seed(0)
        network = makers[name]()
        for precision in options.precisions.split(","):
            if options.what == "agreement":
                compare_gradients(name, network, precision)
            else:
                compare_speed(name, network, precision, options)


if __name__ == "__main__":
    main()
