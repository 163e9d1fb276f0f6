"""`--then`: a second model on the region of each detection."""

import json

import numpy as np
import pytest
from colour_model import save_colour_model
from media_kit import ffmpeg, moving_clip
from onnx import helper
from PIL import Image
from vision_support import PHOTOS, constant_model, decode_mask, installed, photo, save, tensor

SIZE = 160, 128
# Corners, score and class. The second box has a half to round, and the third sticks out of the picture.
ROWS = [[8.3, 10.7, 70.2, 100.4, 0.9, 0], [80.5, 20, 151.5, 60, 0.8, 1], [120, 90, 170, 140, 0.7, 0]]
PLAIN = {"do_resize": True, "do_rescale": True, "do_normalize": False}


def finder(folder, rows=ROWS, name="finder", size=SIZE, **metadata):
    metadata = {"end2end": True, "names": ["cat", "dog"]} | metadata
    return constant_model(folder, size, {"y": np.array(rows)}, metadata).rename(folder / f"{name}.onnx")


def pixels_model(folder, size=(12, 16), resample=2):
    """Its embedding is the picture that it is given, in grey levels."""
    nodes = [
        helper.make_node("Mul", ["x", "levels"], ["y"]),
        helper.make_node("Flatten", ["y"], ["embedding"]),
    ]
    config = PLAIN | {"size": {"width": size[0], "height": size[1]}, "resample": resample}
    ports = (
        [tensor("x", "f4", ["n", 3, size[1], size[0]])],
        [tensor("embedding", "f4", ["n", 3 * size[0] * size[1]])],
    )
    metadata = {"preprocessor_config.json": json.dumps(config)}
    return save(folder / "pixels.onnx", nodes, *ports, {"levels": np.float32(255)}, metadata)


def seen(found, size=(12, 16)):
    return np.reshape(found["then"]["pixels"]["embedding"], (3, size[1], size[0])).transpose(1, 2, 0)


@pytest.mark.parametrize("resample", [2, 3])
def test_the_answers_are_those_for_pillows_crops(darter, device, tmp_path, resample):
    second, picture = pixels_model(tmp_path, resample=resample), photo(tmp_path, (480, 384))
    colours = save_colour_model(tmp_path / "colours.onnx")
    flags = "--then", second, "--then", colours, "--then-task", "classify", "--device", device
    (line,) = darter.lines("run", finder(tmp_path), picture, *flags)
    assert len(line["detections"]) == 3
    for found in line["detections"]:
        Image.open(picture).crop(found["box"]).save(crop := tmp_path / "crop.png")
        (look,), (colour,) = (
            darter.lines("run", model, crop, "--device", device) for model in (second, colours)
        )
        assert list(found["then"]) == ["pixels", "colours"]
        np.testing.assert_allclose(found["then"]["pixels"]["embedding"], look["embedding"], rtol=1e-5)
        assert found["then"]["colours"] == {
            "classes": [pytest.approx(each, abs=1e-4) for each in colour["classes"]]
        }


def test_trained_models_on_a_photo(darter, models, data, tmp_path):
    picture, second = installed(PHOTOS / "astronaut.png"), data / "models/osnet_x0_25.onnx"
    flags = "--then", second, "--then-task", "embed", "--then-resize", "stretch"
    (line,) = darter.lines("run", models / "yolox_nano.onnx", picture, *flags)
    found = line["detections"][0]
    Image.open(picture).crop(found["box"]).save(tmp_path / "crop.png")
    (alone,) = darter.lines("run", second, tmp_path / "crop.png", "--task", "embed", "--resize", "stretch")
    np.testing.assert_allclose(found["then"][second.stem]["embedding"], alone["embedding"], atol=1e-3)


def turned_box(folder, angle):
    """A box of 60 x 24 pixels around (80, 60)."""
    return finder(folder, [[80, 60, 60, 24, 0.9, 0, angle]], task="obb")


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
def test_a_slanted_region_is_straightened(darter, device, tmp_path, orientation):
    def ramps(x, y):
        return np.dstack([1.5 * x, 2 * y, 255 - x - 0.7 * y])

    shown = Image.fromarray(np.uint8(ramps(*np.meshgrid(np.arange(160) + 0.5, np.arange(128) + 0.5)).round()))
    undo = {2: "FLIP_LEFT_RIGHT", 6: "ROTATE_90", 7: "TRANSVERSE"}.get(orientation)
    exif = Image.Exif()
    exif[0x112] = orientation
    (shown.transpose(Image.Transpose[undo]) if undo else shown).save(tmp_path / "a.png", exif=exif)
    flags = "--then", pixels_model(tmp_path, (60, 24)), "--device", device
    (line,) = darter.lines("run", turned_box(tmp_path, np.radians(25)), tmp_path / "a.png", *flags)
    across, down = np.meshgrid(np.arange(60) - 29.5, np.arange(24) - 11.5)
    points = 80 + 60j + (across + 1j * down) * np.exp(1j * np.radians(25))
    # The picture and the region are each rounded to bytes.
    assert np.abs(seen(line["detections"][0], (60, 24)) - ramps(points.real, points.imag)).max() < 1.2


