"""Times each primitive on seeded random shapes, beside PyTorch in fp16 and the roofline, to find cliffs.

Usage: DARTER_BIN=... python bench/gpu_shapes.py [--seed N] [--count N] [--portable] [KIND...]

The cases of a kind are the branches of one model, with images in fp16 and channels-last on both sides.
Darter's time is that of a branch's steps in `darter profile`, and the peer's that of eager mode in a CUDA
graph. The script fails if a case is inexact, or if it falls to a scalar kernel.
"""

import argparse
import copy
import functools
import json
import random
import statistics
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gpu_models import darter, graph_milliseconds
from layer_shapes import KINDS, Branch, Case
from torch import nn

REPEATS = 8  # In one graph, since launching a graph takes longer than a small layer does.
MOST_ERROR = 2e-3  # Both the operands and the result are rounded.


class Branches(nn.Module):
    def __init__(self, cases: list[Case]) -> None:
        super().__init__()
        self.cases = nn.ModuleList(map(Branch, cases))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(branch(x) for branch, x in zip(self.cases, inputs, strict=True))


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
                sound &= row["error"] <= MOST_ERROR and "scalar_" not in row["kernels"]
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
