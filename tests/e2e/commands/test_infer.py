"""`darter infer`, and the .npy files that go in and out."""

import io
import json

import numpy as np
import pytest
from small_models import doubler, save

TYPES = {
    "float": np.float32,
    "float16": np.float16,
    "int8": np.int8,
    "uint8": np.uint8,
    "int32": np.int32,
    "int64": np.int64,
    "bool": np.bool_,
}


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


@pytest.fixture
def infer(darter, tmp_path):
    """Gives the outputs, or the message if a status is expected. An input is an array or a file's bytes."""

    def run(model, *flags, status=0, **inputs):
        arguments = []
        for name, value in inputs.items():
            (tmp_path / f"{name}.npy").write_bytes(value if isinstance(value, bytes) else npy(value))
            arguments += ["--input", f"{name}={tmp_path / name}.npy"]
        folder = tmp_path / "new" / "folder"
        done = darter("infer", model, *arguments, "--output-dir", folder, *flags, status=status)
        return done.stderr if status else [np.load(path) for path in sorted(folder.iterdir())]

    return run


@pytest.fixture
def model(tmp_path):
    return doubler(tmp_path / "double.onnx", "rows, 3")


X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_every_type_comes_back(infer, tmp_path, device):
    inputs = ", ".join(f"{kind}[2, 3] x_{kind}" for kind in TYPES)
    outputs = ", ".join(f"{kind}[3, 2] y_{kind}" for kind in TYPES)
    nodes = " ".join(f"y_{kind} = Transpose(x_{kind})" for kind in TYPES)
    model = save(tmp_path / "m.onnx", f"({inputs}) => ({outputs}) {{ {nodes} }}")
    arrays = {f"x_{kind}": X.astype(dtype) for kind, dtype in TYPES.items()}
    for x, y in zip(arrays.values(), infer(model, "--device", device, **arrays), strict=True):
        np.testing.assert_array_equal(y, x.T, strict=True)


@pytest.mark.parametrize(
    "content",
    [npy(np.asfortranarray(X)), npy(X.astype(">f4")), npy(X, (2, 0)), npy(X, (3, 0))],
    ids=["fortran", "big-endian", "version 2", "version 3"],
)
def test_ordinary_files_are_read(infer, model, content):
    np.testing.assert_array_equal(infer(model, x=content)[0], 2 * X)


def test_scalars_and_empty_tensors(infer, tmp_path, model, device):
    assert infer(model, "--device", device, x=X[:0])[0].shape == (0, 3)
    scalar = save(tmp_path / "m.onnx", "(float x) => (float y) { y = Neg(x) }")
    np.testing.assert_array_equal(infer(scalar, "--device", device, x=np.array(2, np.float32))[0], -2)


def test_an_output_whose_size_the_data_decides_is_trimmed(infer, tmp_path, device):
    graph = """(float[1, 3, 4] boxes, float[1, 1, 3] scores) => (int64[n, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
    }"""
    nms = save(tmp_path / "m.onnx", graph, most=np.array([3]), overlap=np.float32([0.5]))
    boxes = np.float32([[[0, 0, 4, 4], [0, 0, 4, 5], [8, 8, 9, 9]]])
    (kept,) = infer(nms, "--device", device, boxes=boxes, scores=np.float32([[[0.5, 0.9, 0.7]]]))
    assert kept.tolist() == [[0, 0, 1], [0, 0, 2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "not a .npy file"),
        (b"PK\3\4", ".npz"),
        (npy(X)[:40], "cut short"),
        (npy(X)[:-1], "cut short"),
        (npy(X) + b"x", "too long"),
        (npy(X).replace(b"shape", b"shapo"), "damaged"),
        (npy(X).replace(b"(2, 3), }" + b" " * 20, b"(99999999999, 99999999999), }"), "2^40"),
        (npy(X.astype(np.complex64)), "<c8"),
        (npy(np.zeros(2, "f4,i4")), "records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(infer, model, content, cause):
    message = infer(model, x=content, status=2)
    assert "x.npy" in message
    assert cause in message


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, ["'x' is missing", "[rows, 3]"]),
        ({"image": X}, ["'image'", "'x'"]),
        ({"x": X.astype(np.float64)}, ["f64", "f32"]),
        ({"x": X.T}, ["[3, 2]", "[rows, 3]"]),
        ({"x": X.ravel()}, ["[6]", "[rows, 3]"]),
    ],
)
def test_a_wrong_input_is_told_beside_the_right_one(infer, model, inputs, words):
    message = infer(model, status=2, **inputs)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--device", "tpu", "tpu"),
        ("--device", "cuda:", "cuda:"),
        ("--device", "cuda:99", "cuda"),
        ("--precision", "f8", "f16"),
        ("--threads", "-1", "--threads"),
    ],
)
def test_a_wrong_flag_is_refused(infer, model, flag, value, cause):
    assert cause in infer(model, flag, value, x=X, status=2).lower()


@pytest.mark.usefixtures("cuda_build")
def test_too_old_a_driver_is_named_and_only_auto_passes_it_over(darter, infer, model, tmp_path, monkeypatch):
    (tmp_path / "libcuda.so.1").symlink_to(darter.library("mock_old_driver"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "the NVIDIA driver supports CUDA 11.4" in infer(model, "--device", "cuda", x=X, status=2)
    done = darter("bench", model, "--repeats", 1, "--json")
    assert json.loads(done.stdout)["device"] == "cpu"
    assert "warning: the model runs on the CPU" in done.stderr and "supports CUDA 11.4" in done.stderr


def test_a_folder_that_cannot_be_made(infer, tmp_path, model):
    (tmp_path / "new").write_text("kept")
    assert "cannot create" in infer(model, x=X, status=2)
    assert (tmp_path / "new").read_text() == "kept"


def test_no_command_is_a_wrong_call_but_help_is_not(darter):
    assert "infer" in darter(status=2).stderr
    assert "--output-dir" in darter("infer", "--help").stdout
    assert darter("--version").stdout.startswith("darter 0.")