@pytest.mark.parametrize("slanted", [False, True])
@pytest.mark.parametrize("form", ["yuv420p", "yuv444p10le"])
def test_regions_of_a_video_are_those_of_its_frames(darter, tmp_path, slanted, form):
    ffmpeg("-i", photo(tmp_path, SIZE), f"-pix_fmt {form} -c:v ffv1", clip := tmp_path / "a.mkv")
    first = turned_box(tmp_path, 0.4) if slanted else finder(tmp_path)
    video, still = (
        darter.lines("run", first, source, "--then", pixels_model(tmp_path))[0]["detections"]
        for source in (clip, tmp_path / "photo.png")
    )
    assert video and all(np.abs(seen(a) - seen(b)).mean() < 2 for a, b in zip(video, still, strict=True))


def test_boxes_masks_and_keypoints_are_in_the_pictures_coordinates(darter, device, tmp_path):
    point = finder(tmp_path, [[16, 16, 48, 32, 0.9, 1, 32, 8, 1]], "point", (64, 64), kpt_shape=[1, 3])
    ids = (np.arange(8) >= 4) * np.ones((8, 1), int)
    halves = constant_model(tmp_path, (8, 8), {"y": ids}).rename(tmp_path / "halves.onnx")
    first = finder(tmp_path, [[40, 50, 72, 82, 0.9, 0]])
    flags = "--then", point, "--then", halves, "--device", device
    (line,) = darter.lines("run", first, photo(tmp_path, SIZE), *flags)
    answers = line["detections"][0]["then"]
    (inner,) = answers["point"]["detections"]
    assert inner["box"] == [48, 58, 64, 66] and inner["keypoints"] == [[56, 54, 1]]
    expected = np.zeros(SIZE[::-1], bool)
    expected[50:82, 56:72] = True
    np.testing.assert_array_equal(decode_mask(answers["halves"]["segments"][1]["mask"]), expected)


def test_regions_of_many_sources_share_batches_and_keep_their_order(darter, device, tmp_path):
    pages = [Image.new("RGB", SIZE, (n, 250 - n, 7)) for n in range(120)]
    for n, page in enumerate(pages[:40]):
        page.save(tmp_path / f"{n:03}.png")
    for n in 1, 2:
        pages[40 * n].save(
            tmp_path / f"z{n}.tif", save_all=True, append_images=pages[40 * n + 1 : 40 * n + 40]
        )
    sources = [*sorted(tmp_path.glob("*.png")), *sorted(tmp_path.glob("*.tif"))]
    flags = "--then", pixels_model(tmp_path), "--batch", 8, "--device", device
    lines = darter.lines("run", finder(tmp_path), *sources, *flags)
    reds = [[round(seen(found)[..., 0].mean()) for found in line["detections"]] for line in lines]
    assert reds == [[n] * 3 for n in range(120)]


def test_only_some_classes_and_once_in_a_while(darter, tmp_path):
    clips = [moving_clip(tmp_path / f"{name}.mp4", 40, "160x128") for name in "ab"]
    colours = save_colour_model(tmp_path / "colours.onnx")
    flags = "--then", colours, "--then-every", 0.5, "--then", pixels_model(tmp_path), "--then-only", "dog"
    lines = darter.lines("run", finder(tmp_path), *clips, *flags)
    for clip in clips:
        own = [line for line in lines if line["source"] == str(clip)]
        assert [line["frame"] for line in own] == list(range(40))
        for line in own:
            slow = {"colours"} if line["frame"] % 15 == 0 else set()
            assert [set(found.get("then", {})) for found in line["detections"]] == [
                slow,
                slow | {"pixels"},
                slow,
            ]
            assert [found["track"] for found in line["detections"]] == [1, 2, 3]


def test_what_cannot_work_is_explained(darter, tmp_path):
    first, second, picture = finder(tmp_path), pixels_model(tmp_path), photo(tmp_path)
    for model, flags, words in [
        (second, ["--then", second], "first model that gives boxes"),
        (first, ["--then", tmp_path / "absent.onnx"], "second model absent"),
        (first, ["--then", second, "--then", second], "two second models are named 'pixels'"),
        (first, ["--then-task", "embed"], "name it with --then"),
        (first, ["--then", second, "--then-only", "emu"], "no class 'emu'"),
    ]:
        assert words in darter("run", model, picture, *flags, status=2).stderr


def test_python_nests_models_and_crops_as_they_do(tmp_path):
    api = pytest.importorskip("darter", reason="the Python package is not built")
    inner = finder(tmp_path, [[16, 16, 48, 32, 0.9, 1]], "inner", (64, 64))
    pixels = api.Then(pixels_model(tmp_path, (16, 8)), name="look")
    first = finder(tmp_path, [[40, 50, 72, 82, 0.9, 0]])
    model = api.Model(first, then=[api.Then(inner, then=pixels)], device="cpu")
    assert (model.labels, model.task) == (["cat", "dog"], "detect")
    (result,) = model(photo(tmp_path, SIZE).read_bytes(), keep_images=True)
    (found,) = result.detections[0].then["inner"].detections
    np.testing.assert_array_equal(np.from_dlpack(result.image), Image.open(tmp_path / "photo.png"))
    crop = result.crop(found)
    np.testing.assert_array_equal(crop, np.asarray(Image.open(tmp_path / "photo.png"))[58:66, 48:64])
    np.testing.assert_allclose(
        found.then["look"].embedding.reshape(3, 8, 16), crop.transpose(2, 0, 1), atol=0.01
    )
