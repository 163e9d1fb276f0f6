"""Files that are quantised dynamically, by channel, to 16 bits, to 8-bit floats, or only in their weights."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator
from onnx_support import infer, make_model, oracle
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static


def kernels(darter, path, device):
    report = json.loads(darter("profile", path, "--device", device, "--json", "--repeats", "1").stdout)
    return [layer["kernel"] for layer in report["layers"]]


def saved(path, nodes, inputs, constants):
    model = make_model(nodes, inputs, ["y"], constants)
    del model.opset_import[1:]
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def distance(a, b):
    return np.linalg.norm(a[0] - b[0])


@pytest.fixture
def original(tmp_path):
    """A padded convolution and a transformer's MLP, with the inputs."""
    random = np.random.default_rng(0)
    nodes = [
        node("Conv", ["x", "stem", "stem_bias"], ["s"], pads=[1, 1, 1, 1]),
        node("Relu", ["s"], ["image"]),
        node("Transpose", ["image"], ["tokens"], perm=[0, 2, 3, 1]),
        node("MatMul", ["tokens", "up"], ["product"]),
        node("Add", ["product", "up_bias"], ["sum"]),
        node("Tanh", ["sum"], ["wide"]),
        node("MatMul", ["wide", "down"], ["y"]),
    ]
    shapes = {
        "stem": (96, 3, 3, 3),
        "stem_bias": (96,),
        "up": (96, 256),
        "up_bias": (256,),
        "down": (256, 96),
    }
    constants = {name: random.standard_normal(shape, np.float32) / 10 for name, shape in shapes.items()}
    # In u8, this moves the zero point so far that the weight's own filter does not fit i8.
    constants["up"][3, 5] = 0.7
    inputs = {"x": random.standard_normal((2, 3, 9, 7), np.float32)}
    return saved(tmp_path / "float.onnx", nodes, inputs, constants), inputs


@pytest.mark.parametrize("weights", [QuantType.QUInt8, QuantType.QInt8])
def test_dynamic_linear_layers_run_in_8_bits_on_a_cpu(darter, device, tmp_path, original, weights):
    (floats, inputs), path = original, tmp_path / "dynamic.onnx"
    # ONNX Runtime's ConvInteger takes only u8, and without VNNI its sums of full-range i8 saturate.
    signed = weights == QuantType.QInt8
    quantize_dynamic(
        floats,
        path,
        ["MatMul"] + ["Conv"] * (not signed),
        per_channel=signed,
        reduce_range=signed,
        weight_type=weights,
    )
    found, theirs, exact = (
        infer(darter, path, inputs, "--device", device),
        oracle(path, inputs),
        oracle(floats, inputs),
    )
    assert distance(found, exact) < 1.05 * distance(theirs, exact)
    assert distance(found, theirs) < distance(theirs, exact)
    if device == "cpu":
        assert kernels(darter, path, device).count("pointwise_int8") == 2
        assert distance(
            infer(darter, path, inputs, "--device", device, "--precision", "f32"), theirs
        ) < 0.1 * distance(theirs, exact)
    else:
        assert kernels(darter, path, device) == kernels(darter, floats, device)


def test_filters_that_are_rounded_again_are_about_as_exact_as_the_others(darter, tmp_path):
    random = np.random.default_rng(0)
    weights = random.standard_normal((256, 128), np.float32) / 10
    weights[0, :12] = 1
    inputs, path = {"x": random.standard_normal((200, 256), np.float32)}, tmp_path / "dynamic.onnx"
    floats = saved(tmp_path / "float.onnx", [node("MatMul", ["x", "w"], ["y"])], inputs, {"w": weights})
    quantize_dynamic(floats, path, weight_type=QuantType.QUInt8)
    assert "pointwise_int8" in kernels(darter, path, "cpu")
    errors = np.linalg.norm(infer(darter, path, inputs, "--device", "cpu")[0] - inputs["x"] @ weights, axis=0)
    assert errors[:12].max() < 3 * np.median(errors)


@pytest.mark.parametrize("kind", [QuantType.QUInt16, QuantType.QInt16])
def test_roundings_to_16_bits_cost_no_step_before_the_last_layer(darter, device, tmp_path, original, kind):
    (floats, inputs), path = original, tmp_path / "wide.onnx"
    samples = SimpleNamespace(get_next=iter([inputs, None]).__next__)
    quantize_static(floats, path, samples, activation_type=kind, extra_options={"UseQDQContribOps": True})
    used = {(one.domain, one.op_type) for one in onnx.load(path).graph.node}
    assert ("com.microsoft", "QuantizeLinear") in used and ("", "Relu") not in used
    theirs = oracle(path, inputs)
    assert distance(infer(darter, path, inputs, "--device", device), theirs) < 2e-3 * np.linalg.norm(theirs)
    # The output's own QuantizeLinear and DequantizeLinear stay.
    assert kernels(darter, path, "cpu") == [*kernels(darter, floats, "cpu"), "map", "map"]


