"""What is decoded ahead does not grow with the work."""

import os
import subprocess

from media_kit import colour_model, ffmpeg, moving_clip, scene


def peak_mib(darter, *arguments, **variables):
    command = darter.command("run", *arguments, "--device", "cpu")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, **variables}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss >> 10


def test_a_video_in_parts(darter, tmp_path):
    """All of the longer one's frames would take 1,000 MiB."""
    short = moving_clip(tmp_path / "short.mp4", 300, "640x360")
    ffmpeg("-stream_loop 9 -i", short, "-c copy", long := tmp_path / "long.mp4")
    flags = colour_model(tmp_path), "--threads", 1
    peaks = [peak_mib(darter, *flags, clip, DARTER_VIDEO_PARTS="3") for clip in (short, long)]
    assert peaks[1] < peaks[0] + 50


def test_a_folder_of_photos(darter, tmp_path):
    """All of the larger one's pictures would take 110 MiB more."""
    scene(160, 120).save(photo := tmp_path / "photo.jpg")
    flags = colour_model(tmp_path), "--threads", 2
    peaks = [peak_mib(darter, *flags, *[photo] * count, DARTER_JPEG_KERNELS="1") for count in (220, 2200)]
    assert peaks[1] < peaks[0] + 25
