"""Files as NVIDIA's Model Optimizer and PyTorch write them, with weights in floats that the graph rounds."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx_support import infer, kernels_of, make_model, oracle


def block_in_f16(x, random, kind):
    """A residual block in f16. Unless `kind` is None, each layer's inputs are rounded to it, around zero."""
    nodes, constants = [node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16)], {}

    def rounded(name, largest):
        if kind is None:
            return name
        constants[name + "_step"] = np.float16(largest / (127 if kind == TensorProto.INT8 else 448))
        constants[name + "_zero"] = np.zeros(np.shape(largest), onnx.helper.tensor_dtype_to_np_dtype(kind))
        grid = [name + "_step", name + "_zero"]
        nodes.append(node("QuantizeLinear", [name, *grid], [name + "_steps"], axis=0))
        nodes.append(node("DequantizeLinear", [name + "_steps", *grid], [name + "_real"], axis=0))
        return name + "_real"

    def conv(value, name, channels):
        filters = np.float16(random.standard_normal((64, channels, 3, 3)) / (9 * channels) ** 0.5)
        constants[name + "_filters"] = filters
        weights = rounded(name + "_filters", np.abs(filters).max(axis=(1, 2, 3)))
        nodes.append(node("Conv", [value, weights], [name], pads=[1, 1, 1, 1]))
        return name

    def relu(value):
        nodes.append(node("Relu", [value], [value + "_relu"]))
        return rounded(value + "_relu", 5)

    start = relu(conv(rounded("half", 5), "stem", 3))
    nodes.append(node("Add", [conv(relu(conv(start, "a", 64)), "b", 64), start], ["sum"]))
    nodes.append(node("Cast", [conv(relu("sum"), "head", 64)], ["y"], to=TensorProto.FLOAT))
    return make_model(nodes, {"x": x}, ["y"], constants, opset=19)


@pytest.mark.parametrize("kind", [TensorProto.INT8, TensorProto.FLOAT8E4M3FN])
def test_a_graph_in_f16_with_signed_roundings(darter, device, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    inputs = {"x": np.random.default_rng(0).standard_normal((4, 3, 16, 16), np.float32)}
    original, model = (block_in_f16(inputs["x"], np.random.default_rng(1), one) for one in (None, kind))
    onnx.save(model, path := tmp_path / "quantised.onnx")
    (found,), (theirs,), (floats,) = (
        infer(darter, path, inputs, "--device", device),
        oracle(model, inputs),
        oracle(original, inputs),
    )
    assert np.linalg.norm(found - floats) < 1.05 * np.linalg.norm(theirs - floats)
    kernels = kernels_of(darter, path, device)
    if kind == TensorProto.INT8:
        # A CPU also takes the first layer.
        assert sum("int8" in kernel for kernel in kernels) == (4 if device == "cpu" else 3), kernels
    else:
        on_hopper = (
            device != "cpu" and darter.json("devices", "--json")["devices"][1]["compute_capability"] == "9.0"
        )
        assert sum("fp8" in kernel for kernel in kernels) == (3 if on_hopper else 0), kernels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("converted", [False, True])
def test_a_resnet_that_pytorch_quantised(darter, device, tmp_path, monkeypatch, converted):
    """As it is while it trains with roundings, and after its layers are converted to integer ones."""
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    torch, models = pytest.importorskip("torch"), pytest.importorskip("torchvision.models")
    quantization = torch.ao.quantization
    torch.manual_seed(0)
    model, x = models.quantization.resnet18(num_classes=16).eval(), torch.randn(4, 3, 64, 64)
    model.fuse_model()
    floats = model(x).detach().numpy()
    model.qconfig = quantization.get_default_qat_qconfig("x86", version=0)
    quantization.prepare_qat(model.train(), inplace=True).eval()(x)
    model.apply(quantization.disable_observer)
    if converted:
        quantization.convert(model, inplace=True)
    path, inputs = tmp_path / "quantised.onnx", {"x": x.numpy()}
    torch.onnx.export(model, x, path, input_names=["x"], opset_version=17, dynamo=False)

    (found,), (theirs,) = infer(darter, path, inputs, "--device", device), oracle(path, inputs)
    assert np.linalg.norm(found - floats) < 1.05 * np.linalg.norm(theirs - floats)
    kernels = kernels_of(darter, path, device)
    assert sum("int8" in kernel for kernel in kernels) >= 16, kernels
    # It has 21 layers, and their roundings need no steps of their own.
    assert len(kernels) <= 32, kernels
