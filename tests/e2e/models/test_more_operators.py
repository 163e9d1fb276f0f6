"""Operators whose node tests are few or tiny, and those that ONNX Runtime's optimiser writes."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx_support import difference, infer, make_model, oracle, side_by_side


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def case(operator, inputs, *constants, outputs=("y",), **attributes):
    """`inputs` are given when it runs, and then come the constants, of which None are omitted."""
    fed = {f"x{index}": value for index, value in enumerate(inputs)}
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    domain, _, operator = operator.rpartition(".")
    node = helper.make_node(operator, [*fed, *names], outputs, domain=domain, **attributes)
    values = {name: value for name, value in zip(names, constants) if name}
    model = make_model([node], fed, [name for name in outputs if name], values, opset=22)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, fed


TIES = normal(2, 3, 9, 8).round()
TOKENS = normal(2, 5, 8)
MS = "com.microsoft."
CASES = [
    case("MaxPool", [TIES], outputs=["y", "i"], kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0]),
    case("MaxPool", [TIES], outputs=["y", "i"], kernel_shape=[2, 3], dilations=[2, 2], storage_order=1),
    case("MaxPool", [TIES], outputs=["y", "i"], kernel_shape=[2, 2], strides=[2, 3], ceil_mode=1),
    case("Col2Im", [normal(2, 18, 20)], [7, 6], [3, 2], strides=[2, 1], pads=[1, 1, 1, 0], dilations=[1, 2]),
    case("AffineGrid", [normal(2, 2, 3)], [2, 3, 5, 4]),
    case("ReverseSequence", [normal(5, 3, 2), np.int64([5, 1, 3])]),
    *(
        case(
            "GridSample",
            [normal(2, 3, 4, 5, 6), normal(2, 3, 2, 4, 3)],
            padding_mode=mode,
            align_corners=corners,
        )
        for mode in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ),
    case(
        MS + "FusedGemm",
        [normal(3, 4)],
        normal(4, 5),
        normal(5),
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    case(
        MS + "FusedMatMul", [normal(4, 2, 3), normal(2, 5, 4)], transBatchA=1, transA=1, transB=1, alpha=0.5
    ),
    case(MS + "BiasGelu", [TOKENS], normal(8)),
    case(MS + "FastGelu", [TOKENS], normal(8)),
    case(MS + "Gelu", [TOKENS]),
    case(MS + "SkipLayerNormalization", [TOKENS, TOKENS**2], *normal(3, 8), outputs=["y", "", "", "sum"]),
    case(MS + "Attention", [TOKENS], normal(8, 24), normal(24), None, None, normal(1, 2, 5, 5), num_heads=2),
    case(MS + "MultiHeadAttention", [TOKENS, normal(2, 7, 8), normal(2, 7, 4)], normal(20), num_heads=2),
]


def test_operators(darter, device):
    cases = {f"{index}_{run[0].graph.node[0].op_type}": run for index, run in enumerate(CASES)}
    found = iter(infer(darter, *side_by_side(cases), "--device", device, "--precision", "f32"))
    problems = {
        name: difference([next(found) for _ in model.graph.output], oracle(model, inputs), 1e-4, 1e-4)
        for name, (model, inputs) in cases.items()
    }
    assert not {name: problem for name, problem in problems.items() if problem}


def test_deformable_convolution_as_torchvision_does_it(darter, device):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    x, weights, bias = normal(2, 12, 9, 8), normal(4, 6, 3, 2), normal(4)
    offsets, mask = 2 * normal(2, 36, 5, 6), normal(2, 18, 5, 6)
    settings = {"group": 2, "offset_group": 3, "strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2]}
    node = helper.make_node("DeformConv", ["x", "w", "offsets", "b", "mask"], ["y"], **settings)
    inputs = {"x": x, "offsets": offsets, "mask": mask}
    model = make_model([node], inputs, constants={"w": weights, "b": bias}, opset=22)
    operands = map(torch.tensor, (x, offsets, weights, bias))
    expected = ops.deform_conv2d(*operands, (2, 1), (1, 0), (1, 2), torch.tensor(mask)).numpy()
    found = infer(darter, model, inputs, "--device", device, "--precision", "f32")
    assert difference(found, [expected], 1e-4, 1e-4) is None


@pytest.mark.parametrize("name", ["yolox_nano", "fastestdet", "deeplabv3_mnv2_257"])
def test_a_model_that_onnx_runtime_has_optimised(darter, models, device, tmp_path, name):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session = onnxruntime.InferenceSession(models / f"{name}.onnx", options, ["CPUExecutionProvider"])
    assert any(node.domain == "com.microsoft" for node in onnx.load(tmp_path / "optimised.onnx").graph.node)
    inputs = {port.name: np.abs(normal(*port.shape)) for port in session.get_inputs()}
    found = infer(darter, tmp_path / "optimised.onnx", inputs, "--device", device, "--precision", "f32")
    assert difference(found, session.run(None, inputs), 1e-3, 1e-3) is None
