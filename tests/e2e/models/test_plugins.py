"""Custom operators: the examples and every call on each target, the twin's reports, and `new-op`."""

import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

FAULTS = Path(__file__).parents[2] / "tile/faults.cpp"
EXAMPLES = "darter.examples"


def save_model(path, nodes, inputs, outputs):
    """`inputs` are arrays by name. Each output has the type of the first."""

    def declare(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    dtype = next(iter(inputs.values())).dtype
    declared = [declare(name, array.dtype, array.shape) for name, array in inputs.items()]
    graph = helper.make_graph(nodes, "test", declared, [declare(name, dtype, None) for name in outputs])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(EXAMPLES, 1), helper.make_opsetid("test", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


def infer(darter, folder, flags, nodes, inputs, status=0):
    """The process, and the value of every node's outputs."""
    outputs = [name for node in nodes for name in node.output]
    arguments = [save_model(folder / "model.onnx", nodes, inputs, outputs), "--output-dir", folder, *flags]
    for name, array in inputs.items():
        np.save(folder / f"in_{name}.npy", array)
        arguments += ["--input", f"{name}={folder / f'in_{name}.npy'}"]
    done = darter("infer", *arguments, status=status)
    return done, [np.load(folder / f"{i}.npy") for i in range(len(outputs) if status == 0 else 0)]


@pytest.fixture(params=["twin", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request, darter):
    """Gives the flags that run a plug-in on each target in turn."""
    device = request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"
    suffix = "_twin" if request.param == "twin" else ""
    return lambda name: ["--device", device, "--precision", "f32", "--plugin", darter.library(name + suffix)]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25)


ROWS = [(1,), (700, 1), (5, 3), (2, 9, 77), (3, 1024), (9, 4096), (2, 8191), (2, 16384), (2, 20011)]
LENGTHS = [(1,), (7,), (2047,), (2048,), (4097,), (3, 5, 7), (150_001,)]
EXAMPLE_CASES = {
    "Add": (np.add, {}, [[shape, shape] for shape in LENGTHS]),
    "RmsNorm": (rms_norm, {"epsilon": 0.25}, [[shape] for shape in ROWS]),
    "Softmax": (softmax, {}, [[shape] for shape in ROWS]),
    "Sum": (np.sum, {}, [[shape] for shape in LENGTHS]),
    "Gemm": (
        np.matmul,
        {},
        [[(m, k), (k, n)] for m, k, n in [(1, 1, 1), (64, 64, 64), (70, 33, 129), (3, 200, 8)]],
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", EXAMPLE_CASES)
def test_examples_are_right_and_raise_nothing(darter, tmp_path, target, name, dtype):
    function, attributes, cases = EXAMPLE_CASES[name]
    nodes, inputs, wanted = [], {}, []
    for case, shapes in enumerate(cases):
        own = {f"x{case}_{i}": normal(*shape, dtype=dtype) * dtype(i + 1) for i, shape in enumerate(shapes)}
        nodes.append(helper.make_node(name, list(own), [f"y{case}"], domain=EXAMPLES, **attributes))
        wanted.append(function(*(array.astype(np.float64) for array in own.values())))
        inputs |= own
    done, results = infer(darter, tmp_path, target("darter_examples"), nodes, inputs)
    assert done.stderr == ""
    for result, expected in zip(results, wanted):
        assert (result.dtype, result.shape) == (dtype, np.shape(expected))
        tolerance = 1e-5 if dtype == np.float32 else 2e-3
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max())


def test_custom_operators_mix_with_built_in_ones(darter, tmp_path, device):
    x, weights = normal(6, 40), normal(40, 24) / 6
    nodes = [
        helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(weights)),
        helper.make_node("Add", ["w", "w"], ["folded"], domain=EXAMPLES),
        helper.make_node("MatMul", ["x", "folded"], ["product"]),
        helper.make_node("Transpose", ["product"], ["transposed"]),
        helper.make_node("RmsNorm", ["transposed"], ["normed"], domain=EXAMPLES, epsilon=0.25, name="mine"),
        helper.make_node("Gemm", ["w", "normed"], ["mixed"], domain=EXAMPLES),
        helper.make_node("Relu", ["mixed"], ["y"]),
    ]
    model = save_model(tmp_path / "model.onnx", nodes, {"x": x}, ["y"])
    np.save(tmp_path / "x.npy", x)
    flags = ["--device", device, "--plugin", darter.library("darter_examples")]
    darter("infer", model, "--input", f"x={tmp_path / 'x.npy'}", "--output-dir", tmp_path, *flags)
    expected = np.maximum(weights @ rms_norm((x @ (2 * weights)).T), 0)
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), expected, atol=1e-2 if device == "cuda" else 1e-5)
    assert f"{EXAMPLES}.RmsNorm" in darter("profile", model, "--json", *flags).stdout


