"""Times whole models beside PyTorch with cuDNN, and checks their accuracy in the same run.

Usage: DARTER_BIN=... python bench/gpu_models.py [--wide | NAME:BATCH[,BATCH...] ...]

--wide takes the architectures of bench/architectures.py, at batch 1 and at a large batch, also with the
portable kernels. It needs about 20 minutes on 16 cores.

The peer is the fastest of PyTorch 2.11's eager mode, torch.jit.optimize_for_inference and torch.compile,
each in fp16, channels-last, with BatchNorm folded and cudnn.benchmark on, replayed as a CUDA graph. Darter's
error against PyTorch's fp32 output may be 1.5 times the peer's own plus 1e-3. Each case has a process. They
export and compile side by side, choose their kernels one at a time, and are stopped while another is timed.
"""

import contextlib
import copy
import fcntl
import functools
import itertools
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import architectures
import numpy as np
import torch
import zoo
from torch import nn

CLASSIFIERS = list(architectures.CLASSIC)
DEFAULT_CASES = [f"{name}:1,128" for name in CLASSIFIERS] + ["resnet50:8", "yolov8n:1,32", "yolo11s:1,32"]
# Also timed with the kernels for other GPUs than Hopper.
PORTABLE = ["resnet50", *architectures.WIDE]
# TorchScript does not get through its first runs of these in a quarter of an hour.
WITHOUT_TORCHSCRIPT = ["densenet121"]
SECONDS = 0.1
BURST_MILLISECONDS, LONGEST_BURST = 20, 64
PROCESSES = multiprocessing.get_context("fork")
# Held while a case is timed. The lock on a file ends with a process that dies.
TIMING = Path(tempfile.gettempdir()) / "darter-gpu-models.lock"
# Holds a file for each case's process, named by its id.
WORKERS = Path(tempfile.gettempdir()) / f"darter-gpu-models.{os.getpid()}"
LONGEST_COMMAND_SECONDS = 120


def darter(*arguments: object, portable: bool = False) -> str:
    command = [os.environ["DARTER_BIN"], *map(str, arguments), "--device", "cuda"]
    environment = os.environ | ({"DARTER_CUDA_PATH": "portable"} if portable else {})
    return subprocess.run(
        command,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        timeout=LONGEST_COMMAND_SECONDS,
    ).stdout


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected))


def graph_milliseconds(function: Callable[[], object], seconds: float) -> float:
    """The median of replays in bursts as long as those of `darter bench`.

    At its power limit a card runs faster after every pause, so both sides must pause equally often.
    """
    for _ in range(3):
        function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(LONGEST_BURST + 1)]
    times: list[float] = []
    while sum(times) < 1000 * seconds:
        burst = events[: 1 + (max(int(BURST_MILLISECONDS / times[-1]), 1) if times else 1)]
        for event in burst:
            graph.replay()
            event.record()
        torch.cuda.synchronize()
        times += [start.elapsed_time(end) for start, end in itertools.pairwise(burst)]
    return statistics.median(times)


@contextlib.contextmanager
def others_stopped() -> Iterator[None]:
    """Processes take turns of milliseconds on a GPU, so even a little work of another can double a time."""

    def tell_others(number: int) -> None:
        for worker in {int(path.name) for path in WORKERS.iterdir()} - {os.getpid()}:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, number)

    tell_others(signal.SIGSTOP)
    try:
        yield
    finally:
        tell_others(signal.SIGCONT)


def fold_batch_norm(model: nn.Module) -> nn.Module:
    from torch.fx.experimental.optimization import fuse

    folded = copy.deepcopy(model)
    if any(isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d) for module in model.modules()):
        # Not every model can be traced so. torch.jit.optimize_for_inference folds the others' norms.
        with contextlib.suppress(Exception):
            folded = fuse(model)
    return folded.eval()


def compile_then_pause(model: nn.Module, images: torch.Tensor, pause: Callable[[], None]) -> Any:
    """torch.compile, pausing before the first run, which is when Triton and cuDNN time their candidates."""
    from torch._inductor.compile_fx import compile_fx

    def backend(graph: Any, inputs: Any) -> Any:
        compiled = compile_fx(graph, inputs)
        pause()
        return compiled

    compiled_model = torch.compile(model, backend=backend, dynamic=False)
    compiled_model(images)
    return compiled_model


def rehearse(set_ups: dict[str, Any], images: torch.Tensor) -> None:
    """Loads and compiles the kernels, which takes far longer than choosing among them.

    PyTorch keeps cuDNN's choices for each thread. Those made here, on a shared GPU, end with this one.
    """

    def run() -> None:
        for set_up in [*set_ups.values()] * 3:
            with torch.no_grad(), contextlib.suppress(RuntimeError):
                set_up(images)
            torch.cuda.empty_cache()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def own_errors(path: Path, images: torch.Tensor, expected: Any, paths: list[bool]) -> list[float]:
    folder = path.parent
    np.save(folder / "images.npy", images.numpy())
    errors = []
    for portable in paths:
        darter(
            "infer", path, "--input", f"images={folder}/images.npy", "--output-dir", folder, portable=portable
        )
        errors.append(relative_error(np.load(folder / "0.npy"), expected))
    return errors


