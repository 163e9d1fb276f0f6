"""A V4L2 camera, which tests/mocks/camera.cpp plays behind FFmpeg's own capture code."""

import io
import itertools

import numpy as np
import pytest
from camera_kit import Service
from media_kit import MIRROR_FLAGS, difference, ffmpeg, mirror_model, scene

CAMERA = "/dev/video-mock"


def yuyv(picture, folder):
    picture.save(folder / "picture.png")
    ffmpeg("-i", folder / "picture.png", "-pix_fmt yuyv422 -f rawvideo", folder / "picture.raw")
    return b"YUYV", (folder / "picture.raw").read_bytes()


def motion_jpeg(picture, _):
    picture.save(data := io.BytesIO(), "JPEG", quality=95, subsampling="4:2:2")
    return b"MJPG", data.getvalue()


def test_a_webcam_is_plugged_in_and_exchanged(darter, tmp_path, monkeypatch):
    plug = tmp_path / "camera"
    monkeypatch.setenv("MOCK_CAMERA", str(plug))
    command = darter.command("run", mirror_model(tmp_path), CAMERA, *MIRROR_FLAGS)
    pictures = {96: scene(96, 64), 160: scene(160, 120).rotate(180)}
    with Service(["env", f"LD_PRELOAD={darter.library('mock_camera')}", *command]) as service:
        for picture, encode in zip(pictures.values(), (yuyv, motion_jpeg)):
            service.wait_for(lambda: f"{CAMERA}: is down" in service.log)
            code, frame = encode(picture, tmp_path)
            (tmp_path / "next").write_bytes(b"%s %d %d\n%s" % (code, *picture.size, frame))
            (tmp_path / "next").rename(plug)
            service.wait_for_results(20, width=picture.width, height=picture.height)
            plug.unlink()
            service.wait_for(lambda: service.metric("source_up", CAMERA) == 0)
        service.stop()
    assert max(difference(result, pictures[result["width"]]) for result in service.results) < 2
    steps = [later["time"] - earlier["time"] for earlier, later in itertools.pairwise(service.results)]
    assert service.results[0]["time"] == pytest.approx(0)
    assert min(steps) >= 0 and np.median(steps) > 0.033
