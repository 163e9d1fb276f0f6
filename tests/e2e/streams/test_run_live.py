"""`darter run` as a service, on cameras that misbehave. All traffic stays on loopback."""

import base64
import contextlib
import functools
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.parse

import pytest
from camera_kit import RtspCamera, Service, TcpCamera, fetch, free_port, paced, wait_for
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
from web_kit import Web


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="module")
def run(darter, folder):
    return functools.partial(darter.command, "run", colour_model(folder))


@pytest.fixture(scope="module")
def small(folder):
    return moving_clip(folder / "small.ts", 20).read_bytes()


@pytest.fixture(scope="module")
def large(folder):
    return moving_clip(folder / "large.ts", 20, "128x96", "-c:v mpeg2video -g 10").read_bytes()


@pytest.fixture(scope="module")
def endless(folder):
    """A take that outlasts any test."""
    return moving_clip(folder / "second.ts", 30).read_bytes() * 120, 120, "close"


@pytest.fixture
def web(tmp_path):
    """The address of a server of tmp_path."""
    with Web(tmp_path) as server:
        yield server.url


def assert_in_order(results):
    for earlier, later in itertools.pairwise(results):
        assert earlier["frame"] < later["frame"] and earlier["time"] <= later["time"]


def test_an_rtsp_camera_that_is_down_killed_resized_and_stalled_holds_up_no_other(run, endless):
    with (
        RtspCamera() as camera,
        TcpCamera([endless]) as other,
        Service(run(camera.url, other.url, "--timeout", 1)) as service,
    ):

        def wait_until_down():
            service.wait_for(lambda: service.metric("source_up", camera.url) == 0)
            service.wait_for_results(5, source=other.url)

        wait_until_down()
        camera.start(64, 48)
        service.wait_for_results(5, source=camera.url, width=64)
        camera.kill()
        wait_until_down()
        camera.start(160, 120, "vp8")
        service.wait_for_results(5, source=camera.url, width=160)
        camera.process.send_signal(signal.SIGSTOP)
        wait_until_down()
        camera.process.send_signal(signal.SIGCONT)
        service.wait_for(lambda: service.metric("source_reconnects_total", camera.url) >= 2)
        service.wait_for_results(5, source=camera.url)
        service.stop()
    assert_in_order(by_source(service.results)[camera.url])
    assert f"{camera.url}: is down" in service.log


def test_probing_loses_no_frame_after_a_close_or_a_silence(run, small, large):
    takes = [(small, 0.3, "close"), (large, 0.3, "close"), (small, 0.3, "silence"), (large, 0.3, "close")]
    with (
        TcpCamera(takes) as camera,
        Service(run(camera.url, "--timeout", 1, "--max-latency", "5s")) as service,
    ):
        service.wait_for(lambda: service.metric("source_reconnects_total", camera.url) == 3)
        service.wait_for(lambda: service.metric("source_up", camera.url) == 0)
        service.wait_for(lambda: len(service.results) >= 78)
        service.stop()
    assert_in_order(service.results)
    counts = [
        len(list(group)) for _, group in itertools.groupby(result["width"] for result in service.results)
    ]
    # MPEG-TS does not mark where a frame ends, so a silence may keep the last ones.
    assert counts[:2] == [20, 20] and counts[2] >= 18 and len(counts) == 4


def test_rtmp(run, tmp_path):
    url = f"rtmp://127.0.0.1:{free_port()}/live/camera"
    with Service(run(url, "--max-latency", "5s")) as service:
        ffmpeg("-re -i", moving_clip(tmp_path / "clip.flv", 30), "-c copy -f flv -listen 1 -timeout 60", url)
        service.wait_for(lambda: len(service.results) >= 20)
        service.stop()
    assert [result["frame"] for result in service.results[:20]] == list(range(20))


def test_udp_follows_a_change_of_codec(run, small, large):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"udp://127.0.0.1:{port}?localaddr=127.0.0.1"
    with socket.socket(type=socket.SOCK_DGRAM) as sender, Service(run(url, "--timeout", 1)) as service:

        def has_shown(data, width):
            for chunk in paced(data, 0.2):
                sender.sendto(chunk, ("127.0.0.1", port))
            return sum(result["width"] == width for result in service.results) >= 10

        service.wait_for(lambda: has_shown(small, 64))
        service.wait_for(lambda: has_shown(large, 128))
        service.stop()
    assert_in_order(service.results)


