"""Cameras through the API, their state, reloads and events."""

import io
import itertools
import json
import os
import shutil
import signal
import stat
import subprocess
import threading

import numpy as np
import pytest
from camera_kit import PATIENCE, TcpCamera, free_port
from colour_model import save_colour_model
from PIL import Image
from serve_kit import (
    MIDDLE,
    RIGHT_HALF,
    Broker,
    Cameras,
    Server,
    side_by_side,
    square_at,
    square_model,
    walk,
    write_pipeline,
)
from web_kit import certificate

ODD_NAME = 'a/b+#"<i>\\ü ${HOME}'


@pytest.fixture
def cameras(tmp_path):
    with Cameras(tmp_path) as cameras:
        yield cameras


def crossings(server, name, line="middle"):
    return sum(server.status(name)["counts"].get(line, {}).values())


def test_cameras_come_and_go_while_another_runs(darter, cameras, tmp_path, device):
    file = write_pipeline(tmp_path, {"steady": cameras.camera})
    with Server(darter, "--config", file, device=device) as server, server.follow("steady") as steady:
        assert server.put("door", source=cameras.camera, classes=["square"])["model"] == "squares"
        with server.follow("door") as results:
            first = next(results)
            assert first["name"] == "door" and len(first["detections"]) == 1 and first["wall_time"] > 1e9
            server.put("door", 200, source=cameras.camera, lines={"middle": MIDDLE})
            event = next(
                event
                for result in results
                for event in result.get("events", [])
                if event["label"] == "square"
            )
            assert (event["type"], event["name"]) == ("cross", "middle")
            status = server.wait_until("door")
            assert (status["width"], status["height"]) == (256, 128) and status["rate"] > 0

            # What GET gives can be put back, and the same entry does not restart the camera.
            connections = len(cameras.requests)
            server.call("PUT", server.path("door"), server.call("GET", server.path("door")))
            assert "outside" in server.put(
                "door", 400, source=cameras.camera, lines={"a": [[0, 0], [999, 9]]}
            )
            assert crossings(server, "door") >= 1 and len(cameras.requests) == connections

            server.call("DELETE", server.path("door"), status=204)
            list(results)
        server.call("GET", server.path("door"), status=404)

        server.put("dark", source=f"tcp://127.0.0.1:{free_port()}")
        assert "refused" in server.wait_until("dark", "down", 0)["message"]
        assert "no picture" in server.call("GET", server.path("dark") + "/snapshot.jpg", status=503)
        assert server.call("GET", "/healthz") == b"ok\n"
        server.call("DELETE", server.path("dark"), status=204)

        status = server.status("steady")
        frames = [
            result["frame"] for result in itertools.takewhile(lambda r: r["frame"] < status["frames"], steady)
        ]
        assert len(frames) > 10 and frames == list(range(frames[0], frames[-1] + 1))
        assert (status["dropped"], status["reconnects"]) == (0, 0)


def test_the_snapshot_is_annotated(darter, cameras, tmp_path, device):
    with Server(
        darter, "--config", write_pipeline(tmp_path, {"door": cameras.camera}), device=device
    ) as server:
        server.wait_until("door")
        whole, small = (
            Image.open(io.BytesIO(server.call("GET", f"/v1/streams/door/snapshot.jpg{query}")))
            for query in ("", "?width=100")
        )
    assert (whole.size, small.size) == ((256, 128), (128, 64))
    # The camera shows nothing so colourful.
    assert np.ptp(np.asarray(whole), axis=2).max() > 80
    assert small.getpixel((120, 60)) == pytest.approx((30, 40, 60), abs=6)


