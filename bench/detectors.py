"""Times torchvision's detectors at batch 1: beside ONNX Runtime on a CPU, or beside PyTorch in fp16 on a GPU.

Usage: python bench/detectors.py FOLDER [--device cuda] [--side 800] [--threads N] [NAME...]

Darter's Python package must be importable. The models have ResNet-50, COCO's 91 classes and random weights,
and are exported into FOLDER once. The engines take turns on a picture of 640 x 480, which each model scales
to a short side of `--side`. On a GPU, both take the picture from its memory and leave their results there.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import darter

sys.path.append(str(Path(__file__).parents[1] / "tests/e2e"))
import detector_kit


def exported(name: str, picture: Any, arguments: argparse.Namespace) -> Path:
    """The ONNX file. PyTorch's own model lies beside it."""
    path = arguments.folder / f"{name}_{arguments.side}.onnx"
    if not path.with_suffix(".pt").exists():
        network = detector_kit.detector(name, arguments.side, light=False)
        detector_kit.export(network, path, picture)
        torch.save(network, path.with_suffix(".pt"))
    return path


def contenders(path: Path, picture: Any, arguments: argparse.Namespace) -> list[Callable[[], Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.log_severity_level = 3
    session = darter.InferenceSession(path, options, device=arguments.device)
    if arguments.device == "cpu":
        peer = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return [lambda: session.run(None, {"image": picture}), lambda: peer.run(None, {"image": picture})]

    resident = torch.tensor(picture, device=arguments.device)
    # SSD keeps some tensors on the CPU, which loading onto the GPU would move.
    network = torch.load(path.with_suffix(".pt"), weights_only=False).to(arguments.device).eval()

    @torch.inference_mode()
    def pytorch() -> None:
        with torch.autocast("cuda", torch.float16):
            network([resident])
        torch.cuda.synchronize()

    return [lambda: session.run(None, {"image": resident}), pytorch]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=detector_kit.NAMES[:5])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", type=int, default=800)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--turns", type=int, default=10, help="0 only exports the models")
    arguments = parser.parse_intermixed_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # One thread's CPU time does not count what other programs take away.
    clock = time.process_time if (arguments.device, arguments.threads) == ("cpu", 1) else time.perf_counter
    picture = detector_kit.scene(2, 480, 640)
    paths = {name: exported(name, picture, arguments) for name in arguments.names}
    if arguments.turns == 0:
        return
    print("| Model | Detections | Darter, ms | Peer, ms | Speed-up |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name, path in paths.items():
        engines = contenders(path, picture, arguments)
        found = len(engines[0]()[0])
        for engine in engines * (1 if arguments.device == "cpu" else 3):
            engine()
        times: list[list[float]] = [[], []]
        for _ in range(arguments.turns):
            for engine, samples in zip(engines, times):
                start = clock()
                engine()
                samples.append(1000 * (clock() - start))
        own, peer = map(statistics.median, times)
        ratios.append(peer / own)
        print(f"| {name} | {found} | {own:.1f} | {peer:.1f} | {peer / own:.2f} |", flush=True)
    print(f"| Geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


if __name__ == "__main__":
    main()
