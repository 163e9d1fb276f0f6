"""Videos as people have them: each gives the result of its clean twin, on every decoder.

A GPU host may lack the ffmpeg program. DARTER_TEST_VIDEOS names a folder of the videos, made elsewhere.
"""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, by_source, difference, ffmpeg, mirror_model, mirrored, moving_clip, scene
from PIL import Image

FRAMES = 3
SCENE = scene(192, 160)  # NVDEC takes nothing much smaller.
H264 = "-c:v libx264 -preset ultrafast -qp 8"
HEVC = "-c:v libx265 -preset ultrafast -x265-params qp=8:log-level=none"
TAGS = {"bt601": "smpte170m", "bt709": "bt709", "bt2020": "bt2020nc"}


def encode(path, picture, options, inputs=""):
    picture.save(still := path.with_suffix(".png"))
    ffmpeg("-loop 1 -t", str(FRAMES / 10), "-framerate 10 -i", still, inputs, options, path)
    still.unlink()


def coded(coding=H264, pixels="yuv420p", picture=SCENE, scale="", inputs=""):
    options = f"-vf scale=flags=accurate_rnd+full_chroma_int{scale} -pix_fmt {pixels} {coding}"
    return lambda path: encode(path, picture, options, inputs), picture


def coloured(matrix, levels, coding=H264, pixels="yuv420p"):
    tags = f"-colorspace {TAGS[matrix]} -color_range {levels}"
    return coded(f"{coding} {tags}", pixels, scale=f":out_color_matrix={matrix}:out_range={levels}")


def turned(a, b, c, d, shown):
    """Writes the matrix of an MP4 track header, under which the stored scene is `shown`."""

    def make(path):
        coded()[0](path)
        data = bytearray(path.read_bytes())
        matrix = [value << 16 for value in (a, b, 0, c, d, 0, 0, 0, 1 << 14)]
        struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *matrix)
        path.write_bytes(data)

    return make, SCENE.transpose(Image.Transpose[shown])


def with_cover(path):
    Image.new("RGB", (640, 640), "white").save(cover := path.with_name("cover.png"))
    coded()[0](plain := path.with_name("plain.mp4"))
    streams = "-f lavfi -i sine=d=0.3 -map 2 -map 0 -map 1 -c:v copy -disposition:v:0 attached_pic"
    ffmpeg("-i", cover, "-i", plain, streams, path)


CASES = {
    "h264.mp4": coded(),
    "b frames 50%d.mkv": coded("-c:v libx264 -qp 8 -bf 2 -refs 16"),
    "bare.h264": coded(),
    "broadcast.ts": coded(),
    "hevc.mp4": coded(HEVC),
    "vp9.webm": coded("-c:v libvpx-vp9 -deadline realtime -crf 4 -b:v 0"),
    "av1.mkv": coded("-c:v libaom-av1 -usage realtime -cpu-used 8 -crf 4"),
    "mpeg4.avi": coded("-c:v mpeg4 -q:v 1"),
    "mjpeg.avi": coded("-c:v mjpeg -q:v 1", "yuvj420p"),
    "bare.mjpeg": coded("-c:v mjpeg -q:v 1", "yuvj422p"),
    "webcam.avi": coded("-c:v rawvideo", "yuyv422"),
    **{f"{matrix} {levels}.mp4": coloured(matrix, levels) for matrix in TAGS for levels in ("tv", "pc")},
    "untagged hd.mp4": coded(picture=scene(1280, 720), scale=":out_color_matrix=bt709"),
    "h264 10 bit.mp4": coded(pixels="yuv420p10le"),
    "hevc 10 bit.mp4": coloured("bt2020", "tv", HEVC, "yuv420p10le"),
    "422.mp4": coded(pixels="yuv422p"),
    "444.mp4": coded(pixels="yuv444p"),
    "hevc 444.mp4": coded(HEVC, "yuv444p"),
    "odd.webm": coded("-c:v libvpx-vp9 -deadline realtime -crf 4 -b:v 0", picture=scene(193, 161)),
    "wide pixels.mp4": coded(scale=":w=96:h=160,setsar=2"),
    "audio.mp4": coded(f"{H264} -map 1 -map 0", inputs="-f lavfi -i sine=d=0.3"),
    "cover.mp4": (with_cover, SCENE),
    "clockwise.mp4": turned(0, 1, -1, 0, "ROTATE_270"),
    "anticlockwise.mp4": turned(0, -1, 1, 0, "ROTATE_90"),
    "upside down.mp4": turned(-1, 0, 0, -1, "ROTATE_180"),
    "mirrored.mp4": turned(-1, 0, 0, 1, "FLIP_LEFT_RIGHT"),
    "flipped.mp4": turned(1, 0, 0, -1, "FLIP_TOP_BOTTOM"),
    "transposed.mp4": turned(0, 1, 1, 0, "TRANSPOSE"),
}


