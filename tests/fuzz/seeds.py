"""Writes a fuzzer's first inputs.

Usage: python tests/fuzz/seeds.py model|npy|request|pipeline FOLDER
"""

import gzip
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx

LARGEST = 3000


def write_models(folder):
    """The onnx package's node tests, with constant inputs too, which take other paths."""
    for case in (Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"):
        model = onnx.load(case / "model.onnx")
        for index, declared in reversed(list(enumerate(model.graph.input))):
            if not declared.type.HasField("tensor_type"):
                break
            tensor = onnx.load_tensor(str(case / f"test_data_set_0/input_{index}.pb"))
            tensor.name = declared.name
            model.graph.initializer.append(tensor)
            if index < 2 and model.ByteSize() <= LARGEST:
                (folder / f"{case.name}_{index}").write_bytes(model.SerializeToString())


def write_arrays(folder):
    for index, dtype in enumerate(["<f4", ">f4", "<f2", "<f8", "i1", "u1", "<i4", ">i8", "?"]):
        for order in "CF":
            with open(folder / f"{index}{order}", "wb") as file:
                array = np.ones((2, 3, 4)[: index % 4], dtype, order)
                np.lib.format.write_array(file, array, version=(1 + index % 3, 0))


def write_requests(folder):
    ids = {"name": "y", "datatype": "INT64", "shape": [2], "data": [1, 2**62]}
    bodies = []
    for datatype, size in (("FP32", 8), ("FP16", 4), ("UINT8", 2), ("BOOL", 2)):
        x = {"name": "x", "datatype": datatype, "shape": [1, 2]}
        outputs = [{"name": "x", "parameters": {"binary_data": True}}, {"name": "y"}]
        bodies.append(
            ("", json.dumps({"id": "a", "inputs": [x | {"data": [[1, 0]]}, ids], "outputs": outputs}))
        )
        head = json.dumps({"inputs": [x | {"parameters": {"binary_data_size": size}}, ids]})
        bodies.append((f"Inference-Header-Content-Length: {len(head)}", head + "\1" * size))
    outlines = {"lines": {"a": [[1, 2], [3, 4]]}, "zones": {"b": [0, 0, 9, 0, 9, 9]}}
    keys = {"source": "rtsp://a:b@c/d?key=e", "fps": 2.5, "classes": ["a", 1], "track": True, "range": [0, 9]}
    bodies.append(("Origin: http://localhost:1", json.dumps(outlines | keys)))
    part = '--b\r\nContent-Disposition: form-data; name="a"; filename="c"\r\n\r\nd\r\n--b--\r\n'
    bodies.append(("Content-Type: multipart/form-data; boundary=b", part))
    bodies.append(("Content-Encoding: gzip", gzip.compress(b"ab" * 99).decode("latin-1")))
    for index, (header, body) in enumerate(bodies):
        start = f"POST /v1/a%2Fb?c=d+e&f HTTP/1.1\r\nHost: localhost:1\r\n{header or 'Accept: */*'}\r\n"
        sized = f"{start}Content-Length: {len(body)}\r\n\r\n{body}"
        chunked = f"{start}Transfer-Encoding: chunked\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\nA: b\r\n\r\n"
        for kind, request in (("sized", sized), ("chunked", chunked)):
            (folder / f"{kind}{index}").write_bytes(request.encode("latin-1"))


def write_pipelines(folder):
    """The manual's examples, with a variable that is set."""
    page = (Path(__file__).parents[2] / "docs/pipeline-file.md").read_text()
    for index, example in enumerate(re.findall(r"```yaml\n(.*?)```", page, re.S)):
        (folder / str(index)).write_text(re.sub(r"\$\{\w+", "${HOME", example))


if __name__ == "__main__":
    writers = {
        "model": write_models,
        "npy": write_arrays,
        "request": write_requests,
        "pipeline": write_pipelines,
    }
    writers[sys.argv[1]](Path(sys.argv[2]))
