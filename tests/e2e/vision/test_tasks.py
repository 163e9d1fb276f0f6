"""Classes, embeddings, semantic maps, raw outputs and labels."""

import json
import os

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from vision_support import constant_model, decode_mask, photo, raw, save, sigmoid, softmax, tensor

SIZE = (64, 48)
LOGITS = np.array([0.5, 3, -1, 2, 0, 1, -2])


def run(darter, folder, outputs, *flags, metadata=None, last=None, picture=(451, 300)):
    model = constant_model(folder, SIZE, outputs, metadata, last)
    (line,) = darter.lines("run", model, photo(folder, picture), *flags)
    return line


@pytest.mark.parametrize(
    ("last", "config", "squash"),
    [
        (None, {}, softmax),
        ("Softmax", {}, softmax),
        ("LogSoftmax", {}, softmax),
        ("Sigmoid", {}, sigmoid),
        (None, {"problem_type": "multi_label_classification"}, sigmoid),
    ],
)
def test_scores_are_squashed_once(darter, device, tmp_path, last, config, squash):
    metadata = {"config.json": json.dumps(config)}
    classes = run(darter, tmp_path, {"y": LOGITS}, "--device", device, metadata=metadata, last=last)[
        "classes"
    ]
    assert [(c["id"], c["label"]) for c in classes] == [(i, str(i)) for i in (1, 3, 5, 0, 4)]
    np.testing.assert_allclose([c["score"] for c in classes], squash(LOGITS)[[1, 3, 5, 0, 4]], atol=1e-3)


def test_flags_limit_the_classes(darter, tmp_path):
    assert len(run(darter, tmp_path, {"y": LOGITS[:, None, None]}, "--top-k", 100)["classes"]) == 7
    assert len(run(darter, tmp_path, {"y": LOGITS}, "--min-score", 0.1)["classes"]) == 2


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_scores_that_are_not_finite_are_no_result(darter, device, tmp_path, value):
    model = constant_model(tmp_path, SIZE, {"y": np.append(LOGITS, value)})
    done = darter("run", model, photo(tmp_path), "--device", device, status=None)
    assert done.returncode != 0 and done.stdout == "" and "darter check" in done.stderr


LABELS = ['say "hi"', "it's \\ both\"", "猫\u00a0é"]


def labels_of(line):
    return [c["label"] for c in sorted(line["classes"], key=lambda c: c["id"])]


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": dict(enumerate(LABELS))},
        {"names": LABELS},
        {"labels.txt": "\n".join(LABELS)},
        {"config.json": json.dumps({"id2label": dict(enumerate(LABELS))})},
        {
            "config.json": json.dumps(
                {"label_names": list("abc"), "label_descriptions": dict(zip("abc", LABELS))}
            )
        },
    ],
)
def test_a_model_carries_its_labels(darter, tmp_path, metadata):
    assert labels_of(run(darter, tmp_path, {"y": LOGITS[:3]}, metadata=metadata)) == LABELS


@pytest.mark.parametrize(
    ("start", "newline", "end"),
    [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\n", "\n\n"), ("", "\r", "\r")],
)
def test_label_files_as_editors_save_them(darter, tmp_path, start, newline, end):
    (tmp_path / "mine.txt").write_bytes((start + newline.join(LABELS) + end).encode())
    model = constant_model(tmp_path, SIZE, {"y": LOGITS[:3]}, {"names": ["x", "y", "z"]})
    done = darter("run", model, photo(tmp_path), "--labels", tmp_path / "mine.txt")
    assert labels_of(json.loads(done.stdout)) == LABELS and "warning" not in done.stderr


def test_labels_of_another_number_get_a_warning(darter, tmp_path):
    (tmp_path / "labels.txt").write_text("a\n\nc\n")
    done = darter("run", constant_model(tmp_path, SIZE, {"y": LOGITS[:4]}), photo(tmp_path))
    assert labels_of(json.loads(done.stdout)) == ["a", "1", "c", "3"]
    assert "3 labels" in done.stderr and "4 classes" in done.stderr


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such"), (b"\n", "no labels"), ("a\nb".encode("utf-16"), "UTF-8")]
)
def test_an_unusable_label_file_is_named(darter, tmp_path, content, cause):
    if content:
        (tmp_path / "mine.txt").write_bytes(content)
    model = constant_model(tmp_path, SIZE, {"y": LOGITS})
    done = darter("run", model, photo(tmp_path), "--labels", tmp_path / "mine.txt", status=2)
    assert "mine.txt" in done.stderr and cause in done.stderr