def test_the_snapshot_is_of_the_newest_frame_whichever_decoder_holds_it(darter, device, tmp_path):
    file = write_pipeline(
        tmp_path, model={"min_score": 0.95, "decoder": "cpu" if device == "cpu" else "nvdec"}
    )
    # Darter encodes the clip, since a GPU host may have no ffmpeg program.
    frames = [square_at(60)] * 25 + [square_at(200)] * 100
    flags = "--layout", "yolov10", "--min-score", 0.95, "--device", "cpu", "--annotate", tmp_path / "clip.mkv"
    darter("run", tmp_path / "squares.onnx", "-", *flags, input=b"".join(frames))
    with (
        Server(darter, "--config", file, device=device) as server,
        TcpCamera([((tmp_path / "clip.mkv").read_bytes(), 3, "silence")]) as camera,
    ):
        server.put("door", source=camera.url)
        server.wait_until("door", frames=30)
        picture = Image.open(io.BytesIO(server.call("GET", "/v1/streams/door/snapshot.jpg")))
    assert picture.size == (256, 128)
    assert picture.getpixel((60, 64)) == pytest.approx((30, 40, 60), abs=8)
    assert picture.getpixel((200, 64)) == pytest.approx((255, 255, 255), abs=8)


def test_a_bad_entry_changes_nothing(darter, cameras, tmp_path):
    with Server(darter, "--config", write_pipeline(tmp_path, {"door": cameras.camera})) as server:
        for entry, message in [
            ({"fsp": 3}, "did you mean 'fps'?"),
            ({"model": "circles"}, "no model 'circles'"),
            ({"classes": ["circle"]}, "circle"),
            ({"zones": {"z": MIDDLE}}, "at least three"),
            ({"lines": {"\n": MIDDLE}}, "control characters"),
        ]:
            assert message in server.put("door", 400, source=cameras.camera, **entry)
        assert "not valid JSON" in server.call("PUT", server.path("door"), "{", 400)
        assert "no source" in server.put("door", 400)
        assert "name" in server.put("\ufffe", 400, source=cameras.camera)
        server.wait_until("door")
        assert len(cameras.requests) == 1 and list(server.streams()) == ["door"]


def test_streams_are_spread_over_the_devices(darter, cameras, tmp_path, device):
    file = write_pipeline(tmp_path, dict.fromkeys("abcd", cameras.camera))
    with Server(darter, "--config", file, device=f"{device},{device}") as server:
        assert len(server.call("GET", "/v1/models/squares")["devices"]) == 2
        assert all(server.wait_until(name, frames=5)["device"].startswith(device) for name in "abcd")
        boxes = side_by_side(8, lambda i: server.predict(square_at(60 + 10 * i))["detections"][0]["box"][0])
        assert boxes == pytest.approx(list(range(40, 120, 10)), abs=1.5)


def test_the_state_survives_a_kill(darter, cameras, tmp_path):
    file = write_pipeline(tmp_path, dict.fromkeys(["removed", "edited"], cameras.camera))
    state, source = tmp_path / "state/streams.json", cameras.camera.replace("//", "//me:hush@")
    arguments = "--config", file, "--state", state.parent
    with Server(darter, *arguments) as server:
        server.put(ODD_NAME, source=source, zones={"007": RIGHT_HALF}, fps=12.5)
        server.put("edited", 200, source=cameras.camera, fps=3)
        server.call("DELETE", server.path("removed"), status=204)
        before = {name: stream | {"status": None} for name, stream in server.streams().items()}
        assert "another server" in darter("serve", *arguments, "--listen", 0, status=2).stderr
        server.kill()
    assert stat.S_IMODE(state.stat().st_mode) == 0o600 and json.loads(state.read_text())["version"] == 1
    with Server(darter, *arguments) as server:
        assert {name: stream | {"status": None} for name, stream in server.streams().items()} == before
        server.wait_until(ODD_NAME)
        assert "hush" in state.read_text()
        write_pipeline(tmp_path, {"removed": cameras.camera, "edited": {"source": cameras.camera, "fps": 7}})
        server.reload()
        assert {name: stream["fps"] for name, stream in server.streams().items()} == {
            ODD_NAME: 12.5,
            "edited": 7,
        }

    # A stream whose model is gone waits for it.
    with Server(darter, save_colour_model(tmp_path / "colours.onnx"), "--state", state.parent) as server:
        assert "no model 'squares'" in server.wait_until(ODD_NAME, "failed", 0)["message"]
        assert "hush" not in json.dumps(server.streams())
        server.put("other", source=cameras.camera)
    assert set(json.loads(state.read_text())["streams"]) == {ODD_NAME, "other"}

    for content in ('{"version": 2}', '{"version": 1, "str'):
        state.write_text(content)
        assert str(state) in darter("serve", *arguments, "--listen", 0, status=2).stderr
        assert state.read_text() == content


