"""`darter check` finds faults that are planted in small models, and its remedy cures them."""

import shlex

import numpy as np
import pytest
from PIL import Image
from small_models import classifier, save, weights

CHAIN = """(float[1, 64, 8, 8] x) => (float[1, 64, 8, 8] y) {
    first = Conv(x, w1)
    a = Relu(first)
    second = Conv(a, w2)
    b = Relu(second)
    third = Conv(b, w3)
    c = Relu(third)
    y = Conv(c, w4)
}"""


def chain(path, scales, names=None):
    constants = {f"w{index + 1}": weights(64, 64, 1, 1, scale=scale) for index, scale in enumerate(scales)}
    return save(path, CHAIN, names, **constants)


def remedy_in(printed):
    (line,) = [line for line in printed.splitlines() if line.startswith("Remedy: add ")]
    return shlex.split(line.removeprefix("Remedy: add "))


def test_a_sound_model_passes(darter, tmp_path, device):
    report = darter.json("check", classifier(tmp_path / "m.onnx"), "--device", device, "--json")
    assert report["problem"] is None
    assert report["layers"]
    assert all(row["error"] < report["tolerance"] for row in report["layers"] + report["outputs"])


def test_an_overflow_is_found_and_cured(darter, tmp_path, gpu):
    name = "it's the $second"
    model = chain(tmp_path / "m.onnx", [1e3, 1e3, 1e-3, 1e-3], {"second": name})
    problem = darter.json("check", model, "--device", gpu, "--json", status=1)["problem"]
    assert (problem["kind"], problem["name"]) == ("overflow", name)
    assert problem["largest"] > 65504
    remedy = remedy_in(darter("check", model, "--device", gpu, status=1).stdout)
    assert "y" not in remedy
    darter("check", model, "--device", gpu, *remedy)

    np.save(tmp_path / "x.npy", weights(1, 64, 8, 8, scale=64))

    def finite(*flags):
        darter(
            "infer", model, "--device", gpu, "--input", tmp_path / "x.npy", "--output-dir", tmp_path, *flags
        )
        return np.isfinite(np.load(tmp_path / "0.npy")).all()

    assert not finite("--precision", "f16")
    assert finite("--precision", "f16", *remedy)


def test_drift_is_found_and_cured(darter, tmp_path, device):
    if device == "cpu" and "avx512_bf16" not in darter("devices").stdout:
        pytest.skip("this CPU has no bf16")
    # The first layer adds a large number, and the second takes it away again.
    graph = """(float[1, 64, 8, 8] x) => (float[1, 64, 8, 8] y) {
        raised = Conv(x, w, large)
        a = Relu(raised)
        y = Conv(a, differences)
    }"""
    differences = (np.eye(64) - np.roll(np.eye(64), 1, 0)).astype(np.float32).reshape(64, 64, 1, 1)
    constants = {
        "w": weights(64, 64, 1, 1),
        "large": np.full(64, 3000, np.float32),
        "differences": differences,
    }
    model = save(tmp_path / "m.onnx", graph, {"y": "it's y"}, **constants)
    call = ("check", model, "--device", device, "--precision", "bf16")
    problem = darter.json(*call, "--json", status=1)["problem"]
    assert (problem["kind"], problem["name"]) == ("drift", "it's y")
    darter(*call, *remedy_in(darter(*call, status=1).stdout))
    darter(*call, "--tolerance", 100)


def test_nan_in_f32_too_is_not_blamed_on_the_precision(darter, tmp_path, device):
    model = save(
        tmp_path / "m.onnx", "(float[4, 8] x) => (float[4, 8] y) { root = Sqrt(x) y = Softmax(root) }"
    )
    problem = darter.json("check", model, "--device", device, "--json", status=1)["problem"]
    assert (problem["kind"], problem["name"], problem["keep_f32"]) == ("not_finite", "root", [])
    np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
    darter("check", model, "--device", device, "--input", f"x={tmp_path / 'x.npy'}")


def test_a_node_that_does_not_exist_cannot_be_kept(darter, tmp_path):
    assert "stme" in darter("check", classifier(tmp_path / "m.onnx"), "--keep-f32", "stme", status=2).stderr


def test_the_chosen_frame_of_a_source_is_checked(darter, tmp_path):
    # The logarithm of a black pixel is not finite.
    model = save(tmp_path / "m.onnx", "(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Log(x) }")
    white, black = (Image.new("RGB", (16, 16), colour) for colour in ("white", "black"))
    white.save(tmp_path / "white.png")
    white.save(tmp_path / "fading.gif", save_all=True, append_images=[black])
    plain = ("--device", "cpu", "--task", "raw", "--mean", "0,0,0", "--std", "1,1,1")
    darter("check", model, tmp_path / "white.png", *plain)
    darter("check", model, tmp_path / "fading.gif", *plain)
    darter("check", model, tmp_path / "fading.gif", "--frame", 1, *plain, status=1)
    assert "no frame 2" in darter("check", model, tmp_path / "fading.gif", "--frame", 2, status=2).stderr
    assert "absent.png" in darter("check", model, tmp_path / "absent.png", status=2).stderr
