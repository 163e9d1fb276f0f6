"""A wall of cameras: drops, and the time from a frame's last byte to its line on standard output.

    python bench/stream_cameras.py CLIP.flv MODEL [--cameras 100] [--seconds 120] [-- FLAGS OF darter run]

bench/stream_clip.py makes the clip. A second process replays it at 30 fps to each of the connections on
loopback, at random phases. Start-up ends two seconds after the last camera has given two frames
in a row, since until NVDEC is ready for a camera it may give only its keyframes.
"""

import argparse
import ctypes
import fcntl
import heapq
import multiprocessing
import os
import random
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

from stream_clip import FPS, Clip

LONGEST_START = 60
SETTLING = 2
LINE = re.compile(rb'\{"source":"tcp://127.0.0.1:(\d+)","frame":(\d+),')


def send(clip: Clip, listeners: list[socket.socket], sent: "ctypes.Array[ctypes.c_double]") -> None:
    """Notes in `sent`, a row for each camera, when each frame left."""
    frames = len(sent) // len(listeners)
    connections = [listener.accept()[0] for listener in listeners]
    for connection in connections:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(clip.header)
    phases = random.Random(0)
    due = sorted((time.monotonic() + phases.random(), camera, 0) for camera in range(len(listeners)))
    while True:
        when, camera, number = due[0]
        if number == frames:
            return
        heapq.heapreplace(due, (when + 1 / FPS, camera, number + 1))
        frame = clip.frame(number)
        if (early := when - time.monotonic()) > 0:
            time.sleep(early)
        # Before the call, so that time spent waiting on a full socket counts.
        sent[camera * frames + number] = time.monotonic()
        try:
            connections[camera].sendall(frame)
        except OSError:
            return


def receive(command: list[str], ports: list[int], seconds: float) -> tuple[float, list[dict[int, float]]]:
    """When start-up ended, and for each camera when each frame's result came."""
    received: dict[int, dict[int, float]] = {port: {} for port in ports}
    silent = set(ports)
    start = time.monotonic() + LONGEST_START
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=1 << 20) as darter:
        assert darter.stdout
        fcntl.fcntl(darter.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
        for line in darter.stdout:
            now = time.monotonic()
            match = LINE.match(line)
            assert match, line[:100]
            received[int(match[1])][int(match[2])] = now
            if int(match[2]) - 1 in received[int(match[1])]:
                silent.discard(int(match[1]))
            if not silent:
                start = min(start, now + SETTLING)
            if now > start + seconds + 1:
                darter.send_signal(signal.SIGINT)
                darter.stdout.read()
                return start, list(received.values())
    raise SystemExit(f"darter ended with status {darter.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--darter", default=os.environ.get("DARTER_BIN", "build/release/bin/darter"))
    parser.add_argument("--cameras", type=int, default=100)
    parser.add_argument("--seconds", type=int, default=120)
    options = parser.parse_intermixed_args()

    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(options.cameras)]
    ports = [listener.getsockname()[1] for listener in listeners]
    frames = (LONGEST_START + options.seconds + 5) * FPS
    processes = multiprocessing.get_context("fork")
    sent = processes.RawArray(ctypes.c_double, options.cameras * frames)
    processes.Process(target=send, args=(Clip.read(options.clip), listeners, sent), daemon=True).start()
    began = time.monotonic()
    command = [
        options.darter,
        "run",
        options.model,
        *options.flags,
        *(f"tcp://127.0.0.1:{port}" for port in ports),
    ]
    start, received = receive(command, ports, options.seconds)

    latencies, dropped = [], 0
    for camera, results in enumerate(received):
        for number, left in enumerate(sent[camera * frames : (camera + 1) * frames]):
            if start <= left < start + options.seconds:
                if number in results:
                    latencies.append(1000 * (results[number] - left))
                else:
                    dropped += 1
    latencies.sort()
    print(f"{options.cameras} cameras for {options.seconds} s, after {start - began:.1f} s of start-up")
    print(f"{len(latencies)} results of {options.cameras * options.seconds * FPS} frames, {dropped} dropped")
    shares = {"median": 0.5, "p99": 0.99, "p99.9": 0.999, "most": 1}
    print(
        ", ".join(
            f"{name} {latencies[int(share * (len(latencies) - 1))]:.1f} ms" for name, share in shares.items()
        )
    )


if __name__ == "__main__":
    main()
