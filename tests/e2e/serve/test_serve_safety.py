"""Who may call the server, what the API may open, and its limits."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import socket
import struct
import time
from collections import Counter

import pytest
from camera_kit import PATIENCE
from PIL import Image
from serve_kit import MIDDLE, Cameras, Server, encoded, side_by_side, square_at, walk, write_pipeline
from small_models import save, weights
from web_kit import certificate

PREDICT = "/v1/models/squares/predict"


@pytest.fixture
def serve(darter, tmp_path):
    def start(*flags, streams=None, **options):
        return Server(darter, "--config", write_pipeline(tmp_path, streams), *flags, **options)

    return start


def head(length, *more, path=PREDICT):
    return "\r\n".join(
        [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *more, "", ""]
    ).encode()


def answer(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response.status, json.loads(response.read())


def test_another_address_needs_a_token(darter, tmp_path):
    said = darter("serve", "--config", write_pipeline(tmp_path), "--listen", "0.0.0.0:0", status=2).stderr
    assert "--token-file" in said and "--open-to-anyone" in said and "listening" not in said


def test_tokens(darter, serve, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_bytes(b"\xef\xbb\xbffull\r\n# For the shop\r\n\r\nlimited inference\r\n")
    with serve("--token-file", tokens) as server:

        def statuses(method, path, body=None):
            return [
                server.send(method, path, body, token and {"Authorization": f"Bearer {token}"}).status
                for token in (None, "ful", "fullfull", "limited", "full")
            ]

        assert statuses("POST", PREDICT, square_at(100)) == [401, 401, 401, 200, 200]
        assert statuses("GET", "/v2/models/squares/config") == [401, 401, 401, 200, 200]
        assert statuses("DELETE", "/v1/streams/a") == [401, 401, 401, 403, 404]
        assert statuses("GET", "/v1/streams/a/snapshot.jpg") == [401, 401, 401, 403, 404]
        assert statuses("GET", "/metrics") == [401, 401, 401, 403, 200]
        for path in ("/", "/healthz", "/v2/health/ready"):
            assert statuses("GET", path) == [200] * 5
        tokens.write_text("limited\n")
        server.reload()
        assert statuses("GET", "/v1/streams") == [401, 401, 401, 200, 401]
        tokens.write_text("")
        assert "holds no token" in server.reload()
        assert statuses("GET", "/v1/streams") == [401, 401, 401, 200, 401]
    tokens.write_text("hush inferense\n")
    said = darter("serve", "a.onnx", "--token-file", tokens, "--listen", 0, status=2).stderr
    assert "line 1" in said and "hush" not in said


def test_another_site_can_do_nothing(serve):
    with serve("--allow-host", "cameras.example") as server:
        for headers, status in [
            ({"Origin": server.url, "Sec-Fetch-Site": "same-origin"}, 200),
            ({"Host": f"localhost:{server.port}"}, 200),
            ({"Host": "[::1]:80"}, 200),
            ({"Host": "cameras.example", "Origin": "https://cameras.example"}, 200),
            ({"Origin": "http://other.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "other.example", "Origin": "http://other.example"}, 403),
            ({"Host": "127.0.0.1.other.example"}, 403),
            ({"Sec-Fetch-Site": "cross-site"}, 403),
        ]:
            assert server.send("GET", "/v1/streams", headers=headers).status == status, headers
            assert server.send("POST", PREDICT, square_at(100), headers).status == status, headers
        assert "frame-ancestors 'none'" in server.send("GET", "/").getheader("Content-Security-Policy")


def test_the_api_opens_only_what_it_may(serve, tmp_path):
    (media := tmp_path / "media").mkdir()
    (tmp_path / "media2").mkdir()
    for path in (media / "walk.mjpeg", tmp_path / "private.mjpeg", tmp_path / "media2/walk.mjpeg"):
        path.write_bytes(b"".join(walk()))
    private = tmp_path / "private.mjpeg"
    (media / "link.mjpeg").symlink_to(private)
    (media / "list.m3u8").write_text(f"#EXTM3U\n#EXTINF:1,\n{private}\n")
    os.mkfifo(media / "pipe")
    with serve() as server:
        assert "--media-folder" in server.put("a", 403, source=str(media / "walk.mjpeg"))
    with serve("--media-folder", media, streams={"own": {"source": "private.mjpeg"}}) as server:
        sources = [
            private,
            f"file://{private}",
            f"file:{private}",
            f"concat:{private}",
            f"crypto://{private}",
        ]
        sources += ["../private.mjpeg", "../media2/walk.mjpeg", "link.mjpeg", "list.m3u8", "pipe", ".", "-"]
        for source in sources:
            server.put("a", 403, source=str(source))
        for key in ("annotate", "trace", "output_dir", "ca_file"):
            assert "only the pipeline file" in server.put(
                "a", 403, source="walk.mjpeg", **{key: str(tmp_path / "x")}
            )
        assert "unknown key" in server.put("a", 400, source="walk.mjpeg", plugin="a.so")
        assert not (tmp_path / "x").exists()
        server.put("a", source="walk.mjpeg")
        assert server.wait_until("a", "ended")["frames"] == 40
        # The file's own source may stay.
        server.put("own", 200, source=str(private), lines={"middle": MIDDLE})


def test_passwords_never_come_out(serve, tmp_path):
    with Cameras(tmp_path) as cameras:
        play = cameras.routes["/walk.mjpg"]

        def guarded(request):
            if request.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hush").decode():
                return play(request)
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            request.end_headers()

        cameras.routes["/guarded.mjpg"] = guarded
        source = f"http://me:${{SECRET}}@{cameras.address}/guarded.mjpg"
        with serve(streams={"door": source}, env=os.environ | {"SECRET": "hush"}) as server:
            server.wait_until("door")
            entry = server.call("GET", server.path("door"))
            assert ":***@" in entry["source"]
            said = [server.put("door", 200, **entry | {"lines": {"middle": MIDDLE}})]
            assert "middle" in server.wait_until("door")["counts"]
            # The stars do not carry the password to another address, and variables are the file's alone.
            said += [server.put("door", 400, source=entry["source"].replace("guarded", "walk"))]
            server.put("echo", source=cameras.camera + "?a=${SECRET}")
            server.wait_until("echo")
            assert "SECRET" in cameras.requests[-1].path
            with server.follow("door") as results:
                said += [next(results), server.streams(), server.metrics(), server.log]
            assert "hush" not in str(said)


def test_certificates_are_verified(serve, tmp_path):
    context, pem = certificate(tmp_path, "127.0.0.1")
    with Cameras(tmp_path, context) as cameras:
        with serve() as server:
            server.put("a", source=cameras.camera)
            assert "certificate" in server.wait_until("a", "down", 0)["message"]
            server.put("a", 200, source=cameras.camera, tls_verify=False)
            server.wait_until("a")
        with serve("--ca-file", pem) as server:
            server.put("a", source=cameras.camera)
            server.wait_until("a")


def test_sizes_are_limited(serve):
    with serve("--max-body", 1, "--max-megapixels", 1) as server:
        big = bytes(8 << 20)
        assert "1 MiB" in server.predict(big, status=413)
        assert "1 MiB" in server.predict(iter([big]), status=413)
        assert "1 MiB" in server.predict(gzip.compress(big), headers={"Content-Encoding": "gzip"}, status=413)
        with server.socket() as link:
            link.sendall(head(10**15, "Expect: 100-continue"))
            assert answer(link)[0] == 413
        for kind in ("PNG", "JPEG", "WEBP", "GIF", "TIFF"):
            picture = encoded(Image.new("1" if kind == "TIFF" else "L", (1100, 1000)), kind)
            assert "megapixel" in server.predict(picture, status=413)
        frames = [Image.new("L", (4, 4), i % 256) for i in range(500)]
        server.predict(encoded(frames[0], "GIF", save_all=True, append_images=frames[1:]), status=413)
        server.call("GET", "/healthz", headers={"Padding": "a" * 40000}, status=431)
        with server.socket() as link:
            link.sendall(b"\x16\x03\x01 hello\r\n\r\n")
            assert answer(link)[0] == 400
        server.predict(square_at(100))


def test_slow_and_idle_clients_time_out(serve):
    with serve("--client-timeout", 0.3) as server, contextlib.ExitStack() as stack:
        idle, slow_head, slow_body, dripping = (stack.enter_context(server.socket()) for _ in range(4))
        slow_head.sendall(head(100)[:20])
        slow_body.sendall(head(100) + b"a")
        dripping.sendall(head(10**6))
        for _ in range(12):
            dripping.sendall(b"a")
            time.sleep(0.05)
        assert idle.recv(1) == b""
        assert [answer(link)[0] for link in (slow_head, slow_body, dripping)] == [408] * 3


def test_connections_are_limited(serve):
    picture = square_at(100)
    with serve("--max-connections", 4) as server, contextlib.ExitStack() as stack:
        busy = [stack.enter_context(server.socket()) for _ in range(4)]
        for link in busy:
            link.sendall(head(len(picture), "Expect: 100-continue"))
            assert link.recv(100).startswith(b"HTTP/1.1 100")
        response = server.send("POST", PREDICT, picture)
        assert (response.status, response.getheader("Retry-After")) == (503, "1")
        for link in busy:
            link.sendall(picture)
            assert answer(link)[0] == 200
        # Now that they are idle, they keep nobody out for long.
        server.wait_for(lambda: server.send("POST", PREDICT, picture).status == 200)


def test_requests_may_be_pipelined_or_abandoned(serve):
    picture = square_at(100)
    request = head(len(picture)) + picture
    with serve() as server:
        for cut in (10, len(request) // 2, len(request)):
            with server.socket() as link:
                link.sendall(request[:cut])
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with server.socket() as link:
            link.sendall(request + head(5, path="/absent") + b"12345" + request)
            link.shutdown(socket.SHUT_WR)
            answers = link.makefile("rb").read().split(b"HTTP/1.1 ")
        assert [each[:3] for each in answers] == [b"", b"200", b"404", b"200"]


def test_overload_is_refused_and_the_camera_goes_on(darter, tmp_path):
    graph = """(float[n, 3, 256, 256] x) => (float[n, 32] y) {
        a = Conv(x, w1)
        b = Relu(a)
        c = Conv(b, w2)
        d = GlobalAveragePool(c)
        y = Flatten(d)
    }"""
    model = save(tmp_path / "slow.onnx", graph, w1=weights(32, 3, 3, 3), w2=weights(32, 32, 3, 3))
    with Cameras(tmp_path, rate=2) as cameras, Server(darter, model, "--max-queue", 4) as server:
        server.put("door", source=cameras.camera)
        start, picture = server.wait_until("door")["frames"], square_at(100)

        def ask(_):
            statuses = Counter()
            with server.connect() as connection:
                while server.status("door")["frames"] < start + 5:
                    statuses[
                        server.send("POST", "/v1/models/slow/predict", picture, connection=connection).status
                    ] += 1
            return statuses

        statuses = sum(side_by_side(32, ask), Counter())
        assert set(statuses) == {200, 429} and server.status("door")["dropped"] == 0
        assert server.metrics()['darter_requests_refused_total{model="slow"}'] == statuses[429]


def test_a_stop_finishes_what_was_accepted(serve):
    picture = square_at(100)
    with serve() as server, server.socket() as begun, server.connect() as idle:
        server.predict(picture, connection=idle)
        begun.sendall(head(len(picture)) + picture[:100])
        server.process.terminate()
        assert idle.sock.recv(1) == b""
        begun.sendall(picture[100:])
        assert answer(begun)[0] == 200
        assert server.process.wait(PATIENCE) == 0
