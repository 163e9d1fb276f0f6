"""Checks that time and memory on the CPU grow no faster than the work, at ten times the pixels or the batch.

Usage: python bench/cpu_growth.py MODEL.onnx...

The models take NCHW images of about 224 pixels a side and must bear any size, as bench/zoo.py's convolutional
classifiers do. The sizes take turns on one thread, as the engines of bench/cpu_peers.py do.
"""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from cpu_peers import Worker, random_input

# 448 x 1120 is ten times 224 x 224, with the same rounding at every stride.
SHAPES = [[1, 3, 224, 224], [1, 3, 448, 1120], [10, 3, 224, 224]]
TURNS = 15


def open_size(source: str, target: Path) -> None:
    model = onnx.load(source)
    image = model.graph.input[0]
    for axis, name in ((0, "batch"), (2, "height"), (3, "width")):
        image.type.tensor_type.shape.dim[axis].dim_param = name
    del model.graph.value_info[:]
    onnx.save(model, target)


def main() -> None:
    print("| Model | Time, 10x pixels | Memory, 10x pixels | Time, 10x batch | Memory, 10x batch |")
    print("|---|--:|--:|--:|--:|")
    for source in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            model, input_file = Path(folder) / "model.onnx", f"{folder}/input.npy"
            open_size(source, model)
            workers = []
            for shape in SHAPES:
                np.save(input_file, random_input(shape))
                worker = Worker("darter", str(model), input_file, 1, "f32")
                workers.append(stack.enter_context(contextlib.closing(worker)))
            turns = [[worker.take_turn() for worker in workers] for _ in range(TURNS)]
        ratios = []
        for larger in (1, 2):
            ratios.append(statistics.median(times[larger] / times[0] for times in turns))
            ratios.append(workers[larger].loading["mib"] / workers[0].loading["mib"])
        print(f"| {Path(source).stem} |", " | ".join(f"{ratio:.1f}x" for ratio in ratios), "|", flush=True)


if __name__ == "__main__":
    main()
