"""A `darter serve` on loopback, a model that finds a bright square, and cameras that show one."""

import contextlib
import http.client
import io
import itertools
import json
import re
import shutil
import signal
import socket
import subprocess
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from camera_kit import PATIENCE, Service, free_port, wait_for
from PIL import Image
from small_models import save
from web_kit import Web, streamed

WIDTH, HEIGHT = 256, 128
# The square walks from left to right and back. It ends on this line's left when it walks to the right.
MIDDLE = [[128, 0], [128, 128]]
RIGHT_HALF = [[140, 0], [256, 0], [256, 128], [140, 128]]


def square_model(path, score=0.9, labels="square\nshadow\n"):
    """Finds the square, and always a shadow of score 0.3 and one of 0.1 as well."""
    graph = """(float[n, 3, 64, 64] x) => (float[n, 3, 6] y) {
        grey = ReduceMean<axes=[1]>(x)
        shifted = Sub(grey, half)
        bright = Relu(shifted)
        flat = Flatten(bright)
        sums = MatMul(flat, places)
        mass = MatMul(flat, ones)
        some = Add(mass, tiny)
        centre = Div(sums, some)
        rows = MatMul(centre, spread)
        table = Reshape(rows, shape)
        y = Add(table, rest)
    }"""
    y, x = np.mgrid[:64, :64] + 0.5
    spread = np.zeros((2, 18), np.float32)
    spread[0, [0, 2]] = spread[1, [1, 3]] = 1
    save(
        path,
        graph,
        half=np.float32(0.5),
        tiny=np.float32(1e-3),
        places=np.float32(np.stack([x.ravel(), y.ravel()], 1)),
        ones=np.ones((4096, 1), np.float32),
        spread=spread,
        shape=np.int64([-1, 3, 6]),
        rest=np.float32([[-5, -10, 5, 10, score, 0], [2, 2, 8, 8, 0.3, 1], [50, 2, 60, 8, 0.1, 1]]),
    )
    model = onnx.load(path)
    processor = {
        "size": {"height": 64, "width": 64},
        "do_resize": True,
        "do_rescale": True,
        "do_normalize": False,
    }
    onnx.helper.set_model_props(
        model, {"labels.txt": labels, "preprocessor_config.json": json.dumps(processor)}
    )
    onnx.save(model, path)
    return path


