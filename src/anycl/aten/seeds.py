"""Where random operators get their keys. Each call draws one on the host, and the device does the rest."""

from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import torch

import anycl.array as xp
from anycl.array.context import chosen_device
from anycl.array.core import Array
from anycl.array.supplies import supplied, uploaded
from anycl.aten.memory import target_at
from anycl.graph.dtypes import INT64
from anycl.runtime import Device

current_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)
_generators: dict[Device, torch.Generator] = {}


def generator_of(device: Device) -> torch.Generator:
    if device not in _generators:
        _generators[device] = torch.Generator().manual_seed(torch.initial_seed())
    return _generators[device]


def seed_all(seed: int) -> None:
    for device in [target_at(0).device, *_generators]:
        generator_of(device).manual_seed(seed)


@dataclass(eq=False)
class _Draw:
    device: Device

    def __call__(self) -> Array:
        generator = current_generator.get() or generator_of(self.device)
        seed = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
        return uploaded(np.array(seed.item(), INT64), self.device)


def new_seed() -> Array:
    """An int64 that is drawn again for each run."""
    draw = _Draw(chosen_device())
    return supplied(draw, draw, (), INT64, draw.device)


def key_of(seed: Array) -> Array:
    return xp.astype(seed >> (xp.arange(2) * 32), np.uint32)
