"""The tasks `text` and `read`."""

import numpy as np
import pytest
from onnx import helper
from PIL import Image
from text_kit import LINES, character_errors, page_of, rapidocr_with, read_by
from vision_support import constant_model, photo, save, tensor


@pytest.mark.parametrize("tilt", [0, 10, -10])
def test_a_page_is_read_as_well_as_rapidocr_reads_it(darter, models, tmp_path, tilt):
    pytest.importorskip("rapidocr")
    pair = models / "ppocrv3_det_en.onnx", models / "ppocr_rec_en_v2.onnx"
    page_of(LINES[:12], tilt).save(page := tmp_path / "page.png")
    (line,) = darter.lines("run", pair[0], page, "--task", "text", "--then", pair[1], "--then-task", "read")
    ours = character_errors(read_by(line), LINES[:12])
    theirs = character_errors(rapidocr_with(*pair, tmp_path)(page).txts, LINES[:12], in_order=False)
    print(f"{ours:.2%} of the characters are wrong, against {theirs:.2%}")
    assert ours <= theirs + 0.01


def test_lines_of_any_width_share_a_batch(darter, device, models, tmp_path):
    lines = ["Total", "The quick brown fox jumps over the lazy dog", "Invoice 20417"]
    for n, words in enumerate(lines):
        page = page_of([words], margin=6)
        page.crop((0, 0, page.convert("L").point(lambda v: v < 128).getbbox()[2] + 8, 44)).save(
            tmp_path / f"{n}.png"
        )
    flags = "--batch", 4, "--max-latency", 500, "--device", device
    found = darter.lines("run", models / "ppocr_rec_en_v2.onnx", tmp_path, *flags)
    assert character_errors([line["text"] for line in found], lines) < 0.06


def test_regions_are_grown_and_come_in_reading_order(darter, device, tmp_path):
    scores = np.zeros((1, 96, 160))
    scores[0, 60:70, 20:120] = 0.95
    scores[0, 21:31, 10:50] = scores[0, 20:30, 90:150] = 0.8
    scores[0, 85:90, 10:40] = 0.35  # Too weak.
    scores[0, 45, 10:100] = 1  # Too thin.
    model = constant_model(tmp_path, (160, 96), {"y": scores})
    (line,) = darter.lines("run", model, photo(tmp_path, (320, 192)), "--task", "text", "--device", device)
    assert [found["polygon"][0] for found in line["detections"]] == [[7, 29], [166, 26], [25, 105]]
    assert line["detections"][2]["polygon"] == [[25, 105], [255, 105], [255, 155], [25, 155]]
    assert line["detections"][2]["box"] == [25, 105, 255, 155]


@pytest.mark.parametrize("where", ["metadata", "file"])
def test_ctc_drops_repeats_and_blanks(darter, device, tmp_path, where):
    steps = 20.0 * np.eye(5)[[0, 1, 1, 0, 1, 4, 2, 3, 3, 0]]
    model = constant_model(
        tmp_path, (64, 16), {"y": steps}, {"character": 'a\n"\nя'} if where == "metadata" else {}
    )
    (tmp_path / "alphabet.txt").write_text('\ufeffa\r\n"\r\nя\r\n')
    flags = [] if where == "metadata" else ["--task", "read", "--labels", tmp_path / "alphabet.txt"]
    (line,) = darter.lines("run", model, photo(tmp_path), *flags, "--device", device)
    assert (line["text"], line["score"]) == ('aa "я', 1)


def test_a_reader_without_an_alphabet_says_so(darter, tmp_path):
    model = constant_model(tmp_path, (64, 16), {"y": np.eye(5)})
    assert "--labels" in darter("run", model, photo(tmp_path), "--task", "read", status=2).stderr


def test_an_empty_page_has_no_lines(darter, tmp_path):
    nodes = [helper.make_node("ReduceMax", ["x"], ["m"], axes=[1]), helper.make_node("Sigmoid", ["m"], ["y"])]
    ports = [tensor("x", "f4", ["n", 3, "h", "w"])], [tensor("y", "f4", ["n", 1, "h", "w"])]
    Image.new("RGB", (900, 20)).save(tmp_path / "black.png")
    (line,) = darter.lines(
        "run", save(tmp_path / "m.onnx", nodes, *ports), tmp_path / "black.png", "--task", "text"
    )
    assert line["detections"] == []
