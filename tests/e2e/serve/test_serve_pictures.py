"""POST /v1/models/NAME/predict, and the description of the routes."""

import gzip
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
from colour_model import save_colour_model
from PIL import Image
from serve_kit import Cameras, Server, encoded, side_by_side, square_at, write_pipeline
from small_models import doubler, save


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    (folder / "square.jpg").write_bytes(square_at(100))
    return folder


@pytest.fixture(scope="module")
def server(darter, folder, device):
    others = save_colour_model(folder / "colours.onnx"), doubler(folder / "doubler.onnx", "n, 2")
    with Server(darter, *others, "--config", write_pipeline(folder), device=device) as server:
        yield server


def curl(*arguments):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = ["curl", "-sS", "--noproxy", "*", "--fail-with-body", *arguments]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    "query", [{}, {"min_score": 0.05}, {"min_score": 0.5}, {"top_k": 1}, {"classes": "shadow", "top_k": 1}]
)
def test_it_answers_what_run_prints(darter, server, folder, device, query):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in query.items()]
    picture = folder / "square.jpg"
    (line,) = darter.lines(
        "run", folder / "squares.onnx", picture, "--layout", "yolov10", "--device", device, *flags
    )
    assert line["detections"]
    text = "&".join(f"{key}={value}" for key, value in query.items())
    assert server.predict(picture.read_bytes(), f"?{text}") == line | {"source": "upload"}


def test_curl(server, folder):
    url, picture = f"{server.url}/v1/models/squares/predict", folder / "square.jpg"
    expected = server.predict(picture.read_bytes())
    assert expected["detections"][0]["box"] == pytest.approx([80, 44, 120, 84], abs=1)
    for headers in ([], ["-H", "Transfer-Encoding: chunked"], ["-H", "Expect: 100-continue"], ["--http1.0"]):
        assert curl("--data-binary", f"@{picture}", *headers, url) == expected
    assert curl("-F", f"image=@{picture}", url) == expected | {"source": "square.jpg"}
    assert curl("-F", f'file=@{picture};filename="a; <b>ü.jpg"', url)["source"] == "a; <b>ü.jpg"
    assert (
        server.predict(gzip.compress(picture.read_bytes()), headers={"Content-Encoding": "gzip"}) == expected
    )


def test_a_file_of_several_pages_gives_a_line_for_each(server):
    red, green = (Image.new("RGB", (32, 32), colour) for colour in ("red", "green"))
    lines = server.predict(
        encoded(red, "TIFF", save_all=True, append_images=[green]), model="colours"
    ).splitlines()
    assert [json.loads(line)["classes"][0]["label"] for line in lines] == ["red", "green"]


def test_each_gets_its_own_answer_among_bad_requests(server):
    def ask(client):
        with server.connect() as connection:
            for turn in range(12):
                x = 40 + 10 * client + turn
                if (client + turn) % 3 == 0:
                    assert "JPEG" in server.predict(square_at(x)[:300], status=400, connection=connection)
                count = 1 + turn % 3
                found = server.predict(square_at(x), f"?min_score=0.01&top_k={count}", connection=connection)
                assert len(found["detections"]) == count
                assert found["detections"][0]["box"][0] == pytest.approx(x - 20, abs=1.5)

    side_by_side(16, ask)


def test_a_crowd_of_requests_on_the_cpu_gets_the_answers_of_lone_ones(darter, tmp_path):
    pictures = [square_at(x) for x in range(40, 200, 10)]
    with Server(darter, "--config", write_pipeline(tmp_path), "--threads", 4) as server:
        alone = [server.predict(picture) for picture in pictures]
        assert side_by_side(16, lambda n: [server.predict(pictures[n]) for _ in range(10)]) == [
            [answer] * 10 for answer in alone
        ]


