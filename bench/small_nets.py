"""Common kinds of network that no model library of the benchmarks has."""

import itertools
from typing import Any

import torch
from torch import nn


class UNet(nn.Module):
    """With instance normalisation, as medical segmentation uses it, for pictures or for volumes."""

    def __init__(self, axes: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        conv, up, norm = (getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "ConvTranspose", "InstanceNorm"))

        def block(channels: int, width: int, stride: int) -> nn.Module:
            layers = []
            for first, step in (channels, stride), (width, 1):
                layers += [conv(first, width, 3, step, 1), norm(width, affine=True), nn.LeakyReLU()]
            return nn.Sequential(*layers)

        pairs = list(itertools.pairwise(widths))
        self.down = nn.ModuleList([block(1, widths[0], 1), *(block(a, b, 2) for a, b in pairs)])
        self.up = nn.ModuleList(up(b, a, 2, 2) for a, b in reversed(pairs))
        self.merge = nn.ModuleList(block(2 * a, a, 1) for a, _ in reversed(pairs))
        self.head = conv(widths[0], 4, 1)

    def forward(self, x: torch.Tensor) -> Any:
        skips = []
        for block in self.down:
            skips.append(x := block(x))
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([up(x), skip], 1))
        return self.head(x)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> Any:
        return x + super().forward(x)


def style_transfer() -> nn.Module:
    """Reflected borders, instance normalisation and 9 x 9 filters."""

    def layer(channels: int, width: int, size: int, stride: int = 1) -> list[nn.Module]:
        conv = nn.Conv2d(channels, width, size, stride, size // 2, padding_mode="reflect")
        return [conv, nn.InstanceNorm2d(width, affine=True), nn.ReLU()]

    layers = [*layer(3, 32, 9), *layer(32, 64, 3, 2), *layer(64, 128, 3, 2)]
    layers += [Residual(*layer(128, 128, 3), *layer(128, 128, 3)[:2]) for _ in range(5)]
    for width in 64, 32:
        layers += [nn.Upsample(scale_factor=2), *layer(2 * width, width, 3)]
    return nn.Sequential(*layers, layer(32, 3, 9)[0])


def super_resolution() -> nn.Module:
    """Residual blocks at the input's size, and then two pixel shuffles."""

    def conv(channels: int = 64, width: int = 64) -> nn.Module:
        return nn.Conv2d(channels, width, 3, padding=1)

    body = Residual(*(Residual(conv(), nn.ReLU(), conv()) for _ in range(16)), conv())
    enlarge = [layer for _ in range(2) for layer in (conv(64, 256), nn.PixelShuffle(2))]
    return nn.Sequential(conv(3), body, *enlarge, conv(64, 3))


class TextReader(nn.Module):
    """Convolutions and a two-way LSTM over one line of text."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for channels, width, across in (3, 64, 2), (64, 128, 2), (128, 256, 1), (256, 512, 1), (512, 512, 1):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
            layers.append(nn.MaxPool2d((2, across)))
        self.features = nn.Sequential(*layers)
        self.sequence = nn.LSTM(512, 256, bidirectional=True)
        self.head = nn.Linear(512, 97)

    def forward(self, x: torch.Tensor) -> Any:
        return self.head(self.sequence(self.features(x).squeeze(2).permute(2, 0, 1))[0]).transpose(0, 1)