def test_python_loads_a_plugin(darter, tmp_path):
    api = pytest.importorskip("darter", reason="the Python package is not built")
    x = normal(5, 77)
    node = helper.make_node("RmsNorm", ["x"], ["y"], domain=EXAMPLES, epsilon=0.25)
    model = save_model(tmp_path / "model.onnx", [node], {"x": x}, ["y"])
    with pytest.raises(api.Error, match="RmsNorm"):
        api.InferenceSession(model, device="cpu")
    with pytest.raises(api.Error, match=r"absent\.so"):
        api.load_plugin(tmp_path / "absent.so")
    api.load_plugin(darter.library("darter_examples"))
    (y,) = api.InferenceSession(model, device="cpu").run(None, {"x": x})
    np.testing.assert_allclose(y, rms_norm(x), rtol=1e-5)


def as_bf16(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def expected_calls(x, y):
    row, column = np.indices(x.shape)
    half = (x.shape[1] + 1) // 2
    masked = np.full(x.shape, -1.0)
    masked[:, ::2] = np.where(y[:, :half] > 0, x[:, ::-1][:, :half], -1)
    side = min(*x.shape, 32)
    factor = as_bf16(x)[:side, :side]
    product = np.full(x.shape, -1.0)
    product[:side, :side] = 1 + factor @ factor
    with np.errstate(over="ignore"):
        rounded = (x * 2 ** np.round(10 * y)).astype(np.float16)
    return [
        (x + y) * (x - 2) / (3 + y * y) + x,
        abs(x) + np.floor(x) + np.ceil(y) + np.round(4 * x),
        abs(x) + (1 + y * y) ** -0.5 + 2**x,
        np.exp(x) + np.log(1 + y * y) + np.sin(x) + np.cos(y),
        np.tanh(x) + np.vectorize(math.erf)(y) + 1 / (1 + np.exp(-x)) + np.minimum(x, y) + np.maximum(x, 0),
        (x < y) + 2 * (x <= 0) + 4 * ((x > 1) | (y >= 1)) + 8,
        np.where(x < y, row, column),
        rounded,
        as_bf16(x),
        np.where(column < x.shape[1] // 2, x + y, -1),
        masked,
        x.sum() + 2 * (x + y).max() + 3 * y[:, 0].min() + x[-1, 0],
        (x * y).sum(1, keepdims=True) + y[0],
        x.max(1, keepdims=True) - y.min(1, keepdims=True),
        x.cumsum(1),
        x.T.reshape(x.shape),
        product,
    ]


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (37, 45), (300, 3)])
def test_every_call(darter, tmp_path, target, shape):
    x, y = normal(2, *shape)
    node = helper.make_node("Calls", ["x", "y"], ["z"], domain="test")
    done, [results] = infer(darter, tmp_path, target("tile_calls"), [node], {"x": x, "y": y})
    assert done.stderr == ""
    for case, (result, expected) in enumerate(zip(results, expected_calls(x, y), strict=True)):
        absolute = 1e-12 if case in (7, 8) else 2e-4
        np.testing.assert_allclose(
            result, np.broadcast_to(expected, shape), 1e-5, absolute, err_msg=str(case)
        )


def run_faulty(darter, folder, fault, length, status):
    node = helper.make_node("Faulty", ["x"], ["y"], domain="test", fault=fault)
    flags = ["--device", "cpu", "--threads", 1, "--plugin", darter.library("tile_faults_twin")]
    return infer(darter, folder, flags, [node], {"x": normal(length)}, status)[0].stderr


def marked_line(fault):
    return next(i for i, line in enumerate(FAULTS.read_text().splitlines(), 1) if f"[{fault}]" in line)


@pytest.mark.parametrize(
    ("fault", "length", "block", "words"),
    [
        ("ragged_tail", 1000, 3, "copy out of bounds: elements 768 to 1023 of input 0, which has 1000"),
        ("past_tile", 1000, 0, "out of bounds: element 256 of a tile that has 256"),
        ("unwritten_tile", 1000, 0, "read of a tile never written"),
        ("after_free", 1000, 0, "use after free"),
        ("before_dequeue", 1000, 0, "use before dequeue"),
        ("leak", 1000, 0, "leaked tile"),
        ("full_queue", 10_000, 0, "deadlock: allocate"),
        ("empty_queue", 1000, 0, "deadlock: dequeue"),
        ("local_memory", 1000, 0, "local memory exceeded"),
        ("element_type", 1000, 0, "wrong type of tile: it holds f16, but input 0 holds f32"),
        ("role", 1000, 0, "wrong type of tile: copy_out takes one from an OutQueue"),
        ("overlap", 1000, 0, "overlap"),
        ("fragments", 1000, 0, "multiples of 16"),
        ("same_element", 1000, 1, "two blocks write the same element: block 0 has written element 0"),
        ("no_copy_out", 1000, 0, "output never written: 1000 of the 1000 elements"),
        (
            "offset_zero",
            1000,
            1,
            "output never written: 744 of the 1000 elements of output 0, from element 256",
        ),
    ],
)
def test_the_twin_reports_a_fault_with_its_line_and_block(darter, tmp_path, fault, length, block, words):
    report = run_faulty(darter, tmp_path, fault, length, status=2)
    assert re.search(rf"faults\.cpp:{marked_line(fault)}: block {block}\b", report), report
    assert words in report


