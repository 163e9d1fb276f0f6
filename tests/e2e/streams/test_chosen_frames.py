"""--fps, --start, --end, --keyframes and --resume give the same lines as a whole run."""

import json
import math
import shutil
import subprocess

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, ffmpeg, mirror_model, mirrored, moving_clip, scene
from vision_support import constant_model

X264, X265 = (
    "-c:v libx264 -g 20 -sc_threshold 0",
    "-c:v libx265 -x265-params log-level=0:keyint=20:scenecut=0",
)
CODINGS = {
    "plain.mp4": f"{X264} -bf 0",
    "reordered.mkv": f"{X264} -bf 3 -b_strategy 0",
    "reordered.ts": f"{X264} -bf 3 -b_strategy 0",
    "open.mp4": f"{X264} -bf 3 -b_strategy 0 -x264-params open-gop=1",
    "open-hevc.mp4": f"{X265}:b-adapt=0:bframes=5",
    "closed-hevc.ts": f"{X265}:open-gop=0",
    "vp9.webm": "-c:v libvpx-vp9 -g 20 -speed 8",
    "mpeg4.avi": "-c:v mpeg4 -g 20 -bf 2",
    "bare.h264": X264,
    "edited.mp4": f"{X264} -bf 3",
}


@pytest.mark.parametrize("name", ["reordered.mkv", "closed-hevc.ts"])
def test_the_cpu_stands_in_for_sampled_files_until_nvdec_takes_over(darter, gpu, tmp_path, name):
    clip = moving_clip(tmp_path / name, 3000, "160x144", f"{CODINGS[name]} -preset ultrafast")
    clips = [shutil.copy(clip, tmp_path / f"{n}-{name}") for n in range(12)]
    command = "run", mirror_model(tmp_path), *MIRROR_FLAGS, "--device", gpu, "--fps", 7
    expected = darter.lines(*command, clip, "--decoder", "cpu")
    lines = darter.lines(*command, *clips)
    for each in clips:
        own = [line for line in lines if line["source"] == str(each)]
        assert [(line["frame"], line["time"]) for line in own] == [
            (line["frame"], line["time"]) for line in expected
        ]
        np.testing.assert_allclose(list(map(mirrored, own)), list(map(mirrored, expected)), atol=0.5)


@pytest.mark.parametrize("name", ["reordered.mkv", "closed-hevc.ts", "vp9.webm", "plain.mp4"])
def test_a_sampled_file_shows_nothing_of_those_that_had_its_decoder(darter, gpu, tmp_path, name):
    kinds = [
        ("160x144", ""),
        ("160x144", "-vf negate -output_ts_offset 5"),
        ("160x144", "-colorspace bt709 -color_range pc"),
        ("192x144", ""),
    ]
    originals = [
        moving_clip(tmp_path / f"kind{n}-{name}", 70 + n, size, f"{CODINGS[name]} {flags}")
        for n, (size, flags) in enumerate(kinds)
    ]
    ffmpeg("-i", originals[0], "-c copy -metadata:s:v rotate=90", turned := tmp_path / "turned.mp4")
    originals.append(turned)
    command = "run", mirror_model(tmp_path), *MIRROR_FLAGS, "--device", gpu, "--fps", 7
    expected = darter.lines(*command, *originals, "--decoder", "cpu")
    copies = {shutil.copy(each, tmp_path / f"{n}-{each.name}"): each for n in range(12) for each in originals}
    lines = darter.lines(*command, *copies, "--decoder", "nvdec")
    for copy, original in copies.items():
        own = [line for line in lines if line["source"] == str(copy)]
        wanted = [line for line in expected if line["source"] == str(original)]
        for field in "frame", "time", "width":
            assert [line[field] for line in own] == [line[field] for line in wanted]
        np.testing.assert_allclose(list(map(mirrored, own)), list(map(mirrored, wanted)), atol=0.5)


@pytest.mark.parametrize("name", CODINGS)
def test_skipping_changes_no_frame(darter, device, tmp_path, name):
    clip = moving_clip(tmp_path / name, 130, "160x144", CODINGS[name])
    if name == "edited.mp4":
        ffmpeg("-ss 0.3 -i", clip, "-c copy", clip := tmp_path / "cut.mp4")
    command = "run", mirror_model(tmp_path), clip, *MIRROR_FLAGS, "--device", device, "--batch", 1
    whole = darter.lines(*command)

    def chosen(*flags):
        done = darter(*command, *flags)
        assert "damaged" not in done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    for fps in 0.4, 1.55, 7:
        firsts = {math.floor((line["time"] + 0.001) * fps): line for line in reversed(whole)}
        assert chosen("--fps", fps) == sorted(firsts.values(), key=lambda line: line["frame"])
    assert chosen("--start", 1.95, "--end", "0:02.75") == [
        line for line in whole if 1.95 < line["time"] < 2.75
    ]
    assert chosen("--start", 100) == []
    keyframes = chosen("--keyframes")
    assert 6 <= len(keyframes) <= 8 and keyframes == [whole[line["frame"]] for line in keyframes]


def test_unwanted_frames_are_not_decoded(darter, tmp_path):
    clip, trace = moving_clip(tmp_path / "a.mp4", 300), tmp_path / "trace.json"
    lines = darter.lines("run", mirror_model(tmp_path), clip, *MIRROR_FLAGS, "--fps", 1, "--trace", trace)
    decoded = sum(
        event["args"]["frames"] for event in json.loads(trace.read_text()) if event["name"] == "decode"
    )
    assert len(lines) == decoded == 10


@pytest.mark.parametrize("flags", [[], ["--fps", 7], ["--zone", "all=0,0,60,0,60,40,0,40"]])
def test_resume_adds_exactly_what_is_missing(darter, tmp_path, flags):
    model = constant_model(tmp_path, (64, 48), {"y": np.array([[9, 9, 30, 30, 0.9, 0]])}, {"end2end": True})
    (folder := tmp_path / "media").mkdir()
    for name in "a.jpg", "b.png", "d.png":
        scene().save(folder / name)
    scene().save(folder / "c.tif", save_all=True, append_images=[scene()] * 2)
    moving_clip(folder / "e.mp4", 25)
    moving_clip(folder / "f.mp4", 40)
    whole = darter("run", model, folder, *flags).stdout.splitlines(keepends=True)
    pictures_first = sorted(whole, key=lambda line: json.loads(line)["source"])
    for count in 0, 3, 8, len(whole) - 4, len(whole):
        output = tmp_path / "results.jsonl"
        output.write_text("".join(pictures_first[:count]) + whole[0][:30])
        with output.open("a") as file:
            command = darter.command("run", model, folder, *flags, "--resume", output)
            subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL, check=True)
        assert sorted(output.read_text().splitlines(keepends=True)) == sorted(whole)


def test_resume_opens_no_finished_picture_and_takes_no_other_file(darter, tmp_path):
    model, output = mirror_model(tmp_path), tmp_path / "results.jsonl"
    pictures = [tmp_path / f"{n}.png" for n in range(3)]
    for picture in pictures:
        scene().save(picture)
    output.write_text(darter("run", model, *pictures[:2], "--resume", output).stdout)
    pictures[0].write_text("spoilt")
    assert [line["source"] for line in darter.lines("run", model, *pictures, "--resume", output)] == [
        str(pictures[2])
    ]
    assert "is no result" in darter("run", model, *pictures, "--resume", model, status=2).stderr
