"""Attention among channels, as in XCiT, EdgeNeXt and Restormer."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from onnx_support import infer, kernels_of, make_model, oracle


@pytest.mark.parametrize(("tokens", "heads", "depth"), [(196, 4, 48), (4100, 2, 12)])
def test_it_agrees_with_onnx_runtime_and_a_gpu_copies_nothing(darter, device, tmp_path, tokens, heads, depth):
    random, width = np.random.default_rng(0), heads * depth
    constants = {
        "by_head": np.int64([2, tokens, heads, depth]),
        "by_token": np.int64([2, tokens, width]),
        "least": np.float32(1e-12),
        "temperature": random.uniform(5, 20, (heads, 1, 1)).astype(np.float32),
    }
    constants |= {
        name: random.standard_normal((width, width), np.float32) / 8 for name in ["w", "wq", "wk", "wv", "wy"]
    }
    nodes = [node("MatMul", ["x", "w"], ["features"])]
    for n in "qkv":
        nodes += [
            node("MatMul", ["features", "w" + n], [n + "_rows"]),
            node("Reshape", [n + "_rows", "by_head"], [n + "_heads"]),
            node("Transpose", [n + "_heads"], [n], perm=[0, 2, 3, 1]),
        ]
    for n in "qk":
        nodes += [
            node("ReduceL2", [n], [n + "_length"], axes=[-1]),
            node("Clip", [n + "_length", "least"], [n + "_divisor"]),
            node("Div", [n, n + "_divisor"], [n + "_unit"]),
        ]
    nodes += [
        node("Transpose", ["k_unit"], ["columns"], perm=[0, 1, 3, 2]),
        node("MatMul", ["q_unit", "columns"], ["cosines"]),
        node("Mul", ["cosines", "temperature"], ["scores"]),
        node("Softmax", ["scores"], ["weights"], axis=-1),
        node("MatMul", ["weights", "v"], ["mixed"]),
        node("Transpose", ["mixed"], ["mixed_heads"], perm=[0, 3, 1, 2]),
        node("Reshape", ["mixed_heads", "by_token"], ["mixed_rows"]),
        node("MatMul", ["mixed_rows", "wy"], ["y"]),
    ]
    inputs = {"x": random.standard_normal((2, tokens, width), np.float32)}
    onnx.save(make_model(nodes, inputs, ["y"], constants, opset=17), path := tmp_path / "model.onnx")

    (found,), (expected,) = infer(darter, path, inputs, "--device", device), oracle(path, inputs)
    assert np.linalg.norm(found - expected) < (1e-4 if device == "cpu" else 3e-3) * np.linalg.norm(expected)
    kernels = kernels_of(darter, path, device)
    assert sum(kernel.startswith("group_norm") for kernel in kernels) == 2
    if device != "cpu":
        # The first step may narrow the input.
        assert not any(kernel.startswith("copy") for kernel in kernels[1:]), kernels
