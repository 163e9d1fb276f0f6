"""Files from ONNX Runtime's quantiser, in each of its formats."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from onnx_support import infer, kernels_of, make_model, oracle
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


def with_weights(nodes, shapes, x, random, fixed=()):
    constants = {
        name: random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        for name, shape in shapes.items()
    }
    model = make_model(nodes, {"x": x}, ["y"], constants | dict(fixed))
    del model.opset_import[1:]
    return onnx.shape_inference.infer_shapes(model), {"x": x}


def checked_kernels(darter, device, folder, model, inputs, form, **options):
    """The kernels of the quantised model, whose results must be as good as ONNX Runtime's."""
    original, path = folder / "float.onnx", folder / "quantised.onnx"
    onnx.save(model, original)
    samples = SimpleNamespace(get_next=iter([inputs, None]).__next__)
    quantize_static(model, path, samples, form, reduce_range=True, **options)
    # Darter leaves out the roundings inside fused layers, so it may only be nearer to the model in floats.
    (found,), (theirs,), (floats,) = (
        infer(darter, path, inputs, "--device", device),
        oracle(path, inputs),
        oracle(original, inputs),
    )
    assert np.linalg.norm(found - floats) < 1.05 * np.linalg.norm(theirs - floats)
    assert np.linalg.norm(found - theirs) < np.linalg.norm(theirs - floats)
    return kernels_of(darter, path, device)


def wide_network(random):
    """Layers that are wide enough for 8 bits, around what lies between them in detectors and ResNets."""
    pads = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", ["x", "stem"], ["s"], **pads),
        node("Relu", ["s"], ["stem_out"]),
        node("MaxPool", ["stem_out"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["pooled", "a", "a_bias"], ["ya"], **pads),
        node("Sigmoid", ["ya"], ["gates"]),
        node("Mul", ["ya", "gates"], ["silu"]),
        node("Conv", ["silu", "b"], ["yb"], **pads),
        node("Add", ["yb", "silu"], ["sum"]),
        node("Relu", ["sum"], ["block"]),
        node("Conv", ["block", "c"], ["yc"]),
        node("Concat", ["yc", "block"], ["joined"], axis=1),
        node("Conv", ["joined", "d"], ["yd"], strides=[2, 2], **pads),
        node("Flatten", ["yd"], ["vector"]),
        node("Gemm", ["vector", "e"], ["y"], transB=1),
    ]
    shapes = {"stem": (64, 3, 3, 3), "a": (64, 64, 3, 3), "a_bias": (64,), "b": (64, 64, 3, 3)}
    shapes |= {"c": (64, 64, 1, 1), "d": (24, 128, 3, 3), "e": (40, 24 * 16)}
    return with_weights(nodes, shapes, random.standard_normal((4, 3, 16, 16), np.float32), random)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_wide_layers_run_on_integer_kernels(
    darter, device, tmp_path, monkeypatch, form, activations, per_channel
):
    # Hopper would leave so small a network in floats.
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    model, inputs = wide_network(np.random.default_rng(0))
    kernels = checked_kernels(
        darter, device, tmp_path, model, inputs, form, per_channel=per_channel, activation_type=activations
    )
    # A CPU also takes the first layer and the pool.
    assert sum("int8" in kernel for kernel in kernels) == (6 if device == "cpu" else 5)
    assert ("pool_u8" in kernels) == (device == "cpu")