def measure(name: str, batch: int, folder: Path, take_turn: Callable[[], None]) -> dict[str, Any]:
    torch.set_num_threads(1)
    # Without gradients PyTorch's attention takes a path that it cannot export.
    path = zoo.export(name, zoo.build(name), folder)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    model = zoo.build(name)
    images = torch.randn(zoo.input_shape(name, batch)).half().float()
    expected = copy.deepcopy(model).cuda()(images.cuda()).cpu().numpy()
    paths = [False, True] if name in PORTABLE else [False]
    errors = own_errors(path, images, expected, paths)

    peer: Any = fold_batch_norm(model).cuda().half()
    layout = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
    peer.to(memory_format=layout)
    x = images.cuda().half().contiguous(memory_format=layout)
    # cuDNN keeps its first choice for a shape, so this thread must not meet the batch before its turn.
    other_batch = torch.cat([x[:1], x[:1], x[:1]]).contiguous(memory_format=layout)
    # A YOLO makes its anchors on the first call with a shape, which must be neither traced nor compiled.
    peer(other_batch)
    set_ups = {"eager": peer}
    if name not in WITHOUT_TORCHSCRIPT:
        # TorchScript fails on some architectures, which leaves them the other two set-ups.
        with contextlib.suppress(RuntimeError):
            traced = torch.jit.trace(copy.deepcopy(peer), other_batch, check_trace=False)
            set_ups["jit"] = torch.jit.optimize_for_inference(traced)
    torch.backends.cudnn.benchmark = True
    rehearse(set_ups, x)
    set_ups["compile"] = compile_then_pause(peer, x, take_turn)
    times = {}
    with others_stopped():
        for label, set_up in set_ups.items():
            try:
                times[label] = graph_milliseconds(functools.partial(set_up, x), SECONDS)
            except RuntimeError as error:  # As for a copy from the host, which a graph cannot hold.
                print(f"{name}:{batch} has no {label} peer: {str(error)[:200]}", file=sys.stderr)
        reports = [
            darter("bench", path, "--batch", batch, "--seconds", SECONDS, "--json", portable=portable)
            for portable in paths
        ]
    return {
        "peer": times,
        "ours": [json.loads(report)["median_ms"] for report in reports],
        "errors": errors,
        "peer_error": relative_error(peer(x).cpu().numpy(), expected),
    }


def attempt(case: tuple[str, int]) -> tuple[str, int, Any]:
    @functools.cache
    def take_turn() -> None:
        torch.cuda.empty_cache()
        fcntl.flock(turn.enter_context(TIMING.open("w")), fcntl.LOCK_EX)

    name, batch = case
    own_file = WORKERS / str(os.getpid())
    own_file.touch()
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as turn:
            return name, batch, measure(name, batch, Path(folder), take_turn)
    except Exception as error:  # One case's failure must not cost the others their results.
        print(f"{name}:{batch} failed: {type(error).__name__}: {str(error)[:600]}", file=sys.stderr)
        return name, batch, None
    finally:
        own_file.unlink()


def results_of(cases: list[tuple[str, int]]) -> Iterator[tuple[str, int, Any]]:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    WORKERS.mkdir()
    with PROCESSES.Pool(len(os.sched_getaffinity(0)), maxtasksperchild=1) as pool:
        yield from pool.imap_unordered(attempt, cases)
    WORKERS.rmdir()


def groups_of(name: str, batch: int) -> list[str]:
    """The summaries that a case counts in."""
    if name in CLASSIFIERS:
        return ["six classifiers"] if batch in (1, 128) else []
    return ["wide set"] * (name in architectures.WIDE) + ["set aside"] * (name in architectures.SET_ASIDE)


def main() -> int:
    specs = sys.argv[1:] or DEFAULT_CASES
    if specs == ["--wide"]:
        specs = [f"{name}:1,{entry.large_batch}" for name, entry in architectures.WIDE.items()]
    pairs = [spec.split(":") for spec in specs]
    cases = [(name, int(batch)) for name, batches in pairs for batch in batches.split(",")]

    print("| Model | Batch | Peer, ms | Darter, ms | Ratio | Error | Peer's error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios: dict[str, list[float]] = {}
    accurate = True
    for name, batch, result in results_of(cases):
        if result is None:
            accurate = False
            continue
        set_up, peer_ms = min(result["peer"].items(), key=lambda item: item[1])
        for path, ms, error in zip(["", ", portable"], result["ours"], result["errors"], strict=False):
            for group in groups_of(name, batch):
                ratios.setdefault(group + path, []).append(peer_ms / ms)
            within = error <= 1.5 * result["peer_error"] + 1e-3
            accurate &= within
            print(
                f"| {name}{path} | {batch} | {peer_ms:.3f} ({set_up}) | {ms:.3f} | {peer_ms / ms:.2f} "
                f"| {error:.1e}{'' if within else ' (too large)'} | {result['peer_error']:.1e} |",
                flush=True,
            )
    for group, found in ratios.items():
        mean = statistics.geometric_mean(found)
        print(f"{group}, {len(found)} cases: geometric mean {mean:.2f}, worst {min(found):.2f}")
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "cuDNN", torch.backends.cudnn.version())
    return 0 if accurate else 1


if __name__ == "__main__":
    sys.exit(main())
