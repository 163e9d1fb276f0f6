"""Every detector layout, on tensors that yield many detections.

Each is checked against a plain NumPy decoding on both devices, and on the CPU also against its own
ecosystem's, where that is installed.
"""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image
from vision_support import (
    constant_model,
    corners,
    decode_mask,
    decode_yolox,
    grid_cells,
    photo,
    sigmoid,
    softmax,
    survivors,
    tensor,
    ultralytics_module,
)

SIZE, PICTURE = (320, 256), (480, 300)
SCALE, TOP = 1.5, 28  # Of the letterbox.
CELLS, CLASSES = len(grid_cells(SIZE)), 7
NAMES = {i: f"class {i}" for i in range(CLASSES)}
ORACLES = pytest.mark.parametrize(
    ("device", "oracle"),
    [("cpu", "numpy"), ("cpu", "ecosystem"), pytest.param("cuda", "numpy", marks=pytest.mark.gpu)],
    indirect=["device"],
)


def candidates(count, classes=CLASSES):
    """Boxes as centres and sizes in input pixels, and class scores. 90 of them crowd around 30 objects."""
    rng = np.random.default_rng(count)
    objects = np.hstack([rng.uniform([20, 50], [300, 200], (30, 2)), rng.uniform(25, 70, (30, 2))])
    belongs = rng.integers(0, 30, count)
    boxes = objects[belongs] + rng.normal(0, 2, (count, 4))
    scores = rng.uniform(0.001, 0.1, (count, classes))
    strong = rng.permutation(count)[:90]
    scores[strong, (belongs[strong] + (rng.random(90) < 0.2)) % classes] = np.linspace(0.15, 0.99, 90)
    return boxes, scores


def from_letterbox(points):
    return np.clip((points.reshape(-1, 2) - [0, TOP]) * SCALE, 0, PICTURE).reshape(points.shape)


def from_shares(boxes):
    return np.clip(corners(boxes) * (PICTURE * 2), 0, PICTURE * 2)


def detect(darter, device, folder, outputs, metadata=None, flags=()):
    model = constant_model(folder, SIZE, outputs, metadata)
    (line,) = darter.lines("run", model, photo(folder, PICTURE), "--device", device, *flags)
    return line["detections"]


def assert_same(found, boxes, scores, ids):
    order = np.argsort(-np.asarray(scores), kind="stable")
    assert len(found) == len(order) >= 20
    assert [d["id"] for d in found] == np.asarray(ids)[order].tolist()
    np.testing.assert_allclose([d["score"] for d in found], np.asarray(scores)[order], atol=1e-4)
    expected = np.clip(np.asarray(boxes)[order], 0, PICTURE * 2)
    np.testing.assert_allclose([d["box"] for d in found], expected, atol=0.02)


def by_ultralytics(table, iou=0.7, **options):
    """Rows of a box in the picture's pixels, a score, an id and whatever follows."""
    nms, ops, torch = (*map(ultralytics_module, ["utils.nms", "utils.ops"]), pytest.importorskip("torch"))
    (rows,) = nms.non_max_suppression(
        torch.tensor(table[None]).float(), 0.25, iou, max_time_img=60, **options
    )
    ops.scale_boxes(SIZE[::-1], rows[:, :4], PICTURE[::-1])
    return rows.numpy()


def by_numpy(boxes, scores, iou, extras=None):
    kept = survivors(corners(boxes), scores.max(1), scores.argmax(1), 0.25, iou)
    columns = [from_letterbox(corners(boxes)), scores.max(1), scores.argmax(1)]
    return np.column_stack(columns if extras is None else [*columns, extras])[kept]