def resized(path):
    parts = [moving_clip(path, 10, size).read_bytes() for size in ("192x160", "320x240")]
    path.write_bytes(b"".join(parts))


def uneven(path):
    ffmpeg(
        "-f lavfi -i testsrc2=s=192x160:r=100:d=0.05 -vf setpts=N*N*7 -fps_mode vfr -pix_fmt yuv420p",
        H264,
        path,
    )


OTHERS = {
    "resized.ts": resized,
    "uneven.mkv": uneven,
    "long.mp4": lambda path: moving_clip(
        path, 90, "192x160", "-c:v libx264 -preset veryfast -movflags faststart"
    ),
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = Path(os.environ.get("DARTER_TEST_VIDEOS") or tmp_path_factory.mktemp("videos")).resolve()
    for name, make in ({name: case[0] for name, case in CASES.items()} | OTHERS).items():
        if not (folder / name).exists():
            make(made := folder / ("made" + Path(name).suffix))
            made.rename(folder / name)
    return folder


@pytest.fixture(scope="module")
def command(device, tmp_path_factory):
    return ("run", mirror_model(tmp_path_factory.mktemp("model")), *MIRROR_FLAGS, "--device", device)


@pytest.fixture(scope="module")
def results(darter, command, videos):
    return by_source(darter.lines(*command, *CASES, *OTHERS, "--batch", 8, cwd=videos))


@pytest.mark.parametrize("name", CASES)
def test_gives_the_result_of_its_twin(results, name):
    twin = CASES[name][1]
    assert [result["frame"] for result in results[name]] == list(range(FRAMES))
    for result in results[name]:
        assert (result["width"], result["height"]) == twin.size
        assert difference(result, twin) < 1.5
    if name != "bare.mjpeg":  # It states no rate.
        assert [result["time"] for result in results[name]] == pytest.approx([0, 0.1, 0.2])


def test_a_change_of_size_loses_no_frame(results):
    assert [result["width"] for result in results["resized.ts"]] == [192] * 10 + [320] * 10


def test_a_variable_rate_gives_the_true_times(results):
    assert [result["time"] for result in results["uneven.mkv"]] == pytest.approx(
        [0.07 * n * n for n in range(5)]
    )


def test_neither_the_batch_nor_the_decoder_changes_a_result(darter, command, videos, results):
    alone = darter.lines(*command, videos / "long.mp4", "--batch", 1, "--decoder", "cpu")
    assert [result["frame"] for result in results["long.mp4"]] == list(range(90))
    np.testing.assert_allclose(list(map(mirrored, alone)), list(map(mirrored, results["long.mp4"])), atol=0.2)


def test_nvdec_is_used_and_can_be_demanded(darter, gpu, videos, tmp_path):
    command = ("run", mirror_model(tmp_path), *MIRROR_FLAGS, "--device", gpu)
    assert (
        "3 videos on NVDEC" in darter(*command, "h264.mp4", "hevc 10 bit.mp4", "vp9.webm", cwd=videos).stderr
    )
    assert (
        "NVDEC cannot decode" in darter(*command, videos / "mpeg4.avi", "--decoder", "nvdec", status=1).stderr
    )
    darter(*command, videos / "long.mp4", "--decoder", "nvdec", "--annotate", tmp_path / "drawn.mp4")
    assert len(darter.lines(*command, tmp_path / "drawn.mp4")) == 90


def test_fps_samples(darter, command, videos):
    lines = darter.lines(*command, videos / "long.mp4", "--fps", 2)
    assert [(result["frame"], result["time"]) for result in lines] == [(15 * n, n / 2) for n in range(6)]


@pytest.mark.parametrize("damage", ["cut", "scribbled"])
def test_a_damaged_video_gives_its_frames_and_a_warning(darter, command, videos, tmp_path, damage):
    data = (videos / "long.mp4").read_bytes()
    half = len(data) // 2
    rest = b"" if damage == "cut" else b"\xff" * 2000 + data[half + 2000 :]
    (path := tmp_path / "damaged.mp4").write_bytes(data[:half] + rest)
    done = darter(*command, path)
    assert (20 if damage == "cut" else 70) <= done.stdout.count("\n") < 90
    assert f"warning: {path}: the video is damaged" in done.stderr


@pytest.mark.parametrize("name", ["broadcast.ts", "b frames 50%d.mkv", "bare.h264", "long.mp4"])
def test_standard_input_gives_what_the_file_does(darter, command, videos, results, name):
    piped = darter.lines(*command, "-", input=(videos / name).read_bytes())
    assert {result["source"] for result in piped} == {"-"}
    assert [result["time"] for result in piped] == pytest.approx([result["time"] for result in results[name]])
    np.testing.assert_allclose(list(map(mirrored, piped)), list(map(mirrored, results[name])), atol=0.2)


def test_a_file_on_standard_input_can_seek(darter, command, videos):
    with (videos / "h264.mp4").open("rb") as file:
        assert len(darter.lines(*command, "-", stdin=file)) == FRAMES
