"""Annotated videos are drawn and encoded in stretches, side by side, and play in a browser."""

import json
import os
import subprocess

import numpy as np
import pytest
from browser_kit import Browser
from camera_kit import Service, TcpCamera, wait_for
from media_kit import ffmpeg, moving_clip, probe_video, scene
from PIL import Image
from vision_support import constant_model


@pytest.fixture
def model(tmp_path):
    return constant_model(tmp_path, (64, 48), {"y": np.array([[9, 19, 40, 40, 0.9, 0]])}, {"end2end": True})


def frames_of(video, width, height):
    ffmpeg("-i", video, "-vsync passthrough -f rawvideo -pix_fmt rgb24", raw := video.with_suffix(".rgb"))
    return np.fromfile(raw, np.uint8).reshape(-1, height, width, 3).astype(np.float32)


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_every_frame_is_in_its_place(darter, model, tmp_path, ending):
    clip = moving_clip(tmp_path / "clip.mp4", 100, "320x240")
    darter("run", model, clip, "--annotate", drawn := tmp_path / f"drawn.{ending}", "--threads", 8)
    assert probe_video(drawn) == (320, 240, 100)
    # The box leaves the right side bare.
    source, copy = (frames_of(video, 320, 240)[:, :, 210:] for video in (clip, drawn))
    assert [np.abs(source - frame).mean((1, 2, 3)).argmin() for frame in copy] == list(range(100))
    assert np.abs(source - copy).mean() < 3


def test_drawing_on_a_videos_planes_gives_the_colours_of_a_still(darter, model, tmp_path):
    scene(320, 240).save(still := tmp_path / "still.png")
    ffmpeg("-i", still, "-pix_fmt yuv420p -qp 0", clip := tmp_path / "clip.mp4")
    darter("run", model, still, clip, "--annotate", tmp_path / "out")
    expected = np.float32(Image.open(tmp_path / "out/still.png"))
    # Four pixels share their chroma, so only those are compared that all have the box's colour.
    marked = (
        (expected == expected[150, 199]).all(2).reshape(120, 2, 160, 2).all((1, 3)).repeat(2, 0).repeat(2, 1)
    )
    (found,) = frames_of(tmp_path / "out/clip.mp4", 320, 240)
    assert marked.sum() > 500 and np.abs(np.median((found - expected)[marked], 0)).max() < 8
    assert np.abs(found - expected).mean() < 3


@pytest.mark.parametrize("size", [(12, 10), (4200, 32)])
def test_sizes_beyond_the_usual_encoder(darter, model, tmp_path, size):
    clip = moving_clip(tmp_path / "clip.mp4", 50, "{}x{}".format(*size))
    darter("run", model, clip, "--annotate", drawn := tmp_path / "drawn.mp4")
    assert probe_video(drawn) == (*size, 50)


def test_a_browser_plays_it(darter, model, tmp_path):
    darter(
        "run", model, moving_clip(tmp_path / "clip.mp4", 40), "--annotate", drawn := tmp_path / "drawn.mp4"
    )
    query = "ffprobe -v error -show_entries stream=codec_name,profile -of json"
    (stream,) = json.loads(subprocess.check_output([*query.split(), drawn]))["streams"]
    assert stream == {"codec_name": "h264", "profile": "Constrained Baseline"}
    (page := tmp_path / "page.html").write_text('<video src="drawn.mp4" autoplay muted></video>')
    with Browser(tmp_path / "browser") as browser:
        browser.call("Page.navigate", url=page.as_uri())
        browser.wait_for("video", "ended")
        assert browser.of("video", "videoWidth") == 64 and browser.of("video", "error") is None


def test_a_stuck_recording_holds_up_only_its_own_source(darter, model, tmp_path):
    clip, live = moving_clip(tmp_path / "clip.mp4", 400), moving_clip(tmp_path / "live.ts", 90)
    (tmp_path / "out").mkdir()
    os.mkfifo(stuck := tmp_path / "out/clip.mp4")
    with (
        TcpCamera([(live.read_bytes(), 3, "silence")]) as camera,
        Service(darter.command("run", model, clip, camera.url, "--annotate", tmp_path / "out")) as service,
    ):

        def count(source):
            return sum(line["source"] == source for line in service.results)

        wait_for(
            lambda: any(line["frame"] > 80 and "wall_time" in line for line in service.results), "the camera"
        )
        assert count(str(clip)) < 200
        (tmp_path / "copy.mp4").write_bytes(stuck.read_bytes())
        wait_for(lambda: count(str(clip)) == 400, "the file")
    assert probe_video(tmp_path / "copy.mp4")[2] == 400


def test_a_stills_line_comes_after_its_copy(darter, model, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number in range(12):
        scene(900, 700).save(folder / f"{number}.png", compress_level=1)
    command = darter.command("run", model, folder, "--annotate", tmp_path / "out")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        sizes = [
            Image.open(json.loads(line)["source"].replace("/photos/", "/out/")).convert("L").size
            for line in process.stdout
        ]
    assert sizes == [(900, 700)] * 12
    (tmp_path / "bad/3.png").mkdir(parents=True)
    done = darter("run", model, folder, "--annotate", tmp_path / "bad", status=2)
    assert "bad/3.png" in done.stderr and "/3.png" not in done.stdout
