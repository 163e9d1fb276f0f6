"""darter.Model: sources of every kind in, typed results out."""

import functools
import http.server
import itertools
import pickle
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from colour_model import save_clip, save_colour_model
from PIL import Image
from vision_support import PHOTOS

api = pytest.importorskip("darter", reason="the Python package is not built")

RED = np.full((20, 30, 3), (250, 20, 10), np.uint8)
ASTRONAUT = str(PHOTOS / "astronaut.png")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="module")
def model(path, device):
    return api.Model(path, device=device)


def labels(results):
    return [result.classes[0].label for result in results]


def test_a_video_gives_what_the_command_does(darter, path, tmp_path):
    clip = save_clip(tmp_path / "blue.mp4", "blue", 12)
    results = list(api.Model(path, device="cpu", top_k=2)(clip))
    for result, line in zip(results, darter.lines("run", path, clip, "--device", "cpu"), strict=True):
        assert (result.source, result.frame, result.width, result.height) == (
            str(clip),
            line["frame"],
            64,
            48,
        )
        assert result.time == pytest.approx(line["time"])
        expected = [(c["id"], c["label"], pytest.approx(c["score"], 1e-4)) for c in line["classes"][:2]]
        assert [(found.id, found.label, found.score) for found in result.classes] == expected
    assert labels(pickle.loads(pickle.dumps(results))) == ["blue"] * 12


def test_takes_a_url(model, tmp_path):
    Image.fromarray(RED).save(tmp_path / "red.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            assert labels(model(f"http://127.0.0.1:{server.server_port}/red.png")) == ["red"]
        finally:
            server.shutdown()


def test_channel_order_is_explicit(model):
    assert labels(model(RED, channels="rgb")) == ["red"]
    assert labels(model(RED, channels="bgr")) == ["blue"]
    assert labels(model(RED[::2, ::-1, ::-1], channels="bgr")) == ["red"]
    assert labels(model(np.stack([RED, np.roll(RED, 1, axis=2)]), channels="rgb")) == ["red", "green"]
    with pytest.raises(ValueError, match="channels='rgb'"):
        next(model(RED))


def test_a_wrong_array_names_both_sides(model):
    with pytest.raises(TypeError, match=r"float32.*uint8"):
        next(model(RED.astype(np.float32), channels="rgb"))
    with pytest.raises(ValueError, match=r"\(3, 20, 30\).*\(height, width, 3\)"):
        next(model(RED.transpose(2, 0, 1), channels="rgb"))


def test_pillow_images_match_their_files(path, tmp_path, device):
    model = api.Model(path, device=device, task="raw")
    rotated = Image.Exif()
    rotated[0x0112] = 6
    Image.fromarray(RED).save(tmp_path / "rotated.jpg", exif=rotated)
    Image.fromarray(RED).quantize().save(tmp_path / "palette.png")
    Image.fromarray(np.full((20, 30), 20000, np.uint16)).save(tmp_path / "deep.png")
    for file in tmp_path.iterdir():
        with Image.open(file) as image:
            ours, theirs = model([image, file], channels="bgr")
        assert (ours.source, ours.width, ours.height) == (theirs.source, theirs.width, theirs.height)
        np.testing.assert_allclose(ours.outputs["logits"], theirs.outputs["logits"], atol=2 / 255)


def test_embeddings_are_arrays(path):
    (result,) = api.Model(path, task="embed")(RED, channels="rgb")
    assert (result.embedding.dtype, result.embedding.shape, result.embedding.argmax()) == (
        np.float32,
        (3,),
        0,
    )


def test_detections_match_the_command(darter, models):
    path = models / "deimv2_atto.onnx"
    flags = ["--resize", "stretch", "--mean", "0,0,0", "--std", "1,1,1", "--device", "cpu"]
    (line,) = darter.lines("run", path, ASTRONAUT, *flags)
    (result,) = api.Model(path, device="cpu", resize="stretch", mean=(0, 0, 0), std=(1, 1, 1))(ASTRONAUT)
    assert result.detections
    for found, expected in zip(result.detections, line["detections"], strict=True):
        assert (found.id, found.box) == (expected["id"], pytest.approx(expected["box"], abs=0.01))


def test_a_mask_becomes_an_array():
    assert api.Mask((2, 3), [1, 2, 3]).to_array().tolist() == [[False, True, False], [True, False, False]]


def test_an_endless_iterable_is_read_lazily(model):
    taken = itertools.count()
    pictures = (RED for _ in taken)
    assert labels(itertools.islice(model(pictures, channels="rgb"), 3)) == ["red"] * 3
    assert next(taken) == 3


def test_a_bad_source_raises_or_is_reported(model, tmp_path):
    (tmp_path / "bad.jpg").write_text("no picture")
    with pytest.raises(api.SourceError, match=r"bad\.jpg"):
        list(model(tmp_path / "bad.jpg"))
    errors = []
    assert labels(model([tmp_path / "bad.jpg", RED], channels="rgb", on_error=errors.append)) == ["red"]
    assert [error.source for error in errors] == [str(tmp_path / "bad.jpg")]


def test_threads_share_a_model(model):
    def work(i):
        return labels(model([np.roll(RED, i, axis=2)] * 3, channels="rgb"))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(30))) == [["red"] * 3, ["green"] * 3, ["blue"] * 3] * 10


def test_ctrl_c_ends_the_wait_for_a_silent_camera(path):
    with socket.create_server(("127.0.0.1", 0)) as camera:
        camera.settimeout(60)
        script = "import sys, darter; list(darter.Model(sys.argv[1])(sys.argv[2]))"
        url = f"tcp://127.0.0.1:{camera.getsockname()[1]}"
        with subprocess.Popen(
            [sys.executable, "-c", script, path, url],
            stderr=subprocess.PIPE,
            # A shell's background jobs ignore the signal, and pass that on.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as child:
            try:
                with camera.accept()[0]:
                    child.send_signal(signal.SIGINT)
                    assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
            finally:
                child.kill()