def test_narrow_layers_and_shortcuts_run_in_8_bits_without_wgmma(darter, device, tmp_path, monkeypatch):
    monkeypatch.setenv("DARTER_CUDA_PATH", "portable")
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    pads = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", ["x", "stem"], ["s"], strides=[2, 2], **pads),
        node("Relu", ["s"], ["stem_out"]),
        node("MaxPool", ["stem_out"], ["pooled"], kernel_shape=[3, 3], strides=[2, 2], **pads),
        node("Conv", ["pooled", "a"], ["ya"], **pads),
        node("Relu", ["ya"], ["inner"]),
        node("Conv", ["inner", "b"], ["yb"]),
        node("Conv", ["pooled", "projection"], ["shortcut"]),
        node("Add", ["yb", "shortcut"], ["sum"]),
        node("Relu", ["sum"], ["block"]),
        node("Conv", ["block", "c"], ["y"]),
    ]
    shapes = {"stem": (32, 3, 3, 3), "a": (32, 32, 3, 3), "b": (128, 32, 1, 1)}
    shapes |= {"projection": (128, 32, 1, 1), "c": (16, 128, 1, 1)}
    random = np.random.default_rng(0)
    model, inputs = with_weights(nodes, shapes, random.random((8, 3, 224, 224), np.float32), random)
    kernels = checked_kernels(
        darter,
        device,
        tmp_path,
        model,
        inputs,
        QuantFormat.QDQ,
        per_channel=True,
        activation_type=QuantType.QUInt8,
    )
    if device != "cpu":
        fusions = [kernel.partition("+")[2] for kernel in kernels if kernel.startswith("mma")]
        assert fusions == ["pool+quantise", "int8", "int8+shortcut", "int8"]
        # The picture's grid starts at zero, which costs no pass of its own.
        assert kernels[0].startswith("mma_patch")


@pytest.mark.parametrize("path", ["", "portable"])
def test_bottlenecks_are_chained_in_8_bits_and_in_floats(darter, gpu, tmp_path, monkeypatch, path):
    monkeypatch.setenv("DARTER_CUDA_PATH", path)
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    nodes = [node("Conv", ["x", "stem"], ["s"], pads=[1, 1, 1, 1]), node("Relu", ["s"], ["block0"])]
    nodes.append(node("Conv", ["block0", "projection"], ["shortcut"]))
    shapes = {"stem": (48, 3, 3, 3), "projection": (192, 48, 1, 1), "head": (16, 192, 1, 1)}
    for n in range(3):
        nodes += [
            node("Conv", [f"block{n}", f"a{n}"], [f"ya{n}"]),
            node("Relu", [f"ya{n}"], [f"narrow{n}"]),
            node("Conv", [f"narrow{n}", f"b{n}"], [f"yb{n}"], pads=[1, 1, 1, 1]),
            node("Relu", [f"yb{n}"], [f"inner{n}"]),
            node("Conv", [f"inner{n}", f"c{n}"], [f"yc{n}"]),
            node("Add", [f"yc{n}", f"block{n}" if n else "shortcut"], [f"sum{n}"]),
            node("Relu", [f"sum{n}"], [f"block{n + 1}"]),
        ]
        shapes |= {f"a{n}": (48, 192 if n else 48, 1, 1), f"b{n}": (48, 48, 3, 3), f"c{n}": (192, 48, 1, 1)}
    nodes.append(node("Conv", ["block3", "head"], ["y"]))
    random = np.random.default_rng(0)
    model, inputs = with_weights(nodes, shapes, random.random((8, 3, 61, 50), np.float32), random)
    options = {"per_channel": True, "activation_type": QuantType.QUInt8}
    kernels = checked_kernels(darter, gpu, tmp_path, model, inputs, QuantFormat.QDQ, **options)
    chains = [kernel.partition("+")[2] for kernel in kernels if kernel.startswith("mma_chain")]
    assert chains == ["int8+shortcut", "int8"]

    original = tmp_path / "float.onnx"
    (found,), (expected,) = infer(darter, original, inputs, "--device", gpu), oracle(original, inputs)
    assert np.linalg.norm(found - expected) < 3e-3 * np.linalg.norm(expected)
    # In floats, Hopper has a chain of its own.
    assert not path or sum("mma_chain" in kernel for kernel in kernels_of(darter, original, gpu)) == 2


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_a_cpu_runs_each_narrow_mobile_block_as_one_step_in_8_bits(darter, tmp_path, form):
    nodes, shapes, x = [node("Conv", ["x", "stem"], ["y0"], pads=[1, 1, 1, 1])], {"stem": (16, 3, 3, 3)}, "y0"
    for n in "12":
        nodes += [
            node("Conv", [x, "expansion" + n], ["wide" + n]),
            node("Relu", ["wide" + n], ["expanded" + n]),
            node("Conv", ["expanded" + n, "depthwise" + n], ["sums" + n], group=96, pads=[1, 1, 1, 1]),
            node("Relu", ["sums" + n], ["filtered" + n]),
            node("Conv", ["filtered" + n, "projection" + n], ["narrow" + n]),
            node("Add", ["narrow" + n, x], [x := "y" + n]),
        ]
        shapes |= {
            "expansion" + n: (96, 16, 1, 1),
            "depthwise" + n: (96, 1, 3, 3),
            "projection" + n: (16, 96, 1, 1),
        }
    nodes.append(node("Conv", [x, "head"], ["y"]))
    shapes["head"] = 32, 16, 1, 1
    random = np.random.default_rng(0)
    model, inputs = with_weights(nodes, shapes, random.standard_normal((64, 3, 20, 20), np.float32), random)
    kernels = checked_kernels(darter, "cpu", tmp_path, model, inputs, form, per_channel=True)
    assert kernels.count("expand_depthwise_project_int8") == 2


