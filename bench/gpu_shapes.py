"""Times each primitive on seeded random shapes, beside PyTorch in fp16 and the roofline, to find cliffs.

Usage: DARTER_BIN=... python bench/gpu_shapes.py [--seed N] [--count N] [--portable] [KIND...]

The cases of a kind are the branches of one model, with images in fp16 and channels-last on both sides.
Darter's time is that of a branch's steps in `darter profile`, and the peer's that of eager mode in a CUDA
graph. The script fails if a case is inexact, or if a product other than a depthwise one misses the tensor
cores.
"""

import argparse
import copy
import functools
import json
import random
import re
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpu_models import darter, graph_milliseconds
from torch import nn
from torch.nn import functional

ELEMENTS = 1 << 20, 1 << 22, 1 << 23
CHANNELS = 12, 21, 24, 32, 40, 58, 64, 72, 96, 116, 128, 150, 192, 256, 336, 384, 512, 728, 1024
SIDES = 7, 10, 14, 19, 28, 33, 40, 56, 65, 80, 112, 128
TOKENS = 49, 64, 144, 197, 257, 300, 577, 1025, 1370
REPEATS = 8  # In one graph, since launching a graph takes longer than a small layer does.
MOST_ERROR = 2e-3  # Both the operands and the result are rounded.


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


class Branches(nn.Module):
    def __init__(self, cases: list[Case]) -> None:
        super().__init__()
        self.cases = nn.ModuleList(map(Branch, cases))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(branch(x) for branch, x in zip(self.cases, inputs, strict=True))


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
    )
}


def repeat(branch: nn.Module, x: torch.Tensor) -> None:
    for _ in range(REPEATS):
        branch(x)


@torch.no_grad()
def measure(cases: list[Case], folder: Path, paths: list[bool]) -> list[list[dict[str, Any]]]:
    """For each of the paths, a row for each case."""
    model = Branches(cases).cuda().half().eval()
    inputs = [torch.randn(case.shape, device="cuda").half() for case in cases]
    names, file = [f"x{number}" for number in range(len(cases))], folder / "model.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # A step that only copies is named after its output.
        outputs = [f"/cases.{number}/y" for number in range(len(cases))]
        torch.onnx.export(
            model,
            tuple(inputs),
            file,
            input_names=names,
            output_names=outputs,
            opset_version=17,
            dynamo=False,
        )
    expected = copy.deepcopy(model).float()(*(x.float() for x in inputs))
    peers, feeds = [], []
    for name, branch, x in zip(names, model.cases, inputs, strict=True):
        if x.ndim >= 4 and branch.is_image:
            branch.to(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
        peers.append(graph_milliseconds(functools.partial(repeat, branch, x), 0.002) / REPEATS)
        np.save(folder / f"{name}.npy", x.cpu().numpy())
        feeds += ["--input", f"{name}={folder / name}.npy"]
    tables = []
    for portable in paths:
        darter("infer", file, *feeds, "--output-dir", folder, portable=portable)
        layers = json.loads(darter("profile", file, "--seconds", 0.05, "--json", portable=portable))["layers"]
        rows = []
        for number, peer in enumerate(peers):
            steps = [step for step in layers if any(f"/cases.{number}/" in node for node in step["nodes"])]
            found = torch.from_numpy(np.load(folder / f"{number}.npy")).cuda().float()
            rows.append(
                {
                    "peer": peer,
                    "ours": sum(step["ms"] for step in steps),
                    "floor": sum(step["ms"] * step["roofline_share"] for step in steps),
                    "kernels": ", ".join(f"{step['kernel']} {1000 * step['ms']:.0f}" for step in steps),
                    "error": float((found - expected[number]).norm() / expected[number].norm()),
                }
            )
        tables.append(rows)
    return tables


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=16, help="shapes of each kind")
    parser.add_argument("--portable", action="store_true", help="also time the portable kernels")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    paths, sound = [False, True][: 1 + options.portable], True
    print("| Layer | Input | Peer, us | Darter, us | Ratio | Of the roofline | Error | Kernels |")
    for kind in options.kinds:
        draw = random.Random(f"{kind} {options.seed}")
        cases = [KINDS[kind](draw) for _ in range(options.count)]
        with tempfile.TemporaryDirectory() as folder:
            tables = measure(cases, Path(folder), paths)
        for portable, rows in zip(paths, tables, strict=True):
            for case, row in zip(cases, rows, strict=True):
                sound &= row["error"] <= MOST_ERROR and not re.search("scalar_(?!depthwise)", row["kernels"])
                print(
                    f"| {case.name} | {case.shape} | {1000 * row['peer']:.1f} | {1000 * row['ours']:.1f} "
                    f"| {row['peer'] / row['ours']:.2f} | {row['floor'] / row['ours']:.0%} "
                    f"| {row['error']:.0e} | {row['kernels']} |"
                )
            ratios = [row["peer"] / row["ours"] for row in rows]
            mean, label = statistics.geometric_mean(ratios), kind + ", portable" * portable
            print(f"{label}: geometric mean {mean:.2f}, worst {min(ratios):.2f}", flush=True)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