def test_any_bytes_give_valid_json(darter, tmp_path):
    (tmp_path / "labels.txt").write_bytes(b"caf\xe9\n\x01\t\x1b\x7f\n")
    picture = photo(tmp_path, name=os.fsdecode(b'\xff "\n.png'))
    (line,) = darter.lines("run", constant_model(tmp_path, SIZE, {"y": LOGITS[:2]}), picture)
    assert labels_of(line) == ["caf\ufffd", "\x01\t\x1b\x7f"] and line["source"].endswith('\ufffd "\n.png')


FEATURES = np.random.default_rng(0).normal(size=(5, 8))


@pytest.mark.parametrize(
    ("outputs", "flags", "expected"),
    [
        ({"last_hidden_state": FEATURES, "pooler_output": FEATURES[1]}, [], FEATURES[1]),
        ({"last_hidden_state": FEATURES}, [], FEATURES[0]),
        ({"y": FEATURES[2]}, ["--task", "embed"], FEATURES[2]),
        ({"y": FEATURES.reshape(5, 2, 4)}, ["--task", "embed"], FEATURES.mean(1)),
    ],
)
def test_embeddings(darter, device, tmp_path, outputs, flags, expected):
    found = run(darter, tmp_path, outputs, "--device", device, *flags)["embedding"]
    np.testing.assert_allclose(found, expected, atol=2e-3)


def class_map(line):
    masks = {segment["id"]: decode_mask(segment["mask"]) for segment in line["segments"]}
    assert (sum(masks.values()) == 1).all()
    return sum(id * mask for id, mask in masks.items())


def enlarged(plane, size, resample):
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, resample))


SCORES = np.random.default_rng(1).integers(-500, 500, (5, 12, 16)) / 64
FULL = np.stack([enlarged(plane, SIZE, Image.Resampling.BILINEAR) for plane in SCORES])


@pytest.mark.parametrize(
    ("output", "last", "flags", "expected"),
    [
        (FULL, None, [], FULL.argmax(0)),
        (FULL.transpose(1, 2, 0), None, [], FULL.argmax(0)),
        (FULL.argmax(0), None, [], FULL.argmax(0)),
        (SCORES, None, ["--task", "segment"], FULL.argmax(0)),
        (FULL[:1], "Sigmoid", [], FULL[0] > 0),
        (FULL[:1], None, ["--task", "segment"], FULL[0] > 0),
    ],
)
def test_semantic_maps(darter, device, tmp_path, output, last, flags, expected):
    picture = (192, 16)  # Wider and lower than the map.
    line = run(darter, tmp_path, {"y": output}, "--device", device, *flags, last=last, picture=picture)
    assert (class_map(line) == enlarged(expected, picture, Image.Resampling.NEAREST)).mean() > 0.995


def test_a_semantic_map_leaves_out_the_letterbox(darter, tmp_path):
    line = run(darter, tmp_path, {"y": FULL}, "--resize", "letterbox", picture=(64, 20))
    np.testing.assert_array_equal(class_map(line), FULL.argmax(0)[14:34])


def test_unknown_outputs_are_printed_raw(darter, tmp_path):
    outputs = {"a": np.array([[0.1, np.inf], [np.nan, -3]]), 'b"': np.array([[16777216, -1]])}
    done = darter("run", constant_model(tmp_path, SIZE, outputs), photo(tmp_path), "--device", "cpu")
    assert "--task" in done.stderr
    assert json.loads(done.stdout)["outputs"] == {
        "a": {"shape": [1, 2, 2], "data": [0.1, None, None, -3]},
        'b"': {"shape": [1, 1, 2], "data": [16777216, -1]},
    }


def test_a_raw_output_is_cut_to_its_count(darter, device, tmp_path):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["means"], axes=[3], keepdims=0),
        helper.make_node("ReduceMean", ["means"], ["scores"], axes=[1]),
        helper.make_node("NonMaxSuppression", ["boxes", "scores", "limit", "iou"], ["y"]),
    ]
    constants = {
        "boxes": np.tile(np.float32([0, 0, 1, 1]), (1, 4, 1)),
        "limit": [3],
        "iou": np.float32([0.5]),
    }
    ports = [tensor("x", np.float32, [1, 3, 4, 4])], [tensor("y", np.int64, ["kept", 3])]
    model = save(tmp_path / "nms.onnx", nodes, *ports, constants)
    (line,) = darter.lines("run", model, photo(tmp_path), "--task", "raw", "--device", device)
    assert list(line["outputs"]) == ["y"] and raw(line).shape == (1, 3)
