"""Oriented boxes, faces, tiles, clips, and the fitting of pictures."""

import numpy as np
import pytest
from media_kit import ffmpeg
from PIL import Image
from vision_support import (
    PHOTOS,
    constant_model,
    echo_model,
    installed,
    photo,
    raw,
    survivors,
    ultralytics_module,
)


def test_oriented_boxes_are_ultralytics(darter, device, tmp_path):
    nms, ops, torch = (
        ultralytics_module("utils.nms"),
        ultralytics_module("utils.ops"),
        pytest.importorskip("torch"),
    )
    low, high = [10, 10, 8, 4, 0, 0, -0.7], [50, 50, 40, 16, 1, 1, 2.3]
    table = np.float32(np.random.default_rng(0).uniform(low, high, (84, 7)).T)
    model = constant_model(tmp_path, (64, 64), {"output0": table}, {"task": "obb", "names": ["ship", "car"]})
    (line,) = darter.lines("run", model, photo(tmp_path, (128, 128)), "--iou", 0.4, "--device", device)
    (kept,) = nms.non_max_suppression(torch.tensor(table)[None], 0.25, 0.4, nc=2, rotated=True)
    polygons = 2 * ops.xywhr2xyxyxyxy(kept[:, [0, 1, 2, 3, 6]]).numpy()
    assert 5 < len(kept) < 60 and [found["id"] for found in line["detections"]] == kept[:, 5].tolist()
    for found, corners in zip(line["detections"], polygons, strict=True):
        np.testing.assert_allclose(sorted(found["polygon"]), sorted(corners.tolist()), atol=0.1)
        np.testing.assert_allclose(
            found["box"], np.clip([*corners.min(0), *corners.max(0)], 0, 128), atol=0.1
        )


@pytest.mark.parametrize("size", [(512, 512), (500, 330)])
def test_yunet_finds_the_face_that_opencv_finds(darter, models, tmp_path, size):
    cv2, model = pytest.importorskip("cv2"), models / "yunet_n_dynamic.onnx"
    Image.open(installed(PHOTOS / "astronaut.png")).crop((0, 0, *size)).save(picture := tmp_path / "a.png")
    (face,) = darter.lines("run", model, picture)[0]["detections"]
    (expected,) = cv2.FaceDetectorYN.create(str(model), "", size, 0.6).detect(cv2.imread(str(picture)))[1]
    assert face["label"] == "face" and face["score"] == pytest.approx(expected[14], abs=1e-3)
    np.testing.assert_allclose(face["box"], [*expected[:2], *(expected[:2] + expected[2:4])], atol=0.1)
    np.testing.assert_allclose(np.array(face["keypoints"])[:, :2].ravel(), expected[4:14], atol=0.1)


