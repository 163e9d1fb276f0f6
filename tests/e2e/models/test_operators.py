"""What the onnx package's node tests leave out, against ONNX Runtime: constant weights, old opsets,
functions, branches, quantised layers and the rows that NonMaxSuppression keeps.
"""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node
from onnx_support import difference, infer, make_model, oracle, side_by_side


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


@pytest.fixture
def check(darter, device):
    def compare(model, inputs):
        expected = oracle(model, inputs)
        found = infer(darter, model, inputs, "--device", device, "--precision", "f32")
        assert difference(found, expected, rtol=1e-4, atol=1e-4) is None
        return expected

    return compare


def case(operator, x, *constants, opset=18, outputs=1, **attributes):
    """One node with a run-time input and constant further inputs, of which None are omitted."""
    names = ["" if value is None else f"c{index}" for index, value in enumerate(constants)]
    results = [f"y{index}" for index in range(outputs)]
    values = {name: value for name, value in zip(names, constants) if name}
    model = make_model(
        [node(operator, ["x", *names], results, **attributes)], {"x": x}, results, values, opset
    )
    return operator, (model, {"x": x})


IMAGE = normal(2, 6, 9, 7)
F32 = np.float32
CASES = [
    case(
        "Conv",
        IMAGE,
        normal(9, 2, 3, 2),
        normal(9),
        group=3,
        dilations=[2, 1],
        pads=[0, 1, 3, 2],
        strides=[1, 2],
    ),
    case("Conv", IMAGE, normal(12, 1, 4, 4), group=6, auto_pad="SAME_LOWER", strides=[2, 3]),
    case("Conv", normal(2, 4, 11), normal(5, 4, 3), normal(5), pads=[2, 0], strides=[2]),
    case("Conv", normal(1, 4, 3, 5, 4), normal(6, 2, 2, 3, 2), normal(6), group=2, pads=[1, 0, 1, 0, 1, 1]),
    case("Conv", normal(2, 3, 7, 5, 4), normal(5, 3, 3, 3, 3), normal(5), pads=[1] * 6, strides=[2, 1, 2]),
    case("Conv", normal(2, 3, 2, 5, 4), normal(5, 3, 3, 2, 1), pads=[4, 0, 0, 3, 1, 0], dilations=[3, 1, 1]),
    case(
        "Conv", normal(2, 4, 6, 3, 2), normal(4, 1, 3, 1, 1), group=4, pads=[1, 0, 0] * 2, strides=[2, 1, 1]
    ),
    case("Conv", normal(2, 4, 6, 5, 5), normal(3, 4, 1, 3, 3), normal(3), strides=[2, 2, 2]),
    case("ConvTranspose", normal(1, 4, 3, 2, 3), normal(4, 2, 3, 3, 3), normal(2), strides=[2, 2, 2]),
    case("InstanceNormalization", normal(2, 3, 4, 5, 6), normal(3), normal(3)),
    case("ConvTranspose", IMAGE, normal(6, 4, 2, 2), normal(4), strides=[2, 2]),
    case(
        "ConvTranspose",
        IMAGE,
        normal(6, 2, 3, 5),
        normal(6),
        group=3,
        strides=[2, 3],
        pads=[1, 4, 1, 0],
        output_padding=[1, 2],
    ),
    case(
        "ConvTranspose",
        IMAGE,
        normal(6, 1, 3, 1),
        group=6,
        strides=[3, 2],
        dilations=[2, 1],
        pads=[7, 0, 5, 0],
    ),
    case("ConvTranspose", IMAGE, normal(6, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, normal(6, 2, 3, 4), strides=[2, 2], output_shape=[18, 13]),
    case("ConvTranspose", normal(2, 4, 5), normal(4, 3, 4), normal(3), strides=[2], pads=[1, 1]),
    case("Gemm", normal(5, 3), normal(4, 5), normal(3, 1), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("MatMul", IMAGE, normal(7)),
    case("MatMul", normal(7), normal(3, 7, 2)),
    case("MatMul", np.int32([[1, -2], [3, 4]]), np.int32([[5, 6, 7], [8, -9, 1]])),
    case("Einsum", IMAGE, normal(6, 5), equation="bchw,ck->bkhw"),
    case("Einsum", IMAGE, normal(1, 6, 7, 3), normal(3, 3), equation="...ij,...jk,kk"),
    case("Einsum", normal(3, 1, 3), normal(4, 2), equation="iji, jK -> Ki"),
    case(
        "LSTM",
        normal(5, 2, 3),
        normal(2, 16, 3),
        normal(2, 16, 4),
        normal(2, 32),
        None,
        normal(2, 2, 4),
        -normal(2, 2, 4),
        hidden_size=4,
        direction="bidirectional",
        outputs=3,
    ),
    case(
        "GRU",
        normal(5, 2, 3),
        normal(1, 12, 3),
        normal(1, 12, 4),
        normal(1, 24),
        hidden_size=4,
        direction="reverse",
        outputs=2,
    ),
    case(
        "GRU",
        normal(5, 2, 3),
        normal(2, 12, 3),
        normal(2, 12, 4),
        normal(2, 24),
        hidden_size=4,
        direction="bidirectional",
        linear_before_reset=1,
        outputs=2,
    ),
    case("BatchNormalization", normal(3, 6), normal(6), -normal(6), normal(6), np.abs(normal(6)), opset=9),
    case("LayerNormalization", IMAGE, normal(9, 7), -normal(9, 7), axis=2),
    case("InstanceNormalization", normal(2, 6, 11), normal(6), -normal(6)),
    case("GroupNormalization", IMAGE, normal(6), -normal(6), num_groups=2, opset=21),
    case("LRN", IMAGE * 9, size=5, alpha=0.01),
    case("Softmax", IMAGE, opset=11),
    case("LogSoftmax", IMAGE, axis=2, opset=7),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], count_include_pad=1),
    case(
        "AveragePool",
        IMAGE,
        kernel_shape=[4, 4],
        strides=[3, 3],
        pads=[1, 1, 1, 1],
        count_include_pad=1,
        ceil_mode=1,
        opset=19,
    ),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    case("Upsample", IMAGE, F32([1, 1, 2.5, 3]), mode="linear", opset=9),
    case("Resize", IMAGE, F32([1, 1, 0.6, 0.4]), opset=10),
    case(
        "Resize",
        IMAGE,
        None,
        None,
        [2, 6, 21, 23],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    case(
        "Resize",
        IMAGE,
        None,
        F32([1, 1, 0.5, 1.5]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    case("Resize", IMAGE, None, None, [2, 11, 4, 7], mode="linear"),
    case("Resize", normal(2, 3, 8), None, F32([1, 1, 2])),
    case("Resize", normal(1, 2, 3, 4, 5), None, F32([1, 1, 2, 2, 2]), mode="linear"),
    case("Resize", integers(np.uint8, 1, 3, 4, 5), None, F32([1, 1, 2, 3])),
    case("Pad", IMAGE, pads=[0, 0, 2, 1, 0, 0, 3, 4], mode="reflect", opset=7),
    case("Pad", IMAGE, [0, 1, -2, 1, 0, 0, 3, -4], F32(1.5)),
    case("Clip", IMAGE, min=-0.5, opset=7),
    case("Slice", IMAGE, starts=[1, -3], ends=[2**63 - 1, -1], axes=[1, 3], opset=9),
    case("Slice", IMAGE, [-1], [-(2**63)], [2], [-2]),
    case("Split", IMAGE, split=[1, 5], axis=1, outputs=2, opset=11),
    case("Gather", IMAGE, [[5, 0], [-1, 2]], axis=1),
    case("Gather", IMAGE, [4, 2, 0], axis=3),
    case("ScatterND", IMAGE, [[1, -1], [0, 2]], normal(2, 9, 7)),
    case("ReduceMean", IMAGE, axes=[0, 2], keepdims=0, opset=13),
    case("TopK", IMAGE, k=2, axis=1, outputs=2, opset=9),
    case("QuantizeLinear", IMAGE, np.abs(normal(6)) / 9, integers(np.int8, 6)),
    case(
        "MatMulInteger",
        integers(np.uint8, 3, 40),
        integers(np.uint8, 40, 5),
        np.uint8(3),
        integers(np.uint8, 5),
    ),
    case(
        "ConvInteger",
        integers(np.uint8, 1, 4, 5, 5),
        integers(np.uint8, 3, 4, 3, 3),
        np.uint8(7),
        pads=[1, 1, 1, 1],
    ),
    case(
        "QLinearConv",
        integers(np.uint8, 1, 4, 5, 5),
        F32(0.02),
        np.uint8(120),
        integers(np.uint8, 3, 4, 3, 3),
        F32([0.01, 0.02, 0.03]),
        np.uint8([128] * 3),
        F32(0.37),
        np.uint8(99),
        np.int32([500, -70, 9]),
        pads=[1, 1, 1, 1],
    ),
]


def test_operators(darter, device):
    cases = {f"{index}_{operator}": run for index, (operator, run) in enumerate(CASES)}
    found = iter(infer(darter, *side_by_side(cases), "--device", device, "--precision", "f32"))
    problems = []
    for name, (model, inputs) in cases.items():
        if problem := difference(
            [next(found) for _ in model.graph.output], oracle(model, inputs), 1e-4, 1e-4
        ):
            problems.append(f"{name}: {problem}")
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize("element", [TensorProto.INT8, TensorProto.UINT16, TensorProto.INT4])
def test_quantised_weights_and_activations(check, element):
    nodes = [
        node("QuantizeLinear", ["x", "step", "zero"], ["q"]),
        node("DequantizeLinear", ["q", "step", "zero"], ["image"]),
        node("DequantizeLinear", ["w", "steps"], ["weights"], axis=0),
        node("Conv", ["image", "weights"], ["y"]),
    ]
    model = make_model(nodes, {"x": IMAGE}, constants={"step": F32(0.25), "steps": normal(3)}, opset=21)
    weights = np.arange(18) % 8 - (0 if element == TensorProto.UINT16 else 4)
    model.graph.initializer.append(helper.make_tensor("w", element, [3, 6, 1, 1], weights))
    model.graph.initializer.append(helper.make_tensor("zero", element, [], [2]))
    check(model, {"x": IMAGE})


def test_functions_with_attributes_and_defaults(check):
    leaky = node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.append(
        onnx.AttributeProto(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    )
    function = helper.make_function(
        "local",
        "Leak",
        ["a"],
        ["b"],
        [leaky],
        [helper.make_opsetid("", 18)],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    nodes = [
        node("Leak", ["x"], ["b"], domain="local", slope=0.25),
        node("Leak", ["b"], ["y"], domain="local"),
    ]
    [y] = check(make_model(nodes, {"x": IMAGE}, functions=[function]), {"x": IMAGE})
    assert y.min() == IMAGE.min() / 8


@pytest.mark.parametrize("size", [IMAGE.size, 1])
def test_if_on_a_shape_in_an_unsorted_graph(check, size):
    def branch(operator):
        output = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
        return helper.make_graph([node(operator, ["outer"], [operator])], operator, [], [output])

    nodes = [
        node("If", ["same"], ["y"], then_branch=branch("Abs"), else_branch=branch("Neg")),
        node("Equal", ["count", "size"], ["same"]),
        node("Size", ["x"], ["count"]),
        node("Tanh", ["x"], ["outer"]),
    ]
    check(make_model(nodes, {"x": IMAGE}, constants={"size": size}), {"x": IMAGE})


def test_input_that_decides_a_shape_through_other_nodes(check):
    inputs = {"x": IMAGE, "size": np.int32([5, 4])}
    nodes = [
        node("Cast", ["size"], ["wide"], to=TensorProto.INT64),
        node("Add", ["wide", "wide"], ["twice"]),
        node("Concat", ["lead", "twice"], ["sizes"], axis=0),
        node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear"),
    ]
    assert check(make_model(nodes, inputs, constants={"lead": [2, 6]}), inputs)[0].shape == (2, 6, 10, 8)


def test_outputs_that_are_inputs_constants_or_each_other(check):
    nodes = [
        node("Identity", ["x"], ["same"]),
        node("Constant", [], ["fixed"], value=numpy_helper.from_array(normal(3))),
        node("Relu", ["x"], ["y"]),
        node("Identity", ["y"], ["again"]),
    ]
    check(make_model(nodes, {"x": IMAGE}, ["same", "fixed", "y", "again"]), {"x": IMAGE})


class TestRowsThatNmsKeeps:
    @staticmethod
    def detector(nodes, outputs, threshold=0.5):
        inputs = {"boxes": np.abs(normal(1, 40, 4)), "scores": normal(1, 3, 40)}
        constants = {
            "most": [30],
            "iou": F32([0.4]),
            "least": F32([threshold]),
            "zero": 0,
            "one": 1,
            "two": 2,
            "first": [0],
            "second": [1],
            "four": [4],
            "ten": [10],
            "batch_and_box": [0, 2],
        }
        nms = node("NonMaxSuppression", ["boxes", "scores", "most", "iou", "least"], ["kept"])
        return make_model([nms, *nodes], inputs, outputs, constants), inputs

    @pytest.mark.parametrize(("threshold", "counts"), [(0.0, range(20, 90)), (1.7, range(1, 10)), (9.0, [0])])
    def test_are_followed_to_the_outputs(self, check, threshold, counts):
        nodes = [
            node("Gather", ["kept", "batch_and_box"], ["pairs"], axis=1),
            node("GatherND", ["boxes", "pairs"], ["corners"]),
            node("GatherND", ["scores", "kept"], ["best"]),
            node("Unsqueeze", ["best", "second"], ["column"]),
            node("Slice", ["kept", "second", "ten", "second"], ["numbers"]),
            node("Cast", ["numbers"], ["floats"], to=TensorProto.FLOAT),
            node("Mul", ["corners", "iou"], ["scaled"]),
            node("Concat", ["scaled", "column", "floats"], ["rows"], axis=1),
            node("Slice", ["rows", "first", "ten", "first"], ["few"]),
            node("Transpose", ["few"], ["across"]),
            # As PyTorch spells boxes[0, kept[:, 2]].
            node("Gather", ["kept", "two"], ["positions"], axis=1),
            node("Gather", ["boxes", "positions"], ["picked"], axis=1),
            node("Shape", ["positions"], ["count"]),
            node("Concat", ["count", "four"], ["shape"], axis=0),
            node("Reshape", ["picked", "shape"], ["flat"], allowzero=1),
        ]
        assert len(check(*self.detector(nodes, ["rows", "across", "flat"], threshold))[0]) in counts

    @pytest.mark.parametrize("threshold", [-1.0, 1.0])
    def test_come_from_a_mask_and_are_padded_to_a_fixed_size(self, check, threshold):
        """As Ultralytics exports with nms=True."""
        inputs = {"boxes": np.abs(normal(40, 4)), "scores": normal(40)}
        constants = {
            "least": F32(threshold),
            "iou": F32([0.4]),
            "most": [2**63 - 1],
            "first": [0],
            "lead": [0, 1],
        }
        constants |= {"two": 2, "four": [4], "twelve": [12], "flat": [-1], "fixed": [12, 4]}
        nodes = [node("Greater", ["scores", "least"], ["mask"])]
        for name in inputs:
            nodes += [
                node("NonZero", ["mask"], [f"{name} columns"]),
                node("Transpose", [f"{name} columns"], [f"{name} rows"]),
                node("GatherND", [name, f"{name} rows"], [f"good {name}"]),
            ]
        nodes += [
            node("Unsqueeze", ["good boxes", "first"], ["b"]),
            node("Unsqueeze", ["good scores", "lead"], ["s"]),
            node("NonMaxSuppression", ["b", "s", "most", "iou"], ["kept"]),
            node("Gather", ["kept", "two"], ["positions"], axis=1),
            node("Slice", ["positions", "first", "twelve"], ["best"]),
            node("Gather", ["good boxes", "best"], ["picked"]),
            node("Shape", ["picked"], ["count"], end=1),
            node("Sub", ["twelve", "count"], ["spare rows"]),
            node("Mul", ["spare rows", "four"], ["spare"]),
            node("Concat", ["first", "spare"], ["pads"], axis=0),
            node("Reshape", ["picked", "flat"], ["line"]),
            node("Pad", ["line", "pads"], ["padded"]),
            node("Reshape", ["padded", "fixed"], ["y"]),
        ]
        _, count = check(make_model(nodes, inputs, ["y", "count"], constants), inputs)
        assert (count[0] == 12) == (threshold < 0)

    @pytest.mark.parametrize(
        "nodes",
        [
            [node("ReduceSum", ["kept", "first"], ["y"])],
            [node("Concat", ["kept", "kept"], ["y"], axis=0)],
            [node("Slice", ["kept", "second", "ten", "first"], ["y"])],
            [node("Shape", ["kept"], ["shape"]), node("Tile", ["kept", "shape"], ["y"])],
        ],
    )
    def test_are_never_mixed_with_the_padding(self, check, nodes):
        check(*self.detector(nodes, ["y"]))


@pytest.mark.parametrize("groups", [1, 3])
def test_group_normalisation_as_pytorch_writes_it(check, groups):
    nodes = [
        node("Reshape", ["x", "grouped"], ["rows"]),
        node("InstanceNormalization", ["rows", "scale", "bias"], ["normal"]),
        node("Reshape", ["normal", "shape"], ["image"]),
        node("Mul", ["image", "gamma"], ["scaled"]),
        node("Relu", ["scaled"], ["y"]),
    ]
    values = {"grouped": np.array([0, groups, -1]), "shape": np.array(IMAGE.shape), "gamma": normal(6, 1, 1)}
    values |= {"scale": normal(groups), "bias": normal(groups) + 1}
    check(make_model(nodes, {"x": IMAGE}, ["y"], values, 18), {"x": IMAGE})