def test_mistakes_are_named(server):
    picture = square_at(100)
    assert "no model 'circles'" in server.predict(picture, model="circles", status=404)
    assert "takes only tensors" in server.predict(picture, model="doubler", status=400)
    assert "no picture" in server.predict(b"", status=400)
    assert "no picture" in server.predict(b"#EXTM3U\n/etc/passwd\n", status=400)
    assert "did you mean 'min_score'" in server.predict(picture, "?minscore=0.5", status=400)
    assert "unknown key 'annotate'" in server.predict(picture, "?annotate=a.jpg", status=400)
    assert "circle" in server.predict(picture, "?classes=circle", status=400)
    assert "top_k" in server.predict(picture, "?top_k=0", status=400)
    assert "score" in server.predict(picture, "?min_score=7", status=400)
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    assert "cut short" in server.predict(b"--b\r\n\r\n" + picture, headers=form, status=400)
    assert server.send("GET", "/v1/models/squares/predict").getheader("Allow") == "POST"
    assert "no such route" in server.call("GET", "/v1/modles", status=404)


def test_the_list_of_models(server, device):
    server.predict(square_at(100))
    models = {model["name"]: model for model in server.call("GET", "/v1/models")["models"]}
    assert {name: model["task"] for name, model in models.items()} == {
        "colours": "classify",
        "doubler": None,
        "squares": "detect",
    }
    assert models["squares"]["devices"][0].startswith(device) and models["squares"]["status"]["rate"] > 0
    assert server.call("GET", "/v1/models/squares")["labels"] == ["square", "shadow"]


def test_the_routes_agree_with_their_description(server, folder):
    validator = pytest.importorskip("openapi_spec_validator")
    jsonschema = pytest.importorskip("jsonschema")
    description = server.call("GET", "/openapi.json")
    validator.validate(description)

    def check(content, value):
        jsonschema.validate(value, {"components": description["components"], **content["schema"]})

    with Cameras(folder) as cameras:
        entry = {"source": cameras.camera, "model": "squares", "lines": {"a": [[1, 2], [3, 4]]}, "fps": 5}
        tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
        bodies = {"predict": square_at(100), "putStream": entry, "infer": {"inputs": [tensor]}}
        for path, methods in description["paths"].items():
            if "streams/" in path:
                server.send("PUT", "/v1/streams/squares", entry)
                server.wait_until("squares")
            address = path.replace("{name}", "doubler" if "v2" in path else "squares")
            for method in ("get", "put", "post", "patch", "delete"):
                if method not in methods:
                    assert server.send(method.upper(), address).status == 405
                    continue
                operation = methods[method]
                body = bodies.get(operation["operationId"].removesuffix("OfVersion"))
                if isinstance(body, dict):
                    check(operation["requestBody"]["content"]["application/json"], body)
                response = server.send("HEAD" if "results" in path else method.upper(), address, body)
                content = operation["responses"][str(response.status)].get("content")
                kind = response.getheader("Content-Type", "").split(";")[0]
                assert kind in content if content else not response.body
                if kind == "application/json":
                    check(content[kind], response.body)
        server.call("DELETE", "/v1/streams/squares", status=204)


def test_maps_come_back_as_files(darter, tmp_path):
    save(
        tmp_path / "near.onnx",
        "(float[1, 3, 32, 32] x) => (float[1, 1, 32, 32] y) { y = ReduceMean<axes=[1]>(x) }",
    )
    plain = {"path": "near.onnx", "resize": "stretch", "mean": 0, "std": [1, 1, 1]}
    file = write_pipeline(tmp_path, models={task: plain | {"task": task} for task in ("depth", "image")})
    with Server(darter, "--config", file, cwd=tmp_path) as server:
        depth = np.load(io.BytesIO(server.predict(square_at(100), model="depth")))
        matte = Image.open(io.BytesIO(server.predict(square_at(100), model="image")))
    assert depth.shape == (128, 256) and depth[64, 100] == pytest.approx(1, abs=0.02) and depth[5, 5] < 0.2
    assert matte.format == "PNG" and matte.getpixel((matte.width * 100 // 256, matte.height // 2)) > 245
    assert {path.name for path in tmp_path.iterdir()} == {"near.onnx", "squares.onnx", "pipeline.yaml"}
