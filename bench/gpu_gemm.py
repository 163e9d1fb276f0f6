"""Times large matrix products beside cuBLAS, through PyTorch.

Usage: DARTER_BIN=... python bench/gpu_gemm.py

Both multiply random 16-bit matrices into a 16-bit result, replayed as a CUDA graph, for long enough that
the clock has settled at the card's power limit. They take turns, and each one's median round counts.
"""

import functools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import onnx
import torch
from gpu_models import darter, graph_milliseconds
from onnx import TensorProto, helper

SECONDS = 1.0
ROUNDS = 3
TYPES = {"f16": (torch.float16, TensorProto.FLOAT16), "bf16": (torch.bfloat16, TensorProto.BFLOAT16)}


def save_product(path: Path, weights: torch.Tensor, element_type: int) -> None:
    size = len(weights)
    data = weights.cpu().view(torch.int16).numpy().tobytes()
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "product",
        [helper.make_tensor_value_info("x", element_type, [size, size])],
        [helper.make_tensor_value_info("y", element_type, [size, size])],
        [helper.make_tensor("w", element_type, [size, size], data, raw=True)],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def darter_milliseconds(path: Path, precision: str) -> float:
    report = darter("bench", path, "--precision", precision, "--seconds", SECONDS, "--json")
    return float(json.loads(report)["median_ms"])


def cublas_milliseconds(x: torch.Tensor, weights: torch.Tensor) -> float:
    """The faster of the two layouts of the weights."""
    layouts = (weights, weights.t().contiguous().t())
    return min(graph_milliseconds(functools.partial(torch.matmul, x, w), SECONDS) for w in layouts)


def main() -> int:
    print("| Size | Type | cuBLAS, TFLOP/s | Darter, TFLOP/s | Ratio |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "product.onnx"
        for size in (4096, 8192):
            for precision, (dtype, element_type) in TYPES.items():
                # Uniform, as the input of `darter bench` is: the power drawn depends on the bits.
                x, weights = (torch.rand(2, size, size, device="cuda") * 2 - 1).to(dtype)
                save_product(path, weights, element_type)
                rounds = [
                    (darter_milliseconds(path, precision), cublas_milliseconds(x, weights))
                    for _ in range(ROUNDS)
                ]
                ours, peer = (2e-9 * size**3 / statistics.median(times) for times in zip(*rounds))
                print(f"| {size} | {precision} | {peer:.0f} | {ours:.0f} | {ours / peer:.2f} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
