"""The times of frames, what counts as a camera, and what a camera is told. All traffic stays on loopback."""

import base64
import functools
import io
import itertools
import json
import time

import numpy as np
import pytest
from camera_kit import Service, TcpCamera, paced
from media_kit import MIRROR_FLAGS, colour_model, ffmpeg, mirror_model, mirrored, moving_clip, scene
from web_kit import Web, certificate, chunked, sized, streamed


def encoded(kind):
    scene().save(file := io.BytesIO(), kind)
    return file.getvalue()


JPEG = encoded("JPEG")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return colour_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def run(darter, model):
    return functools.partial(darter.command, "run", model)


@pytest.fixture
def web(tmp_path):
    with Web(tmp_path) as server:
        yield server


def assert_never_falls(results):
    times = [result["time"] for result in results]
    assert times == sorted(times)
    return times


@pytest.mark.parametrize("multipart", [True, False])
def test_an_mjpeg_camera_is_timed_by_arrival(run, web, multipart):
    part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(JPEG), JPEG)
    kind = "multipart/x-mixed-replace; boundary=x" if multipart else "image/jpeg"
    web.routes["/video"] = streamed(lambda: itertools.repeat(part if multipart else JPEG), 0.2, kind)
    with Service(run(f"{web.url}/video", "--fps", 1)) as service:
        service.wait_for_results(4)
    # The camera never sends more than five frames a second, however slow this machine is.
    assert service.results[3]["frame"] <= 20
    assert [int(moment + 0.001) for moment in assert_never_falls(service.results)][3] >= 3


def test_raw_mjpeg_by_pipe_and_socket(darter, model, run):
    assert [line["frame"] for line in darter.lines("run", model, "-", input=JPEG * 7)] == list(range(7))
    with TcpCamera([(JPEG * 600, 60, "close")]) as camera, Service(run(camera.url)) as service:
        service.wait_for_results(5, width=96)
    assert_never_falls(service.results)


def flv_with_times(path, change):
    """An FLV tag's header holds its size and its time in milliseconds."""
    data, at, number = bytearray(moving_clip(path, 60, coding="-c:v flv1 -g 10").read_bytes()), 13, 0
    while at < len(data):
        if data[at] == 9:
            data[at + 4 : at + 7] = change(number, 60_000 + number * 33).to_bytes(3)
            number += 1
        at += int.from_bytes(data[at + 1 : at + 4]) + 15
    return bytes(data)


@pytest.mark.parametrize(
    "change",
    [
        lambda n, ms: ms + 3_600_000 * (n == 20),
        lambda n, ms: ms - 50_000 * (n == 20),
        lambda n, ms: ms - 500 * (n == 20),
        lambda n, ms: ms - 50_000 * (n >= 20),
    ],
    ids=["one far ahead", "one far behind", "one a little behind", "the clock is set back"],
)
def test_a_wild_timestamp_does_not_shift_the_clock(run, tmp_path, change):
    take = flv_with_times(tmp_path / "clip.flv", change), 2, "silence"
    with TcpCamera([take]) as camera, Service(run(camera.url)) as service:
        service.wait_for(lambda: service.results and service.results[-1]["frame"] >= 50)
    assert_never_falls(service.results)
    last = service.results[-1]
    assert last["time"] == pytest.approx(last["frame"] * 0.033, abs=0.6)


@pytest.mark.parametrize("missing", [[0], [2], [5], [1, 2, 3, 4, 5]])
def test_a_finished_playlist_with_missing_segments_fails(darter, model, web, tmp_path, missing):
    moving_clip(tmp_path / "a.m3u8", 180, coding="-c:v libx264 -g 30 -hls_time 1 -hls_list_size 0")
    assert len(darter.lines("run", model, f"{web.url}/a.m3u8")) == 180
    for number in missing:
        (tmp_path / f"a{number}.ts").unlink()
    for source in (f"{web.url}/a.m3u8", tmp_path / "a.m3u8"):
        assert "segments could not be read" in darter("run", model, source, status=1).stderr


