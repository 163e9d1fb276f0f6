"""What `darter run` takes, says and writes."""

import json
import os
import pty
import resource
import subprocess

import numpy as np
import pytest
from media_kit import (
    MIRROR_FLAGS,
    by_source,
    colour_model,
    ffmpeg,
    mirror_model,
    moving_clip,
    probe_video,
    scene,
)
from PIL import Image


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    scene(320, 240).save(folder / "a b.png")
    scene().save(folder / "c.jpg")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return colour_model(folder)


@pytest.fixture(scope="module")
def clip(folder):
    return moving_clip(folder / "clip.mp4", 60)


def test_the_summary_gives_the_rate_and_the_slowest_stage(darter, clip, tmp_path):
    message = darter("run", colour_model(tmp_path, layers=6), clip, "--device", "cpu", "--fps", 10).stderr
    assert "20 frames in" in message and " fps" in message
    assert "slowest stage: infer" in message
    assert "\r" not in message


def test_a_terminal_gets_a_progress_bar(darter, model, clip):
    screen, terminal = pty.openpty()
    subprocess.run(darter.command("run", model, clip), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "\r[" in shown and "%" in shown


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.mp4", "No such file"),
        ("notes.txt", "no "),
        ("sound.wav", "no video"),
        ("empty", "holds no images or videos"),
        ("gopher://127.0.0.1/camera", "'gopher' is not supported"),
    ],
)
def test_a_bad_source_fails_alone(darter, model, folder, tmp_path, name, cause):
    (tmp_path / "notes.txt").write_text("These are words.\n" * 100)
    (tmp_path / "empty").mkdir()
    if name == "sound.wav":
        ffmpeg("-f lavfi -i sine=d=0.1", tmp_path / name)
    done = darter("run", model, name, folder / "c.jpg", cwd=tmp_path, status=1)
    assert done.stdout.count("\n") == 1
    [message] = [line for line in done.stderr.splitlines() if line.startswith(f"error: {name}: ")]
    assert cause in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "there is no source"),
        (("-", "-"), "only once"),
        (("c.jpg", "--decoder", "nvdec", "--device", "cpu"), "NVDEC needs"),
        (("c.jpg", "--fps", "0"), "--fps"),
        (("c.jpg", "--max-latency", "soon"), "--max-latency"),
        (("c.jpg", "--mean", "1,2"), "R,G,B"),
        (("c.jpg", "--metrics", "everywhere"), "HOST:PORT"),
        (("--source-list", "missing.txt"), "missing.txt"),
        (("c.jpg", "--trace", "missing/trace.json"), "missing/trace.json"),
        (("c.jpg", "--trace", "/dev/full"), "No space left"),
        (("c.jpg", "a b.png", "--annotate", "one.png"), "name a folder"),
        (("c.jpg", "--annotate", "."), "would overwrite"),
    ],
)
def test_a_wrong_call_is_refused(darter, model, folder, arguments, cause):
    assert cause in darter("run", model, *arguments, cwd=folder, status=2).stderr


def test_a_list_file_as_windows_writes_it(darter, model, folder, tmp_path):
    (tmp_path / "list.txt").write_bytes("\ufeffa b.png\r\n# a comment\r\n\r\n c.jpg \r\n\r\n".encode())
    lines = darter.lines("run", model, "--source-list", tmp_path / "list.txt", cwd=folder)
    assert [result["source"] for result in lines] == ["a b.png", "c.jpg"]


def test_files_share_batches_and_lose_nothing(darter, model, clip, tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.mp4").symlink_to(clip)
    trace = tmp_path / "trace.json"
    sources = by_source(
        darter.lines("run", model, tmp_path, "--batch", 8, "--max-latency", "5s", "--trace", trace)
    )
    assert [[result["frame"] for result in results] for results in sources.values()] == [list(range(60))] * 4
    spans = [event for event in json.loads(trace.read_text()) if event["ph"] == "X"]
    batches = [span["args"]["frames"] for span in spans if span["name"] == "infer"]
    assert sum(batches) == 240 and 1 < max(batches) <= 8
    assert {"decode", "upload", "preprocess", "infer", "download", "postprocess"} <= {
        span["name"] for span in spans
    }


def test_annotate_writes_each_source_again(darter, model, folder, clip, tmp_path):
    scene().save(twin := tmp_path / "c.jpg")
    darter("run", model, folder / "a b.png", folder / "c.jpg", twin, clip, "--annotate", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["a b.png", "c-3.jpg", "c.jpg", "clip.mp4"]
    assert probe_video(tmp_path / "out/clip.mp4") == (64, 48, 60)
    changed = np.any(np.asarray(Image.open(tmp_path / "out/a b.png")) != np.asarray(scene(320, 240)), axis=2)
    assert 0 < changed.mean() < 0.5
    drawn = np.float32(Image.open(tmp_path / "out/c.jpg"))
    assert np.abs(drawn - np.float32(scene()))[-8:, -8:].mean() < 4


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_an_annotated_video_keeps_its_times_and_colours(darter, clip, tmp_path, name):
    command = ("run", mirror_model(tmp_path), *MIRROR_FLAGS)
    first = darter.lines(*command, clip, "--fps", 5, "--annotate", tmp_path / name)
    again = darter.lines(*command, tmp_path / name)
    assert [result["time"] for result in again] == pytest.approx([result["time"] for result in first])
    pixels = [[result["outputs"]["y"]["data"] for result in results] for results in (first, again)]
    assert np.abs(np.subtract(*pixels)).mean() < 3


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))


def test_a_full_disk_ends_the_run_and_leaves_whole_lines(darter, model, clip, tmp_path):
    with (tmp_path / "results").open("wb") as output:
        command = darter.command("run", model, clip)
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, preexec_fn=limit_file_size)
    assert done.returncode == 2 and b"cannot write the results" in done.stderr
    lines = (tmp_path / "results").read_text().splitlines(keepends=True)
    assert lines and all(line.endswith("\n") and json.loads(line) for line in lines)


def test_a_full_disk_under_the_annotations_ends_the_run(darter, model, clip, tmp_path):
    done = darter(
        "run", model, clip, "--annotate", tmp_path / "out.mp4", status=2, preexec_fn=limit_file_size
    )
    assert f"cannot write {tmp_path / 'out.mp4'}" in done.stderr


def test_a_closed_pipe_ends_the_run(darter, model, clip):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(darter.command("run", model, clip), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 2 and b"Broken pipe" in done.stderr