def test_threefold_overload_drops_fairly_and_bounds_the_lag(darter, tmp_path):
    def rate(layers):
        timing = darter.json(
            "bench",
            colour_model(tmp_path, layers),
            "--device",
            "cpu",
            "--threads",
            1,
            "--seconds",
            0.1,
            "--json",
        )
        return timing["images_per_second"]

    # Three cameras, and a model that keeps up with one.
    model = colour_model(tmp_path, max(3, 2 + round(8 * rate(10) / 30)))
    with RtspCamera() as camera:
        urls = [f"{camera.start().url}?a", f"{camera.url}?b", f"{camera.url}?c"]
        with Service(darter.command("run", model, *urls, "--device", "cpu", "--threads", 1)) as service:
            service.wait_for(lambda: all(service.metric("source_dropped_total", url) > 0 for url in urls))
            start = len(service.results)
            service.wait_for_results(60)
            dropped = {url: service.metric("source_dropped_total", url) for url in urls}
            service.wait_for_results(30)
            service.stop()
    shares = by_source(service.results[start:])
    assert min(map(len, shares.values())) > 0.7 * max(map(len, shares.values())) and len(shares) == 3
    for url, results in by_source(service.results).items():
        assert_in_order(results)
        # Results that lagged would still be at the frames from before those drops.
        assert results[-1]["frame"] + 1 - len(results) >= dropped[url]


def test_a_slow_reader_does_not_grow_memory(darter, tmp_path, endless):
    fast = (endless[0], 20, "close")
    model = mirror_model(tmp_path, side=64)
    command = darter.command("run", model, *MIRROR_FLAGS)
    with TcpCamera([fast]) as camera, Service([*command, camera.url], read_results=False) as service:
        dropped = service.wait_for(lambda: service.metric("source_dropped_total", camera.url))
        frames, memory = service.metric("source_frames_total", camera.url), service.resources()[0]
        service.wait_for(lambda: service.metric("source_dropped_total", camera.url) > dropped + 300)
        assert service.metric("source_frames_total", camera.url) <= frames + 200
        assert service.resources()[0] < memory + 10_000  # Their results would take 30 MB.
        service.stop(signal.SIGTERM)
        lines = service.process.stdout.readlines()
    assert lines and all(line.endswith(b"\n") and json.loads(line) for line in lines)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_playable_files_whatever_the_sources_wait_for(run, endless, tmp_path, number):
    with TcpCamera([endless]) as camera, TcpCamera([(b"", 0, "silence")]) as silent:
        sources = (camera.url, silent.url, f"rtsp://127.0.0.1:{free_port()}/down", "-", "/dev/v4l/unplugged")
        outputs = ("--annotate", tmp_path / "out", "--trace", tmp_path / "trace.json")
        with Service(run(*sources, *outputs, "--timeout", 600)) as service:
            service.wait_for_results(10)
            service.stop(number)
    [video] = (tmp_path / "out").iterdir()
    assert probe_video(video)[2] - len(service.results) in (0, 1)
    assert json.loads((tmp_path / "trace.json").read_text())
    assert "/dev/v4l/unplugged: is down (Cannot open" in service.log


def test_passwords_reach_only_the_camera(run, small, tmp_path):
    greeting = b"HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm=x\r\nContent-Length: 0\r\n\r\n"
    port = free_port()
    with (
        TcpCamera([(b"", 0, "close")] * 2, greeting) as locked,
        TcpCamera([(small, 0.1, "close")], b"HTTP/1.0 200 OK\r\n\r\n") as camera,
    ):
        urls = [f"http://admin:hunter2@{server.address}/video" for server in (locked, camera)]
        urls += [
            f"rtsp://admin:hunter2@x@127.0.0.1:{port}/a",
            f"rtsp://127.0.0.1:{port}/a?user=me&password=hunter2",
        ]
        with Service(run(*urls, "--annotate", tmp_path, "--trace", tmp_path / "trace")) as service:
            service.wait_for(lambda: service.results and service.log.count("is down") == 4)
            page = fetch(service.server + "/metrics")[1]
            service.stop()
    assert base64.b64encode(b"admin:hunter2") in locked.requests[1]
    assert service.results[0]["source"] == f"http://admin:***@{camera.address}/video"
    assert (
        "hunter2"
        not in str([service.results, service.log, page, list(tmp_path.iterdir())])
        + (tmp_path / "trace").read_text()
    )