@pytest.mark.parametrize("landmarks", [True, False])
def test_scrfd(darter, device, tmp_path, landmarks):
    random, strides = np.random.default_rng(1), (8, 16, 32)
    cells = [
        np.array([(x, y, s) for y in range(64 // s) for x in range(96 // s) for _ in "ab"]) for s in strides
    ]
    ranges = {1: (0, 0.6), 4: (0.5, 2), 10: (-1, 1)} if landmarks else {1: (0, 0.6), 4: (0.5, 2)}
    parts = {n: [random.uniform(*ranges[n], (len(level), n)) for level in cells] for n in ranges}
    outputs = {f"{n}{level}": array for n in parts for level, array in enumerate(parts[n])}
    (line,) = darter.lines(
        "run", constant_model(tmp_path, (96, 64), outputs), photo(tmp_path, (192, 100)), "--device", device
    )

    grid, scores = np.vstack(cells), np.vstack(parts[1])[:, 0]
    boxes = (np.tile(grid[:, :2], 2) + np.vstack(parts[4]) * [-1, -1, 1, 1]) * grid[:, 2:]
    kept = survivors(boxes, scores, 0 * scores, 0.5, 0.4)
    found = line["detections"]
    np.testing.assert_allclose(
        [f["box"] for f in found], np.clip(2 * boxes[kept], 0, [192, 100] * 2), atol=0.1
    )
    if landmarks:
        points = (np.tile(grid[:, :2], 5) + np.vstack(parts[10])) * grid[:, 2:]
        expected = np.clip(2 * points[kept].reshape(-1, 5, 2), 0, [192, 100])
        np.testing.assert_allclose(np.array([f["keypoints"] for f in found])[..., :2], expected, atol=0.1)


def test_tiles_find_small_objects_once(darter, models, tmp_path):
    model, face = models / "yunet_n_dynamic.onnx", Image.open(installed(PHOTOS / "astronaut.png"))
    wall, places = Image.new("RGB", (2400, 1400), "grey"), [(100, 80), (590, 600), (1240, 430), (2250, 1280)]
    for place in places:
        wall.paste(face.crop((120, 10, 330, 220)).resize((50, 50)), place)
    wall.paste(face.crop((120, 10, 330, 220)).resize((700, 700)), (1450, 300))
    wall.save(picture := tmp_path / "wall.png")
    (whole,), (tiled,) = (
        darter.lines("run", model, picture, "--size", 320, *f) for f in ([], ["--tile", 320])
    )
    assert len(whole["detections"]) == 1 and len(tiled["detections"]) == 5
    corners = np.array([found["box"][:2] for found in tiled["detections"]])
    assert all(np.abs(corners - place - 12).max(1).min() < 8 for place in places)


@pytest.mark.parametrize("order", ["nctyx", "ntcyx", "ntyxc"])
def test_a_video_classifier_gets_clips(darter, device, tmp_path, order):
    frames = [Image.new("RGB", (8, 6), (20 * n, 100, 255 - n)) for n in range(10)]
    for n, frame in enumerate(frames):
        frame.save(tmp_path / f"{n}.png")
    ffmpeg("-i", tmp_path / "%d.png", "-c:v ffv1", clip := tmp_path / "clip.mkv")
    model = echo_model(tmp_path, [{"n": "n", "c": 3, "t": 4, "y": 6, "x": 8}[axis] for axis in order])
    flags = "--task", "raw", "--resize", "stretch", "--mean", 0, "--std", 1, "--batch", 8, "--device", device
    lines = darter.lines("run", model, clip, *flags)
    assert [line["frame"] for line in lines] == [3, 7, 9]
    for line, numbers in zip(lines, [(0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 9, 9)], strict=True):
        expected = np.einsum(f"ntyxc->{order}", np.array([[frames[n] for n in numbers]]))
        np.testing.assert_allclose(255 * raw(line), expected, atol=0.2)


def test_a_raw_result_says_how_the_picture_was_fitted(darter, tmp_path):
    model, picture = echo_model(tmp_path, [1, 3, 28, 28]), photo(tmp_path, (200, 100))
    (line,) = darter.lines("run", model, picture, "--resize", "letterbox")
    assert line["fit"] == {"size": [28, 28], "scale": [0.14, 0.14], "offset": [0, 7]}
    messages = darter("run", model, picture, "--annotate", tmp_path / "drawn.png").stderr
    assert "only a crop" in messages and "cannot be drawn" in messages


def test_flags_that_a_model_carries_are_defaults(darter, tmp_path):
    stored = '{"version": 1, "task": "raw", "resize": "letterbox", "size": {"width": 20, "height": 30}}'
    model, picture = (
        echo_model(tmp_path, [1, 3, "h", "w"], metadata={"darter.options": stored}),
        photo(tmp_path, (200, 100)),
    )
    assert darter.lines("run", model, picture)[0]["fit"] == {
        "size": [20, 30],
        "scale": [0.1, 0.1],
        "offset": [0, 10],
    }
    assert darter.lines("run", model, picture, "--resize", "stretch")[0]["fit"]["scale"] == [0.1, 0.3]
    model = echo_model(tmp_path, [1, 3, 8, 8], metadata={"darter.options": '{"version": 2}'})
    assert "later release" in darter("run", model, picture, status=2).stderr


def test_size_auto_takes_the_smallest_letterbox(darter, device, tmp_path):
    augment = ultralytics_module("data.augment")
    model = echo_model(tmp_path, ["n", 3, "h", "w"], metadata={"task": "detect", "imgsz": [128, 128]})
    flags = "--task", "raw", "--size", "auto", "--device", device
    for size in (320, 180), (90, 200):
        (line,) = darter.lines("run", model, picture := photo(tmp_path, size), *flags)
        expected = augment.LetterBox(128, auto=True)(image=np.asarray(Image.open(picture)))
        np.testing.assert_allclose(255 * raw(line)[0].transpose(1, 2, 0), expected, atol=1.1)
    assert "dynamic" in darter("run", echo_model(tmp_path, [1, 3, 8, 8]), picture, *flags, status=2).stderr


@pytest.mark.parametrize("size", [(2048, 1536), (2001, 1333), (1000, 1500)])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_large_jpeg_stays_within_a_grey_level_of_pillows(darter, tmp_path, size, progressive):
    # Many small copies give it detail down to its pixels.
    tiles = np.tile(np.asarray(Image.open(photo(tmp_path, (451, 300)))), (6, 5, 1))
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(tiles[: size[1], : size[0]]).save(
        path := tmp_path / "a.jpg", progressive=progressive, exif=exif
    )
    flags = "--task", "raw", "--resize", "stretch", "--mean", 0, "--std", 1
    (line,) = darter.lines("run", echo_model(tmp_path, [1, 3, 64, 56]), path, *flags)
    expected = (
        Image.open(path).transpose(Image.Transpose.ROTATE_270).resize((56, 64), Image.Resampling.BILINEAR)
    )
    assert (line["height"], line["width"]) == size
    assert np.abs(255 * raw(line)[0].transpose(1, 2, 0) - expected).mean() < 1
