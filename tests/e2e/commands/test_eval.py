"""`darter eval` against pycocotools, and on data as people keep it."""

import json
import shutil

import numpy as np
import onnx
import pytest
from colour_model import save_colour_model
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from vision_support import constant_model

NAMES = ["cat", "dog", "traffic light"]
CATEGORIES = [7, 3, 90]
KEYS = {"map": 0, "map50": 1, "map75": 2, "map_small": 3, "map_medium": 4, "map_large": 5, "recall": 8}
SIDE, CELLS = 64, 84


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It finds the same objects in every picture, with masks that fill most of their boxes."""
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(8, 56, (CELLS, 2)), rng.uniform(2, 34, (CELLS, 2))])
    weights = np.hstack([np.full((CELLS, 1), 6), rng.normal(size=(CELLS, 31))])
    prototypes = np.concatenate([np.ones((1, 16, 16)), rng.normal(size=(31, 16, 16))])
    outputs = {"output0": np.hstack([boxes, rng.random((CELLS, 3)) ** 3, weights]).T, "output1": prototypes}
    metadata = {"task": "segment", "names": dict(enumerate(NAMES)), "imgsz": [SIDE, SIDE], "stride": 32}
    return constant_model(tmp_path_factory.mktemp("model"), (SIDE, SIDE), outputs, metadata)


def encoded(mask):
    return coco_mask.frPyObjects(mask, *mask["size"])


@pytest.fixture(scope="module")
def coco(darter, model, tmp_path_factory):
    """COCO's own folders, with objects near some of the detections, and the detections in its form."""
    root, rng = tmp_path_factory.mktemp("coco"), np.random.default_rng(1)
    (root / "val2017").mkdir()
    for index in range(12):
        side = int(rng.integers(150, 320))
        Image.new("RGB", (side, side - index)).save(root / f"val2017/{index:02}.png")
    lines = darter.lines("run", model, root / "val2017", "--min-score", 0.001, "--device", "cpu")
    images, objects, results = [], [], []
    for index, line in enumerate(lines):
        height, width = line["height"], line["width"]
        images.append({"id": index, "file_name": f"{index:02}.png", "width": width, "height": height})
        for found in line["detections"]:
            corner, size = np.array(found["box"][:2]), np.subtract(found["box"][2:], found["box"][:2])
            common = {"image_id": index, "category_id": CATEGORIES[found["id"]]}
            result = {
                "score": found["score"],
                "bbox": [*corner, *size],
                "segmentation": encoded(found["mask"]),
            }
            results.append(common | result)
            if index == 3 or rng.random() > 0.2 + found["score"] / 2:
                continue
            shares = np.array([[0, 0], [0.5, 0], [1, 0], [1, 1], [0, 1]]) + rng.normal(0, 0.05, (5, 2))
            points = corner + size * shares
            outline = [points.round(2).ravel().tolist()]
            if rng.random() < 0.2:
                outline.append((points[:3] + size / 3).round(2).ravel().tolist())
            mask = coco_mask.merge(coco_mask.frPyObjects(outline, height, width))
            crowd = int(rng.random() < 0.1)
            if crowd:
                outline = found["mask"]
            elif rng.random() < 0.2:
                outline = mask | {"counts": mask["counts"].decode()}
            box = [*points.min(0), *np.ptp(points, axis=0)]
            shape = {
                "bbox": box,
                "segmentation": outline,
                "area": float(coco_mask.area(mask)),
                "iscrowd": crowd,
            }
            objects.append(common | shape | {"id": len(objects) + 1})
    categories = [{"id": number, "name": name} for number, name in zip(CATEGORIES, NAMES)]
    (root / "annotations").mkdir()
    truth = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (root / "annotations/instances_val2017.json").write_text(json.dumps(truth))
    return root / "annotations/instances_val2017.json", results


def by_pycocotools(path, results, kind):
    truth = COCO(path)
    other = "segmentation" if kind == "bbox" else "bbox"
    found = truth.loadRes([{key: value for key, value in each.items() if key != other} for each in results])
    judge = COCOeval(truth, found, kind)
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return {key: judge.stats[place] for key, place in KEYS.items()}


def test_boxes_and_masks_agree_with_pycocotools(darter, model, coco, device):
    found = darter.json("eval", model, coco[0], "--json", "--device", device, "--precision", "f32")
    assert found["pictures"] == 12
    assert set(found["classes"]) == set(NAMES)
    for kind, prefix in [("bbox", ""), ("segm", "mask_")]:
        expected = by_pycocotools(*coco, kind)
        assert all(0.01 < value < 0.95 for value in expected.values())
        assert {key: found[prefix + key] for key in KEYS} == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def yolo(coco, tmp_path):
    """The same boxes as Roboflow lays them out, saved on Windows, and what pycocotools makes of them."""
    truth = json.loads(coco[0].read_text())
    shutil.copytree(coco[0].parents[1] / "val2017", tmp_path / "valid/images")
    (tmp_path / "valid/labels").mkdir()
    for image in truth["images"]:
        rows = []
        for each in (each for each in truth["annotations"] if each["image_id"] == image["id"]):
            left, top, width, height = each["bbox"]
            each |= {"iscrowd": 0, "area": width * height}
            shares = np.divide(
                [left + width / 2, top + height / 2, width, height], [image["width"], image["height"]] * 2
            )
            rows.append(" ".join(map(str, [CATEGORIES.index(each["category_id"]), *shares])))
        if rows:
            (tmp_path / f"valid/labels/{image['id']:02}.txt").write_bytes(
                "\r\n".join(rows).encode("utf-8-sig")
            )
    (tmp_path / "data.yaml").write_text(f"train: ../train/images\nval: ../valid/images\nnames: {NAMES}\n")
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    return by_pycocotools(tmp_path / "truth.json", coco[1], "bbox")