def encoded(picture, kind="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def square_at(x):
    picture = Image.new("RGB", (WIDTH, HEIGHT), (30, 40, 60))
    picture.paste((255, 255, 255), (x - 20, 44, x + 20, 84))
    return encoded(picture, quality=95)


def walk():
    return [square_at(round(130 - 45 * np.cos(frame * np.pi / 20))) for frame in range(40)]


def write_pipeline(folder, streams=None, model=None, **sections):
    """JSON is YAML too."""
    if not (folder / "squares.onnx").exists():
        square_model(folder / "squares.onnx")
    models = {
        "squares": {"path": "squares.onnx", "layout": "yolov10", **(model or {})},
        **sections.pop("models", {}),
    }
    file = folder / "pipeline.yaml"
    file.write_text(
        json.dumps({"version": 1, "models": models, "streams": streams, **sections}, ensure_ascii=False)
    )
    return file


class Cameras(Web):
    """`camera` plays the walk for ever to each client, as Motion JPEG."""

    def __init__(self, folder, tls=None, rate=25):
        super().__init__(folder, tls)
        frames = walk()
        self.routes["/walk.mjpg"] = streamed(lambda: itertools.cycle(frames), 1 / rate)
        self.camera = f"{self.url}/walk.mjpg"


def side_by_side(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


class Server(Service):
    """It must end with status 0 on SIGTERM, unless the test has ended it."""

    def __init__(self, darter, *arguments, device="cpu", listen="127.0.0.1:0", token=None, **options):
        command = darter.command("serve", *arguments, "--listen", listen, "--device", device)
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
        self.messages, self.token = [], token
        self.readers = [
            threading.Thread(target=self.gather, args=(self.process.stderr, bytes.decode, self.messages))
        ]
        self.readers[0].start()
        self.port = int(self.wait_for(lambda: re.search(r"listening on \S+:(\d+)", self.log))[1])
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, method, path, body=None, headers=None, connection=None):
        """The response, with its `body`, which is parsed if it is JSON."""
        if isinstance(body, dict):
            body = json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {}) if self.token else headers
        with contextlib.nullcontext(connection) if connection else self.connect() as link:
            link.request(method, path, body, headers or {})
            response = link.getresponse()
            response.body = response.read()
        if response.body and response.getheader("Content-Type") == "application/json":
            response.body = json.loads(response.body)
        return response

    def call(self, method, path, body=None, status=200, **options):
        response = self.send(method, path, body, **options)
        assert response.status == status, (response.status, response.body)
        return response.body["error"] if status >= 400 else response.body

    def predict(self, picture, query="", model="squares", **options):
        return self.call("POST", f"/v1/models/{model}/predict{query}", picture, **options)

    @staticmethod
    def path(name):
        return "/v1/streams/" + urllib.parse.quote(name, safe="")

    def put(self, name, status=201, /, **entry):
        return self.call("PUT", self.path(name), entry, status)

    def streams(self):
        return {stream["name"]: stream for stream in self.call("GET", "/v1/streams")["streams"]}

    def status(self, name):
        return self.call("GET", self.path(name))["status"]

    def wait_until(self, name, state="up", frames=1):
        def reached():
            status = self.status(name)
            return status["state"] == state and status["frames"] >= frames and status

        return self.wait_for(reached)

    @contextlib.contextmanager
    def follow(self, name):
        """An iterator over the stream's results."""
        with self.connect() as link:
            link.request("GET", self.path(name) + "/results")
            response = link.getresponse()
            assert response.getheader("Content-Type") == "text/event-stream"
            with response:
                yield (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    def metrics(self):
        lines = self.call("GET", "/metrics").decode().split("\n")
        return {
            line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if line[:1] not in "#"
        }

    def reload(self):
        """What it said."""
        start = len(self.messages)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for(lambda: any("reloaded" in line for line in self.messages[start:]))
        return "".join(self.messages[start:])

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, failure, *_):
        ended = self.process.returncode is not None
        try:
            if not failure and not ended:
                self.process.terminate()
                assert self.process.wait(PATIENCE) == 0, self.log
        finally:
            super().__exit__()
        assert "Sanitizer" not in self.log, self.log


class Broker(contextlib.AbstractContextManager):
    """Mosquitto, which keeps a subscriber's messages for it across restarts."""

    def __init__(self, folder, *settings):
        if not shutil.which("mosquitto") or not shutil.which("mosquitto_sub"):
            pytest.skip("Mosquitto is not installed")
        self.port, self.process, self.file = free_port(), None, folder / "mosquitto.conf"
        self.url = f"mqtt://127.0.0.1:{self.port}"
        # Started by root, it would become a user who cannot read the test's folder.
        lines = [
            "per_listener_settings true",
            "user root",
            "persistence true",
            f"persistence_location {folder}/",
        ]
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true", *settings]
        self.file.write_text("\n".join(lines) + "\n")
        self.start()
        subprocess.run([*self.subscriber, "-E"], check=True, timeout=PATIENCE)

    @property
    def subscriber(self):
        return f"mosquitto_sub -h 127.0.0.1 -p {self.port} -t # -q 1 -c -i test".split()

    def start(self):
        self.process = subprocess.Popen(["mosquitto", "-c", self.file], stderr=subprocess.DEVNULL)

        def listens():
            assert self.process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_for(listens, "Mosquitto")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def take(self, count):
        """The next topics, each with its message."""
        command = [*self.subscriber, "-F", "%t\t%p", "-C", str(count)]
        lines = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout.decode()
        return [(line.split("\t")[0], json.loads(line.split("\t")[1])) for line in lines.splitlines()]

    def __exit__(self, *_):
        self.stop()
