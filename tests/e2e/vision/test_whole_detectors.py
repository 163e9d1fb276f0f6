"""`darter run` on models with the inputs and outputs of TensorFlow's and PaddleDetection's detectors. Each
finds the bright pixels of its picture, so the number of its rows depends on the data.
"""

import onnx
import onnx.parser
import pytest
from PIL import Image

BRIGHT = """
    bright = Greater(grey, half)
    found = NonZero(bright)
    rows = Transpose(found)
    places = Cast<to = 1>(rows)
    low = ReduceMin<axes = [0]>(places)
    high = ReduceMax<axes = [0]>(places)
    end = Add(high, one)
    score = ReduceMax<keepdims = 0>(grey)
"""
CONSTANTS = (
    "float half = {0.5}, float one = {1}, float two = {2}, int64[1] front = {0}, int64[2] pair = {1, 1}"
)
TENSORFLOW = f"""g (uint8[1, h, w, 3] input_tensor) => (
    float[1, n, 4] detection_boxes, float[1, n] detection_classes,
    float[1, n] detection_scores, float[1] num_detections
) <{CONSTANTS}, float most = {{255}}> {{
    floats = Cast<to = 1>(input_tensor)
    shares = Div(floats, most)
    grey = ReduceMean<axes = [0, 3], keepdims = 0>(shares)
    {BRIGHT}
    shape = Shape(grey)
    sides = Cast<to = 1>(shape)
    first = Div(low, sides)
    last = Div(end, sides)
    box = Concat<axis = 1>(first, last)
    padded = Concat<axis = 0>(box, box)
    detection_boxes = Unsqueeze(padded, front)
    single = Reshape(score, pair)
    detection_scores = Concat<axis = 1>(single, single)
    detection_classes = Constant<value = float[1, 2] {{2, 1}}>()
    num_detections = Constant<value = float[1] {{1}}>()
}}"""
PADDLE = f"""g (float[n, 2] im_shape, float[n, 3, 100, 100] image, float[n, 2] scale_factor)
=> (float[m, 6] out) <{CONSTANTS}, int64[6] order = {{0, 1, 3, 2, 5, 4}}> {{
    grey = ReduceMean<axes = [0, 1], keepdims = 0>(image)
    {BRIGHT}
    first = Div(low, scale_factor)
    bounded = Min(end, im_shape)
    last = Div(bounded, scale_factor)
    class = Reshape(two, pair)
    single = Reshape(score, pair)
    row = Concat<axis = 1>(class, single, first, last)
    out = Gather<axis = 1>(row, order)
}}"""


@pytest.fixture
def run(darter, device, tmp_path):
    picture = Image.new("RGB", (200, 100))
    picture.paste((204, 204, 204), (40, 10, 120, 70))
    picture.save(tmp_path / "picture.png")
    (tmp_path / "labels.txt").write_text("nothing\ndark\nlight\n")

    def run(text, *flags):
        model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 16]>' + text)
        onnx.save(model, tmp_path / "model.onnx")
        return darter.lines(
            "run", tmp_path / "model.onnx", tmp_path / "picture.png", "--device", device, *flags
        )[0]

    return run


@pytest.mark.parametrize("model", [TENSORFLOW, PADDLE], ids=["TensorFlow", "PaddleDetection"])
def test_boxes_are_in_the_pictures_pixels(run, model):
    (found,) = run(model)["detections"]
    assert (found["label"], found["score"]) == ("light", pytest.approx(0.8, abs=0.01))
    assert found["box"] == pytest.approx([40, 10, 120, 70], abs=0.1)
    assert run(model, "--classes", "dark")["detections"] == []


def test_any_other_such_model_gives_raw_outputs(run):
    line = run(TENSORFLOW, "--output", "end", "--size", "200x100")
    assert line["outputs"] == {"end": {"shape": [1, 2], "data": [70, 120]}}
