"""torchvision's detectors against ONNX Runtime, on photos of several sizes."""

import numpy as np
import onnxruntime
import pytest
from agreement import box_iou
from PIL import Image
from vision_support import PHOTOS, installed

api = pytest.importorskip("darter", reason="the Python package is not built")
pytest.importorskip("torchvision")

import detector_kit  # noqa: E402


def photo(name, size):
    return Image.open(installed(PHOTOS / f"{name}.png")).convert("RGB").resize(size)


def feed(picture):
    return {"image": np.asarray(picture, np.float32).transpose(2, 0, 1).copy() / 255}


def exported(name, folder, **how):
    pictures = [feed(photo(each, (320, 240)))["image"] for each in ("astronaut", "chelsea")]
    network = detector_kit.detector(name, pictures=pictures)
    return detector_kit.export(network, folder / f"{name}.onnx", pictures[0], **how)


@pytest.fixture(scope="module", params=detector_kit.NAMES)
def model(request, tmp_path_factory):
    return exported(request.param, tmp_path_factory.mktemp("detector"), dynamic=True)


@pytest.fixture(scope="module", params=detector_kit.NAMES[:4])
def dynamo_model(request, tmp_path_factory):
    pytest.importorskip("onnxscript")
    if request.param == "faster_rcnn":  # PyTorch 2.11 cannot export it this way.
        pytest.importorskip("torch", minversion="2.12")
    return exported(request.param, tmp_path_factory.mktemp("detector"), dynamo=True)


def results(session, picture):
    return dict(zip([port.name for port in session.get_outputs()], session.run(None, feed(picture))))


def reference(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def partners(found, expected):
    """Near ties may come in either order."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(expected["boxes"][:, None] - found["boxes"]).max(-1)
    distance += 1e3 * (expected["labels"][:, None] != found["labels"])
    return (distance + 100 * np.abs(expected["scores"][:, None] - found["scores"])).argmin(1)


def check_in_f32(model, device, sizes):
    session, oracle = api.InferenceSession(model, device=device, precision="f32"), reference(model)
    for picture in map(photo, ("astronaut", "chelsea"), sizes):
        found, expected = results(session, picture), results(oracle, picture)
        assert len(expected["scores"]) >= (8 if "keypoints" in expected else 20)
        order = partners(found, expected)
        for name, values in expected.items():
            assert (found[name].shape, found[name].dtype) == (values.shape, values.dtype)
            np.testing.assert_allclose(
                found[name][order], values, atol=1e-2 if name in ("boxes", "keypoints") else 1e-3
            )


def test_agrees_in_f32(model, device):
    check_in_f32(model, device, [(300, 260), (320, 200)])


def test_the_dynamo_exporters_model_agrees(darter, dynamo_model, device, tmp_path):
    check_in_f32(dynamo_model, device, [(320, 240)] * 2)
    check_blind(dynamo_model, device, (320, 240))
    check_darter_run(darter, dynamo_model, device, tmp_path, (320, 240))


def test_agrees_when_nothing_is_found(model, device):
    check_blind(model, device, (160, 120))


def check_blind(model, device, size):
    blind = detector_kit.without_detections(model).SerializeToString()
    picture = photo("chelsea", size)
    found, expected = (
        results(api.InferenceSession(blind, device=device), picture),
        results(reference(blind), picture),
    )
    assert expected["boxes"].shape == (0, 4)
    assert {name: (a.shape, a.dtype) for name, a in found.items()} == {
        name: (a.shape, a.dtype) for name, a in expected.items()
    }


def test_most_detections_survive_f16(model, gpu):
    """Random weights leave many near ties, each of which changes what is suppressed or cut off."""
    picture = photo("astronaut", (300, 260))
    found, expected = (
        results(api.InferenceSession(model, device=gpu), picture),
        results(reference(model), picture),
    )
    order = partners(found, expected)
    close = box_iou(found["boxes"][order], expected["boxes"]) >= 0.95
    close &= np.abs(found["scores"][order] - expected["scores"]) <= 0.02
    assert close.mean() >= 0.75


def decoded(mask):
    runs = np.repeat(np.arange(len(mask["counts"])) % 2, mask["counts"])
    return runs.reshape(mask["size"][::-1]).T.astype(bool)


def test_darter_run_gives_boxes_masks_and_keypoints(darter, model, device, tmp_path):
    check_darter_run(darter, model, device, tmp_path, (300, 260))


def check_darter_run(darter, model, device, tmp_path, size):
    picture = photo("astronaut", size)
    picture.save(tmp_path / "photo.png")
    flags = ["--min-score", 0, "--device", device, "--precision", "f32"]
    (line,) = darter.lines("run", model, tmp_path / "photo.png", *flags)
    expected = results(reference(model), picture)
    keys = {"boxes": "box", "labels": "id", "scores": "score"}
    found = {name: np.array([each[key] for each in line["detections"]]) for name, key in keys.items()}
    assert len(found["scores"]) == len(expected["scores"])
    for row, index in enumerate(partners(found, expected)):
        detection = line["detections"][index]
        assert detection["id"] == expected["labels"][row]
        assert detection["score"] == pytest.approx(expected["scores"][row], abs=1e-3)
        assert detection["box"] == pytest.approx(expected["boxes"][row], abs=0.1)
        if "masks" in expected:
            clear = np.abs(expected["masks"][row, 0] - 0.5) > 1e-2
            assert (decoded(detection["mask"]) == (expected["masks"][row, 0] > 0.5))[clear].all()
        if "keypoints" in expected:
            points = np.array(detection["keypoints"])
            np.testing.assert_allclose(points[:, :2], expected["keypoints"][row, :, :2], atol=0.1)
            np.testing.assert_allclose(
                points[:, 2], 1 / (1 + np.exp(-expected["keypoints_scores"][row])), atol=1e-3
            )