def test_a_state_of_version_1_opens(darter, cameras, tmp_path):
    entry = {"source": cameras.camera, "model": "squares", "lines": {"middle": MIDDLE}}
    streams = {"door": {"entry": entry, "replaces": None}}
    (tmp_path / "streams.json").write_text(json.dumps({"version": 1, "streams": streams}))
    with Server(darter, "--config", write_pipeline(tmp_path), "--state", tmp_path) as server:
        assert "middle" in server.wait_until("door")["counts"]


def test_reloads_lose_no_request(darter, cameras, tmp_path, device):
    save_colour_model(tmp_path / "colours.onnx")
    streams = {"steady": {"source": cameras.camera, "model": "colours"}}
    streams["door"] = {"source": cameras.camera, "model": "squares"}
    file = write_pipeline(tmp_path, streams, models={"colours": "colours.onnx"})
    scores, done = set(), threading.Event()

    def work(role):
        while role > 0 and not done.is_set():
            scores.add(round(server.predict(square_at(100))["detections"][0]["score"], 2))
        if role > 0:
            return
        try:
            for score in (0.8, 0.7, 0.6):
                square_model(tmp_path / "squares.onnx", score)
                assert "colours" not in server.reload()
                assert server.predict(square_at(100))["detections"][0]["score"] == pytest.approx(
                    score, abs=1e-3
                )
                next(result for result in door if abs(result["detections"][0]["score"] - score) < 1e-3)
            (tmp_path / "squares.onnx").write_bytes(b"half a model")
            assert "not reloaded" in server.reload()
            file.write_text("version: 1\nmodles: {}")
            assert "line 2: unknown key 'modles'" in server.reload()
            next(door)
        finally:
            done.set()

    with Server(darter, "--config", file, device=device) as server, server.follow("door") as door:
        server.put("added", source=cameras.camera, model="colours")
        side_by_side(4, work)
        assert 0.6 in scores and scores <= {0.9, 0.8, 0.7, 0.6}
        square_model(tmp_path / "squares.onnx")
        write_pipeline(tmp_path, {"steady": streams["steady"]}, models={"colours": "colours.onnx"})
        connections = len(cameras.requests)
        assert "not reloaded" not in server.reload()
        assert set(server.streams()) == {"steady", "added"} and len(cameras.requests) == connections
        assert server.status("steady")["reconnects"] == 0


def test_events_outlast_the_broker(darter, cameras, tmp_path):
    with Broker(tmp_path) as broker:
        streams = {ODD_NAME: {"source": cameras.camera, "lines": {"middle": MIDDLE}}}
        file = write_pipeline(tmp_path, streams, mqtt={"url": broker.url, "topic": "shop/1"})
        with Server(darter, "--config", file) as server:
            server.wait_for(lambda: server.metrics()["darter_mqtt_published_total"] >= 1)
            broker.stop()
            server.wait_for(lambda: server.metrics()["darter_mqtt_queued"] >= 2)
            broker.start()
            count = crossings(server, ODD_NAME)
            server.wait_for(lambda: server.metrics()["darter_mqtt_published_total"] >= count)
            assert server.metrics()["darter_mqtt_dropped_total"] == 0
        messages = broker.take(count)
    assert {topic for topic, _ in messages} == {'shop/1/a%2Fb%2B%23"<i>\\ü ${HOME}/events'}
    events = list({event["id"]: event for _, event in messages}.values())
    assert [sum(event["counts"]["middle"].values()) for event in events] == list(range(1, len(events) + 1))
    assert len(events) >= 3 and (events[0]["stream"], events[0]["direction"]) == (ODD_NAME, "left")


def test_a_full_queue_counts_what_it_drops(darter, tmp_path):
    (tmp_path / "walk.mjpeg").write_bytes(b"".join(walk() * 3))
    with Broker(tmp_path) as broker:
        broker.stop()
        streams = {"door": {"source": "walk.mjpeg", "lines": {"middle": MIDDLE}}}
        with Server(
            darter, "--config", write_pipeline(tmp_path, streams, mqtt={"url": broker.url, "queue": 2})
        ) as server:
            server.wait_until("door", "ended")
            assert (
                server.metrics()["darter_mqtt_dropped_total"],
                server.metrics()["darter_mqtt_queued"],
            ) == (4, 2)
            broker.start()
            assert [sum(event["counts"]["middle"].values()) for _, event in broker.take(2)] == [5, 6]


