"""A model whose values leave the range of fp16 never gives NaN in silence."""

import json
import warnings

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, save_model, scene
from onnx import helper

pytestmark = pytest.mark.usefixtures("gpu")
X = np.random.default_rng(0).uniform(0.2, 1, (2, 3, 16, 16)).astype(np.float32)


@pytest.fixture
def overflowing(tmp_path):
    nodes = [
        helper.make_node("Conv", ["x", "up"], ["large"], pads=[1] * 4),
        helper.make_node("Conv", ["large", "mix"], ["larger"], pads=[1] * 4),
        helper.make_node("Conv", ["larger", "down"], ["y"], pads=[1] * 4),
    ]
    weights = {
        "up": np.full((16, 3, 3, 3), 200),
        "mix": np.full((16, 16, 3, 3), 10),
        "down": np.full((4, 16, 3, 3), 1e-4),
    }
    return save_model(tmp_path / "overflowing.onnx", nodes, 16, [4, 16, 16], weights)


def infer(darter, model, *flags):
    np.save(model.parent / "x.npy", X)
    done = darter("infer", model, "--input", model.parent / "x.npy", "--output-dir", model.parent, *flags)
    return np.load(model.parent / "0.npy"), done.stderr


def test_the_default_precision_is_widened(darter, overflowing):
    found, said = infer(darter, overflowing, "--device", "cuda")
    np.testing.assert_allclose(found, infer(darter, overflowing, "--device", "cpu")[0], rtol=5e-3)
    assert said.count("warning") == 1 and "tf32" in said


def test_an_explicit_f16_is_kept_with_a_warning(darter, overflowing):
    found, said = infer(darter, overflowing, "--device", "cuda", "--precision", "f16")
    assert not np.isfinite(found).all() and "darter check" in said


def test_a_pipeline_goes_on_and_says_so_once(darter, overflowing, tmp_path):
    scene().save(tmp_path / "a.png")
    done = darter("run", overflowing, *[tmp_path / "a.png"] * 70, *MIRROR_FLAGS, "--device", "cuda")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(lines) == 70 and all(None not in line["outputs"]["y"]["data"] for line in lines)
    assert done.stderr.count("tf32") == 1


def test_a_session_warns_once(overflowing):
    session = pytest.importorskip("darter").InferenceSession(overflowing, device="cuda")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert all(np.isfinite(session.run(None, {"x": X})[0]).all() for _ in range(3))
    assert len(caught) == 1


def test_infinities_on_purpose_pass_in_silence(darter, tmp_path):
    nodes = [
        helper.make_node("Greater", ["x", "half"], ["kept"]),
        helper.make_node("Where", ["kept", "x", "never"], ["y"]),
    ]
    model = save_model(tmp_path / "mask.onnx", nodes, 16, [3, 16, 16], {"half": 0.1, "never": -np.inf})
    assert np.isfinite(infer(darter, model, "--device", "cuda")[0]).all()
    model = save_model(tmp_path / "mask.onnx", nodes, 16, [3, 16, 16], {"half": 2, "never": -np.inf})
    found, said = infer(darter, model, "--device", "cuda")
    assert np.isneginf(found).all() and "warning" not in said
