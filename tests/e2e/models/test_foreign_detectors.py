"""TensorFlow's and PaddleDetection's own exports, against ONNX Runtime.

Those frameworks are too large for scripts/test to install. The scripts in tests/e2e/exporters write the
models into a folder, which DARTER_TEST_EXPORTS names.
"""

import numpy as np
import onnxruntime
import pytest
from conftest import folder_named_by
from PIL import Image
from vision_support import PHOTOS, installed

SIDE = 192


def expected_rows(path, picture):
    """Of class, score and corners in pixels."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feed = {
        "input_tensor": np.asarray(picture)[None],
        "image": np.float32(picture).transpose(2, 0, 1)[None] / 255,
        "im_shape": np.float32([[SIDE, SIDE]]),
        "scale_factor": np.float32([[1, 1]]),
    }
    outputs = session.run(None, {port.name: feed[port.name] for port in session.get_inputs()})
    if path.name.startswith("paddle"):
        return outputs[0]
    named = {port.name: output[0] for port, output in zip(session.get_outputs(), outputs)}
    boxes = named["detection_boxes"][:, [1, 0, 3, 2]] * SIDE
    return np.c_[named["detection_classes"], named["detection_scores"], boxes][: int(named["num_detections"])]


@pytest.mark.parametrize(
    "name", ["tensorflow_ssd", "tensorflow_faster_rcnn", "paddle_ppyoloe", "paddle_picodet", "paddle_yolov3"]
)
def test_darter_run_gives_onnx_runtimes_detections(darter, device, tmp_path, name):
    path = folder_named_by("DARTER_TEST_EXPORTS") / f"{name}.onnx"
    picture = Image.open(installed(PHOTOS / "astronaut.png")).convert("RGB").resize((SIDE, SIDE))
    picture.save(tmp_path / "photo.png")
    flags = "--min-score", 0, "--device", device, "--precision", "f32"
    (line,) = darter.lines("run", path, tmp_path / "photo.png", *flags)
    found = np.array([[each["id"], each["score"], *each["box"]] for each in line["detections"]])
    expected = expected_rows(path, picture).clip(0, SIDE)
    assert len(found) == len(expected) >= 20
    # Near ties may come in either order.
    distances = np.abs(expected[:, None] - found) / [0.5, 1e-3, 0.1, 0.1, 0.1, 0.1]
    assert distances.max(-1).min(1).max() < 1