def test_a_broker_with_tls_and_a_password(darter, cameras, tmp_path):
    _, pem = certificate(tmp_path, "127.0.0.1")
    port, passwords = free_port(), tmp_path / "passwords"
    settings = [f"listener {port} 127.0.0.1", f"certfile {pem}", f"keyfile {pem.with_suffix('.key')}"]
    if shutil.which("mosquitto"):
        subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "me", "hush/@"], check=True)
    streams = {"door": {"source": cameras.camera, "lines": {"middle": MIDDLE}}}
    url = f"mqtts://me:hush%2F@@127.0.0.1:{port}"
    with (
        Broker(tmp_path, *settings, f"password_file {passwords}") as broker,
        Server(darter, "--config", write_pipeline(tmp_path, streams, mqtt={"url": url})) as server,
    ):
        server.wait_for(lambda: "ertificate" in server.log)
        write_pipeline(tmp_path, streams, mqtt={"url": url, "ca_file": pem.name, "password": "wrong"})
        server.reload()
        server.wait_for(lambda: "refuses the name or password" in server.log)
        write_pipeline(tmp_path, streams, mqtt={"url": url, "ca_file": pem.name})
        server.reload()
        assert broker.take(1)[0][1]["counts"]["middle"] == {"left": 1, "right": 0}
        assert "hush" not in server.log


def test_snapshots_stay_under_their_quota(darter, tmp_path):
    (tmp_path / "walk.mjpeg").write_bytes(b"".join(walk() * 8))
    (seen := tmp_path / "seen").mkdir()
    (seen / "0-mine.jpg").write_bytes(bytes(50000))
    (seen / "20200101T000000.000000Z-old.jpg").write_bytes(bytes(9000))
    entry = {"source": "walk.mjpeg", "lines": {"middle": MIDDLE}}
    streams = {"../door": entry, "shy": entry | {"snapshots": False}}
    file = write_pipeline(tmp_path, streams, snapshots={"folder": "seen", "quota": "20 kB"})
    with Server(darter, "--config", file) as server:
        for name in streams:
            server.wait_until(name, "ended")
        assert server.metrics()["darter_snapshots_total"] == 16
    mine, *saved = sorted(seen.iterdir())
    assert mine.name == "0-mine.jpg" and all(path.name.endswith("Z-___door.jpg") for path in saved)
    assert 10000 < sum(path.stat().st_size for path in saved) <= 20000
    assert Image.open(saved[-1]).size == (256, 128)


def test_the_metrics_have_the_counts(darter, tmp_path):
    (tmp_path / "walk.mjpeg").write_bytes(b"".join(walk()[:20]))
    streams = {'a"\\': {"source": "walk.mjpeg", "lines": {'b"': MIDDLE}, "zones": {"till": RIGHT_HALF}}}
    with Server(darter, "--config", write_pipeline(tmp_path, streams)) as server:
        server.wait_until('a"\\', "ended")
        server.predict(square_at(100))
        metrics, page = server.metrics(), server.call("GET", "/metrics")
    assert metrics[r'darter_line_crossings_total{source="a\"\\",name="b\"",direction="left"}'] == 1
    assert metrics[r'darter_zone_inside{source="a\"\\",name="till"}'] == 1
    assert metrics['darter_request_latency_seconds_count{model="squares"}'] == 1
    if shutil.which("promtool"):
        subprocess.run(["promtool", "check", "metrics"], input=page, check=True)


def test_a_stop_ends_the_event_streams(darter, cameras, tmp_path):
    file = write_pipeline(tmp_path, {"door": cameras.camera})
    with Server(darter, "--config", file) as server, server.follow("door") as results:
        next(results)
        os.kill(server.process.pid, signal.SIGINT)
        list(results)
        assert server.process.wait(PATIENCE) == 0
