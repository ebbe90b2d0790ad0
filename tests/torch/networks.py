"""Other people's networks, unchanged, against the same code on the host.

python -m tests.torch.networks [--only resnet50,bert] [--ways eager,compiled,host] [--small] [--generate]

"eager" moves the module to the device, "compiled" compiles it there, and "host" compiles it where it is.
Errors are relative, over all the outputs and over all the gradients of a training step without dropout.
The float32 ResNets, MobileNetV3 and the ViT need torchvision. "resnet50" runs only if named: with random
weights its float32 gradients are 2% from the float64 ones on the host too, as --control shows.
"""

import argparse
import copy
import sys

import torch
from torch import nn

import anycl.torch

WAYS = ("eager", "compiled", "host")
TOLERANCE = 1e-3


class UNet(nn.Module):
    def __init__(self, width):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()
            )

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width), block(2 * width, 4 * width)])
        self.widen = nn.ModuleList(
            [nn.ConvTranspose2d(4 * width, 4 * width, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
        )
        self.up = nn.ModuleList([block(6 * width, 2 * width), block(3 * width, width)])
        self.last = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        skipped = []
        for layer in self.down:
            skipped.append(x := layer(nn.functional.max_pool2d(x, 2) if skipped else x))
        for widen, layer, earlier in zip(self.widen, self.up, skipped[-2::-1], strict=True):
            x = layer(torch.cat([widen(x), earlier], 1))
        return self.last(x)


class Tagger(nn.Module):
    def __init__(self, width, layer=nn.LSTM):
        super().__init__()
        self.embedding, self.last = nn.Embedding(100, width), nn.Linear(2 * width, 10)
        self.recurrent = layer(width, width, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.last(self.recurrent(self.embedding(tokens))[0])


def _vision(name, side, **options):
    import torchvision

    module = torchvision.models.get_model(name, **options)
    if name.startswith("vit"):  # whose head starts as zeros, which would hide every gradient
        nn.init.normal_(module.heads.head.weight, std=0.02)
    return module, {"x": torch.randn(4, 3, side, side)}


def _text(name, small):
    import transformers

    sizes = (
        {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "vocab_size": 500}
        if small
        else {}
    )
    config = transformers.AutoConfig.for_model(name, attn_pdrop=0, attention_probs_dropout_prob=0, **sizes)
    kind = transformers.AutoModelForMaskedLM if name == "bert" else transformers.AutoModelForCausalLM
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    return kind.from_config(config), {"input_ids": torch.randint(500, (2, 24)), "attention_mask": mask}


def _exact_resnet(small):
    import transformers

    module, side = (
        transformers.ResNetForImageClassification(transformers.ResNetConfig()),
        64 if small else 224,
    )
    return module.double(), {"pixel_values": torch.randn(4, 3, side, side, dtype=torch.float64)}


NETWORKS = {
    "resnet50_float64": _exact_resnet,
    "resnet50": lambda small: _vision("resnet50", 64 if small else 224),
    "resnet50_zero_init": lambda small: _vision("resnet50", 64 if small else 224, zero_init_residual=True),
    "mobilenet_v3": lambda small: _vision("mobilenet_v3_large", 64 if small else 224),
    "vit": lambda small: _vision("vit_b_16", side := 32 if small else 224, image_size=side),
    "unet": lambda small: (UNet(8 if small else 32), {"x": torch.randn(2, 3, *[16 if small else 96] * 2)}),
    "lstm": lambda small: (
        Tagger(16 if small else 256),
        {"tokens": torch.randint(100, (3, 5 if small else 20))},
    ),
    "bert": lambda small: _text("bert", small),
    "gpt2": lambda small: _text("gpt2", small),
}


def step(module, inputs, way=None):
    """The outputs, the gradients, and the outputs for inference afterwards."""
    device = "anycl" if way in ("eager", "compiled") else "cpu"
    module, inputs = copy.deepcopy(module).to(device), {name: x.to(device) for name, x in inputs.items()}
    for layer in module.train().modules():
        if isinstance(layer, nn.Dropout):
            layer.p = 0.0
    torch.compiler.reset()
    function = torch.compile(module, backend="anycl") if way in ("compiled", "host") else module

    def forward():
        result = function(**inputs)
        return getattr(result, "logits", result)

    outputs = forward()
    (outputs - 1).square().mean().backward()
    module.eval()
    with torch.no_grad():
        return [outputs], [x.grad for x in module.parameters()], [forward()]


def relative_error(found, expected):
    pairs = [(a.detach().cpu(), b.detach()) for a, b in zip(found, expected, strict=True) if b is not None]
    differences, sizes = (
        [x.double().norm() for x in side] for side in ([a - b for a, b in pairs], [b for _, b in pairs])
    )
    return float(torch.stack(differences).norm() / torch.stack(sizes).norm())


def errors(module, inputs, way, expected):
    return list(map(relative_error, step(module, inputs, way), expected))


def generates_the_same():
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, texts = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
    for device in ("cpu", "anycl"):
        prompt = tokenizer("The three largest planets are", return_tensors="pt").to(device)
        texts.append(
            tokenizer.decode(model.to(device).generate(**prompt, max_new_tokens=24, do_sample=False)[0])
        )
        print(f"{device}: {texts[-1]!r}", flush=True)
    return texts[0] == texts[1]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default=",".join(name for name in NETWORKS if name != "resnet50"))
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--small", action="store_true", help="small inputs, and narrow text models")
    parser.add_argument(
        "--generate", action="store_true", help="SmolLM2's greedy text too, which downloads it"
    )
    parser.add_argument("--control", action="store_true", help="also how far the host is from float64")
    options, worst = parser.parse_args(), []
    print(f"{anycl.get_device().name}; PyTorch {torch.__version__}")
    for name in filter(None, options.only.split(",")):
        torch.manual_seed(0)
        module, inputs = NETWORKS[name](options.small)
        expected = step(module, inputs)
        if options.control:
            wide = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
            own = map(relative_error, expected, step(copy.deepcopy(module).double(), wide))
            print(f"{name}, the host against float64:", *[f"{error:.1e}" for error in own])
        for way in options.ways.split(","):
            worst += (found := errors(module, inputs, way, expected))
            print(
                "{}, {}: outputs {:.1e}, gradients {:.1e}, inference {:.1e}".format(name, way, *found),
                flush=True,
            )
    is_right = all(error <= TOLERANCE for error in worst) and anycl.get_device().stats().host_steps == 0
    sys.exit(not ((not options.generate or generates_the_same()) and is_right))


if __name__ == "__main__":
    main()