def test_parallel_branches_are_merged_in_floats(darter, device, tmp_path):
    nodes, shapes, total = [node("Conv", ["x", "stem"], ["features"])], {"stem": (64, 5, 1, 1)}, "branch0"
    for n in "01234":
        nodes.append(node("Conv", ["features", "filters" + n], ["branch" + n], pads=[1, 1, 1, 1]))
        shapes["filters" + n] = 64, 64, 3, 3
    for n in "1234":
        nodes.append(node("Add", [total, "branch" + n], [total := "y" if n == "4" else "sum" + n]))
    random = np.random.default_rng(0)
    model, inputs = with_weights(nodes, shapes, random.standard_normal((2, 5, 16, 16), np.float32), random)
    kernels = checked_kernels(darter, device, tmp_path, model, inputs, QuantFormat.QDQ, per_channel=True)
    assert len(kernels) == len(kernels_of(darter, tmp_path / "float.onnx", device))
    assert not any("int8" in kernel for kernel in kernels)


def test_roundings_add_no_steps_to_layers_that_stay_in_floats(darter, device, tmp_path):
    """A spelled-out GELU, a norm and a Relu before a layer, odd numbers of channels, and a rounded output."""
    nodes = [
        node("Conv", ["x", "stem"], ["s"], pads=[1, 1, 1, 1]),
        node("Div", ["s", "root"], ["scaled"]),
        node("Erf", ["scaled"], ["erf"]),
        node("Add", ["erf", "one"], ["gate"]),
        node("Mul", ["s", "gate"], ["doubled"]),
        node("Mul", ["doubled", "half"], ["gelu"]),
        node("Conv", ["gelu", "a"], ["ya"], pads=[1, 1, 1, 1]),
        node("MaxPool", ["ya"], ["pooled"], kernel_shape=[2, 2]),
        node("BatchNormalization", ["pooled", "scale", "bias", "bias", "variance"], ["normal"]),
        node("Relu", ["normal"], ["rectified"]),
        node("Conv", ["rectified", "b"], ["y"]),
    ]
    shapes = {"stem": (13, 3, 3, 3), "a": (40, 13, 3, 3), "b": (21, 40, 1, 1), "scale": (40,), "bias": (40,)}
    random = np.random.default_rng(0)
    fixed = {
        "root": np.float32(2**0.5),
        "one": np.float32(1),
        "half": np.float32(0.5),
        "variance": np.ones(40, np.float32),
    }
    model, inputs = with_weights(
        nodes, shapes, random.standard_normal((2, 3, 32, 32), np.float32), random, fixed
    )
    kernels = checked_kernels(darter, device, tmp_path, model, inputs, QuantFormat.QDQ, per_channel=True)
    assert len(kernels) == len(kernels_of(darter, tmp_path / "float.onnx", device)), kernels