@pytest.mark.parametrize("zero", [0, 100])
def test_a_rounding_by_channel_goes_unless_it_stands_for_a_relu(darter, device, tmp_path, zero):
    nodes = [
        node("Conv", ["x", "first"], ["sums"]),
        node("QuantizeLinear", ["sums", "steps", "zeros"], ["rounded"], axis=1),
        node("DequantizeLinear", ["rounded", "steps", "zeros"], ["real"], axis=1),
        node("Conv", ["real", "second"], ["y"], group=16),
    ]
    constants = {
        "first": np.eye(16, dtype=np.float32)[:, :, None, None],
        "steps": np.float32([0.5, 0.25, 0.25, 0.125] * 4),
        "zeros": np.full(16, zero, np.uint8),
        "second": np.ones((16, 1, 2, 2), np.float32),  # Few taps keep the sums exact in fp16.
    }
    inputs = {
        "x": np.random.default_rng(0).integers(-12, 19 if zero else 70, (2, 16, 6, 6)).astype(np.float32)
    }
    path = saved(tmp_path / "channels.onnx", nodes, inputs, constants)
    np.testing.assert_array_equal(infer(darter, path, inputs, "--device", device)[0], oracle(path, inputs)[0])
    if device == "cpu":
        assert ("expand_depthwise" in kernels(darter, path, device)) == (zero != 0)


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "floats"), (8, "packed"), (2, None)]
)
def test_weights_of_a_few_bits_in_blocks(darter, device, tmp_path, bits, zeros):
    random = np.random.default_rng(0)
    depth, filters, block, blocks = 70, 24, 32, 3
    constants = {
        "packed": random.integers(0, 256, (filters, blocks, block * bits // 8), np.uint8),
        "scales": random.random((filters, blocks), np.float32) / 2**bits,
        "bias": random.random(filters, np.float32),
    }
    if zeros == "packed":
        constants["zeros"] = random.integers(0, 256, (filters, -(-blocks * bits // 8)), np.uint8)
    elif zeros:
        constants["zeros"] = random.random((filters, blocks), np.float32) * 2**bits
    operands = ["x", "packed", "scales", "zeros" if zeros else "", "", "bias"]
    product = node(
        "MatMulNBits",
        operands,
        ["y"],
        domain="com.microsoft",
        K=depth,
        N=filters,
        bits=bits,
        block_size=block,
    )
    inputs = {"x": random.standard_normal((2, 5, depth), np.float32)}
    onnx.save(make_model([product], inputs, ["y"], constants), path := tmp_path / "packed.onnx")
    found = infer(darter, path, inputs, "--device", device, "--precision", "f32")
    np.testing.assert_allclose(found[0], oracle(path, inputs)[0], rtol=1e-4, atol=1e-4)
    assert len(kernels(darter, path, "cpu")) == 1


def f8_pair(x, y, scale="scale"):
    return [
        node("QuantizeLinear", [x, scale, "zero"], [y + "_f8"]),
        node("DequantizeLinear", [y + "_f8", scale, "zero"], [y]),
    ]


def saved_with_f8(path, nodes, inputs, constants):
    model = make_model(nodes, inputs, ["y"], constants)
    model.opset_import[0].version, model.ir_version = 19, 9
    model.graph.initializer.append(onnx.helper.make_tensor("zero", onnx.TensorProto.FLOAT8E4M3FN, [], [0]))
    onnx.save(model, path)
    return ReferenceEvaluator(model).run(None, inputs)


def test_an_output_in_8_bit_floats_is_rounded_exactly(darter, tmp_path):
    # Every value of f16 has all the ties of f8, and numbers on both sides of each.
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    inputs, path = {"x": x[np.isfinite(x)] * 4}, tmp_path / "f8.onnx"
    expected = saved_with_f8(path, f8_pair("x", "y"), inputs, {"scale": np.float32(4)})
    np.testing.assert_array_equal(infer(darter, path, inputs, "--device", "cpu")[0], expected[0])


def test_layers_in_8_bit_floats_run_as_their_originals_do(darter, device, tmp_path):
    random = np.random.default_rng(0)
    stored = np.delete(np.arange(256, dtype=np.uint8), [127, 255])[:240].reshape(24, 10)
    constants = {"scale": np.float32(0.01), "first": random.standard_normal((16, 24), np.float32) / 4}
    constants["stored"] = stored.view(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN))
    nodes = [
        *f8_pair("x", "input"),
        *f8_pair("first", "weights"),
        node("MatMul", ["input", "weights"], ["sums"]),
        *f8_pair("sums", "hidden"),
        node("DequantizeLinear", ["stored", "scale"], ["second"]),
        node("MatMul", ["hidden", "second"], ["y"]),
    ]
    inputs, path = {"x": random.standard_normal((50, 16), np.float32)}, tmp_path / "f8.onnx"
    expected = saved_with_f8(path, nodes, inputs, constants)
    size = np.linalg.norm(expected)
    assert (
        distance(infer(darter, path, inputs, "--device", "cpu", "--precision", "f32"), expected) < 1e-3 * size
    )
    # Each of the two roundings that are left out adds about 2.7% of noise.
    assert distance(infer(darter, path, inputs, "--device", device), expected) < 0.05 * size
    assert kernels(darter, path, "cpu") == ["pointwise"] * 2
