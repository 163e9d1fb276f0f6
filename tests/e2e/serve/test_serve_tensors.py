"""The Open Inference Protocol, through the clients that people have."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from serve_kit import Server, side_by_side, square_model, write_pipeline
from small_models import classifier, doubler, save, weights
from vision_support import photo

TYPES = {"float": "FP32", "float16": "FP16", "int8": "INT8", "uint8": "UINT8"}
TYPES |= {"int32": "INT32", "int64": "INT64", "bool": "BOOL"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensors")
    classifier(folder / "classifier.onnx")
    doubler(folder / "doubler.onnx", "n, 2")
    ports = [", ".join(f"{kind}[n] {side}_{kind}" for kind in TYPES) for side in ("in", "out")]
    nodes = "\n".join(f"out_{kind} = Identity(in_{kind})" for kind in TYPES)
    save(folder / "echo.onnx", f"({ports[0]}) => ({ports[1]}) {{ {nodes} }}")
    # Its first dimension is open, but it mixes the rows.
    graph = "(float[n, 1024] x) => (float[n, 1024] y) { a = MatMul(x, w)\n y = Softmax<axis=0>(a) }"
    save(folder / "mixer.onnx", graph, w=weights(1024, 1024))
    return folder


@pytest.fixture(scope="module")
def server(darter, folder, device):
    with Server(darter, *folder.glob("*.onnx"), "--batch", 8, "--precision", "f32", device=device) as server:
        yield server


@pytest.fixture(scope="module")
def triton():
    return pytest.importorskip("tritonclient.http")


def tensor(name, datatype, array):
    return {"name": name, "datatype": datatype, "shape": list(array.shape), "data": array.tolist()}


def infer(server, model, array, **options):
    """By the binary extension."""
    described = {
        "name": "x",
        "datatype": "FP32",
        "shape": array.shape,
        "parameters": {"binary_data_size": array.nbytes},
    }
    head = json.dumps({"inputs": [described]}).encode()
    headers = {"Inference-Header-Content-Length": len(head)}
    answer = server.call(
        "POST", f"/v2/models/{model}/infer", head + array.tobytes(), headers=headers, **options
    )
    return (
        answer
        if "status" in options
        else np.reshape(answer["outputs"][0]["data"], answer["outputs"][0]["shape"])
    )


def test_tritonclient_reads_the_metadata(server, triton):
    with triton.InferenceServerClient(server.address) as client:
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("classifier", "1")
        assert not client.is_model_ready("classifier", "2") and not client.is_model_ready("absent")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert len(client.get_model_repository_index()) == 4
        metadata, configuration = (
            client.get_model_metadata("classifier"),
            client.get_model_config("classifier"),
        )
        assert metadata["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 3, 64, 64]}]
        assert configuration["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 10]}]
        with pytest.raises(triton.InferenceServerException, match="no model 'absent'"):
            client.get_model_config("absent")


@pytest.mark.parametrize(
    ("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (True, "deflate")]
)
def test_tritonclient_gets_what_onnx_runtime_computes(server, triton, folder, binary, compression):
    x = weights(3, 3, 64, 64, scale=100)
    given = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)
    wanted = [triton.InferRequestedOutput("y", binary)]
    with triton.InferenceServerClient(server.address) as client:
        options = {"request_id": 'a "b"', "request_compression_algorithm": compression}
        answer = client.infer("classifier", [given], outputs=wanted, **options)
    (expected,) = onnxruntime.InferenceSession(folder / "classifier.onnx").run(None, {"x": x})
    np.testing.assert_allclose(answer.as_numpy("y"), expected, atol=1e-5)
    assert answer.get_response()["id"] == 'a "b"'


def test_a_model_is_read_once_for_tensors_and_pictures(darter, tmp_path):
    model = onnx.load(square_model(tmp_path / "squares.onnx"))
    model.doc_string = " " * (70 << 20)
    onnx.save(model, tmp_path / "squares.onnx")
    with Server(darter, "--config", write_pipeline(tmp_path), device="cpu,cpu") as server:
        counts = Path(f"/proc/{server.process.pid}/io").read_text().split()
        assert 70 <= int(counts[counts.index("rchar:") + 1]) >> 20 < 140


@pytest.mark.parametrize("binary", [True, False])
def test_every_type_comes_back_exactly(server, triton, binary):
    arrays = {
        "float": np.float32([0.1, -3e38, 1e-40]),
        "float16": np.float16([0.1, 65504, -2]),
        "int8": np.int8([-128, 0, 127]),
        "uint8": np.uint8([0, 1, 255]),
        "int32": np.int32([-(2**31), 5, 2**31 - 1]),
        "int64": np.int64([-(2**63), 2**53 + 1, 2**63 - 1]),
        "bool": np.array([True, False, True]),
    }
    inputs = [
        triton.InferInput(f"in_{kind}", [3], TYPES[kind]).set_data_from_numpy(
            array, binary or kind == "float16"
        )
        for kind, array in reversed(arrays.items())
    ]
    outputs = None if binary else [triton.InferRequestedOutput(f"out_{kind}", False) for kind in arrays]
    with triton.InferenceServerClient(server.address) as client:
        answer = client.infer("echo", inputs, outputs=outputs)
    for kind, array in arrays.items():
        np.testing.assert_array_equal(answer.as_numpy(f"out_{kind}"), array, strict=True)


@pytest.mark.parametrize(("model", "shape"), [("classifier", (3, 64, 64)), ("mixer", (1024,))])
def test_requests_share_batches_only_where_that_is_sound(server, folder, model, shape):
    session = onnxruntime.InferenceSession(folder / f"{model}.onnx")
    arrays = [
        np.random.default_rng(i).normal(0, 3, (1 + i % 3, *shape)).astype(np.float32) for i in range(16)
    ]
    expected = [session.run(None, {"x": array})[0] for array in arrays]

    def ask(client):
        with server.connect() as connection:
            for _ in range(10):
                found = infer(server, model, arrays[client], connection=connection)
                np.testing.assert_allclose(found, expected[client], atol=1e-4)
            assert "the model takes" in infer(server, model, arrays[client][:, :2].copy(), status=400)

    def spared():
        metrics = server.metrics()
        return (
            metrics[f'darter_requests_total{{model="{model}"}}']
            - metrics[f'darter_tensor_batches_total{{model="{model}"}}']
        )

    def round_shares_a_batch():
        before = spared()
        side_by_side(16, ask)
        return spared() > before + 16

    assert server.wait_for(round_shares_a_batch) if model == "classifier" else not round_shares_a_batch()


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"name": "z"}, 400, "no input 'z'; did you mean 'x'?"),
        ({"datatype": "INT32"}, 400, "the model takes FP32"),
        ({"shape": [1, 3]}, 400, "the model takes [-1,2]"),
        ({"shape": [-1, 2]}, 400, "not a whole number"),
        ({"shape": [2**62, 2]}, 413, "beyond the limit"),
        ({"shape": [2**29, 2]}, 400, "its data has 2 elements"),
        ({"data": [1, "2"]}, 400, "other than numbers"),
        ({"data": json.loads("[" * 40 + "]" * 40)}, 400, "nested beyond the limit"),
        ({"parameters": {"binary_data_size": 8}}, 400, "the body ends 8 bytes before"),
        ({"parameters": {"shared_memory_region": "a"}}, 400, "shared memory"),
    ],
)
def test_a_bad_tensor_is_named(server, change, status, message):
    good = tensor("x", "FP32", np.float32([[1, 2]]))
    assert message in server.call("POST", "/v2/models/doubler/infer", {"inputs": [good | change]}, status)
    assert server.call("POST", "/v2/models/doubler/infer", {"inputs": [good]})["outputs"][0]["data"] == [2, 4]


def test_an_integer_is_never_rounded_or_wrapped(server):
    for value in (256, 1.5, -1):
        body = {"inputs": [tensor("in_uint8", "UINT8", np.array([value]))]}
        assert "no UINT8" in server.call("POST", "/v2/models/echo/infer", body, 400)


# It runs in a process of its own, since Ultralytics reads its settings when it is imported.
ULTRALYTICS = """
import json, sys
from ultralytics import YOLO
for name in sys.argv[2:]:
    model = YOLO(name, task="detect")
    (result,) = model(sys.argv[1], verbose=False, device="cpu", rect=False)
    print("found", json.dumps([result.names, result.boxes.data.tolist()]))
