"""Trained models on real photos, against ONNX Runtime: within 1e-3 in f32, and as agreement.py says in fp16.

The photos are those of Debian's opencv-doc. DARTER_TEST_PHOTOS names another folder that holds them.
"""

import os
from pathlib import Path

import agreement
import numpy as np
import onnx
import pytest
from onnx_support import difference, infer, oracle
from PIL import Image

PHOTOS = Path(os.environ.get("DARTER_TEST_PHOTOS", "/usr/share/doc/opencv-doc/examples/data"))


def photo(name, width, height, order="RGB", box=None):
    """As NCHW on a scale of 0 to 255."""
    image = Image.open(PHOTOS / name).convert("L" if order == "L" else "RGB").crop(box)
    pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32))
    return np.ascontiguousarray((pixels[..., ::-1] if order == "BGR" else pixels).transpose(2, 0, 1)[None])


def cells(side, strides):
    """The column, row and stride of each cell of a square image's feature maps."""
    return np.array(
        [(x, y, step) for step in strides for y in range(side // step) for x in range(side // step)]
    )


def grid_boxes(offsets, grid):
    return agreement.corners(
        (offsets[:, :2] + grid[:, :2]) * grid[:, 2:], np.exp(offsets[:, 2:4]) * grid[:, 2:]
    )


def decode_yunet(outputs):
    classes, objects, offsets = (np.concatenate(outputs[first : first + 3], 1)[0] for first in (0, 3, 6))
    return grid_boxes(offsets, cells(512, [8, 16, 32])), np.sqrt(classes * objects)


def decode_fastestdet(outputs):
    rows = outputs[0][0].reshape(85, -1).T
    boxes = agreement.corners(
        (np.tanh(rows[:, 1:3]) + cells(22, [1])[:, :2]) / 22, 1 / (1 + np.exp(-rows[:, 3:5]))
    )
    return boxes, rows[:, :1] * rows[:, 5:]


def decode_yolox(outputs):
    rows = outputs[0][0]
    return grid_boxes(rows, cells(416, [8, 16, 32])), rows[:, 4:5] * rows[:, 5:]


def same_confident_candidates(found, expected):
    agreement.same_candidates(found, expected, 0.3)


def imagenet(pixels):
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (pixels / 255 - mean) / deviation


# For each model: its inputs, what its outputs mean, and the check of that meaning in fp16.
MODELS = {
    "yunet_n_dynamic": (
        lambda: {"input": photo("messi5.jpg", 512, 512, "BGR", (100, 0, 442, 342))},
        decode_yunet,
        same_confident_candidates,
    ),
    "fastestdet": (
        lambda: {"input.1": photo("messi5.jpg", 352, 352, "BGR") / 255},
        decode_fastestdet,
        same_confident_candidates,
    ),
    "yolox_nano": (
        lambda: {"images": photo("messi5.jpg", 416, 416, "BGR")},
        decode_yolox,
        same_confident_candidates,
    ),
    "squeezenet_fp16": (
        lambda: {"data_0": photo("squirrel_cls.jpg", 224, 224, "BGR").astype(np.float16)},
        lambda outputs: outputs[0].ravel(),
        agreement.same_classes,
    ),
    "mnist_cntk": (
        lambda: {"Input3": photo("digits.png", 28, 28, "L", (0, 700, 20, 720)) / 255},
        lambda outputs: agreement.softmax(outputs[0]),
        agreement.same_classes,
    ),
    "ppocrv3_det_en": (
        lambda: {"x": imagenet(photo("imageTextN.png", 544, 256, "BGR"))},
        lambda outputs: outputs[0] > 0.3,
        agreement.same_masks,
    ),
    "ppocr_rec_en_v2": (
        lambda: {"x": photo("imageTextN.png", 344, 32, "BGR", (15, 12, 230, 32)) / 127.5 - 1},
        lambda outputs: outputs[0],
        agreement.same_classes,
    ),
    "deeplabv3_mnv2_257": (
        lambda: {"sub_7": photo("messi5.jpg", 257, 257).transpose(0, 2, 3, 1).copy() / 127.5 - 1},
        lambda outputs: outputs[0].argmax(-1),
        agreement.same_masks,
    ),
    "espcn_x3": (
        lambda: {"input": photo("butterfly.jpg", 224, 224, "L") / 255},
        lambda outputs: outputs[0],
        agreement.same_scores,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model_agrees_with_onnx_runtime(darter, device, models, name):
    make_inputs, decode, check = MODELS[name]
    path, inputs = models / f"{name}.onnx", make_inputs()
    found, expected = infer(darter, path, inputs, "--device", device), oracle(path, inputs)
    check(decode(found), decode(expected))
    if device == "cpu":
        assert difference(found, expected, rtol=1e-3, atol=1e-3) is None


QUERIES = "/model/decoder/TopK_output_1"


def with_given_queries(path):
    """DEIM, taking as an input the cells that it would choose as queries, and also giving the cells' logits.

    Its last places are near ties, and a query that slips in changes the others' scores. A thousandth of noise
    in the picture does that to ONNX Runtime too. So the choice is checked apart from what follows from it.
    """
    model = onnx.load(path)
    choice = next(node for node in model.graph.node if QUERIES in node.output)
    model.graph.node.remove(choice)
    model.graph.input.append(onnx.helper.make_tensor_value_info(QUERIES, onnx.TensorProto.INT64, None))
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(choice.input[0]))
    return model


def test_model_that_sorts_its_detections_agrees_with_onnx_runtime(darter, device, models):
    path = models / "deimv2_atto.onnx"
    images = np.concatenate([photo(name, 320, 320) for name in ["messi5.jpg", "fruits.jpg"]]) / 255
    inputs = {"images": images, "orig_target_sizes": np.int64([[548, 342], [3840, 2160]])}
    outputs = [f"--output={name}" for name in ["labels", "boxes", "scores", QUERIES]]
    *found, queries = infer(darter, path, inputs, "--device", device, *outputs)
    *expected, logits = oracle(with_given_queries(path), inputs | {QUERIES: queries})
    for image in range(2):
        chances = 1 / (1 + np.exp(-logits[image]))
        passed_over = np.delete(chances, queries[image])
        assert passed_over.size == chances.size - queries.shape[1]
        tolerance = 0 if device == "cpu" else agreement.SCORE_TOLERANCE
        assert passed_over.max() <= chances[queries[image]].min() + tolerance
        detections = [
            (boxes[image], scores[image], labels[image]) for labels, boxes, scores in (found, expected)
        ]
        agreement.same_detections(*detections, 0.3)
        if device == "cpu":
            # Only at the very end of the list may a near tie let another detection in.
            agreement.same_detections(*detections, expected[2][image, -1] + 1e-3, 1e-3, 1 - 1e-3)
