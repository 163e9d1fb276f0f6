"""`darter quantize`, on small networks with random weights and pictures of coloured shapes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.helper import make_node as node
from onnx_support import infer, make_model, oracle
from PIL import Image, ImageDraw

SIDE = 32
PLAIN = ["--resize", "stretch", "--mean", "0.5,0.5,0.5", "--std", "0.25,0.25,0.25"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    random = np.random.default_rng(0)
    for number in range(80):
        picture = Image.new("RGB", (64, 48), tuple(random.integers(0, 256, 3)))
        for _ in range(5):
            x, y = random.integers(0, 50, 2)
            ImageDraw.Draw(picture).ellipse((x, y, x + 20, y + 20), tuple(random.integers(0, 256, 3)))
        picture.save(folder / f"{number}.png")
    return folder


def network(path, opset=17, fragile=False, outliers=False, **saving):
    """A residual block and a linear layer, which give an embedding."""
    random = np.random.default_rng(1)
    shapes = {
        "stem": (32, 3, 3, 3),
        "a": (32, 32, 3, 3),
        "b": (32, 32, 3, 3),
        "c": (64, 32, 1, 1),
        "d": (64, 64),
    }
    weights = {
        name: random.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        for name, shape in shapes.items()
    }
    weights["offset"] = np.full(64, 3000 if fragile else 0, np.float32)
    weights["a_bias"] = random.standard_normal(32, np.float32) / 10
    if outliers:
        weights["stem"][:2] *= 300
        weights["a"][:, :2] /= 300
    pads = {"pads": [1, 1, 1, 1]}
    nodes = [
        node("Conv", ["x", "stem"], ["s"], **pads),
        node("Relu", ["s"], ["first"]),
        node("Conv", ["first", "a", "a_bias"], ["ya"], name="a", **pads),
        node("Relu", ["ya"], ["skip"]),
        node("Conv", ["skip", "b"], ["yb"], name="b", **pads),
        node("Add", ["yb", "skip"], ["sum"]),
        node("Relu", ["sum"], ["block"]),
        node("Conv", ["block", "c"], ["yc"], name="c"),
        node("GlobalAveragePool", ["yc"], ["means"]),
        node("Flatten", ["means"], ["vector"]),
        # A large offset leaves the signal less than a step of 8 bits.
        node("Add", ["vector", "offset"], ["shifted"]),
        node("MatMul", ["shifted", "d"], ["product"], name="d"),
        node("Sub", ["product", "back"], ["embedding"]),
    ]
    weights["back"] = weights["offset"] @ weights["d"]
    inputs = {"x": random.standard_normal((1, 3, SIDE, SIDE), np.float32)}
    model = make_model(nodes, inputs, ["embedding"], weights)
    del model.opset_import[1:]
    model.opset_import[0].version = opset
    onnx.save(onnx.shape_inference.infer_shapes(model), path, **saving)
    return inputs


def quantize(darter, model, photos, output, *flags, **options):
    done = darter(
        "quantize", model, photos, "-o", output, "--task", "embed", *PLAIN, "--json", *flags, **options
    )
    return json.loads(done.stdout), done.stderr


def kernels(darter, path, device="cpu", **options):
    report = json.loads(
        darter("profile", path, "--device", device, "--json", "--repeats", "1", **options).stdout
    )
    return [layer["kernel"] for layer in report["layers"]]


def cosine(a, b):
    return float((a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b))


@pytest.mark.parametrize("opset", [11, 17])
def test_writes_standard_onnx_that_runs_in_8_bits(darter, device, photos, tmp_path, opset):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    inputs = network(model, opset)
    report, notes = quantize(darter, model, photos, output, "--device", device)
    assert (report["layers_in_8_bits"], report["layers_in_float"]) == (5, [])
    assert (report["calibration_frames"], report["checked_frames"]) == (40, 40)
    assert report["agreement"] > 0.99
    assert report["speedup"] == pytest.approx(report["original_ms"] / report["quantized_ms"])
    assert "calibrating" in notes
    assert "too few" not in notes
    assert "too alike" not in notes

    onnx.checker.check_model(output, full_check=True)
    assert output.stat().st_size < 0.45 * model.stat().st_size
    (found,), (expected,) = infer(darter, output, inputs, "--device", device), oracle(output, inputs)
    assert cosine(found, expected) > 0.9995
    assert cosine(found, oracle(model, inputs)[0]) > 0.99
    assert sum("int8" in kernel for kernel in kernels(darter, output)) == 5
    # Or AVX2's products in 16 bits could saturate, and slower ones would have to run.
    for tensor in onnx.load(output).graph.initializer:
        if tensor.data_type == onnx.TensorProto.UINT8 and len(tensor.dims) == 4:
            steps = numpy_helper.to_array(tensor).astype(int) - 128
            assert np.abs(steps[:, :-1:2] + steps[:, 1::2]).max() <= 128


def save_at_opset_19(model, path):
    del model.opset_import[1:]
    model.opset_import[0].version, model.ir_version = 19, 9
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def test_fp8_is_standard_onnx_that_hopper_runs_in_8_bits(darter, device, photos, tmp_path, monkeypatch):
    model, output = tmp_path / "float.onnx", tmp_path / "fp8.onnx"
    random = np.random.default_rng(2)
    shapes = {"patches": (128, 3, 4, 4), "up": (128, 1024), "down": (1024, 128), "head": (128, 64)}
    weights = {name: random.standard_normal(shape, np.float32) / 10 for name, shape in shapes.items()}
    weights |= {"flat": np.array([0, 128, -1]), "ones": np.ones(128, np.float32)}
    nodes = [
        node("Conv", ["x", "patches"], ["grid"], strides=[4, 4]),
        node("Reshape", ["grid", "flat"], ["columns"]),
        node("Transpose", ["columns"], ["tokens"], perm=[0, 2, 1]),
        node("LayerNormalization", ["tokens", "ones"], ["normed"]),
        node("MatMul", ["normed", "up"], ["wide"]),
        node("Relu", ["wide"], ["active"]),
        node("MatMul", ["active", "down"], ["change"]),
        node("Add", ["change", "tokens"], ["sum"]),
        node("MatMul", ["sum", "head"], ["embedding"]),
    ]
    inputs = {"x": random.uniform(-2, 2, (1, 3, SIDE, SIDE)).astype(np.float32)}
    save_at_opset_19(make_model(nodes, inputs, ["embedding"], weights), model)
    report, _ = quantize(darter, model, photos, output, "--device", device, "--to", "fp8")
    assert (report["layers_in_8_bits"], report["layers_in_float"]) == (3, [])
    assert 0.99 < report["agreement"] < 0.9999
    onnx.checker.check_model(output, full_check=True)
    assert output.stat().st_size < 0.3 * model.stat().st_size

    (expected,) = oracle(output, inputs)
    assert (
        cosine(infer(darter, output, inputs, "--device", "cpu", "--precision", "f32")[0], expected) > 0.99999
    )
    # Hopper would leave so small a network in 16 bits.
    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    found = kernels(darter, output, device)
    devices = json.loads(darter("devices", "--json").stdout)["devices"]
    on_hopper = device != "cpu" and devices[1]["compute_capability"] == "9.0"
    assert sum("fp8" in kernel for kernel in found) == (3 if on_hopper else 0)
    # Elsewhere the roundings are left out.
    assert cosine(infer(darter, output, inputs, "--device", device)[0], expected) > (
        0.9995 if on_hopper else 0.998
    )


@pytest.mark.parametrize(
    "between",
    [
        [node("Relu", ["a"], ["b"])],
        [node("Clip", ["a", "low", "high"], ["b"])],
        [node("Relu", ["a"], ["r"]), node("MaxPool", ["r"], ["b"], kernel_shape=[2, 2])],
    ],
)
def test_the_optimiser_of_onnx_runtime_keeps_the_clamps_of_an_fp8_file(darter, photos, tmp_path, between):
    model, output = tmp_path / "float.onnx", tmp_path / "fp8.onnx"
    random = np.random.default_rng(0)
    weights = {"low": np.float32(0), "high": np.float32(6)}
    weights["first"] = random.standard_normal((64, 3, 3, 3), np.float32) / 4
    weights["second"] = random.standard_normal((64, 64, 3, 3), np.float32) / 24
    nodes = [node("Conv", ["x", "first"], ["a"]), *between, node("Conv", ["b", "second"], ["embedding"])]
    inputs = {"x": random.uniform(-1, 1, (1, 3, SIDE, SIDE)).astype(np.float32)}
    save_at_opset_19(make_model(nodes, inputs, ["embedding"], weights), model)
    quantize(darter, model, photos, output, "--device", "cpu", "--to", "fp8", "--frames", 8)
    (optimised,) = onnxruntime.InferenceSession(output).run(None, inputs)
    assert cosine(optimised, oracle(output, inputs)[0]) > 0.9999


def test_fp8_needs_opset_19(darter, photos, tmp_path):
    network(model := tmp_path / "float.onnx")
    done = darter("quantize", model, photos, "-o", tmp_path / "fp8.onnx", "--to", "fp8", status=2)
    assert "to fp8 only from opset 19" in done.stderr


def with_identities(nodes):
    """As some exporters write a graph: every input comes through an Identity of its own."""
    for number, each in enumerate(nodes):
        for place, name in enumerate(each.input):
            if name:
                each.input[place] = f"{name}.{number}.{place}"
                yield node("Identity", [name], [each.input[place]])
        yield each


@pytest.mark.parametrize("spelling", [iter, with_identities])
def test_the_parts_of_a_concat_are_written_in_8_bits(darter, device, photos, tmp_path, monkeypatch, spelling):
    """A split block, a pyramid of pools and an upsampled join, as a detector has them."""
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    random = np.random.default_rng(3)
    weights, nodes = {"twice": np.float32([1, 1, 2, 2]), "halves": np.array([16, 16])}, []

    def layer(x, y, channels, filters, size=1, stride=1):
        shape = filters, channels, size, size
        weights[y + "_w"] = random.standard_normal(shape, np.float32) * np.float32(1.6 / size / channels**0.5)
        nodes.append(node("Conv", [x, y + "_w"], [y + "_sums"], pads=[size // 2] * 4, strides=[stride] * 2))
        nodes.append(node("Sigmoid", [y + "_sums"], [y + "_gate"]))
        nodes.append(node("Mul", [y + "_sums", y + "_gate"], [y]))

    layer("x", "stem", 3, 16, 3, 2)
    layer("stem", "both", 16, 32)
    nodes.append(node("Split", ["both", "halves"], ["left", "right"], axis=1))
    layer("right", "change", 16, 16, 3)
    nodes.append(node("Add", ["right", "change"], ["sum"]))
    nodes.append(node("Concat", ["left", "right", "sum"], ["block"], axis=1))
    layer("block", "large", 48, 32)
    layer("large", "small", 32, 32, 3, 2)
    nodes.append(node("MaxPool", ["small"], ["pooled"], kernel_shape=[5, 5], pads=[2] * 4))
    nodes.append(node("Concat", ["small", "pooled"], ["pyramid"], axis=1))
    layer("pyramid", "top", 64, 32)
    nodes.append(node("Resize", ["top", "", "twice"], ["up"], mode="nearest"))
    nodes.append(node("Concat", ["up", "large"], ["joined"], axis=1))
    layer("joined", "embedding", 64, 16, 3)
    nodes = list(spelling(nodes))
    inputs = {"x": random.uniform(-1, 1, (1, 3, SIDE, SIDE)).astype(np.float32)}
    onnx.save(onnx.shape_inference.infer_shapes(make_model(nodes, inputs, ["embedding"], weights)), model)
    report, _ = quantize(darter, model, photos, output, "--device", "cpu")
    assert report["layers_in_float"] == []

    monkeypatch.setenv("DARTER_CUDA_KEEP_8_BITS", "1")
    (ours,), (theirs,), (exact,) = (
        infer(darter, output, inputs, "--device", device),
        oracle(output, inputs),
        oracle(model, inputs),
    )
    # A GPU does not round the picture, so its noise is as large as ONNX Runtime's, but not the same.
    assert 1 - cosine(ours, exact) < 1.5 * (1 - cosine(theirs, exact)) < 0.005
    assert device != "cpu" or cosine(ours, theirs) > 0.999
    found = kernels(darter, output, device)
    # Between the first of them and the last, nothing is rounded again or goes by way of floats.
    layers = [i for i, kernel in enumerate(found) if "int8" in kernel]
    assert len(layers) >= 6
    assert all("int8" in kernel or "_u8" in kernel for kernel in found[layers[0] : layers[-1]]), found


def test_the_file_carries_the_flags_and_labels(darter, photos, tmp_path):
    model, output, labels = (
        tmp_path / "float.onnx",
        tmp_path / "elsewhere" / "int8.onnx",
        tmp_path / "names.txt",
    )
    output.parent.mkdir()
    network(model, save_as_external_data=True, size_threshold=0)
    labels.write_text("".join(f"kind {number}\n" for number in range(64)))
    flags = [*PLAIN, "--task", "classify", "--labels", labels]
    done = darter("quantize", model, photos, "-o", output, *flags, "--min-agreement", "0.8")
    assert "the same top class" in done.stdout
    assert [path.name for path in output.parent.iterdir()] == ["int8.onnx"]
    bare, told = (json.loads(darter("run", output, photos / "0.png", *given).stdout) for given in ([], flags))
    assert bare == told
    assert bare["classes"][0]["label"].startswith("kind ")


def test_the_layer_that_harms_goes_back_to_float(darter, photos, tmp_path):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    inputs = network(model, fragile=True)
    report, _ = quantize(darter, model, photos, output)
    assert (report["layers_in_8_bits"], report["layers_in_float"]) == (4, ["d"])
    assert cosine(oracle(output, inputs)[0], oracle(model, inputs)[0]) > 0.99


def test_outlier_channels_move_into_the_weights(darter, device, photos, tmp_path):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    inputs = network(model, outliers=True)
    report, _ = quantize(darter, model, photos, output, "--min-agreement", "0.995")
    assert report["layers_in_float"] == []
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(output).graph.initializer}
    factors = constants["first_factors"].ravel()
    assert factors[:2].max() < factors[2:].min() / 10
    assert cosine(infer(darter, output, inputs, "--device", device)[0], oracle(output, inputs)[0]) > 0.9995


def test_a_pool_costs_the_factors_no_pass_and_a_head_has_room(darter, photos, tmp_path):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    network(model, outliers=True)
    pooled = onnx.load(model)
    pooled.graph.node[1].output[0] = "large"
    pooled.graph.node.insert(2, node("MaxPool", ["large"], ["first"], kernel_shape=[2, 2], strides=[2, 2]))
    del pooled.graph.value_info[:]
    onnx.save(pooled, model)
    quantize(darter, model, photos, output)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(output).graph.initializer}
    assert constants["first_factors"].min() < constants["first_factors"].max() / 10
    report = json.loads(darter("profile", output, "--device", "cpu", "--json", "--repeats", "1").stdout)
    assert [layer["op"].split("+")[-1] for layer in report["layers"][:3]] == ["Conv", "Pool", "Conv"]

    picture = Image.open(photos / "0.png").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    inputs = {"x": (np.asarray(picture, np.float32).transpose(2, 0, 1)[None] / 255 - 0.5) / 0.25}
    assert cosine(infer(darter, output, inputs, "--device", "cpu")[0], oracle(model, inputs)[0]) > 0.999
    head = onnx.load(output)
    head.graph.output.append(onnx.helper.make_empty_tensor_value_info("shifted_quantized"))
    steps, zero = oracle(head, inputs)[1], int(constants["shifted_zero_point"])
    assert zero / 2 - 2 <= steps.min() < steps.max() <= (255 + zero) / 2 + 2


@pytest.mark.parametrize("is_last", [False, True])
def test_a_vector_is_evened_out_only_for_the_last_layer(darter, photos, tmp_path, is_last):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    network(model)
    uneven = onnx.load(model)
    (filters,) = (tensor for tensor in uneven.graph.initializer if tensor.name == "c")
    weights = numpy_helper.to_array(filters).copy()
    weights[:2] *= 30
    filters.CopyFrom(numpy_helper.from_array(weights, "c"))
    if not is_last:
        output_name, uneven.graph.node[-1].output[0] = uneven.graph.node[-1].output[0], "hidden"
        uneven.graph.node.append(node("MatMul", ["hidden", "d"], [output_name]))
    onnx.save(uneven, model)
    quantize(darter, model, photos, output, "--min-agreement", "0")
    names = {tensor.name for tensor in onnx.load(output).graph.initializer}
    assert "shifted_scale" in names
    assert ("shifted_factors" in names) == is_last


def test_warns_of_few_and_of_alike_frames(darter, photos, tmp_path):
    model, same = tmp_path / "float.onnx", tmp_path / "same"
    network(model)
    same.mkdir()
    for number in range(8):
        (same / f"{number}.png").write_bytes((photos / "0.png").read_bytes())
    _, notes = quantize(darter, model, same, tmp_path / "int8.onnx")
    assert "8 frames are too few" in notes
    assert "too alike" in notes


def test_refusals_leave_the_files_as_they_were(darter, photos, tmp_path):
    model, output = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    network(model)
    quantize(darter, model, photos, output)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def refusal(*arguments, status=2):
        return darter("quantize", *arguments, "--task", "embed", status=status).stderr

    assert "quantised already" in refusal(output, photos, "-o", tmp_path / "twice.onnx")
    assert "the model itself" in refusal(model, photos, "-o", model)
    assert "at least 2 frames" in refusal(model, photos / "0.png", "-o", output)
    assert "do not pay" in refusal(model, photos, "-o", output, "--min-agreement", "1", status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
