"""What goes wrong only in a service that runs for days."""

import contextlib
import json
import os
import socket
import urllib.parse

import pytest
from camera_kit import Service, TcpCamera, fetch
from media_kit import MIRROR_FLAGS, colour_model, mirror_model, moving_clip, probe_video


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return moving_clip(tmp_path_factory.mktemp("clip") / "second.ts", 30).read_bytes() * 120, 120, "close"


def test_idle_clients_cannot_take_every_descriptor(darter, endless, tmp_path):
    with TcpCamera([endless]) as camera, contextlib.ExitStack() as stack:
        command = ["prlimit", "--nofile=128", *darter.command("run", colour_model(tmp_path), camera.url)]
        service = stack.enter_context(Service(command))
        service.wait_for_results(3)
        before, port = service.resources()[2], urllib.parse.urlsplit(service.server).port
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=10))
        assert fetch(service.server + "/healthz")[0] == 200
        assert service.resources()[2] <= before + 40
        service.wait_for_results(3)


def test_health_fails_when_results_have_stopped(darter, endless, tmp_path):
    with TcpCamera([endless]) as camera:
        command = darter.command("run", mirror_model(tmp_path, 64), camera.url, *MIRROR_FLAGS, "--timeout", 1)
        with Service(command, read_results=False) as service:
            service.wait_for(lambda: fetch(service.server + "/healthz") == (503, "results have stopped\n"))


def test_a_finished_video_leaves_the_metrics(darter, endless, tmp_path):
    clip = moving_clip(tmp_path / "finished.mp4", 10)
    with (
        TcpCamera([endless]) as camera,
        Service(darter.command("run", colour_model(tmp_path), clip, camera.url)) as service,
    ):
        service.wait_for(lambda: sum(result["source"] == str(clip) for result in service.results) == 10)
        service.wait_for(lambda: "finished.mp4" not in fetch(service.server + "/metrics")[1])
        assert camera.url in fetch(service.server + "/metrics")[1]


def test_a_trace_stops_growing(darter, tmp_path):
    frames = b"YUV4MPEG2 W8 H8 F30:1 Cmono\n" + (b"FRAME\n" + bytes(64)) * 130_000
    flags = "--trace", tmp_path / "trace.json", "--batch", 1, "--device", "cpu", "--threads", 1
    darter("run", colour_model(tmp_path), "-", *flags, input=frames)
    sizes = [(tmp_path / name).stat().st_size >> 20 for name in ("trace.json", "trace.json.1")]
    assert sizes[0] < sizes[1] == 64 and json.loads((tmp_path / "trace.json").read_text())


def test_a_missing_nvdec_library_is_named(darter, gpu, tmp_path):
    (tmp_path / "libnvcuvid.so.1").write_text("A file that cannot be loaded hides the real one." * 9)
    hidden = os.environ | {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    done = darter(
        "run", colour_model(tmp_path), "-", "--device", gpu, env=hidden, input=b"P5 8 8 255 " + bytes(64)
    )
    assert "NVIDIA_DRIVER_CAPABILITIES" in done.stderr and done.stdout


@pytest.mark.parametrize("path", ["out", "out/door.mp4"])
def test_a_restart_keeps_the_last_recording(darter, endless, tmp_path, path):
    (tmp_path / "out").mkdir()
    with TcpCamera([endless] * 2) as camera:
        for _ in range(2):
            command = darter.command("run", colour_model(tmp_path), camera.url, "--annotate", tmp_path / path)
            with Service(command) as service:
                service.wait_for_results(10)
                service.stop()
    recordings = list((tmp_path / "out").iterdir())
    assert len(recordings) == 2 and all(probe_video(video)[2] >= 10 for video in recordings)
