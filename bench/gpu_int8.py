"""Times quantised files on a GPU beside their float originals, with Hopper's kernels and the portable ones.

Usage: DARTER_BIN=... python bench/gpu_int8.py [NAME:BATCH[,BATCH...] ...]

Each architecture has random weights, and is quantised on noise by `darter quantize`, with no layer left in
float for accuracy, and by ONNX Runtime, to QDQ with a scale for each filter. The script fails if a quantised
file takes over 10% longer than its original.
"""

import json
import os
import sys
import tempfile
import types
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zoo
from gpu_models import PROCESSES, darter
from onnxruntime import quantization
from PIL import Image

DEFAULT_CASES = ["resnet50:1,128", "vit_b_16:1,128", "yolov8n:1,32", "mobilenet_v2:1,128"]
SECONDS = 0.15
MOST_TIME = 1.1
TOOLS = ["darter", "onnxruntime"]


def write_files(name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    original = zoo.export(name, zoo.build(name), folder)
    darter(
        *("quantize", original, folder / "pictures", "--task", "raw", "--min-agreement", 0),
        *("-o", original.with_suffix(".darter.onnx")),
    )
    noise = np.random.default_rng(0).standard_normal(zoo.input_shape(name, 1), np.float32)
    reader: Any = types.SimpleNamespace(get_next=iter([{"images": noise}, None]).__next__)
    quantization.quantize_static(
        original, original.with_suffix(".onnxruntime.onnx"), reader, per_channel=True
    )


def milliseconds(path: Path, batch: str, portable: bool) -> float:
    report = darter("bench", path, "--batch", batch, "--seconds", SECONDS, "--json", portable=portable)
    return float(json.loads(report)["median_ms"])


def print_rows(original: Path, batches: list[str]) -> float:
    """Gives the least of the speed-ups."""
    found = []
    for batch in batches:
        for portable in (False, True):
            before = milliseconds(original, batch, portable)
            gains = [
                before / milliseconds(original.with_suffix(f".{tool}.onnx"), batch, portable)
                for tool in TOOLS
            ]
            label = original.stem + ", portable" * portable
            print(f"| {label} | {batch} | {before:.3f} | {gains[0]:.2f} | {gains[1]:.2f} |", flush=True)
            found += gains
    return min(found)


def main() -> int:
    cases = dict(spec.split(":") for spec in sys.argv[1:] or DEFAULT_CASES)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "pictures").mkdir()
        for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 64, 64, 3), np.uint8)):
            Image.fromarray(pixels).save(folder / f"pictures/{index}.png")
        with PROCESSES.Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
            pool.starmap(write_files, [(name, folder) for name in cases], chunksize=1)
        print("| Model | Batch | fp16, ms | Speed-up of Darter's file | Of ONNX Runtime's |")
        print("|---|--:|--:|--:|--:|")
        worst = min(print_rows(folder / f"{name}.onnx", spec.split(",")) for name, spec in cases.items())
    print(f"worst: {worst:.2f}")
    return 0 if worst * MOST_TIME >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
