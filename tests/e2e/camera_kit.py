"""Cameras on loopback, and a `darter run` that is watched while it runs."""

import atexit
import contextlib
import json
import os
import re
import signal
import socket
import statistics
import struct
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

PATIENCE = 60  # Seconds. Only a failing test waits that long.
SYSTEM_PYTHON = "/usr/bin/python3"


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value


def free_port():
    """A TCP port that refuses connections until a server with SO_REUSEADDR listens on it.

    It stays bound until the tests end, or the kernel could give it to the next socket that wants any port.
    """
    holder = socket.socket()
    atexit.register(holder.close)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def fetch(url):
    """The status and the body."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=PATIENCE
        ) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def stays_flat(samples):
    """Whether Service.resources() is as high at the end as after the first fifth."""
    fifth = len(samples) // 5
    flat = True
    for name, values, slack in zip(
        ("KiB", "threads", "descriptors"), zip(*samples, strict=True), (2048, 1, 1), strict=True
    ):
        medians = [statistics.median(values[part * fifth : (part + 1) * fifth]) for part in range(5)]
        print(f"{name}, the median of each fifth: {medians}")
        flat &= medians[-1] <= medians[1] + slack
    return flat


def paced(data, seconds):
    """Spreads MPEG-TS over `seconds`."""
    start, step = time.monotonic(), 4 * 188
    for at in range(0, len(data), step):
        time.sleep(max(0, start + seconds * at / len(data) - time.monotonic()))
        yield data[at : at + step]


class TcpCamera(contextlib.AbstractContextManager):
    """Plays each connection one take: its bytes, its seconds, and "close", "reset" or "silence"."""

    def __init__(self, takes, greeting=b""):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = f"tcp://{self.address}"
        self.requests = []
        threading.Thread(target=self.serve, args=(takes, greeting), daemon=True).start()

    def serve(self, takes, greeting):
        for data, seconds, ending in takes:
            with contextlib.suppress(OSError), self.listener.accept()[0] as connection:
                if greeting:
                    self.requests.append(connection.recv(4096))
                    connection.sendall(greeting)
                for chunk in paced(data, seconds):
                    connection.sendall(chunk)
                if ending == "silence":
                    connection.recv(1)
                elif ending == "reset":
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.listener.close()

    def __exit__(self, *_):
        self.listener.close()


class RtspCamera(contextlib.AbstractContextManager):
    """GStreamer's RTSP server, in a process that can be killed and stopped."""

    def __init__(self):
        self.port = free_port()
        self.url = f"rtsp://127.0.0.1:{self.port}/camera"
        self.process = None

    def start(self, width=64, height=48, codec="h264", frames=-1):
        script = Path(__file__).with_name("rtsp_server.py")
        arguments = map(str, (script, self.port, width, height, codec, frames))
        self.process = subprocess.Popen([SYSTEM_PYTHON, *arguments], stdout=subprocess.PIPE, text=True)
        greeting = self.process.stdout.readline()
        if greeting == "missing\n":
            pytest.skip("GStreamer's RTSP server is not installed")
        assert greeting == "ready\n"
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None

    def __exit__(self, *_):
        self.kill()


class Service(contextlib.AbstractContextManager):
    """A `darter run` with metrics, whose results and messages gather in lists."""

    def __init__(self, command, read_results=True):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([*command, "--metrics", "0"], **pipes)
        self.results, self.messages = [], []
        self.readers = [
            threading.Thread(target=self.gather, args=(self.process.stderr, os.fsdecode, self.messages))
        ]
        if read_results:
            self.readers.append(
                threading.Thread(target=self.gather, args=(self.process.stdout, json.loads, self.results))
            )
        for reader in self.readers:
            reader.start()

    @staticmethod
    def gather(pipe, parse, lines):
        for line in pipe:
            lines.append(parse(line))

    @property
    def log(self):
        return "".join(self.messages)

    def wait_for(self, condition):
        def met():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(met, lambda: f"darter, which said:\n{self.log}")

    def wait_for_results(self, count, **fields):
        """That many new results that have these values."""
        start = len(self.results)
        self.wait_for(
            lambda: sum(fields.items() <= result.items() for result in self.results[start:]) >= count
        )

    @property
    def server(self):
        return self.wait_for(lambda: re.search(r"metrics: (\S+)/metrics", self.log))[1]

    def metric(self, name, source):
        found = re.search(
            rf'^darter_{name}\{{source="{re.escape(source)}"\}} (\S+)',
            fetch(self.server + "/metrics")[1],
            re.M,
        )
        return float(found[1]) if found else 0

    def resources(self):
        """Resident KiB, threads and file descriptors."""
        folder = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        return int(status["VmRSS"].split()[0]), int(status["Threads"]), len(list((folder / "fd").iterdir()))

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        status = self.process.wait(PATIENCE)
        for reader in self.readers:
            reader.join()
        assert status == 128 + number, self.log
        assert "ThreadSanitizer" not in self.log, self.log

    def __exit__(self, *_):
        self.process.kill()
        for reader in self.readers:
            reader.join()
        self.process.__exit__(None, None, None)