def test_a_live_playlist_gives_its_largest_variant(run, web, tmp_path):
    master = "#EXTM3U\n"
    for number, size in enumerate(["64x48", "192x144", "128x96"]):
        coding = "-c:v libx264 -g 30 -hls_time 1 -hls_flags omit_endlist"
        moving_clip(tmp_path / f"v{number}-.m3u8", 120, size, coding)
        master += f"#EXT-X-STREAM-INF:BANDWIDTH={100000 + number}\nv{number}-.m3u8\n"
    (tmp_path / "live.m3u8").write_text(master)
    with Service(run(f"{web.url}/live.m3u8")) as service:
        service.wait_for_results(5)
    assert {result["width"] for result in service.results} == {192}


def test_a_camera_is_told_from_a_file_by_its_answer(darter, model, run, web, tmp_path):
    fragments = "-c:v libx264 -preset ultrafast -g 5 -movflags frag_keyframe+empty_moov"
    clip = moving_clip(tmp_path / "clip.mp4", 45, coding=fragments).read_bytes()
    web.routes["/stream.mp4"] = streamed(lambda: paced(clip, 1.5))
    with Service(run(f"{web.url}/stream.mp4?src=cam")) as service:
        service.wait_for(lambda: len(service.results) > 60)
    assert_never_falls(service.results)
    web.routes |= {"/download": sized(clip), "/generated.mp4": chunked(clip)}
    for name in ("download", "generated.mp4"):
        assert len(darter.lines("run", model, f"{web.url}/{name}", timeout=60)) == 45


def test_a_camera_without_keyframes_is_reported(run, tmp_path):
    moving_clip(tmp_path / "clip.ts", 300, coding="-c:v libx264 -preset ultrafast -g 1000")
    ffmpeg("-i", tmp_path / "clip.ts", "-c copy -bsf:v noise=drop=key", tmp_path / "no-key.ts")
    take = (tmp_path / "no-key.ts").read_bytes(), 10, "silence"
    with TcpCamera([take]) as camera, Service(run(camera.url, "--timeout", 1)) as service:
        service.wait_for(lambda: "no picture" in service.log or "cannot be decoded" in service.log)


@pytest.mark.parametrize("password", ["a#b", "1#2", "a/b?c", "a@b"])
def test_a_password_may_hold_any_character(darter, model, web, password):
    # Were the password misread, the user's name would be taken for the host: so it is a loopback address.
    expected = "Basic " + base64.b64encode(f"127.0.0.1:{password}".encode()).decode()

    def guarded(request):
        if request.headers["Authorization"] == expected:
            return sized(JPEG)(request)
        request.send_response(401)
        request.send_header("WWW-Authenticate", 'Basic realm="camera"')
        request.end_headers()

    web.routes["/a.jpg"] = guarded
    [line] = darter.lines("run", model, f"http://127.0.0.1:{password}@{web.address}/a.jpg", timeout=30)
    assert line["source"] == f"http://127.0.0.1:***@{web.address}/a.jpg"


def test_sources_that_differ_only_in_a_secret_have_names_of_their_own(darter, model, web):
    web.routes["/a.jpg"] = sized(JPEG)
    lines = darter.lines("run", model, f"{web.url}/a.jpg?key=one", f"{web.url}/a.jpg?key=two")
    assert [line["source"] for line in lines] == [f"{web.url}/a.jpg?key=***{end}" for end in ("", " #2")]


def test_a_refused_password_is_not_tried_again_at_once(run, web):
    web.routes["/video"] = lambda request: request.send_error(401)
    with Service(run(f"http://admin:wrong@{web.address}/video")) as service:
        service.wait_for(lambda: "401" in service.log)
        time.sleep(1.5)
    assert len(web.requests) <= 2 and "password" in service.log