@pytest.mark.parametrize(
    ("fault", "length", "words"),
    [
        ("tiny_tiles", 1000, "tiny tiles"),
        ("single_buffer", 300_000, "a large input without double buffering"),
    ],
)
def test_the_twin_warns_of_waste(darter, tmp_path, fault, length, words):
    assert f"faults.cpp:{marked_line(fault)}: warning: {words}" in run_faulty(
        darter, tmp_path, fault, length, 0
    )


def test_the_same_kernel_without_a_fault_raises_nothing(darter, tmp_path):
    assert run_faulty(darter, tmp_path, "none", 10_000, status=0) == ""


def test_attributes_reach_the_rule(darter, tmp_path):
    node = helper.make_node(
        "Attributes", ["x"], ["a", "b"], domain="test", list=[2, 3], integer=4, text="hello"
    )
    flags = ["--device", "cpu", "--plugin", darter.library("tile_calls")]
    results = infer(darter, tmp_path, flags, [node], {"x": normal(1)})[1]
    assert [result.shape for result in results] == [(2, 3, 0), (0, 4, 5)]


@pytest.mark.parametrize(
    ("plugins", "attributes", "words"),
    [
        ([], {}, f"unsupported: {EXAMPLES}.RmsNorm"),
        (["missing"], {}, "libmissing.so: cannot open"),
        (["tile_future"], {}, "built for version 2 of the plug-in interface, but this Darter has version 1"),
        (["darter_examples", "darter_examples_twin"], {}, "load only one of them"),
        (["darter_examples"] * 2, {"axis": 0}, "does not take the attribute axis"),
        (["darter_examples"], {"epsilon": "small"}, "the attribute epsilon must be one number"),
        (["darter_examples"], {"depth": 9}, "depth must be 1 or 2"),
    ],
)
def test_refusals(darter, tmp_path, plugins, attributes, words):
    node = helper.make_node("RmsNorm", ["x"], ["y"], domain=EXAMPLES, **attributes)
    flags = [part for name in plugins for part in ("--plugin", darter.library(name))]
    assert words in infer(darter, tmp_path, flags, [node], {"x": normal(4)}, status=2)[0].stderr


def test_new_op_writes_a_project_that_checks_itself(darter, tmp_path):
    if not shutil.which("cmake") or not (darter.binary.parents[1] / "share/darter_tile").exists():
        pytest.skip("there is no CMake, or no package beside the program")
    darter("new-op", "My-Swish", cwd=tmp_path)
    project = tmp_path / "My-Swish"
    assert len((project / "kernel.cpp").read_text().splitlines()) < 60
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def check():
        return subprocess.run([project / "check"], capture_output=True, text=True, env=environment)

    done = check()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "twin: [100003]: ok" in done.stdout and "cpu: [100003]: ok" in done.stdout
    expected = project / "expected.py"
    expected.write_text(expected.read_text().replace("[x / ", "[2 * x / "))
    done = check()
    assert done.returncode == 1 and "output 0 is wrong" in done.stdout


def test_a_plugin_built_with_the_first_releases_headers_loads(darter, tmp_path):
    archive = ["git", "-C", FAULTS.parents[2], "archive", "4c0e5e0", "include", "examples"]
    if not shutil.which("git") or (release := subprocess.run(archive, capture_output=True)).returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "x"], input=release.stdout, cwd=tmp_path, check=True)
    build = "c++ -std=c++20 -shared -fPIC -fvisibility=hidden -Iinclude examples/add.cpp -o libold.so"
    subprocess.run(build.split(), cwd=tmp_path, check=True)
    flags = ["--device", "cpu", "--plugin", tmp_path / "libold.so"]
    node = helper.make_node("Add", ["a", "b"], ["y"], domain=EXAMPLES)
    found = infer(darter, tmp_path, flags, [node], {"a": normal(5000), "b": normal(5000)})[1]
    np.testing.assert_array_equal(found[0], 2 * normal(5000))


def test_new_op_overwrites_nothing(darter, tmp_path):
    (tmp_path / "Mine").mkdir()
    (tmp_path / "Mine/kernel.cpp").write_text("precious")
    assert "exists already" in darter("new-op", tmp_path / "Mine", status=2).stderr
    assert (tmp_path / "Mine/kernel.cpp").read_text() == "precious"
    assert "cannot name an operator" in darter("new-op", 'a"b', cwd=tmp_path, status=2).stderr
