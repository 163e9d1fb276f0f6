"""Seeded random layers of each kind, which cpu_shapes.py and gpu_shapes.py time."""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

ELEMENTS = 1 << 20, 1 << 22, 1 << 23
CHANNELS = 12, 21, 24, 32, 40, 58, 64, 72, 96, 116, 128, 150, 192, 256, 336, 384, 512, 728, 1024
SIDES = 7, 10, 14, 19, 28, 33, 40, 56, 65, 80, 112, 128
TOKENS = 49, 64, 144, 197, 257, 300, 577, 1025, 1370


@dataclass
class Case:
    name: str
    shape: tuple[int, ...]
    function: Callable[[torch.Tensor], torch.Tensor]
    is_image: bool = True  # If so, it is stored with its channels last.


class Branch(nn.Module):
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.function, self.is_image = case.function, case.is_image

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.is_image:
            return self.function(x)
        inner = range(2, x.ndim)
        return self.function(x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))).permute(0, *inner, 1)


class Attention(nn.Module):
    def __init__(self, bias: torch.Tensor | None) -> None:
        super().__init__()
        self.bias = None if bias is None else nn.Parameter(bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = x.permute(2, 0, 3, 1, 4).unbind(0)
        return functional.scaled_dot_product_attention(q, k, v, self.bias).transpose(1, 2)


def batched(draw: random.Random, *shape: int) -> tuple[int, ...]:
    return max(draw.choice(ELEMENTS) // int(np.prod(shape)), 1), *shape


def on_image(draw: random.Random, layer: Callable[[int], nn.Module], multiple: int = 1) -> Case:
    side, channels = draw.choice(SIDES), -(-draw.choice(CHANNELS) // multiple) * multiple
    module = layer(channels)
    return Case(str(module), batched(draw, side, side, channels), module)


def convolution(draw: random.Random) -> Case:
    size = draw.choice([(1, 1), (3, 3), (3, 3), (5, 5), (7, 7), (1, 7), (3, 1)])
    stride, dilation = draw.choice([(1, 1), (1, 1), (2, 1), (1, 2), (1, 6)])
    padding = size[0] // 2 * dilation, size[1] // 2 * dilation
    return on_image(draw, lambda c: nn.Conv2d(c, draw.choice(CHANNELS), size, stride, padding, dilation))


def grouped(draw: random.Random) -> Case:
    groups, size, factor = draw.choice([2, 4, 8, 32]), draw.choice([1, 3, 3]), draw.choice([1, 1, 2])
    return on_image(draw, lambda c: nn.Conv2d(c, factor * c, size, 1, size // 2, groups=groups), 2 * groups)


def depthwise(draw: random.Random) -> Case:
    size = draw.choice([(3, 3), (5, 5), (7, 7), (9, 9), (13, 13), (31, 31), (1, 11), (21, 1)])
    stride, dilation, factor = draw.choice([(1, 1, 1), (1, 1, 1), (2, 1, 1), (1, 3, 1), (2, 1, 2)])
    padding = size[0] // 2 * dilation, size[1] // 2 * dilation
    return on_image(draw, lambda c: nn.Conv2d(c, factor * c, size, stride, padding, dilation, groups=c))


def transposed(draw: random.Random) -> Case:
    window = draw.choice([(2, 2, 0, 0), (4, 2, 1, 0), (3, 2, 1, 1), (4, 4, 0, 0)])
    return on_image(draw, lambda c: nn.ConvTranspose2d(c, c // 2, *window))


def volume(draw: random.Random) -> Case:
    channels, side = draw.choice([16, 32, 45, 64, 144, 256]), draw.choice([7, 14, 28, 56])
    size = draw.choice([(3, 3, 3), (3, 1, 1), (1, 3, 3)])
    padding = size[0] // 2, size[1] // 2, size[2] // 2
    layers = nn.Conv3d(channels, draw.choice([32, 64, 128]), size, 1, padding), nn.MaxPool3d(size, 1, padding)
    module = draw.choices(layers, [3, 1])[0]
    return Case(str(module), batched(draw, 8, side, side, channels), module)


def linear(draw: random.Random) -> Case:
    rows = draw.choice(TOKENS) * draw.choice([1, 1, 4, 16])
    module = nn.Linear(*draw.sample([196, 384, 640, 768, 1000, 1365, 2048, 3072, 4096], 2))
    return Case(str(module), (1, rows, module.in_features), module, False)


def attention(draw: random.Random) -> Case:
    tokens, heads = draw.choice(TOKENS), draw.choice([1, 3, 6, 12, 16])
    size = draw.choice([16, 24, 32, 36, 48, 64, 72, 80, 96, 128, 160, 256])
    bias = torch.randn(1, heads, tokens, tokens) if tokens <= 577 and draw.random() < 0.4 else None
    name = "attention" if bias is None else "attention with a bias"
    return Case(name, batched(draw, tokens, 3, heads, size), Attention(bias), False)


def pool(draw: random.Random) -> Case:
    size, stride = draw.choice([(2, 2), (3, 2), (3, 1), (5, 1), (13, 1)])
    padding = (size - 1) // 2
    layers = nn.MaxPool2d(size, stride, padding), nn.AvgPool2d(size, stride, padding), nn.AdaptiveAvgPool2d(1)
    return on_image(draw, lambda _: draw.choices(layers, [3, 3, 1])[0])


def resampling(draw: random.Random) -> Case:
    layers = [
        *(nn.Upsample(None, draw.choice([2, 4]), mode) for mode in ("nearest", "bilinear", "bicubic")),
        nn.PixelShuffle(2),
        nn.ReflectionPad2d(1),
        nn.ZeroPad2d((0, 1, 0, 1)),
    ]
    layer = draw.choice(layers)
    return on_image(draw, lambda _: layer, 4 if isinstance(layer, nn.PixelShuffle) else 1)


def reduction(draw: random.Random) -> Case:
    name, axis = draw.choice(["mean", "amax", "softmax"]), draw.randrange(1, 4)
    options = {} if name == "softmax" else {"keepdim": True}
    shape = batched(draw, draw.choice(SIDES), draw.choice(SIDES), draw.choice(CHANNELS))
    return Case(
        f"{name} along {axis}", shape, functools.partial(getattr(torch, name), dim=axis, **options), False
    )


def norm(draw: random.Random) -> Case:
    if draw.random() < 0.4:
        module = nn.LayerNorm(channels := draw.choice(CHANNELS))
        return Case(str(module), batched(draw, draw.choice(TOKENS), channels), module, False)
    groups = draw.choice([1, 8, 32, 0])
    return on_image(draw, lambda c: nn.GroupNorm(groups or c, c), groups or 1)


def activation(draw: random.Random) -> Case:
    functions: list[Callable[[torch.Tensor], torch.Tensor]] = [
        *(functional.mish, functional.elu, functional.selu, functional.celu, functional.softplus),
        *(functional.softsign, functional.gelu, functional.logsigmoid, torch.sin, torch.cos, torch.atan),
        *(
            torch.floor,
            torch.ceil,
            torch.sign,
            torch.tanh,
            torch.exp,
            torch.erf,
            logarithm,
            power,
            signed_root,
        ),
    ]
    function = draw.choice(functions)
    return Case(function.__name__, batched(draw, draw.choice(TOKENS), draw.choice(CHANNELS)), function, False)


def logarithm(x: torch.Tensor) -> torch.Tensor:
    return (x.abs() + 1).log()


def power(x: torch.Tensor) -> torch.Tensor:
    return x.abs() ** 2.2


def signed_root(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x > 0, x.abs().sqrt(), x)


def narrow_axis(draw: random.Random) -> Case:
    """Beside an axis of a few heads, classes or coordinates."""
    few, axis = draw.choice([2, 3, 4, 6, 8]), draw.choice([2, 3])
    name = draw.choice(["mean", "amax", "softmax", "log_softmax", "cumsum"])
    options = {"keepdim": True} if name in ("mean", "amax") else {}
    shape = batched(draw, draw.choice(SIDES), draw.choice(TOKENS), few)
    return Case(
        f"{name} along {axis}", shape, functools.partial(getattr(torch, name), dim=axis, **options), False
    )


def rearranging(draw: random.Random) -> Case:
    shape = batched(draw, draw.choice(SIDES) * 2, draw.choice(SIDES) * 2, draw.choice([3, 4, *CHANNELS[:8]]))
    order = [0, *draw.sample(range(1, 4), 3)]
    moves: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        f"permute {order}": lambda x: x.permute(order),
        "flip": lambda x: x.flip(2),
        "flip the last axis": lambda x: x.flip(3),
        "roll": lambda x: x.roll((3, 3), (1, 2)),
        "repeat": lambda x: x.repeat(1, 1, 2, 1),
        "space to depth": lambda x: torch.cat([x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)], 3),
        "select": lambda x: x[..., [2, 0, 1]],
    }
    name = draw.choice(list(moves))
    return Case(name, shape, moves[name], False)


KINDS = {
    kind.__name__: kind
    for kind in (
        convolution,
        grouped,
        depthwise,
        transposed,
        volume,
        linear,
        attention,
        pool,
        resampling,
        reduction,
        norm,
        activation,
        narrow_axis,
        rearranging,
    )
}
