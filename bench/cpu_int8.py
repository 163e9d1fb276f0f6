"""Quantises classifiers with Darter, NNCF and ONNX Runtime, and times each tool's file in its own engine.

Usage: DARTER_BIN=... python bench/cpu_int8.py [--threads 1,2] PHOTOS MODEL.onnx...

PHOTOS is a folder of pictures. Darter is given 200 of them, and the peers calibrate on 100 of those. For a
classifier of `darter export`, the agreement with f32's top class is taken on all the others. Any other model
is taken for a detector of Ultralytics or YOLOX, whose accuracy `darter eval` measures. The timing is that of
cpu_peers.py.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
import types
from pathlib import Path
from typing import Any

import cpu_peers
import numpy as np
from PIL import Image

os.environ["NNCF_CI"] = "1"  # Or it reports its use.
GIVEN, CALIBRATED = 200, 100


def pixels_for(model: Path, photos: list[Path]) -> tuple[list[Any], bool]:
    """The middle of each photo, and whether the model classifies. Every engine gets the same crop."""
    session = cpu_peers.onnxruntime_loader(str(model), 1)()
    metadata = session.get_modelmeta().custom_metadata_map
    size = session.get_inputs()[0].shape[:1:-1]
    classifies = "config.json" in metadata
    mean, deviation = np.float32(0), np.float32(1 if "stride" in metadata else 1 / 255)
    if classifies:
        config = json.loads(metadata["config.json"]).get("pretrained_cfg") or json.loads(
            metadata["preprocessor_config.json"]
        )
        mean, deviation = (np.float32(config.get(key) or config["image_" + key]) for key in ("mean", "std"))
    arrays = []
    for photo in photos:
        picture = Image.open(photo).convert("RGB")
        side = min(picture.size) * 0.9
        left, top = ((extent - side) / 2 for extent in picture.size)
        square = picture.resize(size, Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        arrays.append(
            ((np.asarray(square, np.float32) / 255 - mean) / deviation).transpose(2, 0, 1)[None].copy()
        )
    return arrays, classifies


def quantise_with_peers(model: Path, pixels: list[Any], files: dict[str, Path]) -> None:
    import nncf
    import onnx
    import openvino
    from onnxruntime import quantization

    network = openvino.Core().read_model(model)
    network.reshape(list(pixels[0].shape))
    kind = (
        nncf.ModelType.TRANSFORMER if any(op.get_type_name() == "MVN" for op in network.get_ops()) else None
    )
    quantised = nncf.quantize(network, nncf.Dataset(pixels), subset_size=len(pixels), model_type=kind)
    openvino.save_model(quantised, files["openvino"], compress_to_fp16=False)
    feeds = iter([*({network.input().any_name: x} for x in pixels), None])
    reader: Any = types.SimpleNamespace(get_next=feeds.__next__)
    proto = onnx.load(model)
    # Scales for each channel need opset 13, and ONNX Runtime writes an invalid file rather than convert.
    if any(entry.domain == "" and entry.version < 13 for entry in proto.opset_import):
        proto = onnx.version_converter.convert_version(proto, 13)
    quantization.quantize_static(
        proto, files["onnxruntime"], reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )


def top_classes(engine: str, file: Path, pixels: list[Any]) -> Any:
    if engine == "openvino":
        import openvino

        compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return np.array([compiled(x)[0].argmax() for x in pixels])
    import darter

    session = darter.InferenceSession(str(file), device="cpu")
    return np.array([session.run(None, {session.get_inputs()[0].name: x})[0].argmax() for x in pixels])


def agreements(model: Path, files: dict[str, Path], pixels: list[Any]) -> str:
    expected = top_classes("darter", model, pixels)
    shares = [(top_classes(name, files[name], pixels) == expected).mean() for name in ("darter", "openvino")]
    return " / ".join(f"{share:.1%}" for share in shares)


def times_of(
    jobs: list[tuple[str, Path]], input_file: Path, threads: int, seconds: float
) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in jobs]
    with contextlib.ExitStack() as stack:
        workers = []
        for engine, file in jobs:
            # Darter would carry out every rounding in floats if it were asked for f32.
            worker = cpu_peers.Worker(
                engine, str(file), str(input_file), threads, None if engine == "darter" else "f32"
            )
            workers.append(stack.enter_context(contextlib.closing(worker)))
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            for index in random.sample(range(len(jobs)), len(jobs)):
                times[index].append(workers[index].take_turn())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--seconds", type=float, default=6, help="of turns")
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for the quantised files, which a later run of the same build reuses",
    )
    options = parser.parse_args()
    photos = sorted(
        path for path in options.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    random.Random(0).shuffle(photos)
    print("Times are Darter / OpenVINO / ONNX Runtime, and agreements Darter / NNCF.\n")
    print("| Model | Threads | Darter in f32, ms | In int8, ms | Speed-up | Agreement |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for model in options.models:
            endings = {"darter": "darter.onnx", "openvino": "xml", "onnxruntime": "ort.onnx"}
            files = {engine: folder / f"{model.stem}.{ending}" for engine, ending in endings.items()}
            pixels, classifies = pixels_for(model, photos)
            quantize = cpu_peers.darter("quantize", model, *photos[:GIVEN], "-o", files["darter"])
            # A file from another build would be timed as if this one had made it.
            if (
                not files["darter"].exists()
                or files["darter"].stat().st_mtime < Path(quantize[0]).stat().st_mtime
            ):
                subprocess.run(quantize, check=True, stdout=2)
            if not files["onnxruntime"].exists():
                quantise_with_peers(model, pixels[:CALIBRATED], files)
            agreement = agreements(model, files, pixels[GIVEN:]) if classifies else ""
            np.save(folder / "input.npy", pixels[0])
            for threads in map(int, options.threads.split(",")):
                floats, ours, *peers = times_of(
                    [("darter", model), *files.items()], folder / "input.npy", threads, options.seconds
                )
                ratio = min(
                    statistics.median(a / b for a, b in zip(peer, ours, strict=True)) for peer in peers
                )
                milliseconds = " / ".join(f"{statistics.median(times):.1f}" for times in (ours, *peers))
                cells = [
                    model.stem,
                    threads,
                    f"{statistics.median(floats):.1f}",
                    milliseconds,
                    f"{ratio:.2f}",
                    agreement,
                ]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
