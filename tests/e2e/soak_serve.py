"""The server's soak: python tests/e2e/soak_serve.py DARTER [MINUTES]

Under a load of requests, cameras are added and removed and a model is replaced and reloaded: 1,000 and 100
times in 15 minutes. Memory, threads and file descriptors must stay flat, no request may fail, and two other
cameras must lose no frame.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

from camera_kit import free_port, stays_flat
from conftest import Darter
from serve_kit import MIDDLE, Cameras, Server, side_by_side, square_at, square_model, write_pipeline


def soak(darter, seconds, folder):
    square_model(folder / "changing.onnx")
    models = {"changing": {"path": "changing.onnx", "layout": "yolov10"}}
    samples = []

    def paced(count):
        for turn in range(count):
            time.sleep(max(0, start + seconds * turn / count - time.monotonic()))
            yield turn

    def until_the_end(items):
        return itertools.takewhile(lambda _: time.monotonic() < start + seconds, items)

    def churn():
        count = round(1000 * seconds / 900)
        for turn in paced(count):
            source = cameras.camera if turn % 4 else f"tcp://127.0.0.1:{closed_port}"
            server.put(f"passing {turn}", source=source, model="changing", lines={"middle": MIDDLE})
            if turn >= 2:
                server.send("GET", server.path(f"passing {turn - 1}") + "/snapshot.jpg")
                server.call("DELETE", server.path(f"passing {turn - 2}"), status=204)
        return f"{count} cameras added"

    def reload():
        count = round(100 * seconds / 900)
        for turn in paced(count):
            square_model(folder / "changing.onnx", 0.5 + turn % 5 / 10)
            assert "not reloaded" not in server.reload()
        return f"{count} reloads"

    def ask():
        picture = square_at(100)
        for _ in paced(round(20 * seconds)):
            assert server.predict(picture, model="changing")["detections"]
        return f"{round(20 * seconds)} requests"

    def follow(name):
        with server.follow(name) as results:
            frames = [result["frame"] for result in until_the_end(results)]
        status = server.status(name)
        assert (
            frames == list(range(frames[0], frames[-1] + 1))
            and status["dropped"] == status["reconnects"] == 0
        )
        return f"{len(frames)} frames of {name} without a gap"

    def watch():
        samples.extend(server.resources() for _ in paced(round(seconds)))
        return f"{len(samples)} samples"

    closed_port = free_port()
    with Cameras(folder, rate=10) as cameras:
        entry = {"source": cameras.camera, "model": "squares", "lines": {"middle": MIDDLE}}
        file = write_pipeline(
            folder, dict.fromkeys("ab", entry), models=models, snapshots={"folder": "seen", "quota": "1MB"}
        )
        with Server(darter, "--config", file, "--state", folder / "state") as server:
            start = time.monotonic()
            jobs = [churn, reload, ask, ask, lambda: follow("a"), lambda: follow("b"), watch]
            print(", ".join(side_by_side(len(jobs), lambda job: jobs[job]())))
    return stays_flat(samples)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        minutes = float(sys.argv[2]) if sys.argv[2:] else 15
        passed = soak(Darter(Path(sys.argv[1])), 60 * minutes, Path(scratch))
    print("passed" if passed else "FAILED")
    sys.exit(0 if passed else 1)
