"""Files from ONNX Runtime's quantiser, in each of its formats."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from onnx_support import infer, make_model, oracle
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

OWN_OPERATORS = {"QGemm"} | {
    f"QLinear{name}"
    for name in [
        "Add",
        "Mul",
        "Concat",
        "Sigmoid",
        "LeakyRelu",
        "Softmax",
        "AveragePool",
        "GlobalAveragePool",
    ]
}


def network(random):
    nodes = [
        node("Conv", ["x", "filters", "bias"], ["features"], pads=[1, 1, 1, 1]),
        node("LeakyRelu", ["features"], ["leaky"], alpha=0.2),
        node("Sigmoid", ["features"], ["gates"]),
        node("Mul", ["leaky", "gates"], ["gated"]),
        node("Add", ["gated", "features"], ["sum"]),
        node("Concat", ["sum", "gates", "leaky"], ["joined"], axis=1),
        # Both means are of an odd number of steps, so that none is a tie, which may round either way.
        node("AveragePool", ["joined"], ["pooled"], kernel_shape=[3, 3], strides=[2, 2]),
        node("GlobalAveragePool", ["pooled"], ["means"]),
        node("Flatten", ["means"], ["vector"]),
        node("Gemm", ["vector", "weights", "offsets"], ["logits"], transB=1),
        node("Softmax", ["logits"], ["scores"], axis=1),
    ]
    shapes = {"filters": (8, 3, 3, 3), "bias": (8,), "weights": (10, 24), "offsets": (10,)}
    constants = {name: random.standard_normal(shape, np.float32) / 3 for name, shape in shapes.items()}
    inputs = {"x": random.standard_normal((4, 3, 11, 7), np.float32)}
    model = make_model(nodes, inputs, ["pooled", "logits", "scores"], constants)
    del model.opset_import[1:]
    return onnx.shape_inference.infer_shapes(model), inputs


@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_agrees_with_onnx_runtime_to_a_step(darter, device, tmp_path, form, activations):
    model, inputs = network(np.random.default_rng(0))
    path = tmp_path / "quantised.onnx"
    samples = SimpleNamespace(get_next=iter([inputs, None]).__next__)
    # Without VNNI, ONNX Runtime's sums of full-range products saturate.
    quantize_static(
        model, path, samples, form, per_channel=True, reduce_range=True, activation_type=activations
    )
    used = {one.op_type for one in onnx.load(path).graph.node if one.domain == "com.microsoft"}
    assert used == (OWN_OPERATORS if form == QuantFormat.QOperator else set())

    found = infer(darter, path, inputs, "--device", device, "--precision", "f32")
    for got, want in zip(found, oracle(path, inputs), strict=True):
        step = np.diff(np.unique(want)).min()
        assert np.abs(got - want).max() < 1.5 * step
        assert np.isclose(got, want, atol=step / 10).mean() >= 0.95