@pytest.mark.parametrize("kind", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("groups", [1, 4])
def test_roundings_inside_pytorchs_group_norm_add_no_steps(darter, device, tmp_path, groups, kind):
    nodes = [
        node("Conv", ["x", "first"], ["sums"], pads=[1, 1, 1, 1]),
        node("Reshape", ["sums", "grouped"], ["rows"]),
        node("InstanceNormalization", ["rows", "ones", "zeros"], ["normal"]),
        node("Reshape", ["normal", "shape"], ["image"]),
        node("Mul", ["image", "gamma"], ["scaled"]),
        node("Relu", ["scaled"], ["rectified"]),
        node("Conv", ["rectified", "last"], ["y"]),
    ]
    shapes = {"first": (8, 8, 3, 3), "gamma": (8, 1, 1), "last": (8, 8, 1, 1)}
    fixed = {"grouped": np.array([0, groups, -1]), "shape": np.array([2, 8, 16, 16])}
    fixed |= {"ones": np.ones(groups, np.float32), "zeros": np.zeros(groups, np.float32)}
    random = np.random.default_rng(0)
    model, inputs = with_weights(
        nodes, shapes, random.standard_normal((2, 8, 16, 16), np.float32), random, fixed
    )
    kernels = checked_kernels(darter, device, tmp_path, model, inputs, QuantFormat.QDQ, activation_type=kind)
    assert len(kernels) == len(kernels_of(darter, tmp_path / "float.onnx", device)), kernels


def gated_block(activation, last, rectified):
    """Too narrow for 8 bits. Without a Relu its means are all positive, and with one half of them need it."""
    nodes = [
        node("Conv", ["x", "window", "bias"], ["d"], pads=[1, 1, 1, 1], group=8),
        *activation,
        node("GlobalAveragePool", ["active"], ["mean"]),
        *[node("Relu", ["mean"], ["rectified"])] * rectified,
        node("Conv", ["rectified" if rectified else "mean", "squeeze"], ["squeezed"]),
        node("Relu", ["squeezed"], ["hidden"]),
        node("Conv", ["hidden", "excite"], ["excited"]),
        node("Sigmoid", ["excited"], ["gate"]),
        node("Mul", ["gate", last], ["gated"]),
        node("Conv", ["gated", "project"], ["y"]),
    ]
    shapes = {"window": (8, 1, 3, 3), "excite": (8, 8, 1, 1), "project": (8, 8, 1, 1)}
    fixed = {
        "bias": np.float32([0.2, -1.5 if rectified else 0.2] * 4),
        "squeeze": np.diag(np.float32([4, -8] * 4))[:, :, None, None],
    }
    random = np.random.default_rng(0)
    return with_weights(nodes, shapes, random.standard_normal((2, 8, 16, 16), np.float32), random, fixed)


SILU = [node("Sigmoid", ["d"], ["share"]), node("Mul", ["d", "share"], ["active"])]


@pytest.mark.parametrize("activation", [SILU, [node("HardSwish", ["d"], ["active"])]], ids=["silu", "hard"])
def test_a_gate_whose_means_were_all_positive_still_fuses(darter, device, tmp_path, activation):
    model, inputs = gated_block(activation, "active", rectified=False)
    kernels = checked_kernels(darter, device, tmp_path, model, inputs, QuantFormat.QDQ, per_channel=True)
    assert len(kernels) == len(kernels_of(darter, tmp_path / "float.onnx", device)), kernels


@pytest.mark.parametrize(
    ("activation", "last"),
    [(SILU, "x"), ([node("Add", ["d", "x"], ["active"])], "active")],
    ids=["gates another tensor", "no activation"],
)
def test_a_relu_that_the_quantiser_took_out_after_another_mean_stays(
    darter, device, tmp_path, activation, last
):
    model, inputs = gated_block(activation, last, rectified=True)
    checked_kernels(darter, device, tmp_path, model, inputs, QuantFormat.QDQ, per_channel=True)
    assert "Relu" not in {one.op_type for one in onnx.load(tmp_path / "quantised.onnx").graph.node}


@pytest.mark.parametrize("factor", [2, -2])
def test_a_rectified_input_needs_no_clamp_after_positive_factors(darter, tmp_path, factor):
    nodes = [
        node("Conv", ["x", "filters"], ["sums"]),
        node("Relu", ["sums"], ["rectified"]),
        node("Mul", ["rectified", "factors"], ["evened"]),
        node("QuantizeLinear", ["evened", "step", "zero"], ["steps"]),
        node("DequantizeLinear", ["steps", "step", "zero"], ["real"]),
        node("Conv", ["real", "filters"], ["y"]),
    ]
    constants = {
        "step": np.float32(0.5),
        "zero": np.uint8(0),
        "filters": np.eye(6, dtype=np.float32)[:, :, None, None],
    }
    constants["factors"] = np.float32([1, 2, 3, 1, 2, factor]).reshape(6, 1, 1)
    inputs = {"x": np.random.default_rng(0).integers(-9, 9, (2, 6, 1, 1)).astype(np.float32)}
    onnx.save(make_model(nodes, inputs, ["y"], constants), path := tmp_path / "quantised.onnx")
    np.testing.assert_array_equal(infer(darter, path, inputs, "--device", "cpu")[0], oracle(path, inputs)[0])
    assert len(kernels_of(darter, path, "cpu")) == (2 if factor > 0 else 3)


@pytest.mark.parametrize("kind", [QuantType.QUInt8, QuantType.QUInt16])
@pytest.mark.parametrize(("before", "low", "high"), [("Relu", 0, 6), ("Neg", -1, 1)])
def test_a_clip_that_the_quantiser_took_out_still_bounds(darter, device, tmp_path, kind, before, low, high):
    nodes = [
        node("Conv", ["x", "filters"], ["sums"]),
        node(before, ["sums"], ["term"]),
        node("Add", ["term", "term"], ["sum"]),
        node("Clip", ["sum", "low", "high"], ["clipped"]),
        node("Conv", ["clipped", "filters"], ["y"]),
    ]
    constants = {
        "filters": np.eye(6, dtype=np.float32)[:, :, None, None],
        "low": np.float32(low),
        "high": np.float32(high),
    }
    inputs = {"x": np.random.default_rng(0).uniform(-9, 9, (2, 6, 8, 8)).astype(np.float32)}
    model, path = make_model(nodes, inputs, ["y"], constants), tmp_path / "quantised.onnx"
    del model.opset_import[1:]
    samples = SimpleNamespace(get_next=iter([inputs, None]).__next__)
    # The last layer's own rounding would hide the fault.
    options = {"UseQDQContribOps": kind == QuantType.QUInt16, "OpTypesToExcludeOutputQuantization": ["Conv"]}
    quantize_static(
        onnx.shape_inference.infer_shapes(model),
        path,
        samples,
        activation_type=kind,
        reduce_range=True,
        extra_options=options,
    )
    assert "Clip" not in {one.op_type for one in onnx.load(path).graph.node}
    np.testing.assert_allclose(
        infer(darter, path, inputs, "--device", device)[0], oracle(path, inputs)[0], atol=0.2
    )


def test_a_grid_from_zero_rectifies_an_input_of_small_feature_maps(darter, device, tmp_path):
    nodes = [
        node("QuantizeLinear", ["x", "step", "zero"], ["steps"]),
        node("DequantizeLinear", ["steps", "step", "zero"], ["rectified"]),
        node("Conv", ["rectified", "filters"], ["y"], group=32),
    ]
    constants = {"step": np.float32(1), "zero": np.uint8(0), "filters": np.ones((32, 1, 3, 3), np.float32)}
    inputs = {"x": np.random.default_rng(0).integers(-9, 9, (2, 32, 4, 4)).astype(np.float32)}
    model = make_model(nodes, inputs, ["y"], constants)
    onnx.save(model, path := tmp_path / "quantised.onnx")
    np.testing.assert_array_equal(infer(darter, path, inputs, "--device", device)[0], oracle(path, inputs)[0])