def test_files_and_finished_playlists_on_a_server_end(darter, folder, web, tmp_path):
    scene().save(tmp_path / "photo.jpg")
    ffmpeg(
        "-i",
        moving_clip(tmp_path / "clip.mp4", 60),
        "-c copy -hls_time 0.5 -hls_list_size 0",
        tmp_path / "all.m3u8",
    )
    urls = [f"{web}/{name}" for name in ("photo.jpg", "all.m3u8", "all0.ts", "missing.mp4")]
    sources = by_source(darter.lines("run", colour_model(folder), *urls, status=1))
    assert [len(sources.get(url, [])) for url in urls] == [1, 60, 20, 0]


def playlist(*segments, ended=False):
    entries = "".join(f"#EXTINF:0.33,\n{segment}\n" for segment in segments)
    return (
        f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n{entries}" + "#EXT-X-ENDLIST\n" * ended
    )


def test_a_live_playlist_is_followed(run, web, tmp_path):
    ffmpeg(
        "-i",
        moving_clip(tmp_path / "clip.mp4", 40),
        "-c copy -f segment -segment_time 0.3",
        tmp_path / "%d.ts",
    )
    (tmp_path / "live.m3u8").write_text(playlist("0.ts"))
    with Service(run(f"{web}/live.m3u8", "--max-latency", "5s")) as service:
        service.wait_for_results(1)
        (tmp_path / "next").write_text(playlist("0.ts", "1.ts", "2.ts", "3.ts"))
        (tmp_path / "next").rename(tmp_path / "live.m3u8")
        service.wait_for(lambda: len(service.results) >= 35)
        service.stop()
    assert [result["frame"] for result in service.results[:35]] == list(range(35))


def test_a_playlist_from_the_network_cannot_open_local_files(darter, folder, small, web, tmp_path):
    (tmp_path / "local.m3u8").write_text(playlist(f"file:{folder / 'small.ts'}", ended=True))
    assert len(darter.lines("run", colour_model(folder), tmp_path / "local.m3u8")) == 20
    with Service(darter.command("run", colour_model(folder), f"{web}/local.m3u8")) as service:
        wait_for(lambda: f"{web}/local.m3u8: " in service.log, "the refusal")
    assert service.results == []


def test_the_health_check_follows_the_cameras(run):
    with RtspCamera() as camera, Service(run(camera.url)) as service:
        assert service.server.startswith("http://127.0.0.1:")
        service.wait_for(lambda: fetch(service.server + "/healthz")[0] == 503)
        camera.start()
        service.wait_for(lambda: fetch(service.server + "/healthz") == (200, "ok\n"))
        assert fetch(service.server + "/other")[0] == 404
        service.stop()


@pytest.mark.skipif(not shutil.which("prometheus"), reason="Prometheus is not installed")
def test_prometheus_reads_the_metrics(run, endless, small, tmp_path):
    # Videos that have not ended, with names that differ only in a byte that is not UTF-8.
    odd = [tmp_path / f'a "b"\\\n{byte}.ts' for byte in "\udcff\udcfe"]
    for path in odd:
        os.mkfifo(path)
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with contextlib.suppress(OSError, ValueError):
            reply = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}")[1]
            return [float(series["value"][1]) for series in json.loads(reply)["data"]["result"]]

    with (
        TcpCamera([endless]) as camera,
        open(odd[0], "r+b", buffering=0) as first,
        open(odd[1], "r+b", buffering=0) as second,
        Service(run(camera.url, *odd)) as service,
    ):
        first.write(small)
        second.write(small)
        service.wait_for(lambda: len(service.results) > 50)
        subprocess.run(
            ["promtool", "check", "metrics"],
            input=fetch(service.server + "/metrics")[1],
            text=True,
            check=True,
        )
        job = {
            "job_name": "darter",
            "static_configs": [{"targets": [service.server.removeprefix("http://")]}],
        }
        (tmp_path / "config").write_text(
            json.dumps({"global": {"scrape_interval": "200ms"}, "scrape_configs": [job]})
        )
        flags = [
            f"--config.file={tmp_path}/config",
            f"--storage.tsdb.path={tmp_path}/data",
            f"--web.listen-address={address}",
        ]
        with subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL) as prometheus:
            try:
                videos = 'darter_source_frames_total{source!~"tcp.*"} >= 10'
                service.wait_for(lambda: len(query(videos) or []) == 2)
                assert query(f'darter_source_up{{source="{camera.url}"}}') == [1]
                assert len(query("histogram_quantile(0.99, darter_source_latency_seconds_bucket) > 0")) == 3
                assert query('darter_stage_seconds_total{stage="decode"}')[0] > 0
            finally:
                prometheus.kill()