@pytest.mark.parametrize("named", ["data.yaml", ".", "valid", "valid/images"])
def test_a_yolo_data_set(darter, model, yolo, tmp_path, named):
    done = darter("eval", model, tmp_path / named, "--json", "--device", "cpu")
    found = json.loads(done.stdout)
    assert {key: found[key] for key in KEYS} == pytest.approx(yolo, abs=1e-3)
    assert "no label file, so they count as showing nothing: 03.png" in done.stderr
    assert "mask_map" not in found


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("0 0.5 0.5 0.1", "4 numbers"),
        ("0 120 80 30 30", "from 0 to 1"),
        ("3 .5 .5 .1 .1", "no class 3"),
        ("cat .5 .5 .1 .1", "cat"),
    ],
)
def test_a_malformed_row_is_named(darter, model, yolo, tmp_path, row, reason):
    (tmp_path / "valid/labels/05.txt").write_text(f"1 0.5 0.5 0.2 0.2\n{row}\n")
    message = darter("eval", model, tmp_path, status=2).stderr
    assert "05.txt, line 2" in message
    assert reason in message


def test_faults_in_a_coco_file_are_named(darter, model, coco, tmp_path):
    truth = json.loads(coco[0].read_text())
    truth["images"][3]["width"] += 1
    truth["images"][4]["file_name"] = "absent.png"
    (tmp_path / "own.json").write_text(json.dumps(truth))
    assert "--images" in darter("eval", model, tmp_path / "own.json", status=2).stderr
    done = darter("eval", model, tmp_path / "own.json", "--images", coco[0].parents[1] / "val2017", status=1)
    assert all(part in done.stderr for part in ("absent.png", "03.png: its labels are for", "2 of the 12"))
    del truth["annotations"][5]["bbox"]
    (tmp_path / "own.json").write_text(json.dumps(truth))
    assert 'annotations[5]: it has no "bbox"' in darter("eval", model, tmp_path / "own.json", status=2).stderr


class TestClassFolders:
    @staticmethod
    def fill(root, names):
        """One of the three pictures in the first folder has the wrong colour."""
        for name, colours in zip(names, [["red", "red", "blue"], ["green"], ["blue"]]):
            (root / name).mkdir(parents=True)
            (root / name / ".DS_Store").write_text("")
            for index, colour in enumerate(colours):
                Image.new("RGB", (40, 30), colour).save(root / name / f"{index}.PNG")

    @pytest.mark.parametrize("names", [["Red", "green", "BLUE"], ["0", "1", "02"], ["n01", "n02", "n03"]])
    def test_are_matched_by_name_number_or_order(self, darter, tmp_path, names):
        self.fill(tmp_path / "data/val", names)
        done = darter("eval", save_colour_model(tmp_path / "model.onnx"), tmp_path / "data", "--json")
        found = json.loads(done.stdout)
        assert (found["pictures"], found["top1"], found["top5"]) == (5, 0.8, 1)
        assert found["classes"] == pytest.approx(dict(zip(names, [2 / 3, 1, 1])))
        assert ("by their order" in done.stderr) == (names[0] == "n01")

    def test_an_unknown_class_is_named(self, darter, tmp_path):
        self.fill(tmp_path / "data", ["red", "green", "purple"])
        assert (
            "purple"
            in darter("eval", save_colour_model(tmp_path / "model.onnx"), tmp_path / "data", status=2).stderr
        )

    def test_two_models_are_compared(self, darter, tmp_path):
        self.fill(tmp_path / "data", ["red", "green", "blue"])
        other = onnx.load(save_colour_model(tmp_path / "model.onnx"))
        other.metadata_props[0].value = "blue\ngreen\nred"
        onnx.save(other, tmp_path / "other.onnx")
        command = ["eval", tmp_path / "model.onnx", tmp_path / "data", "--against", tmp_path / "other.onnx"]
        found = darter.json(*command, "--json")
        assert (found["top1"], found["against"]["top1"], found["agreement"]) == (0.8, 0.4, 0.2)
        assert darter.json(*command[:3], "--against-precision", "f32", "--json")["agreement"] == 1
        assert "+0.4000" in darter(*command).stdout

    def test_do_not_measure_a_detector(self, darter, model, tmp_path):
        self.fill(tmp_path, NAMES)
        assert "measure a classifier" in darter("eval", model, tmp_path, status=2).stderr
