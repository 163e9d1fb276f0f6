"""`darter serve` under load: JPEGs over HTTP against `darter run` on the same files, and a lone request.

    python bench/serve_load.py MODEL FOLDER [--device cuda] [--peer] [--overload]

FOLDER holds JPEGs. The load comes from this script, on the same machine. --peer also measures
bench/serve_peer.py, in turns, and needs YOLOX as the model and the packages fastapi and uvicorn.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import re
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

Requests = list[bytes]
HEAD = re.compile(rb"(?is)content-length: (\d+).*?\r\n\r\n")
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def requests_for(model: str, files: list[Path]) -> Requests:
    head = (
        f"POST /v1/models/{model}/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n".encode()
    )
    return [head % file.stat().st_size + file.read_bytes() for file in files]


def connect(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def read_status(link: socket.socket) -> int:
    """Reads one whole response."""
    data = b""
    while True:
        more = link.recv(1 << 16)
        if not more:
            raise ConnectionError("the server hung up")
        data += more
        if (head := HEAD.search(data)) and len(data) >= head.end() + int(head[1]):
            return int(data[9:12])


def generate(
    port: int, requests: Requests, connections: int, seconds: float, rate: float
) -> tuple[float, float, Counter[int]]:
    """When it began and ended, and the statuses by count.

    Each connection sends when it has its answer, and all at most `rate` a second.
    """
    statuses: Counter[int] = Counter()
    turns, start, sent = itertools.cycle(requests), time.monotonic(), 0
    links: dict[int, socket.socket] = {}
    idle: list[socket.socket] = []

    def send_what_is_due() -> bool:
        """False once the time is over and all have been answered."""
        nonlocal sent
        now = time.monotonic() - start
        while now < seconds and (idle or len(links) < connections) and sent <= rate * now:
            if not idle:
                idle.append(connect(port))
                links[idle[0].fileno()] = idle[0]
                poller.register(idle[0], select.EPOLLIN)
            idle.pop().sendall(next(turns))
            sent += 1
        return now < seconds or len(idle) < len(links)

    with select.epoll() as poller:
        while send_what_is_due():
            for number, _ in poller.poll(0.002):
                statuses[read_status(links[number])] += 1
                idle.append(links[number])
                send_what_is_due()
    for link in idle:
        link.close()
    return start, time.monotonic(), statuses


def load(
    port: int, requests: Requests, connections: int, seconds: float, rate: float = 1e9
) -> tuple[float, Counter[int]]:
    """The good answers a second, and the statuses."""
    processes = max(1, len(os.sched_getaffinity(0)) // 4)
    shares = [
        (port, requests[i::processes], connections // processes, seconds, rate / processes)
        for i in range(processes)
    ]
    with multiprocessing.Pool(processes) as pool:
        starts, ends, counts = zip(*pool.starmap(generate, shares), strict=True)
    statuses = sum(counts, Counter[int]())
    return statuses[200] / (max(ends) - min(starts)), statuses


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def lone_milliseconds(port: int, request: bytes, count: int) -> float:
    times = []
    with connect(port) as link:
        for _ in range(count):
            start = time.perf_counter()
            link.sendall(request)
            assert read_status(link) == 200
            times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


@contextlib.contextmanager
def serving(*command: object) -> Iterator[tuple[int, int]]:
    """The port and the process id."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            said = ""
            while not (found := re.search(r"(?:listening|running) on http://\S+:(\d+)", said)):
                line = server.stderr.readline()
                if not line:
                    raise SystemExit(said)
                said += line
            yield int(found[1]), server.pid
        finally:
            server.terminate()


def call(port: int, path: str, entry: object = None) -> str:
    body = None if entry is None else json.dumps(entry).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, method="PUT" if body else "GET")
    with OPENER.open(request) as response:
        return str(response.read().decode())


