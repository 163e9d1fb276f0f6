"""Times whole models at batch 1 beside ONNX Runtime and OpenVINO, and checks their accuracy in the same run.

Usage: DARTER_BIN=... python bench/cpu_peers.py [--threads 1,2] [--precision f32|bf16] MODEL.onnx...

bench/zoo.py makes the models, and Darter's Python package must be importable. Each round starts a process for
each engine. They take turns of one timed run, while the others are stopped, so that a shared core's changing
speed meets all alike. The speed-up is the median over the turns, against the faster peer; in bf16 the only
peer is OpenVINO.
Load time runs from opening the file until the model is ready to run. Peak memory is what the model adds
to an idle process that has loaded the engine. The error is the relative L2 distance from ONNX Runtime's f32
outputs; in bf16 OpenVINO's follows it.
"""

import argparse
import contextlib
import functools
import importlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Figures = dict[str, float]
F32_TOLERANCE = 1e-4

# A benchmark should not report its use to the peers' makers.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def random_input(shape: list[Any]) -> Any:
    extents = [extent if isinstance(extent, int) and extent > 0 else 1 for extent in shape]
    return np.random.default_rng(0).standard_normal(extents, dtype=np.float32)


def onnxruntime_loader(model: str, threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return lambda: onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def status_mib(field: str) -> float:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024


def loader(
    engine: str, model: str, x: Any, threads: int, precision: str
) -> Callable[[], Callable[[], object]]:
    """Loads the engine, and gives a function that loads the model and gives a function that runs it."""
    if engine == "openvino":
        import openvino

        core = openvino.Core()
        core.get_versions("CPU")  # Loads the plug-in, which is no part of loading a model.
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": precision,
        }

        def load_request() -> Callable[[], object]:
            network = core.read_model(model)
            network.reshape(list(x.shape))
            request = core.compile_model(network, "CPU", settings).create_infer_request()
            request.set_input_tensor(openvino.Tensor(x))
            return lambda: request.infer(share_outputs=True)

        return load_request

    if engine == "darter":
        api = importlib.import_module("darter")
        options = types.SimpleNamespace(intra_op_num_threads=threads)
        create: Callable[[], Any] = functools.partial(
            api.InferenceSession, model, options, device="cpu", precision=precision
        )
    else:
        create = onnxruntime_loader(model, threads)

    def load_session() -> Callable[[], object]:
        session = create()
        feed = {session.get_inputs()[0].name: x}
        return lambda: session.run(None, feed)

    return load_session


def serve(engine: str, model: str, input_file: str, threads: int, precision: str) -> None:
    """Runs in a process of its own. Prints the figures of loading, then a time for each line of input."""
    load = loader(engine, model, np.load(input_file), threads, precision)
    idle = status_mib("VmRSS")
    start = time.perf_counter()
    run = load()
    load_ms = (time.perf_counter() - start) * 1e3
    for _ in range(2):
        run()
    print(json.dumps({"load_ms": load_ms, "mib": status_mib("VmHWM") - idle}), flush=True)
    for _ in sys.stdin:
        run()  # Wakes the threads and refills the caches.
        start = time.perf_counter()
        run()
        print((time.perf_counter() - start) * 1e3, flush=True)


class Worker:
    """A process that is stopped between its turns, since an idle engine's threads spin."""

    def __init__(self, *job: object) -> None:
        command = [sys.executable, __file__, "--serve", json.dumps(job)]
        self.process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.loading: Figures = self.answer()

    def answer(self) -> Any:
        line = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def take_turn(self) -> float:
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(b"\n")
        return float(self.answer())

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def darter(*arguments: object) -> list[str]:
    return [os.environ["DARTER_BIN"], *map(str, arguments), "--device", "cpu"]


def darter_load_ms(model: str, threads: int, precision: str) -> float:
    """A session plans at its first run, and only the program times the planning apart from that run."""
    flags = ["--threads", threads, "--precision", precision, "--repeats", 1, "--json"]
    return float(json.loads(subprocess.check_output(darter("bench", model, *flags)))["load_ms"])


