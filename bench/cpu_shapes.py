"""Times each primitive on seeded random shapes, beside ONNX Runtime on one thread, to find cliffs.

Usage: python bench/cpu_shapes.py [--seed N] [--count N] [KIND...]

Each engine gets images in the order that it has between layers: Darter with their channels last, and ONNX
Runtime with them first. The script fails if a case is inexact.
"""

import argparse
import functools
import random
import statistics
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cpu_peers import onnxruntime_loader
from layer_shapes import KINDS, Branch, Case

import darter

MOST_ERROR = 1e-4
SMALLER = 16  # Than the batches for a GPU.


def export(case: Case, x: torch.Tensor, file: Path) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Branch(case).eval(), (x,), file, input_names=["x"], opset_version=17, dynamo=False)
    return str(file)


def seconds(runs: list[Callable[[], Any]]) -> list[float]:
    """The median of each, over turns."""
    turns = [[timeit.timeit(run, number=1) for run in runs for _ in range(2)][1::2] for _ in range(7)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


@torch.no_grad()
def measure(case: Case, folder: Path) -> tuple[float, float, float]:
    """The peer's time, Darter's, and its error."""
    x = torch.randn(max(case.shape[0] // SMALLER, 1), *case.shape[1:])
    planes = x.movedim(-1, 1).contiguous() if case.is_image else x
    plain = Case(case.name, case.shape, case.function, False)
    peer = onnxruntime_loader(export(plain, planes, folder / "peer.onnx"), 1)()
    settings = darter.SessionOptions()
    settings.intra_op_num_threads = 1
    ours = darter.InferenceSession(export(case, x, folder / "ours.onnx"), settings, device="cpu")
    runs: list[Callable[[], Any]] = [
        functools.partial(session.run, None, {"x": array.numpy()})
        for session, array in ((peer, planes), (ours, x))
    ]
    expected = Branch(case)(x).numpy()
    error = float(np.linalg.norm(runs[1]()[0] - expected) / np.linalg.norm(expected))
    theirs, own = seconds(runs)
    return theirs, own, error


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=16, help="shapes of each kind")
    options = parser.parse_args()
    torch.set_num_threads(1)
    sound = True
    print("| Layer | Input | Peer, us | Darter, us | Ratio | Error |")
    for kind in options.kinds:
        draw, ratios = random.Random(f"{kind} {options.seed}"), []
        for _ in range(options.count):
            case = KINDS[kind](draw)
            with tempfile.TemporaryDirectory() as folder:
                peer, ours, error = measure(case, Path(folder))
            sound &= error <= MOST_ERROR
            ratios.append(peer / ours)
            cells = f"{1e6 * peer:.0f} | {1e6 * ours:.0f} | {peer / ours:.2f} | {error:.0e}"
            print(f"| {case.name} | {case.shape[1:]} | {cells} |")
        print(
            f"{kind}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}",
            flush=True,
        )
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
