"""How well photos, videos and cameras keep a GPU busy, beside an earlier release in the same run.

    python bench/stream_feeding.py CASE... --old BINARY --clip CLIP.flv --photos FOLDER --models FOLDER

bench/stream_clip.py makes the clip. The photos are saved again with a long side of 500, and as mosaics of 12
megapixels, at quality 90 and with every eighth progressive. The models are resnet50.onnx, yolov8n.onnx,
yolox_nano.onnx and ppocr_rec_en_v2.onnx. Rates leave out loading the model, and include starting the
decoders. The cameras' time runs from the start of the process. `widths` runs on the CPU, beside ONNX Runtime.
"""

import argparse
import ctypes
import multiprocessing
import os
import resource
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image
from stream_cameras import LINE, send
from stream_clip import FPS, Clip
from stream_files import time_pipeline

Measure = Callable[[str], tuple[float, str]]


def save_photos(originals: list[Path], folder: Path, large: bool) -> list[Path]:
    def save(number: int) -> Path:
        if large:
            picture = Image.new("RGB", (4032, 3024))
            for tile in range(64):
                original = Image.open(originals[(number + tile) % len(originals)])
                picture.paste(original.resize((504, 378)), (tile % 8 * 504, tile // 8 * 378))
        else:
            picture = Image.open(originals[number]).convert("RGB")
            picture = picture.resize(
                (500 * picture.width // max(picture.size), 500 * picture.height // max(picture.size))
            )
        picture.save(path := folder / f"{large}-{number}.jpg", quality=90, progressive=number % 8 == 7)
        return path

    with ThreadPoolExecutor() as pool:
        return list(pool.map(save, range(8 if large else len(originals))))


def torchvision_rate(files: list[Path], batch: int, seconds: float = 1.5) -> float:
    """nvJPEG's batched decoding, resizing on the GPU, and ResNet-50 in fp16 as a CUDA graph."""
    import torch
    import torchvision
    from torchvision.transforms.v2 import functional

    model = torchvision.models.resnet50().eval().half().cuda().to(memory_format=torch.channels_last)
    pixels = torch.zeros(batch, 3, 224, 224, dtype=torch.uint8, device="cuda")

    def infer() -> "torch.Tensor":
        scaled = ((pixels.half() - 114) / 58).contiguous(memory_format=torch.channels_last)
        best: torch.Tensor = model(scaled).softmax(1).topk(5).indices
        return best

    def read(number: int) -> list["torch.Tensor"]:
        return [torchvision.io.read_file(str(files[(number * batch + i) % len(files)])) for i in range(batch)]

    with torch.inference_mode(), ThreadPoolExecutor(4) as pool:
        infer()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            infer()
        ahead = [pool.submit(read, number) for number in range(4)]
        start, batches = time.perf_counter(), -2
        while batches < 2 or time.perf_counter() - start < seconds:
            ahead.append(pool.submit(read, batches + 6))
            pictures = torchvision.io.decode_jpeg(ahead.pop(0).result(), mode="RGB", device="cuda")
            torch.stack(
                [functional.center_crop(functional.resize(each, [256]), [224]) for each in pictures],
                out=pixels,
            )
            graph.replay()
            if (batches := batches + 1) == 0:
                torch.cuda.synchronize()
                start = time.perf_counter()
        torch.cuda.synchronize()
        return batches * batch / (time.perf_counter() - start)


def until_every_camera(command: list[str], clip: Clip, cameras: int) -> tuple[float, str]:
    """The reciprocal of the seconds until each has a result."""
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(cameras)]
    silent = {listener.getsockname()[1] for listener in listeners}
    processes = multiprocessing.get_context("fork")
    sent = processes.RawArray(ctypes.c_double, cameras * 30 * FPS)
    sender = processes.Process(target=send, args=(clip, listeners, sent), daemon=True)
    sender.start()
    start, first = time.monotonic(), 0.0
    command = [*command, *(f"tcp://127.0.0.1:{port}" for port in silent)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as darter:
        assert darter.stdout
        while silent and (match := LINE.match(darter.stdout.readline())):
            first = first or time.monotonic() - start
            silent.discard(int(match[1]))
        seconds = time.monotonic() - start
        darter.kill()
    sender.kill()
    if silent:
        raise SystemExit(f"{len(silent)} cameras gave no result")
    return 1 / seconds, f"the first result after {first:.2f} s, and the last camera's after {seconds:.2f} s"


def compare_widths(model: Path) -> None:
    import numpy as np
    import onnxruntime

    import darter

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    peer, session = (
        onnxruntime.InferenceSession(model, settings),
        darter.InferenceSession(model, settings, device="cpu"),
    )
    lines = [
        np.random.default_rng(0).normal(size=(1, 3, 32, 64 + 4 * i)).astype(np.float32) for i in range(200)
    ]
    runners = [lambda line: peer.run(None, {"x": line})[0], lambda line: session.run(None, {"x": line})[0]]
    for line in lines:
        np.testing.assert_allclose(runners[1](line), runners[0](line), atol=1e-3)
    turns: list[list[float]] = [[], []]
    for _ in range(5):
        for runner, times in zip(runners, turns, strict=True):
            start = time.process_time()
            for line in lines:
                runner(line)
            times.append(1000 * (time.process_time() - start) / len(lines))
    theirs, ours = map(statistics.median, turns)
    print(f"widths: {theirs / ours:.2f}x; ONNX Runtime {theirs:.2f} ms of CPU time a call, Darter {ours:.2f}")


class Cases:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.files: list[Path] = []

    def command(self, binary: str, model: str) -> list[str]:
        return [binary, "run", str(self.options.models / f"{model}.onnx"), *self.options.flags.split()]

    def pipeline(self, model: str, arguments: list[object], results: int) -> Measure:
        return lambda binary: time_pipeline(
            [*self.command(binary, model), *map(str, arguments)], results, self.folder / "results"
        )

    def photos(self, large: bool, count: int) -> Measure:
        self.files = save_photos(sorted(self.options.photos.rglob("*.jpg")), self.folder, large)
        (links := self.folder / "photos").mkdir()
        count = round(count * self.options.scale)
        for number in range(count):
            os.link(self.files[number % len(self.files)], links / f"{number:07}.jpg")
        return self.pipeline("resnet50", [links], count)

    def videos(self, model: str, copies: int, seconds: int, *flags: object, fps: int = FPS) -> Measure:
        seconds = max(round(seconds * self.options.scale), 1)
        Clip.read(self.options.clip).write(video := self.folder / "video.flv", seconds * FPS)
        return self.pipeline(model, [*flags, *[video] * copies], copies * seconds * fps)

    def cameras(self, count: int) -> Measure:
        clip, count = Clip.read(self.options.clip), round(count * min(self.options.scale, 1))
        return lambda binary: until_every_camera(self.command(binary, "yolov8n"), clip, count)


CASES: dict[str, Callable[[Cases], Measure]] = {
    "small": lambda cases: cases.photos(False, 20_000),
    "large": lambda cases: cases.photos(True, 640),
    "video": lambda cases: cases.videos("yolov8n", 1, 200),
    "sampled": lambda cases: cases.videos("yolov8n", 14, 60, "--fps", 1, fps=1),
    "fixed": lambda cases: cases.videos("yolox_nano", 14, 30),
    "annotate": lambda cases: cases.videos("yolov8n", 4, 5, "--annotate", cases.folder / "annotated"),
    "cameras": lambda cases: cases.cameras(120),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=[*CASES, "widths"])
    parser.add_argument("--darter", default=os.environ.get("DARTER_BIN", "build/release/bin/darter"))
    parser.add_argument("--old", help="the earlier release's program")
    for name in "--clip", "--photos", "--models":
        parser.add_argument(name, type=Path)
    parser.add_argument("--torchvision", action="store_true", help="also time its decoding on the GPU")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the files and the videos' length")
    parser.add_argument("--flags", default="", help="further flags of darter run")
    options = parser.parse_args()
    for name in options.cases:
        if name == "widths":
            compare_widths(options.models / "ppocr_rec_en_v2.onnx")
            continue
        with tempfile.TemporaryDirectory() as folder:
            measure = CASES[name](cases := Cases(options, Path(folder)))
            rate, details = measure(options.darter)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
            print(f"{name}: {rate:.5g} a second ({details}); peak so far {peak} MiB", flush=True)
            if options.old:
                old, details = measure(options.old)
                print(f"  {rate / old:.2f}x the release's {old:.5g} ({details})", flush=True)
            if options.torchvision and cases.files:
                peer = torchvision_rate(cases.files, 32 if name == "large" else 128)
                print(f"  {rate / peer:.2f}x torchvision's {peer:.5g}", flush=True)


if __name__ == "__main__":
    main()