def check(model: str, input_file: Path, precision: str) -> list[float]:
    """Writes the model's input, and gives the errors on it."""
    session = onnxruntime_loader(model, 1)()
    port = session.get_inputs()[0]
    x = random_input(port.shape)
    np.save(input_file, x)
    folder = input_file.parent
    arguments = ["--input", f"{port.name}={input_file}", "--output-dir", folder, "--precision", precision]
    subprocess.run(darter("infer", model, *arguments), check=True, stdout=subprocess.DEVNULL)
    expected = session.run(None, {port.name: x})
    outputs = [[np.load(folder / f"{index}.npy") for index in range(len(expected))]]
    if precision == "bf16":
        import openvino

        peer = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision})
        outputs.append(list(peer(x).values()))
    return [
        max(float(np.linalg.norm(got - want) / np.linalg.norm(want)) for got, want in zip(found, expected))
        for found in outputs
    ]


def compare(model: str, input_file: Path, threads: int, options: argparse.Namespace) -> list[Figures]:
    """Darter's figures, then the peers'."""
    engines = ["darter", "openvino"] + (["onnxruntime"] if options.precision == "f32" else [])
    times: dict[str, list[float]] = {name: [] for name in engines}
    loads: dict[str, list[Figures]] = {name: [] for name in engines}
    for _ in range(options.rounds):
        with contextlib.ExitStack() as stack:
            workers = {}
            for name in engines:
                worker = Worker(name, model, str(input_file), threads, options.precision)
                workers[name] = stack.enter_context(contextlib.closing(worker))
                loads[name].append(worker.loading)
            end = time.perf_counter() + options.seconds
            while time.perf_counter() < end:
                for name in random.sample(engines, len(engines)):
                    times[name].append(workers[name].take_turn())
        loads["darter"][-1]["load_ms"] = darter_load_ms(model, threads, options.precision)
    return [
        {
            "ms": statistics.median(times[name]),
            "ratio": statistics.median(theirs / ours for theirs, ours in zip(times[name], times["darter"])),
            **{key: statistics.median(one[key] for one in loads[name]) for key in ("load_ms", "mib")},
        }
        for name in engines
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="f32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of turns in each round")
    options = parser.parse_args()

    print("Cells with several figures give Darter / OpenVINO / ONNX Runtime.\n")
    print("| Model | Threads | Milliseconds | Speed-up | Load, ms | Peak, MiB | Error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    speedups: dict[int, list[float]] = {int(count): [] for count in options.threads.split(",")}
    accurate = True
    for model in options.models:
        with tempfile.TemporaryDirectory() as folder:
            input_file = Path(folder) / "input.npy"
            errors = check(model, input_file, options.precision)
            accurate &= options.precision != "f32" or errors[0] <= F32_TOLERANCE
            for threads, ratios in speedups.items():
                ours, *peers = compare(model, input_file, threads, options)
                ratios.append(min(peer["ratio"] for peer in peers))
                ms, load, peak = (
                    " / ".join(f"{figures[key]:.{digits}f}" for figures in (ours, *peers))
                    for key, digits in (("ms", 1), ("load_ms", 0), ("mib", 0))
                )
                error = " / ".join(f"{one:.0e}" for one in errors)
                cells = [Path(model).stem, threads, ms, f"{ratios[-1]:.2f}x", load, peak, error]
                print("|", " | ".join(map(str, cells)), "|", flush=True)
    print()
    for threads, ratios in speedups.items():
        mean = statistics.geometric_mean(ratios)
        print(f"Threads {threads}: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    if not accurate:
        print(f"An error exceeds {F32_TOLERANCE}.", file=sys.stderr)
    return 0 if accurate else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*json.loads(sys.argv[2]))
    else:
        sys.exit(main())
