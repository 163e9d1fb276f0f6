"""A model that was exported for one picture runs in batches, and no picture changes another's result."""

import re

import numpy as np
import onnx
import pytest
from media_kit import MIRROR_FLAGS
from onnx import parser
from PIL import Image

# Each works along the first axis, or has the batch of one written into it. x is [1, 3, 4, 4].
BODIES = {
    "mean over all": "m = ReduceMean(x) y = Sub(x, m)",
    "channels first": """s = Constant<value_ints=[3, 16]>() r = Reshape(x, s) p = Softmax<axis=0>(r)
        zero = Constant<value_int=0>() c = CumSum(p, zero) j = Concat<axis=0>(c, r)
        t = Constant<value_ints=[1, 96]>() y = Reshape(j, t)""",
    "products": """s = Constant<value_ints=[12, 4]>() r = Reshape(x, s) t = Transpose(r) g = MatMul(t, r)
        k = Constant<value=float[4, 2] {1, 2, 3, 4, 5, 6, 7, 8}>() h = MatMul(g, k)
        u = Constant<value_ints=[1, 8]>() y = Reshape(h, u)""",
    "one vector": """s = Constant<value_ints=[48]>() r = Reshape(x, s) k = Constant<value_ints=[5]>()
        v, i = TopK(r, k) g = Gather(r, i) a = Add(g, v)
        zero = Constant<value_ints=[0]>() y = Unsqueeze(a, zero)""",
    "scatter and slice": """s = Constant<value_ints=[3, 16]>() r = Reshape(x, s)
        one = Constant<value_ints=[1]>() two = Constant<value_ints=[2]>() row = Slice(r, one, two)
        i = Constant<value=int64[1, 1] {2}>() c = ScatterND(r, i, row) e = Expand(row, s) d = Mul(c, e)
        u = Constant<value_ints=[1, 48]>() y = Reshape(d, u)""",
    "recurrence": """s = Constant<value_ints=[24, 1, 2]>() r = Reshape(x, s)
        w = Constant<value=float[1, 4, 2] {1, -2, 3, -1, 0.5, 2, -1, 1}>()
        q = Constant<value=float[1, 4, 1] {0.3, -0.2, 0.5, 0.7}>() h = LSTM<hidden_size=1>(r, w, q)
        u = Constant<value_ints=[1, 24]>() y = Reshape(h, u)""",
}


def mean_batch(done):
    return float(re.search(r"([\d.]+) a batch", done.stderr)[1])


@pytest.mark.parametrize(("name", "batch"), [*((name, "1") for name in BODIES), ("products", "N")])
def test_pictures_stay_apart(darter, device, tmp_path, name, batch):
    text = '<ir_version: 8, opset_import: ["": 13]> '
    text += f"g (float[{batch}, 3, 4, 4] x) => (float[] y) {{ {BODIES[name]} }}"
    onnx.save(parser.parse_model(text), model := tmp_path / "model.onnx")
    pages = [
        Image.fromarray(page) for page in np.random.default_rng(0).integers(0, 256, (21, 4, 4, 3), np.uint8)
    ]
    pages[0].save(source := tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    command = (
        "run",
        model,
        source,
        *MIRROR_FLAGS,
        "--device",
        device,
        "--precision",
        "f32",
        "--max-latency",
        500,
    )
    alone, together = (darter.lines(*command, "--batch", size) for size in (1, 6))
    assert mean_batch(darter(*command, "--batch", 6)) > 2
    for one, other in zip(alone, together, strict=True):
        assert one["outputs"]["y"]["shape"] == other["outputs"]["y"]["shape"]
        np.testing.assert_allclose(other["outputs"]["y"]["data"], one["outputs"]["y"]["data"], 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["yolox_nano", "fastestdet", "squeezenet_fp16"])
def test_published_models_run_in_batches(darter, device, models, tmp_path, name):
    pages = [
        Image.fromarray(page) for page in np.random.default_rng(0).integers(0, 256, (6, 9, 9, 3), np.uint8)
    ]
    pages[0].save(source := tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    command = (
        "run",
        models / f"{name}.onnx",
        source,
        "--device",
        device,
        "--precision",
        "f32",
        "--max-latency",
        2000,
    )
    alone, together = (darter.lines(*command, *MIRROR_FLAGS, "--batch", size) for size in (1, 3))
    assert mean_batch(darter(*command, *MIRROR_FLAGS, "--batch", 3)) > 1
    for one, other in zip(alone, together, strict=True):
        for key, output in one["outputs"].items():
            np.testing.assert_allclose(other["outputs"][key]["data"], output["data"], 1e-3, 1e-3)
