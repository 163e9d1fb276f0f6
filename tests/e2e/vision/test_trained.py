"""Trained models on real videos and photos, against ONNX Runtime with reference pre- and post-processing."""

import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from vision_support import (
    COCKATOO,
    PHOTOS,
    STREET,
    box_iou,
    decode_mask,
    decode_yolox,
    echo_model,
    installed,
    raw,
)

PERSON, VOC_PERSON, SULPHUR_CRESTED_COCKATOO = 0, 15, 89


def infer(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {port.name: value for port, value in zip(session.get_inputs(), inputs)})


def first_frame(video, folder):
    path = folder / "frame.png"
    if shutil.which("ffmpeg"):
        subprocess.run(["ffmpeg", "-v", "error", "-i", video, "-frames:v", "1", path], check=True)
    else:
        cv2 = pytest.importorskip("cv2")
        cv2.imwrite(str(path), cv2.VideoCapture(str(video)).read()[1])
    return path


def resized_as_opencv(pixels, size):
    for axis, extent in enumerate(size[::-1]):
        source = pixels.shape[axis]
        positions = np.clip((np.arange(extent) + 0.5) * source / extent - 0.5, 0, source - 1)
        low, high = (pixels.take(edge(positions).astype(int), axis) for edge in (np.floor, np.ceil))
        shares = (positions % 1).reshape([-1] + [1] * (2 - axis))
        pixels = low * (1 - shares) + high * shares
    return pixels


def assert_found(detections, boxes, scores, ids, sure):
    """Whatever scores over `sure` on either side is on the other side too."""
    mine = [np.array([d[key] for d in detections]) for key in ("box", "score", "id")]
    for one, other in [(mine, (boxes, scores, ids)), ((boxes, scores, ids), mine)]:
        for box, score, id in zip(*one):
            same = (box_iou(box, other[0]) >= 0.95) & (abs(other[1] - score) <= 0.02) & (other[2] == id)
            assert score <= sure or same.any(), f"nothing matches {box} of class {id} at {score}"


def test_a_clip_is_classified_as_by_onnx_runtime(darter, device, models, tmp_path):
    model = models / "squeezenet_fp16.onnx"
    clip = [
        installed(COCKATOO),
        "--fps",
        1,
        "--mean",
        "0,0,0",
        "--std",
        ",".join([str(1 / 255)] * 3),
        "--bgr",
    ]
    lines = darter.lines("run", model, *clip, "--device", device)
    frames = darter.lines(
        "run", echo_model(tmp_path, [1, 3, 224, 224]), *clip, "--task", "raw", "--device", device
    )
    assert len(lines) == len(frames) >= 14
    for line, frame in zip(lines, frames):
        scores = infer(model, raw(frame).astype(np.float16))[0].ravel()
        best = line["classes"][0]
        # The model's own output is f16, in which two classes may all but tie.
        assert scores[best["id"]] >= scores.max() - 0.01 and abs(best["score"] - scores.max()) <= 0.02
    assert SULPHUR_CRESTED_COCKATOO in [line["classes"][0]["id"] for line in lines]


def test_yolox_matches_its_own_post_processing(darter, device, models, tmp_path):
    model, frame = models / "yolox_nano.onnx", first_frame(installed(STREET), tmp_path)
    padded = np.full((416, 416, 3), 114, np.float32)
    padded[:312] = resized_as_opencv(np.asarray(Image.open(frame), np.float32)[..., ::-1], (416, 312))
    boxes, scores, ids = decode_yolox(infer(model, padded.transpose(2, 0, 1)[None])[0][0], (416, 416))
    (line,) = darter.lines("run", model, frame, "--device", device)
    assert (ids == PERSON).sum() >= 3
    assert_found(line["detections"], np.clip(boxes * 768 / 416, 0, [768, 576] * 2), scores, ids, 0.32)


def test_yolox_finds_the_people_in_a_street(darter, device, models):
    lines = darter.lines(
        "run", models / "yolox_nano.onnx", installed(STREET), "--fps", 0.5, "--device", device
    )
    assert len(lines) >= 10
    for line in lines:
        people = np.array([d["box"] for d in line["detections"] if d["id"] == PERSON])
        assert 2 <= len(people) <= 12
        widths, heights = (people[:, 2:] - people[:, :2]).T
        assert np.median(heights / widths) > 1.5


def test_deim_is_given_its_second_input(darter, device, models, tmp_path):
    model, frame = models / "deimv2_atto.onnx", first_frame(installed(STREET), tmp_path)
    flags = ["--resize", "stretch", "--mean", "0,0,0", "--std", "1,1,1", "--task", "raw", "--device", "cpu"]
    (fed,) = darter.lines("run", echo_model(tmp_path, [1, 3, 320, 320]), frame, *flags)
    ids, boxes, scores = (x[0] for x in infer(model, raw(fed).astype(np.float32), np.array([[768, 576]])))
    (line,) = darter.lines("run", model, frame, "--device", device)
    assert PERSON in [d["id"] for d in line["detections"]]
    assert_found(line["detections"], np.clip(boxes, 0, [768, 576] * 2), scores, ids, 0.42)


def test_deeplab_outlines_an_astronaut(darter, device, models):
    model, picture = models / "deeplabv3_mnv2_257.onnx", installed(PHOTOS / "astronaut.png")
    (line,) = darter.lines(
        "run", model, picture, "--mean", ".5,.5,.5", "--std", ".5,.5,.5", "--device", device
    )
    image = Image.open(picture).convert("RGB")
    pixels = np.asarray(image.resize((257, 257), Image.Resampling.BILINEAR), np.float32)
    person = infer(model, pixels[None] / 127.5 - 1)[0][0].argmax(-1) == VOC_PERSON
    expected = np.asarray(Image.fromarray(person).resize(image.size, Image.Resampling.NEAREST))
    (mask,) = (decode_mask(s["mask"]) for s in line["segments"] if s["id"] == VOC_PERSON)
    assert expected.mean() > 0.2 and (mask & expected).sum() / (mask | expected).sum() >= 0.95


def test_a_grey_model_reads_a_digit(darter, device, models, tmp_path):
    ink = np.zeros((56, 56), np.uint8)
    ink[8:48, 26:31] = 255
    Image.fromarray(ink).save(tmp_path / "one.png")
    flags = ["--resize", "stretch", "--mean", "0,0,0", "--std", "1,1,1", "--device", device]
    (line,) = darter.lines("run", models / "mnist_cntk.onnx", tmp_path / "one.png", *flags)
    assert line["classes"][0]["id"] == 1


@pytest.mark.parametrize("name", ["yunet_n_dynamic", "fastestdet", "ppocr_rec_en_v2"])
def test_other_models_give_their_raw_outputs(darter, models, name):
    flags = [] if name == "fastestdet" else ["--task", "raw"]
    model = models / f"{name}.onnx"
    (line,) = darter.lines("run", model, installed(PHOTOS / "astronaut.png"), *flags)
    assert list(line["outputs"]) == [port.name for port in onnx.load(model).graph.output]
