"""A video that is cut at its keyframes and decoded side by side gives the lines of one decoder.

A GPU host may lack the ffmpeg program. DARTER_TEST_VIDEOS may name a folder whose `parts` holds the clips.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from camera_kit import Service, TcpCamera, wait_for
from media_kit import MIRROR_FLAGS, ffmpeg, mirror_model, mirrored, moving_clip
from vision_support import COCKATOO, installed

X264 = "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0"
X265 = "-c:v libx265 -preset veryfast -x265-params log-level=0:keyint=25:scenecut=0"
CODINGS = {
    "plain.flv": f"{X264} -bf 0",
    "reordered.mp4": f"{X264} -bf 3 -b_strategy 0",
    "reordered.ts": f"{X264} -bf 3 -b_strategy 0",
    "open.mkv": f"{X264} -bf 3 -b_strategy 0 -x264-params open-gop=1:keyint=27",
    "open-hevc.mp4": f"{X265}:b-adapt=0:bframes=5",
    "closed-hevc.ts": f"{X265}:open-gop=0",
    "vp9.webm": "-c:v libvpx-vp9 -g 25 -speed 8 -deadline realtime",
}
SIZE = "160x144"


def clip_in(folder, name):
    if (made := Path(os.environ.get("DARTER_TEST_VIDEOS", folder), "parts", name)).exists():
        return Path(shutil.copy(made, folder))
    return moving_clip(folder / name, 1500 if "open" in name else 700, SIZE, f"{CODINGS[name]} -crf 38")


def run(darter, device, clip, workers, *flags):
    """The lines, whether it warned of damage, and how many threads gave more than a few frames."""
    trace = clip.with_name("trace.json")
    model = mirror_model(clip.parent)
    command = "run", model, clip, *MIRROR_FLAGS, "--device", device, "--threads", 1, "--trace", trace, *flags
    done = darter(*command, env={**os.environ, "DARTER_VIDEO_PARTS": str(workers)})
    events = [event for event in json.loads(trace.read_text()) if event["name"] == "decode"]
    _, frames = np.unique([event["tid"] for event in events if event["args"]["frames"]], return_counts=True)
    return [json.loads(line) for line in done.stdout.splitlines()], "damaged" in done.stderr, sum(frames > 10)


@pytest.mark.parametrize("name", CODINGS)
def test_parts_change_no_line(darter, device, tmp_path, name):
    clip = clip_in(tmp_path, name)
    whole, _, _ = run(darter, device, clip, 1)
    lines, damaged, threads = run(darter, device, clip, 4)
    assert len(whole) in (700, 1500) and lines == whole and not damaged and threads > 1
    for flags in ["--fps", 7], ["--fps", 0.7], ["--start", 3, "--end", 19]:
        lines, damaged, _ = run(darter, device, clip, 4, *flags)
        assert lines == run(darter, device, clip, 1, *flags)[0] and not damaged


@pytest.mark.parametrize("name", ["reordered.mp4", "open-hevc.mp4"])
def test_ruined_keyframes_cost_no_sound_frame(darter, device, tmp_path, name):
    clip = moving_clip(tmp_path / name, 900, SIZE, CODINGS[name])
    query = "ffprobe -v error -show_entries packet=pos,size,flags -of json"
    packets = json.loads(subprocess.check_output([*query.split(), clip]))["packets"]
    data = bytearray(clip.read_bytes())
    for number, packet in enumerate(packet for packet in packets if "K" in packet["flags"]):
        start, size = int(packet["pos"]), int(packet["size"])
        if number > 3 and number % 3 != 2:  # The slice's header, or its data.
            at = start + (6 if number % 2 else size // 2)
            data[at : at + 20] = bytes(20)
    clip.write_bytes(data)
    (whole, was_damaged, _), (lines, damaged, _) = (run(darter, device, clip, workers) for workers in (1, 4))
    # What FFmpeg saves of a ruined group depends on the damage that it has met before.
    sound = [
        [
            (frame, line["outputs"])
            for line in each
            if (frame := round(30 * line["time"])) % 75 in range(50, 69)
        ]
        for each in (whole, lines)
    ]
    assert len(sound[0]) == 12 * 19 and sound[0] == sound[1]
    assert abs(len(lines) - len(whole)) < 10 and damaged == was_damaged


def test_joined_streams_change_their_size_and_start_their_clocks_again(darter, device, tmp_path):
    pieces = [moving_clip(tmp_path / f"{size}.ts", 210, size, f"{X264} -bf 2") for size in (SIZE, "192x160")]
    (clip := tmp_path / "joined.ts").write_bytes(b"".join(piece.read_bytes() for piece in pieces * 2))
    lines = run(darter, device, clip, 4)[0]
    assert len(lines) == 840 and lines == run(darter, device, clip, 1)[0]


def stating_once(folder, subject):
    """A clip whose later keyframes do not repeat something that their frames depend on."""
    if subject == "encoder":  # FFmpeg makes up for a fault that this old x264 had in 4:4:4.
        return Path(shutil.copy(installed(COCKATOO), folder))
    if subject == "orientation":
        flags = "-bsf:v h264_metadata=display_orientation=insert:rotate=90"
        pieces = [moving_clip(folder / "piece.h264", 300, SIZE, f"{X264} -bf 0 {flags}")]
    else:
        codings = [f"{X264} -bf 0 -coder {n} -x264-params sps-id={n * (subject == 'early')}" for n in (0, 1)]
        pieces = [moving_clip(folder / f"{n}.h264", 150, SIZE, coding) for n, coding in enumerate(codings)]
    units = []
    for piece in pieces:
        seen = set()
        for unit in piece.read_bytes().split(b"\0\0\1")[1:]:
            kind = unit[0] & 31
            if kind <= 5 or (kind, unit[1]) not in seen:
                units.append(b"\0\0\1" + unit)
            seen.add((kind, unit[1]))
    if subject == "early":  # The second piece's parameters come in the middle of a group of the first.
        at = max(index for index, unit in enumerate(units) if unit[3] & 31 == 7)
        units[at - 10 : at + 2] = units[at : at + 2] + units[at - 10 : at]
    (bare := folder / "bare.h264").write_bytes(b"".join(units))
    ffmpeg("-r 30 -i", bare, "-c copy", clip := folder / "once.mkv")
    return clip


@pytest.mark.parametrize("subject", ["encoder", "orientation", "parameters"])
def test_what_a_video_states_only_once_holds_for_every_part(darter, device, tmp_path, subject):
    clip = stating_once(tmp_path, subject)
    whole, _, _ = run(darter, device, clip, 1)
    assert subject != "orientation" or {(line["width"], line["height"]) for line in whole} == {(144, 160)}
    for workers, flags in [(4, []), (4, ["--threads", 16]), (1, ["--start", 8]), (4, ["--start", 4])]:
        lines, damaged, threads = run(darter, device, clip, workers, *flags)
        assert len(lines) >= 60 and lines == whole[-len(lines) :] and not damaged
        assert threads > 1 or "--start" in flags


def test_parameters_that_come_inside_a_skipped_group_still_hold(darter, device, tmp_path):
    clip = stating_once(tmp_path, "early")
    whole, _, _ = run(darter, device, clip, 1)
    assert len(whole) == 300
    for workers in 1, 4:
        lines, damaged, _ = run(darter, device, clip, workers, "--start", 8)
        assert lines == whole[240:] and not damaged
        lines, damaged, _ = run(darter, device, clip, workers, "--keyframes")
        assert lines == whole[::25] and not damaged


def test_a_video_with_no_second_keyframe_is_played_whole(darter, tmp_path):
    clip = moving_clip(tmp_path / "long.mp4", 2500, coding="-c:v libx264 -preset ultrafast -g 9999")
    ffmpeg("-ss 0.5 -i", clip, "-c copy", edited := tmp_path / "edited.mp4")
    lines, _, threads = run(darter, "cpu", edited, 4)
    assert threads == 1 and lines == run(darter, "cpu", edited, 1)[0]


def test_the_cpu_stands_in_for_a_wall_of_cameras_until_nvdec_takes_over(darter, gpu, tmp_path):
    clip = clip_in(tmp_path, "reordered.ts")
    flags = mirror_model(tmp_path), *MIRROR_FLAGS, "--device", gpu
    expected = [mirrored(line) for line in darter.lines("run", *flags, clip)]
    with contextlib.ExitStack() as stack:
        cameras = [stack.enter_context(TcpCamera([(clip.read_bytes(), 20, "silence")])) for _ in range(32)]
        service = stack.enter_context(Service(darter.command("run", *flags, *(each.url for each in cameras))))
        # A busy host takes seconds to make all the decoders.
        wait_for(
            lambda: len({line["source"] for line in service.results if line["frame"] > 600}) == 32, "frames"
        )
        service.stop()
    assert "32 videos on NVDEC" in service.log
    for camera in cameras:
        lines = [line for line in service.results if line["source"] == camera.url]
        frames = [line["frame"] for line in lines]
        assert frames[0] == 0 and frames == sorted(set(frames))
        np.testing.assert_allclose(
            list(map(mirrored, lines)), [expected[frame] for frame in frames], atol=0.5
        )