"""


def test_ultralytics_gives_what_it_gives_for_the_file(darter, triton, tmp_path, device):
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("Ultralytics is not installed")
    graph = """(float[1, 3, 96, 96] images) => (float[1, 7, 36] output0) {
        cells = Conv<strides=[16, 16]>(images, w)
        flat = Reshape(cells, shape)
        shares = Sigmoid(flat)
        output0 = Mul(shares, sizes)
    }"""
    sizes = np.float32([96, 96, 30, 30, 1, 1, 1])[:, None]
    path = save(
        tmp_path / "yolo.onnx", graph, w=weights(7, 3, 16, 16, scale=4), shape=[1, 7, 36], sizes=sizes
    )
    model, names = onnx.load(path), {0: "cat", 1: 'it\'s "ü"', 2: "dog"}
    model.opset_import.pop()
    metadata = {"author": "Ultralytics", "task": "detect", "stride": "32", "batch": "1", "imgsz": "[96, 96]"}
    onnx.helper.set_model_props(model, metadata | {"names": repr(names), "args": "{'nms': False}"})
    onnx.save(model, path)

    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)}
    with Server(darter, path, "--precision", "f32", device=device) as server:
        command = [sys.executable, "-c", ULTRALYTICS, photo(tmp_path), f"{server.url}/yolo", path]
        done = subprocess.run(command, env=os.environ | quiet, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    served, local = (json.loads(line[5:]) for line in done.stdout.splitlines() if line.startswith("found"))
    assert list(served[0].values()) == list(names.values()) and len(local[1]) >= 3
    np.testing.assert_allclose(served[1], local[1], atol=0.01)