def yolo_table(oracle, end_to_end, extras, classes=CLASSES):
    """A YOLOv8 or end-to-end output with these extra columns, and the rows that are expected of it."""
    boxes, scores = candidates(len(extras), classes)
    if end_to_end:
        table = np.column_stack([corners(boxes), scores.max(1), scores.argmax(1), extras])
        table = table[np.argsort(-table[:, 4])]
    else:
        table = np.hstack([boxes, scores, extras]).T
    if oracle == "ecosystem":
        return table, by_ultralytics(table, nc=classes, end2end=end_to_end)
    return table, by_numpy(boxes, scores, None if end_to_end else 0.7, extras)


def assert_rows(found, rows):
    assert_same(found, rows[:, :4], rows[:, 4], rows[:, 5])


@ORACLES
@pytest.mark.parametrize("metadata", [{}, {"task": "detect", "names": NAMES}])
def test_yolov8(darter, device, tmp_path, oracle, metadata):
    table, rows = yolo_table(oracle, False, np.zeros((CELLS, 0)))
    found = detect(darter, device, tmp_path, {"output0": table}, metadata)
    assert_rows(found, rows)
    assert all(d["label"] == (NAMES[d["id"]] if metadata else str(d["id"])) for d in found)


def test_a_table_that_is_joined_from_boxes_and_a_sigmoid_is_read_from_its_parts(darter, device, tmp_path):
    boxes, scores = candidates(CELLS)
    path = constant_model(tmp_path, SIZE, {"boxes": boxes.T, "logits": np.log(scores / (1 - scores)).T})
    model = onnx.load(path)
    model.graph.node.append(helper.make_node("Sigmoid", ["logits"], ["scores"]))
    model.graph.node.append(helper.make_node("Concat", ["boxes", "scores"], ["output0"], axis=1))
    del model.graph.output[:]
    model.graph.output.append(tensor("output0", np.float32, ["batch", 4 + CLASSES, CELLS]))
    onnx.save(model, path)
    (line,) = darter.lines("run", path, photo(tmp_path, PICTURE), "--device", device)
    assert_rows(line["detections"], by_numpy(boxes, scores, 0.7))


@ORACLES
def test_yolov5(darter, device, tmp_path, oracle):
    boxes, scores = candidates(3 * CELLS)
    objectness = np.random.default_rng(1).uniform(0.7, 1, (3 * CELLS, 1))
    rows = by_numpy(boxes, scores * objectness, 0.45)
    if oracle == "ecosystem":
        rows = by_ultralytics(np.hstack([boxes, scores * objectness]).T, 0.45)
    assert_rows(detect(darter, device, tmp_path, {"output0": np.hstack([boxes, objectness, scores])}), rows)


@ORACLES
@pytest.mark.parametrize(("metadata", "flags"), [({"end2end": True}, []), ({}, ["--layout", "yolov10"])])
def test_end_to_end(darter, device, tmp_path, oracle, metadata, flags):
    table, rows = yolo_table(oracle, True, np.zeros((300, 0)))
    assert_rows(detect(darter, device, tmp_path, {"output0": table}, metadata, flags), rows)


@ORACLES
@pytest.mark.parametrize(("end_to_end", "values"), [(False, 3), (False, 2), (True, 3)])
def test_pose(darter, device, tmp_path, oracle, end_to_end, values):
    points = np.random.default_rng(2).uniform(0, [*SIZE, 1], (300 if end_to_end else CELLS, 17, 3))[
        ..., :values
    ]
    table, rows = yolo_table(oracle, end_to_end, points.reshape(len(points), -1), classes=1)
    metadata = {"task": "pose", "kpt_shape": [17, values], "end2end": end_to_end}
    found = detect(darter, device, tmp_path, {"output0": table}, metadata)
    assert_rows(found, rows)
    expected = np.ones((len(rows), 17, 3))
    expected[..., :values] = rows[:, 6:].reshape(-1, 17, values)
    if oracle == "ecosystem":
        ultralytics_module("utils.ops").scale_coords(SIZE[::-1], expected, PICTURE[::-1])
    else:
        expected[..., :2] = from_letterbox(expected[..., :2])
    np.testing.assert_allclose([d["keypoints"] for d in found], expected, atol=0.01)