def test_tls_13_is_verified_on_request(darter, model, tmp_path):
    (tmp_path / "a.jpg").write_bytes(JPEG)
    (right, right_file), (other, other_file) = (certificate(tmp_path, n) for n in ("localhost", "other.test"))
    with Web(tmp_path, right) as web, Web(tmp_path, other) as impostor:
        url, wrong_url = (
            f"{server.url}/a.jpg".replace("127.0.0.1", "localhost") for server in (web, impostor)
        )
        assert len(darter.lines("run", model, url)) == 1
        assert len(darter.lines("run", model, url, "--ca-file", right_file)) == 1
        for arguments in (
            (url, "--tls-verify"),
            (url, "--ca-file", other_file),
            (wrong_url, "--ca-file", other_file),
        ):
            assert "certificate" in darter("run", model, *arguments, status=1).stderr
    assert "absent.pem" in darter("run", model, url, "--ca-file", "absent.pem", status=2).stderr


@pytest.mark.parametrize("name", ["aac.ts", "ac3.ts", "mp2.ts", "libmp3lame.avi", "libopus.mkv", "flac.mkv"])
def test_sound_does_not_make_a_video_damaged(darter, model, tmp_path, name):
    inputs = "-f lavfi -i testsrc2=s=64x48:r=30:d=1 -f lavfi -i sine=d=1:r=48000"
    ffmpeg(inputs, f"-c:v mpeg4 -c:a {name.split('.')[0]}", tmp_path / name)
    done = darter("run", model, tmp_path / name)
    assert len(done.stdout.splitlines()) == 30 and "damaged" not in done.stderr


def test_a_track_that_only_a_parser_can_describe_does_not_cost_the_video(darter, model, tmp_path):
    """FLAC in Ogg as it was written before version 1.1.1, without the header that says what it holds."""
    inputs = "-f lavfi -i testsrc2=s=160x120:r=30:d=1 -f lavfi -i sine=d=1:r=48000"
    ffmpeg(inputs, "-c:v libtheora -q:v 9 -c:a flac", path := tmp_path / "old.ogv")
    data = path.read_bytes()
    header = data.index(b"\x7fFLAC")
    start, end = header - 28, header + data[header - 1]
    page = bytearray(
        data[start : start + 22] + bytes([0, 0, 0, 0, 1, end - header - 9]) + data[header + 9 : end]
    )
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    page[22:26] = checksum.to_bytes(4, "little")
    path.write_bytes(data[:start] + page + data[end:])
    done = darter("run", model, path)
    assert len(done.stdout.splitlines()) == 30 and "damaged" not in done.stderr


def test_h263_without_a_container_is_read(darter, model, tmp_path):
    ffmpeg("-f lavfi -i testsrc2=s=176x144:r=30:d=1", "-c:v h263 -f h263", path := tmp_path / "bare.h263")
    assert len(darter("run", model, path).stdout.splitlines()) == 30


def hdr_signal(transfer, light):
    """Of BT.2100, for light in BT.2020's primaries where 1 is the diffuse white of 203 cd/m2 (BT.2408)."""
    if transfer == "smpte2084":
        power = (light * 203 / 10000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    shown = light * 203 / 1000
    scene_light = shown * (shown @ [0.2627, 0.6780, 0.0593])[..., None] ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), upper)


@pytest.mark.parametrize("transfer", ["smpte2084", "arib-std-b67"])
def test_hdr_video_looks_like_its_sdr_original(darter, device, tmp_path, transfer):
    original = np.asarray(scene(8, 8), np.float64) * 0.85
    to_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    signal = hdr_signal(transfer, (original / 255) ** 2.4 @ to_2020.T)
    np.uint16(np.kron(signal, np.ones((32, 32, 1))) * 65535).tofile(tmp_path / "frame.rgb")
    ffmpeg(
        "-f rawvideo -pix_fmt rgb48le -s 256x256 -i",
        tmp_path / "frame.rgb",
        "-vf scale=out_color_matrix=bt2020 -pix_fmt yuv420p10le -c:v libx265 -x265-params qp=4:log-level=0",
        f"-colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}",
        tmp_path / "hdr.mp4",
    )
    done = darter("run", mirror_model(tmp_path), tmp_path / "hdr.mp4", *MIRROR_FLAGS, "--device", device)
    assert np.abs(mirrored(json.loads(done.stdout)) - original)[1:-1, 1:-1].mean() < 4