def run_rate(command: list[str], files: list[Path], count: int, folder: Path) -> float:
    sources = folder / "sources"
    sources.write_text("\n".join(map(str, itertools.islice(itertools.cycle(files), count))))
    done = subprocess.run(
        [*command, "--source-list", sources], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    found = re.search(r"frames in \S+ s: (\S+) fps", done.stderr)
    if done.returncode != 0 or not found:
        raise SystemExit(done.stderr)
    return float(found[1])


def stage_milliseconds(command: list[str], file: Path, folder: Path) -> dict[str, float]:
    """The medians of one picture's stages. Each copy comes through its own pipe, so that none overlap."""
    pipes, trace = [folder / f"pipe{i}" for i in range(100)], folder / "trace.json"
    for pipe in pipes:
        os.mkfifo(pipe)
    with subprocess.Popen(
        [*command, "--trace", trace, *pipes], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as run:
        assert run.stdout
        for pipe in pipes:
            pipe.write_bytes(file.read_bytes())
            run.stdout.readline()
    spans = defaultdict(list)
    for event in json.loads(trace.read_text()):
        if event.get("ph") == "X" and event["name"] != "output":
            spans[event["name"]].append(event["dur"] / 1000)
    return {name: statistics.median(times) for name, times in spans.items()}


def play(listener: socket.socket, frame: bytes, rate: float) -> None:
    """A camera of Motion JPEG."""
    with contextlib.suppress(OSError), listener.accept()[0] as link:
        start = time.monotonic()
        for number in itertools.count(1):
            link.sendall(frame)
            time.sleep(max(0, start + number / rate - time.monotonic()))


def overload(port: int, pid: int, model: str, requests: Requests, frame: bytes, capacity: float) -> None:
    def resident() -> int:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

    rate = min(30, capacity / 4)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=play, args=(listener, frame, rate), daemon=True).start()
        call(
            port,
            "/v1/streams/camera",
            {"source": f"tcp://127.0.0.1:{listener.getsockname()[1]}", "model": model},
        )
        time.sleep(2)
        for _ in range(3):
            before, start = json.loads(call(port, "/v1/streams/camera"))["status"], time.monotonic()
            served, statuses = load(port, requests, 640, 5, 10 * capacity)
            after = json.loads(call(port, "/v1/streams/camera"))["status"]
            seen = (after["frames"] - before["frames"]) / (time.monotonic() - start)
            offered, dropped = statuses.total() / 5 / capacity, after["dropped"] - before["dropped"]
            print(
                f"offered {offered:.1f}x capacity: {served:.0f} served a second, {dict(statuses)}", end="; "
            )
            print(f"the camera got {seen:.1f} of {rate:.1f} fps and dropped {dropped}; {resident()} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--darter", default=os.environ.get("DARTER_BIN", "build/release/bin/darter"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=4, help="of each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument(
        "--overload", action="store_true", help="also offer ten times the capacity, beside a camera"
    )
    options = parser.parse_args()
    files = sorted(path for path in options.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))[
        :256
    ]
    name = options.model.stem
    requests = requests_for(name, files)
    run = [options.darter, "run", str(options.model), "--device", options.device]

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, pid = stack.enter_context(serving(options.darter, "serve", *run[2:], "--listen", 0))
        servers = {"darter serve": (port, pid)}
        for kind in ("default", "tuned") if options.peer else ():
            peer = Path(__file__).with_name("serve_peer.py")
            servers[f"FastAPI, {kind}"] = stack.enter_context(
                serving(sys.executable, peer, options.model, kind)
            )
        rates, costs = defaultdict(list), defaultdict(list)
        for each, _ in servers.values():
            load(each, requests, 8, 0.5)
        for _ in range(options.turns):
            for label, (each, process) in servers.items():
                before = cpu_seconds(process)
                rate, statuses = load(each, requests, options.connections, options.seconds)
                assert set(statuses) == {200}, statuses
                rates[label].append(rate)
                costs[label].append(1000 * (cpu_seconds(process) - before) / statuses[200])
            rates["darter run"].append(
                run_rate(run, files, int(rates["darter serve"][-1] * options.seconds), scratch)
            )
        ours = statistics.median(rates["darter serve"])
        for label, values in rates.items():
            turns = ", ".join(f"{value:.0f}" for value in values)
            ratio = ours / statistics.median(values)
            print(f"{label}: {turns} a second; darter serve has {ratio:.2f}x its median")
        for label, values in costs.items():
            print(f"{label}: {statistics.median(values):.2f} ms of CPU time for each request")

        lone = lone_milliseconds(port, requests[0], 100)
        stages = stage_milliseconds(run, files[0], scratch)
        parts = ", ".join(f"{stage} {value:.2f}" for stage, value in stages.items())
        extra = lone - sum(stages.values())
        print(f"a lone request: {lone:.2f} ms, which is {extra:+.2f} beside its stages ({parts})")
        if options.overload:
            overload(port, pid, name, requests, files[0].read_bytes(), ours)


if __name__ == "__main__":
    main()