def masks_by_pillow(prototypes, rows):
    xs, ys = np.meshgrid(*map(np.arange, PICTURE))
    for row in rows:
        logits = Image.fromarray(np.tensordot(row[6:], prototypes, 1).astype(np.float32))
        whole = logits.resize(
            PICTURE, Image.Resampling.BILINEAR, box=(0, TOP / 4, SIZE[0] / 4, (SIZE[1] - TOP) / 4)
        )
        yield (np.asarray(whole) > 0) & (xs >= row[0]) & (ys >= row[1]) & (xs < row[2]) & (ys < row[3])


@ORACLES
@pytest.mark.parametrize("end_to_end", [False, True])
def test_instance_masks(darter, device, tmp_path, oracle, end_to_end):
    rng = np.random.default_rng(3)
    prototypes = rng.normal(size=(32, SIZE[1] // 8, SIZE[0] // 8)).repeat(2, 1).repeat(2, 2)
    table, rows = yolo_table(oracle, end_to_end, rng.normal(size=(300 if end_to_end else CELLS, 32)))
    found = detect(darter, device, tmp_path, {"output0": table, "output1": prototypes})
    assert_rows(found, rows)
    masks = masks_by_pillow(prototypes, rows)
    if oracle == "ecosystem":
        tensors = map(pytest.importorskip("torch").tensor, [prototypes, rows[:, 6:], rows[:, :4]])
        masks = ultralytics_module("utils.ops").process_mask_native(*tensors, PICTURE[::-1]).numpy() > 0
    for detection, expected in zip(found, masks):
        mask = decode_mask(detection["mask"])
        assert (mask & expected).sum() / (mask | expected).sum() > 0.97


@pytest.mark.parametrize("grain", [1, 12])
def test_a_gpu_makes_the_masks_of_the_cpu(darter, gpu, tmp_path, grain):
    """The fine grain has more runs than the GPU has room for."""
    rng = np.random.default_rng(4)
    corners = np.sort(rng.uniform(-20, 404, (300, 2, 2)), axis=1).reshape(300, 4)
    rows = np.column_stack([corners, np.linspace(0.9, -20, 300), np.zeros(300), rng.normal(size=(300, 32))])
    prototypes = rng.normal(size=(32, 96 // grain, 96 // grain)).repeat(grain, 1).repeat(grain, 2)
    outputs = {"output0": rows, "output1": prototypes}
    model = constant_model(tmp_path, (384, 384), outputs, {"end2end": True, "task": "segment"})
    pictures = [tmp_path / f"{n}.png" for n in range(5)]
    for picture, size in zip(pictures, [(1300, 900), (90, 70), (500, 700), (1, 1), (640, 360)]):
        Image.new("RGB", size).save(picture)
    flags = "--precision", "f32", "--max-latency", 500
    on_cpu, on_gpu = (
        darter.lines("run", model, *pictures, "--device", each, *flags) for each in ("cpu", gpu)
    )
    assert len(on_cpu[0]["detections"]) > 4
    for expected, line in zip(on_cpu, on_gpu, strict=True):
        for one, other in zip(expected["detections"], line["detections"], strict=True):
            assert (decode_mask(one["mask"]) != decode_mask(other["mask"])).sum() <= 3


def test_yolox(darter, device, tmp_path):
    boxes, scores = candidates(CELLS)
    cells = grid_cells(SIZE)
    boxes /= cells[:, 2:]
    objectness = np.random.default_rng(1).uniform(0.7, 1, (CELLS, 1))
    table = np.hstack([boxes[:, :2] - cells[:, :2], np.log(boxes[:, 2:]), objectness, scores])
    boxes, scores, ids = decode_yolox(table, SIZE)
    assert_same(detect(darter, device, tmp_path, {"output": table}), boxes * SCALE, scores, ids)


@ORACLES
@pytest.mark.parametrize("with_ids", [False, True])
def test_ultralytics_rtdetr(darter, device, tmp_path, oracle, with_ids):
    boxes, scores = candidates(300)
    short = np.column_stack([boxes / (SIZE * 2), scores.max(1), scores.argmax(1)])
    table = short if with_ids else np.hstack([short[:, :4], scores])
    found = detect(darter, device, tmp_path, {"output0": table}, {"task": "detect", "head": "RTDETRDecoder"})
    rows = np.hstack([from_shares(short), short[:, 4:]])[short[:, 4] > 0.25]
    if oracle == "ecosystem":
        settings = SimpleNamespace(conf=0.25, classes=None, max_det=300)
        predictor = SimpleNamespace(args=settings, batch=[["photo"]], model=SimpleNamespace(names=NAMES))
        postprocess = ultralytics_module("models.rtdetr.predict").RTDETRPredictor.postprocess
        predictions = pytest.importorskip("torch").tensor(short[None])
        rows = postprocess(predictor, predictions, None, [np.zeros((*PICTURE[::-1], 3))])[
            0
        ].boxes.data.numpy()
    assert_rows(found, rows)


@ORACLES
@pytest.mark.parametrize("kind", ["Detr", "RTDetr"])
def test_transformers(darter, device, tmp_path, oracle, kind):
    boxes, scores = candidates(100)
    boxes /= SIZE * 2
    logits = np.log(scores / (1 - scores))
    if kind == "Detr":
        logits = np.hstack([logits, np.zeros((100, 1))])
        probabilities = softmax(logits)[:, :-1]
    else:
        logits[:10, 0] = np.linspace(1, 2, 10)  # So that some queries have two classes.
        probabilities = sigmoid(logits)
    labels = {"config.json": str({"id2label": {str(i): n for i, n in NAMES.items()}}).replace("'", '"')}
    found = detect(darter, device, tmp_path, {"logits": logits, "pred_boxes": boxes}, labels)
    if oracle == "numpy":
        queries, ids = np.nonzero(probabilities > 0.5)
        assert_same(found, from_shares(boxes)[queries], probabilities[queries, ids], ids)
        return
    processor, torch = (
        getattr(pytest.importorskip("transformers"), f"{kind}ImageProcessor")(),
        pytest.importorskip("torch"),
    )
    outputs = SimpleNamespace(logits=torch.tensor(logits[None]), pred_boxes=torch.tensor(boxes[None]))
    (expected,) = processor.post_process_object_detection(outputs, target_sizes=[PICTURE[::-1]])
    assert_same(found, *(expected[key].numpy() for key in ("boxes", "scores", "labels")))


def test_a_detr_without_a_config_names_the_other_reading(darter, tmp_path):
    model = constant_model(
        tmp_path, SIZE, {"logits": np.full((9, 3), 2.0), "pred_boxes": np.full((9, 4), 0.5)}
    )
    (tmp_path / "labels.txt").write_text("cat\ndog\nnothing\n")
    done = darter("run", model, photo(tmp_path))
    assert '"detections":[]' in done.stdout and "--layout detr-sigmoid" in done.stderr
    (line,) = darter.lines("run", model, photo(tmp_path), "--layout", "detr-sigmoid")
    assert len(line["detections"]) == 9


def test_a_deployed_detr_is_given_its_sizes(darter, device, tmp_path):
    boxes, scores = candidates(300)
    boxes /= SIZE * 2
    outputs = {"labels": scores.argmax(1), "shares": corners(boxes), "scores": scores.max(1)}
    path = constant_model(tmp_path, SIZE, outputs)
    model = onnx.load(path)
    model.graph.input.append(tensor("orig_target_sizes", np.int64, ["batch", 2]))
    model.graph.output[1].name = "boxes"
    model.graph.node.extend([
        helper.make_node("Cast", ["orig_target_sizes"], ["sizes"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Concat", ["sizes", "sizes"], ["twice"], axis=1),
        helper.make_node("Constant", [], ["axis"], value_ints=[1]),
        helper.make_node("Unsqueeze", ["twice", "axis"], ["factors"]),
        helper.make_node("Mul", ["shares", "factors"], ["boxes"]),
    ])  # fmt: skip
    onnx.save(model, path)
    picture = photo(tmp_path, PICTURE)
    kept = scores.max(1) > 0.4
    for line in darter.lines("run", path, picture, picture, "--device", device, "--batch", 2):
        assert_same(line["detections"], from_shares(boxes)[kept], scores.max(1)[kept], scores.argmax(1)[kept])


def test_the_thresholds_have_flags(darter, device, tmp_path):
    boxes, scores = candidates(CELLS)
    flags = ["--min-score", 0.4, "--iou", 0.2, "--top-k", 21]
    found = detect(darter, device, tmp_path, {"output0": np.hstack([boxes, scores]).T}, flags=flags)
    rows = by_numpy(boxes, scores, 0.2)
    assert_rows(found, rows[rows[:, 4] > 0.4][:21])
    assert detect(darter, device, tmp_path, {"output0": np.hstack([boxes, scores / 5]).T}) == []


@pytest.mark.parametrize(
    ("shape", "flags", "advice"),
    [
        ((300, 6), [], "--layout yolov10"),
        ((56, CELLS), [], "--task pose"),
        ((77, 13), ["--task", "detect"], "--layout"),
        ((300, 84), ["--layout", "yolox"], "does not fit"),
        ((300, 84), ["--layout", "ssd"], "yolov5, yolov8"),
        ((10,), ["--task", "detect"], "--task raw"),
        ((84, CELLS), ["--task", "classify"], "another --task"),
        ((84, CELLS), ["--iou", 2], "from 0 to 1"),
    ],
)
def test_an_unclear_layout_names_the_flag(darter, tmp_path, shape, flags, advice):
    model = constant_model(tmp_path, SIZE, {"output0": np.zeros(shape)})
    assert advice in darter("run", model, photo(tmp_path), *flags, status=2).stderr


def test_scores_above_one_show_a_wrong_layout(darter, tmp_path):
    model = constant_model(tmp_path, SIZE, {"y": np.hstack(candidates(CELLS)).T * 50})
    done = darter("run", model, photo(tmp_path), status=None)
    assert done.returncode != 0 and done.stdout == "" and "--layout" in done.stderr


@pytest.mark.parametrize("appended", [15, 1])
def test_the_graph_shows_where_the_classes_end(darter, tmp_path, appended):
    boxes, scores = candidates(CELLS)
    path = constant_model(
        tmp_path, SIZE, {"a": boxes.T, "b": scores.T, "c": np.full((appended, CELLS), 40.0)}
    )
    model = onnx.load(path)
    model.graph.node.append(helper.make_node("Concat", ["a", "b", "c"], ["y"], axis=1))
    del model.graph.output[:]
    model.graph.output.append(tensor("y", np.float32, None))
    onnx.save(model, path)
    if appended == 1:  # The angle of an oriented box.
        assert "--task raw" in darter("run", path, photo(tmp_path), status=2).stderr
        return
    (line,) = darter.lines("run", path, photo(tmp_path, PICTURE), "--device", "cpu")
    assert_rows(line["detections"], by_numpy(boxes, scores, 0.7))
    assert all(len(d["keypoints"]) == 5 for d in line["detections"])


def test_a_nan_score_is_no_empty_scene(darter, device, tmp_path):
    table = np.hstack(candidates(CELLS)).T
    table[6, 100] = np.nan
    done = darter(
        "run", constant_model(tmp_path, SIZE, {"y": table}), photo(tmp_path), "--device", device, status=None
    )
    assert done.returncode != 0 and done.stdout == "" and "darter check" in done.stderr
