"""The tasks `depth` and `image`, whose results are files."""

import numpy as np
import onnxruntime
import pytest
from media_kit import moving_clip, probe_video
from onnx import helper
from PIL import Image
from vision_support import constant_model, photo, save, sigmoid, tensor


def enlarger(folder, shape, halves=False):
    """Repeats each pixel four times. With `halves`, it takes only sides that four divides."""
    nodes = [helper.make_node("Resize", ["x", "", "twice"], ["y"], mode="nearest")]
    if halves:
        nodes[0].input[0] = "sum"
        nodes[:0] = [
            helper.make_node("MaxPool", ["x"], ["small"], kernel_shape=[4, 4], strides=[4, 4]),
            helper.make_node("Sub", ["small", "small"], ["zero"]),
            helper.make_node("Resize", ["zero", "", "back"], ["large"], mode="nearest"),
            helper.make_node("Add", ["x", "large"], ["sum"]),
        ]
    scales = {"twice": np.float32([1, 1, 2, 2]), "back": np.float32([1, 1, 4, 4])}
    return save(folder / "twice.onnx", nodes, [tensor("x", "f4", shape)], [tensor("y", "f4", None)], scales)


def made(darter, model, picture, *flags):
    (line,) = darter.lines("run", model, picture, "--output-dir", picture.parent / "out", *flags)
    return np.load(line["file"]) if line["file"].endswith(".npy") else np.asarray(Image.open(line["file"]))


@pytest.mark.parametrize(
    ("shape", "halves", "flags"),
    [
        (["n", 3, 48, 64], False, []),
        ([1, 3, 256, 256], False, []),
        (["n", 3, "h", "w"], False, []),
        (["n", 3, "h", "w"], True, []),
        (["n", 3, "h", "w"], True, ["--tile", 50]),
    ],
)
def test_a_picture_of_any_size_comes_back_whole(darter, device, tmp_path, shape, halves, flags):
    picture = photo(tmp_path, (151, 99))
    found = made(darter, enlarger(tmp_path, shape, halves), picture, "--device", device, *flags)
    np.testing.assert_array_equal(found, np.asarray(Image.open(picture)).repeat(2, 0).repeat(2, 1))


def test_espcn_gives_a_sharp_colour_picture(darter, models, tmp_path):
    model, picture = models / "espcn_x3.onnx", photo(tmp_path, (224, 224))
    luma, *chroma = Image.open(picture).convert("YCbCr").split()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (large,) = session.run(None, {"input": np.float32(luma)[None, None] / 255})
    planes = [plane.resize((672, 672), Image.Resampling.BICUBIC) for plane in chroma]
    expected = Image.merge("YCbCr", [Image.fromarray(np.uint8((255 * large[0, 0]).clip(0, 255))), *planes])
    found = made(darter, model, picture)
    # Pillow truncates on its way to YCbCr and back, and so does the line above.
    difference = np.float32(found) - expected.convert("RGB")
    assert np.abs(difference - difference.mean((0, 1))).mean() < 1 and np.abs(difference.mean()) < 3

    original = Image.open(photo(tmp_path, (900, 600), "large.png"))
    original.resize((300, 200), Image.Resampling.BICUBIC).save(small := tmp_path / "small.png")
    assert made(darter, model, small).shape == (600, 900, 3)


@pytest.mark.parametrize("logits", [False, True])
def test_a_matte_has_the_pictures_size(darter, device, tmp_path, logits):
    scores = np.linspace(-6, 6, 32) * np.ones((1, 32, 1))
    model = constant_model(tmp_path, (32, 32), {"y": scores if logits else sigmoid(scores)})
    found = made(darter, model, photo(tmp_path, (96, 40)), "--task", "image", "--device", device)
    assert found.shape == (40, 96)
    np.testing.assert_allclose(found[:, 1::3], 255 * sigmoid(scores[0, :1]) * np.ones((40, 1)), atol=1)


@pytest.mark.parametrize("ultralytics", [False, True])
def test_depth_is_enlarged_as_pytorch_does_it(darter, device, tmp_path, ultralytics):
    torch = pytest.importorskip("torch")
    depths = np.random.default_rng(0).integers(1, 50, (28, 42)).astype(np.float32)
    outputs = {"output0": depths[None]} if ultralytics else {"predicted_depth": depths}
    model = constant_model(tmp_path, (42, 28), outputs, {"task": "depth"} if ultralytics else {})
    found = made(
        darter, model, photo(tmp_path, (130, 75)), "--device", device, "--annotate", tmp_path / "a.png"
    )
    mode = {"mode": "bilinear" if ultralytics else "bicubic", "align_corners": ultralytics}
    expected = torch.nn.functional.interpolate(torch.tensor(depths)[None, None], (75, 130), **mode)
    np.testing.assert_allclose(found, expected[0, 0], atol=2e-3)
    brightness = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
    assert np.corrcoef(brightness.ravel(), found.ravel())[0, 1] > 0.95


def test_a_video_gives_a_video_or_a_file_for_each_frame(darter, tmp_path):
    clip = moving_clip(tmp_path / "clip.mp4", 12)
    lines = darter.lines("run", enlarger(tmp_path, ["n", 3, "h", "w"]), clip, cwd=tmp_path)
    assert [line["file"] for line in lines] == ["darter-output/clip.mp4"] * 12
    assert probe_video(tmp_path / lines[0]["file"]) == (128, 96, 12)
    failure = darter("run", tmp_path / "twice.onnx", clip, "--output-dir", tmp_path, status=2).stderr
    assert "overwrite the source" in failure and probe_video(clip) == (64, 48, 12)

    model = constant_model(tmp_path, (8, 8), {"depth": np.ones((8, 8))})
    lines = darter.lines("run", model, clip, cwd=tmp_path)
    assert len({line["file"] for line in lines}) == 12 and np.load(tmp_path / lines[5]["file"]).shape == (
        48,
        64,
    )


def test_python_gets_the_array_and_no_file(tmp_path):
    api = pytest.importorskip("darter", reason="the Python package is not built")
    with pytest.warns(UserWarning, match="preprocessing"):
        model = api.Model(enlarger(tmp_path, ["n", 3, "h", "w"]), device="cpu")
    pixels = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)
    (result,) = model(pixels, channels="rgb")
    np.testing.assert_array_equal(result.map[::2, ::2], pixels)
    assert result.file is None
