"""Single layers' backward passes, against their own forward passes and against PyTorch's.

python benchmarks/backward.py [--layers conv,attention] [--precision float16] [--batch 32] [--profile]
"""

import argparse
from functools import partial

import numpy as np
import torch
from timing import alternating, nothing, require_close
from torch.nn import functional
from training import inspected

import anycl
import anycl.array as xp
from anycl import nn

SHRINK = 1024  # the loss, so that PyTorch's float16 gradients do not overflow


def layers(batch: int) -> dict[str, tuple]:
    """Each layer's function, PyTorch's, and the shapes of its arguments. A pair is integers below a limit."""

    def conv(channels, side, size, names=("conv", "conv2d"), **options):
        weight = channels, channels // options.get("groups", 1), size, size
        own, peer = getattr(nn, names[0]), getattr(functional, names[1])
        return partial(own, **options), partial(peer, **options), (batch, channels, side, side), weight

    def attention(count, tokens, causal):
        peer = partial(functional.scaled_dot_product_attention, is_causal=causal)
        return partial(nn.attention, causal=causal), peer, *[(count, 12, tokens, 64)] * 3

    images, rows, window = (batch, 64, 112, 112), batch * 128, {"stride": 2, "padding": 1}
    return {
        "conv": conv(128, 28, 3, padding=1),
        "strided conv": conv(128, 56, 3, **window),
        "grouped conv": conv(256, 28, 3, padding=1, groups=32),
        "depthwise conv": conv(144, 56, 3, padding=1, groups=144),
        "transposed conv": conv(128, 28, 4, ("conv_transpose", "conv_transpose2d"), **window),
        "max pool": (
            partial(nn.max_pool, window=3, **window), partial(functional.max_pool2d, kernel_size=3, **window),
            images,
        ),
        "batch norm": (
            lambda x, *affine: nn.batch_norm(x, None, None, *affine, training=True),
            lambda x, *affine: functional.batch_norm(x, None, None, *affine, training=True),
            images, (64,), (64,),
        ),
        "layer norm": (
            nn.layer_norm, lambda x, *affine: functional.layer_norm(x, (768,), *affine),
            (8 * rows, 768), (768,), (768,),
        ),
        "embedding": (nn.embedding, functional.embedding, ((rows,), 30_000), (30_000, 768)),
        "cross-entropy": (nn.cross_entropy, functional.cross_entropy, (rows, 30_000), ((rows,), 30_000)),
        "attention": attention(batch, 128, False),
        "causal attention": attention(max(batch // 8, 1), 2048, True),
    }  # fmt: skip


def compare(name: str, layer: tuple, options: argparse.Namespace) -> None:
    (own, peer, *shapes), device, generator = layer, anycl.get_device(), np.random.default_rng(0)
    where, mixed = "cuda" if device.kind == "gpu" else "cpu", options.precision == "float16"
    values = [
        generator.integers(shape[1], size=shape[0])
        if isinstance(shape[0], tuple)
        else generator.standard_normal(shape, np.float32)
        for shape in shapes
    ]
    learnt = [place for place, value in enumerate(values) if value.dtype == np.float32]
    # Between layers both sides keep images channels-last.
    is_image = [
        value.ndim == 4 and "attention" not in name and not place for place, value in enumerate(values)
    ]
    arrays = [
        xp.asarray(np.moveaxis(x, 1, -1).copy() if image else x)
        for x, image in zip(values, is_image, strict=True)
    ]
    tensors = [torch.from_numpy(x).to(where) for x in values]
    if is_image[0]:
        tensors[0] = tensors[0].contiguous(memory_format=torch.channels_last)
    wanted = [tensors[place].requires_grad_() for place in learnt]

    def forward(first, *others):
        return (
            xp.moveaxis(own(xp.moveaxis(first, -1, 1), *others), 1, -1)
            if is_image[0]
            else own(first, *others)
        )

    def loss(*arguments):
        return xp.sum(xp.square(forward(*arguments))) / SHRINK

    def peer_both():
        with torch.autocast(where, torch.float16, enabled=mixed):
            result = peer(*tensors)
        return torch.autograd.grad(result, wanted, 2 / SHRINK * result.detach())

    forwards, both = (
        partial(anycl.jit(function, precision=options.precision), *arrays)
        for function in (forward, anycl.grad(loss, argnums=learnt))
    )
    found, expected = both()[-1], peer_both()[-1].cpu()
    found = xp.moveaxis(found, -1, 1) if is_image[learnt[-1]] else found
    require_close(name, found, expected, 2e-2 if mixed else 1e-3)
    arena = inspected(both, profile=options.profile)
    wait = torch.cuda.synchronize if where == "cuda" else nothing
    times = alternating(
        {
            "forward": (forwards, device.synchronize),
            "both": (both, device.synchronize),
            "peer": (peer_both, wait),
        },
        rounds=3,
    )
    alone, ours, theirs = (seconds * 1e3 for seconds in times.values())
    print(
        f"{name}: forward {alone:.2f} ms; with backward {ours:.2f} ms and {arena / 2**20:.0f} MiB; "
        f"PyTorch {theirs:.2f} ms, ratio {theirs / ours:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers")
    parser.add_argument("--precision", default="native")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--profile", action="store_true", help="list the kernels that take longest")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{anycl.get_device().name}; PyTorch {torch.__version__}")
    for name, layer in layers(options.batch).items():
        if not options.layers or name in options.layers.split(","):
            compare(name, layer, options)


if __name__ == "__main__":
    main()
