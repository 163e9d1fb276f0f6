"""What `darter run` feeds a model, against Pillow and against each ecosystem's own preprocessing.

Both devices take their geometry and filters from the same tables, so only what differs runs on a GPU too.
"""

import json

import numpy as np
import pytest
from media_kit import colour_model
from onnx import helper
from PIL import Image
from vision_support import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    echo_model,
    photo,
    raw,
    save,
    tensor,
    ultralytics_module,
)

PLAIN = ["--mean", "0,0,0", "--std", "1,1,1"]


def fed(darter, model, picture, *flags, device="cpu"):
    (line,) = darter.lines("run", model, picture, "--task", "raw", "--device", device, *flags)
    return raw(line)[0]


def planes(image):
    return np.asarray(image, np.float64).transpose(2, 0, 1) / 255


def assert_close(found, expected, std=1.0):
    """Within half a grey level on average: a shift by one pixel costs several."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    assert (np.abs(found - expected) * np.reshape(std, (-1, 1, 1))).mean() * 255 < 0.5


def test_without_a_config_it_warns_and_takes_imagenets(darter, device, tmp_path):
    picture = photo(tmp_path)
    done = darter("run", echo_model(tmp_path, [1, 3, 224, 224]), picture, "--task", "raw", "--device", device)
    assert "warning" in done.stderr and "ImageNet" in done.stderr
    crop = Image.open(picture).resize((384, 256), Image.Resampling.BILINEAR).crop((80, 16, 304, 240))
    expected = (planes(crop) - np.reshape(IMAGENET_MEAN, (3, 1, 1))) / np.reshape(IMAGENET_STD, (3, 1, 1))
    assert_close(raw(json.loads(done.stdout))[0], expected, IMAGENET_STD)


@pytest.mark.parametrize("resample", range(6))
@pytest.mark.parametrize("source", [(451, 300), (37, 29)])
def test_each_filter_is_pillows(darter, tmp_path, resample, source):
    config = {"size": {"height": 48, "width": 64}, "resample": resample, "do_normalize": False}
    model = echo_model(tmp_path, [1, 3, "h", "w"], metadata={"preprocessor_config.json": json.dumps(config)})
    picture = photo(tmp_path, source)
    assert_close(fed(darter, model, picture), planes(Image.open(picture).resize((64, 48), resample)))


def test_flags_override_the_config(darter, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": {"input_size": [3, 96, 96]}}))
    picture, model = photo(tmp_path), echo_model(tmp_path, ["n", 3, "h", "w"])
    flags = ["--resize", "stretch", "--size", "40x30", "--mean", "0.1,0.2,0.3", "--std", "0.5,1,2", "--bgr"]
    rgb = planes(Image.open(picture).resize((40, 30), Image.Resampling.BICUBIC))
    expected = (rgb - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / np.reshape([0.5, 1, 2], (3, 1, 1))
    assert_close(fed(darter, model, picture, *flags), expected[::-1], [2, 1, 0.5])


def test_a_letterbox_puts_the_odd_pixel_at_the_bottom(darter, tmp_path):
    picture, model = photo(tmp_path, (32, 21)), echo_model(tmp_path, [1, 3, 32, 32])
    expected = np.pad(planes(Image.open(picture)), [(0, 0), (5, 6), (0, 0)], constant_values=114 / 255)
    assert_close(fed(darter, model, picture, "--resize", "letterbox", *PLAIN), expected)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ([1, 30, 40, 3], np.float32),
        ([1, 1, 30, 40], np.float32),
        ([1, 3, 30, 40], np.float16),
        (["n", 30, 40, 3], np.uint8),
        ([3, 3, 30, 40], np.float32),
    ],
)
def test_each_form_of_input(darter, device, tmp_path, shape, dtype):
    picture = photo(tmp_path)
    flags = [] if dtype == np.uint8 else PLAIN
    found = fed(
        darter, echo_model(tmp_path, shape, dtype), picture, "--resize", "stretch", *flags, device=device
    )
    image = Image.open(picture).resize((40, 30), Image.Resampling.BILINEAR)
    expected = np.asarray(image.convert("L"))[None] / 255 if shape[1] == 1 else planes(image)
    found = found.transpose(2, 0, 1) if shape[3] == 3 else found
    assert_close(found / (255 if dtype == np.uint8 else 1), expected)


@pytest.mark.parametrize("batch", ["n", 4])
def test_the_pictures_of_a_batch_stay_apart(darter, device, tmp_path, batch):
    for i in range(11):
        Image.new("RGB", (20 + i, 40 - i), (20 * i, 0, 255 - i)).save(tmp_path / f"{i:02}.png")
    model = echo_model(tmp_path, [batch, 3, 4, 4])
    pictures = sorted(tmp_path.glob("*.png"))
    lines = darter.lines("run", model, *pictures, "--task", "raw", "--batch", 6, "--device", device, *PLAIN)
    assert len(lines) == 11
    for line in lines:
        i = line["width"] - 20
        assert np.abs(raw(line) * 255 - np.reshape([20 * i, 0, 255 - i], (1, 3, 1, 1))).max() < 0.2


def test_an_open_batch_that_only_works_for_one(darter, tmp_path):
    # A scatter to places that depend on the picture cannot be repeated for a batch either.
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["row"]),
        helper.make_node("ArgMax", ["row"], ["place"], axis=1),
        helper.make_node("ReduceMin", ["row"], ["least"]),
        helper.make_node("ScatterElements", ["row", "place", "least"], ["y"], axis=1),
    ]
    ports = [tensor("x", np.float32, ["n", 3, 4, 4])], [tensor("y", np.float32, [1, 48])]
    model = save(tmp_path / "m.onnx", nodes, *ports, {"shape": np.array([1, -1])})
    done = darter("run", model, photo(tmp_path), "--task", "raw", "--batch", 4)
    assert "one at a time" in done.stderr and raw(json.loads(done.stdout)).shape == (1, 48)


def test_an_open_size_follows_each_picture(darter, device, tmp_path):
    config = {"size": {"shortest_edge": 16, "longest_edge": 40}, "do_normalize": False}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    pictures = [photo(tmp_path, (32 + 2 * i, 32), f"{i}.png") for i in range(12)]
    pictures.append(photo(tmp_path, (20, 100), "tall.png"))
    model = echo_model(tmp_path, ["n", 3, "h", "w"])
    lines = {
        line["source"]: line
        for line in darter.lines("run", model, *pictures, "--task", "raw", "--device", device)
    }
    for picture, size in zip(pictures, [*((16 + i, 16) for i in range(12)), (8, 40)]):
        assert_close(
            raw(lines[str(picture)])[0], planes(Image.open(picture).resize(size, Image.Resampling.BILINEAR))
        )


@pytest.mark.parametrize("source", [(451, 300), (203, 310)])
@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"crop_pct": 0.95, "interpolation": "bilinear"},
        {"crop_mode": "squash", "crop_pct": 0.9, "mean": [0.5] * 3, "std": [0.5] * 3},
        {"crop_mode": "border"},
        {"input_size": [3, 48, 80]},
        {"crop_pct": 1.15, "crop_mode": "squash"},
        {"crop_pct": 1.1},
    ],
)
def test_as_timm(darter, tmp_path, stated, source):
    data = pytest.importorskip("timm.data")
    cfg = {"input_size": [3, 64, 64], **stated}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "any", "pretrained_cfg": cfg}))
    resolved = data.resolve_data_config(pretrained_cfg=cfg)
    picture = photo(tmp_path, source)
    expected = data.create_transform(**resolved)(Image.open(picture))
    assert_close(
        fed(darter, echo_model(tmp_path, [1, *cfg["input_size"]]), picture), expected, resolved["std"]
    )


@pytest.mark.parametrize("source", [(451, 300), (203, 310)])
@pytest.mark.parametrize(
    ("kind", "stated"),
    [
        ("ConvNext", {"size": 64, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("ViT", {"size": 64}),
        ("ViT", {"size": {"height": 32, "width": 48}, "do_rescale": False, "do_normalize": False}),
        ("Bit", {"size": {"shortest_edge": 73}, "crop_size": {"height": 64, "width": 64}}),
        ("CLIP", {"size": 64, "crop_size": 64}),
        ("DeiT", {"size": 73, "crop_size": 64}),
        ("MobileViT", {"size": 72, "crop_size": 64}),
        ("MobileNetV2", {"size": {"shortest_edge": 72}, "crop_size": 64}),
        ("EfficientNet", {"size": 64, "include_top": True}),
        ("Segformer", {"size": 64}),
        ("Detr", {"size": {"shortest_edge": 80, "longest_edge": 133}}),
        ("Detr", {"size": {"shortest_edge": 80, "longest_edge": 101}}),
        ("Detr", {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}}),
        (
            "Detr",
            {"size": {"shortest_edge": 40, "longest_edge": 70}, "pad_size": {"height": 80, "width": 72}},
        ),
        ("Detr", {"size": {"max_height": 64, "max_width": 64}, "do_pad": False}),
        ("Levit", {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}),
        ("DPT", {"size": {"height": 70, "width": 70}, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
        ("DPT", {"size": {"height": 60, "width": 90}, "ensure_multiple_of": 32}),
        ("RTDetr", {"size": {"height": 64, "width": 64}, "image_mean": IMAGENET_MEAN, "do_normalize": False}),
    ],
)
def test_as_transformers(darter, tmp_path, kind, stated, source):
    processor = getattr(pytest.importorskip("transformers"), f"{kind}ImageProcessor")(**stated)
    # Hugging Face keeps its exports in a folder below the configs.
    (tmp_path / "onnx").mkdir()
    config = {"image_processor_type": f"{kind}ImageProcessor", **stated}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    picture = photo(tmp_path, source)
    expected = processor(Image.open(picture), return_tensors="pt")["pixel_values"][0].numpy()
    std = np.array(processor.image_std if processor.do_normalize else 1.0) ** (1 + ("include_top" in stated))
    found = fed(darter, echo_model(tmp_path / "onnx", ["n", "c", "h", "w"]), picture)
    assert_close(found, expected, std if processor.do_rescale else 1 / 255)


@pytest.mark.parametrize("source", [(451, 300), (203, 310), (50, 31)])
@pytest.mark.parametrize(
    ("task", "size"), [("detect", [64, 96]), ("classify", [64, 64]), ("classify", [48, 80])]
)
def test_as_ultralytics(darter, tmp_path, task, size, source):
    augment = ultralytics_module("data.augment")
    picture = photo(tmp_path, source)
    model = echo_model(tmp_path, ["n", 3, "h", "w"], metadata={"task": task, "imgsz": size})
    if task == "detect":
        expected = planes(augment.LetterBox(size)(image=np.asarray(Image.open(picture))))
    else:
        expected = augment.classify_transforms(size)(Image.open(picture))
    assert_close(fed(darter, model, picture), expected)


def test_a_yolov5_classifier_sees_the_central_square(darter, tmp_path):
    nodes = [helper.make_node("Flatten", ["images"], ["output0"])]
    ports = [tensor("images", np.float32, [1, 3, 32, 32])], [tensor("output0", np.float32, [1, 3072])]
    model = save(tmp_path / "m.onnx", nodes, *ports, metadata={"stride": 32, "names": {0: "a", 1: "b"}})
    picture = photo(tmp_path, (80, 64))
    (line,) = darter.lines("run", model, picture, "--task", "raw")
    # Halving a side bilinearly, without antialiasing, averages pairs of pixels.
    square = planes(Image.open(picture).crop((8, 0, 72, 64)).reduce(2))
    expected = (square - np.reshape(IMAGENET_MEAN, (3, 1, 1))) / np.reshape(IMAGENET_STD, (3, 1, 1))
    assert_close(raw(line, "output0").reshape(3, 32, 32), expected, IMAGENET_STD)


def test_a_mean_on_the_scale_of_bytes_is_warned_of(darter, tmp_path):
    arguments = "run", echo_model(tmp_path, [1, 3, 8, 8]), photo(tmp_path), "--std", "1,1,1", "--mean"
    assert "warning: --mean" in darter(*arguments, "123.7,116.3,103.5").stderr
    assert "warning: --mean" not in darter(*arguments, "0.485,0.456,0.406").stderr


def test_timms_label_names_may_be_a_dictionary(darter, tmp_path):
    config = {
        "pretrained_cfg": {"input_size": [3, 8, 8]},
        "label_names": {"2": "sky", "0": "rose", "1": "leaf"},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    Image.new("RGB", (8, 8), "blue").save(tmp_path / "a.png")
    assert darter.lines("run", colour_model(tmp_path), tmp_path / "a.png")[0]["classes"][0]["label"] == "sky"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", '{"pretrained_cfg": {"input_size": [3, 2', "parse error"),
        ("config.json", '{"pretrained_cfg": {"crop_pct": 0}}', "crop_pct is 0"),
        ("config.json", '{"pretrained_cfg": {"crop_mode": "fold"}}', "fold"),
        ("preprocessor_config.json", '{"size": {"shortest_edge": 1e12}}', "shortest_edge"),
        ("preprocessor_config.json", '{"image_mean": "grey"}', "image_mean"),
    ],
)
def test_a_broken_config_is_named(darter, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    done = darter("run", echo_model(tmp_path, [1, 3, 8, 8]), photo(tmp_path), status=2)
    assert name in done.stderr and cause in done.stderr


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ([1, 3, 8, 8], ["--size", "9x8"], "width 8"),
        ([1, 3, "h", "w"], ["--size", "20000x8"], "16384"),
        ([1, 3, 8, 8], ["--std", "1,0,1"], "--std"),
        ([1, 5, 8, 8], [], "[1, 5, 8, 8]"),
        ([1, 100], [], "darter infer"),
    ],
)
def test_an_input_that_cannot_be_made_is_refused(darter, tmp_path, shape, flags, cause):
    assert cause in darter("run", echo_model(tmp_path, shape), photo(tmp_path), *flags, status=2).stderr
