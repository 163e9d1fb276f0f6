"""`darter run --config`, the file's mistakes, and several devices."""

import json
import os
from collections import Counter

import pytest
from colour_model import save_colour_model
from serve_kit import Broker, square_at, square_model, walk

FILE = """\
version: 1
models:
  squares: {path: models/squares.onnx, layout: yolov10, classes: [square], then: [colours]}
  colours:
    path: models/colours.onnx
    top_k: 1
streams:
  007:
    source: ${CLIP}
    model: squares
    lines: {no: [[128, 0], [128, 128]]}
    zones:
      1.50: [[140, 0], [256, 0], [256, 128], [140, 128]]
  tür: {source: walk.mjpeg, model: colours, fps: 5}  # Süd
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    square_model(tmp_path / "models/squares.onnx")
    save_colour_model(tmp_path / "models/colours.onnx")
    (tmp_path / "walk.mjpeg").write_bytes(b"".join(walk()))
    return tmp_path


def run(darter, folder, content=FILE, *flags, status=0):
    file = folder / "pipeline.yaml"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    done = darter(
        "run", "--config", file, *flags, status=status, env=os.environ | {"CLIP": "walk.mjpeg"}, cwd="/"
    )
    return (
        done.stderr
        if status
        else sorted(map(json.loads, done.stdout.splitlines()), key=lambda line: line["name"])
    )


def test_it_gives_what_the_flags_give(darter, folder, device):
    lines = run(darter, folder, FILE, "--device", device)
    assert Counter(line.pop("name") for line in lines) == {"007": 40, "tür": 8}
    flags = ["--layout", "yolov10", "--classes", "square", "--device", device, "--line", "no=128,0,128,128"]
    flags += ["--zone", "1.50=140,0,256,0,256,128,140,128"]
    alone = darter.lines("run", folder / "models/squares.onnx", folder / "walk.mjpeg", *flags)
    assert alone[-1]["counts"] == {"no": {"left": 1, "right": 1}, "1.50": {"inside": 0}}
    for line, expected in zip(lines, alone):
        (detection,) = line["detections"]
        assert len(detection["then"]["colours"]["classes"]) == 1
        assert detection["box"] == pytest.approx(expected["detections"][0]["box"], abs=0.5)
        assert (line["events"], line["counts"]) == (expected["events"], expected["counts"])
    assert lines[-1]["classes"][0]["label"] == "blue"


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode(),
        FILE.encode("utf-16"),
        "---\n" + FILE.replace("version: 1\n", "") + "---\n",
        FILE.replace("[[128, 0], [128, 128]]", "'128,0,128,128'").replace("[square]", "square"),
        "x-slow: &slow {fps: 5, model: squares}\n" + FILE.replace("fps: 5", "<<: *slow"),
    ],
    ids=["bom-crlf", "utf-16", "document-marks", "as-flags", "anchors"],
)
def test_as_people_save_it(darter, folder, content):
    assert run(darter, folder, content, "--device", "cpu") == run(darter, folder, FILE, "--device", "cpu")


def test_flags_win_and_streams_have_their_own_thresholds(darter, folder):
    content = """
        models: {squares: {path: models/squares.onnx, layout: yolov10, device: "cuda:77"}}
        streams: {a: walk.mjpeg, b: {source: walk.mjpeg, min_score: 0.05, fps: 25, track: yes}}"""
    lines = run(darter, folder, content, "--device", "cpu", "--fps", 5)
    assert Counter((line["name"], len(line["detections"])) for line in lines) == {("a", 2): 8, ("b", 3): 8}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fps", "fsp", "line 14: unknown key 'fsp' in the stream 'tür'; did you mean 'fps'?"),
        ("top_k", "top-k", "line 6: unknown key 'top-k' in the model 'colours'; did you mean 'top_k'?"),
        ("streams", "stream", "line 7: unknown key 'stream' in the file; did you mean 'streams'?"),
        ("top_k", "fps", "line 6: the key 'fps' belongs to a stream"),
        ("fps", "batch", "line 14: the key 'batch' belongs to a model"),
        ("top_k: 1", "top_k: many", "line 6: top_k: 'many' is not a whole number"),
        ("top_k: 1", "top_k:", "line 6: top_k: the value is missing"),
        ("top_k: 1", "then: squares", "line 6: then: the model 'squares' would run after itself"),
        ("model: squares", "model: square", "line 10: there is no model 'square'; did you mean 'squares'?"),
        ("version: 1", "version: 2\nnew: 1", "line 1: this Darter reads version 1 of the file, not 2"),
        ("CLIP", "UNSET_FOR_DARTER", "line 9: the environment variable UNSET_FOR_DARTER is not set"),
        ("tür", "007", "line 14: the key '007' is given twice"),
        ("    top_k", "\ttop_k", "line 6"),
        ("[[128, 0], [128, 128]]", "[[128, 0], [128]]", "line 11: the line 'no' is not a list of points"),
        ("[256, 0], [256, 128]", "[256, 128], [256, 0]", "line 13: the zone '1.50' crosses itself"),
        ("[square]", "[circle]", "the model 'squares'"),
        ("    source: ${CLIP}\n", "", "line 8: the stream '007' has no source"),
        ("version: 1", "mqtt: {url: 'http://me:hush@host'}", "line 1: url: it is not mqtt://HOST"),
        ("version: 1", "snapshots: {folder: a, quota: lots}", "line 1: quota: 'lots' is not a size"),
        ("version: 1", "x-a: " + "[" * 10000, "nested beyond the limit"),
        (
            "version: 1",
            "x-0: &a0 [1, 1]\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(30)),
            "beyond the limit of 200000 values",
        ),
    ],
    ids=range(21),
)
def test_a_mistake_is_named(darter, folder, old, new, message):
    said = run(darter, folder, FILE.replace(old, new), status=2)
    assert message in said and "hush" not in said


def test_text_that_is_not_utf8_is_named(darter, folder):
    assert "line 14" in run(darter, folder, FILE.encode("cp1252"), status=2)


def test_a_failed_stream_leaves_the_others(darter, folder):
    said = run(darter, folder, FILE.replace("${CLIP}", "absent.mp4"), status=1)
    assert "error: 007" in said and "8 frames" in said


def test_events_reach_the_broker_and_the_folder(darter, folder):
    with Broker(folder) as broker:
        lines = run(darter, folder, FILE + f"mqtt: {{url: '{broker.url}'}}\nsnapshots: {{folder: seen}}")
        events = [event for line in lines for event in line.get("events", [])]
        assert [event["type"] for event in events] == ["cross", "enter", "exit", "cross"]
        for event, (topic, message) in zip(events, broker.take(4)):
            assert topic == "darter/007/events" and event.items() <= message.items()
            assert (folder / "seen" / message["snapshot"]).read_bytes().startswith(b"\xff\xd8")


def test_one_device_named_twice_gives_the_same_lines(darter, folder, device):
    for x in range(40, 220, 20):
        (folder / f"{x}.jpg").write_bytes(square_at(x))
    command = "run", folder / "models/squares.onnx", folder, "--layout", "yolov10", "--track", "--device"
    twice = darter(*command, f"{device},{device}", "--annotate", folder / ".drawn")
    assert twice.stderr.count("device: ") == 2 and "49 frames" in twice.stderr
    assert len(list((folder / ".drawn").iterdir())) == 10
    found = map(json.loads, twice.stdout.splitlines()), darter.lines(*command, device)
    for ours, theirs in zip(
        *(sorted(lines, key=lambda line: line["source"]) for lines in found), strict=True
    ):
        assert (ours["source"], ours["frame"]) == (theirs["source"], theirs["frame"])
        assert ours["detections"][0]["box"] == pytest.approx(theirs["detections"][0]["box"], abs=0.5)
    assert len(darter.lines(*command, "all")) == 49
    assert (
        "name a folder"
        in darter(*command, f"{device},{device}", "--annotate", folder / "a.mp4", status=2).stderr
    )
