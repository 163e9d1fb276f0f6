"""Models in a process that has several of them, forks, runs threads or has its files replaced."""

import inspect
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
from camera_kit import free_port, wait_for
from colour_model import save_colour_model
from media_kit import mirror_model, scene
from onnx import helper
from PIL import Image
from small_models import classifier
from vision_support import save, tensor

api = pytest.importorskip("darter", reason="the Python package is not built")

RED = np.full((20, 30, 3), (250, 20, 10), np.uint8)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


def python(program, *arguments, **options):
    command = [sys.executable, "-c", inspect.cleandoc(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_eight_models_use_the_threads_of_one(path):
    program = """
        import os, sys, numpy, darter
        sessions, options = [], darter.SessionOptions()
        options.intra_op_num_threads = 4
        for _ in range(8):
            sessions.append(darter.InferenceSession(sys.argv[1], options, device="cpu"))
            sessions[-1].run(None, {"x": numpy.zeros((1, 3, 32, 32), numpy.float32)})
            print(len(os.listdir("/proc/self/task")))
    """
    counts = python(program, path).stdout.split()
    assert counts == counts[:1] * 8


@pytest.mark.parametrize("use", ["pass", "list(model(picture))", "session.run(None, feed)", "next(results)"])
def test_a_forked_child_works_or_raises(path, use):
    program = f"""
        import os, sys, numpy, darter, PIL.Image
        model = darter.Model(sys.argv[1], device="cpu", threads=2)
        session = darter.InferenceSession(sys.argv[1], device="cpu")
        picture, feed = PIL.Image.new("RGB", (8, 8)), dict(x=numpy.zeros((1, 3, 32, 32), numpy.float32))
        results = model([picture] * 100)
        next(results)
        if os.fork() == 0:
            try:
                {use}
            except darter.Error as error:
                assert "fork" in str(error)
            assert len(list(darter.Model(sys.argv[1], device="cpu", threads=2)(picture))) == 1
        else:
            assert os.wait()[1] == 0 and len(list(results)) == 99
    """
    python(program, path)


def test_another_thread_stops_an_iterator_whose_camera_is_down(path):
    results = api.Model(path, device="cpu")(f"tcp://127.0.0.1:{free_port()}")
    with pytest.warns(UserWarning, match="is down") as caught:
        reader = threading.Thread(target=list, args=(results,), daemon=True)
        reader.start()
        wait_for(lambda: len(caught), "the warning")
        results.close()
        reader.join(30)
    assert not reader.is_alive()


def test_one_bad_array_does_not_end_the_list(path):
    errors = []
    arrays = [RED, np.zeros((4, 4, 7), np.uint8), RED]
    assert len(list(api.Model(path, device="cpu")(arrays, channels="rgb", on_error=errors.append))) == 2
    assert len(errors) == 1


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 257), (np.int32, 257), (np.float32, 1 / 255)])
def test_pillows_deep_modes_keep_their_values(tmp_path, dtype, scale):
    grey = np.asarray(scene(8, 8).convert("L"), np.float64)
    model = api.Model(mirror_model(tmp_path), task="raw", resize="stretch", mean=(0, 0, 0), std=(1, 1, 1))
    (result,) = model(Image.fromarray((grey * scale).astype(dtype)))
    np.testing.assert_allclose(result.outputs["y"][0, 0], grey, atol=0.3)


def test_integer_outputs_keep_their_values(darter, tmp_path):
    nodes = [
        helper.make_node("ArgMax", ["x"], ["channel"], axis=1),
        helper.make_node("Add", ["channel", "large"], ["y"]),
    ]
    ports = [tensor("x", np.float32, [1, 3, 1, 1])], [tensor("y", np.int64, [1, 1, 1, 1])]
    model = save(tmp_path / "m.onnx", nodes, *ports, {"large": np.int64(2**53 + 1)})
    Image.fromarray(RED).save(tmp_path / "red.png")
    (result,) = api.Model(model, device="cpu", task="raw", mean=(0, 0, 0), std=(1, 1, 1))(
        tmp_path / "red.png"
    )
    assert result.outputs["y"].item() == 2**53 + 1
    (line,) = darter.lines("run", model, tmp_path / "red.png", "--task", "raw", "--device", "cpu")
    assert line["outputs"]["y"]["data"] == [2**53 + 1]


@pytest.mark.parametrize("content", [b"", b"\xff" * 2_000_000], ids=["empty", "noise"])
def test_results_never_depend_on_the_file_after_loading(device, tmp_path, content):
    program = """
        import shutil, sys, numpy, darter
        model, device = sys.argv[1:]
        feed = dict(x=numpy.random.default_rng(0).random((3, 3, 64, 64), numpy.float32))
        expected = darter.InferenceSession(model, device=device).run(None, feed)[0]
        session = darter.InferenceSession(model, device=device)
        shutil.copyfile(model + ".other", model)
        assert numpy.array_equal(session.run(None, feed)[0], expected)
    """
    (tmp_path / "m.onnx.other").write_bytes(content)
    python(program, classifier(tmp_path / "m.onnx"), device)


def test_a_provider_list_that_ends_on_the_cpu_warns(darter, path, tmp_path, cuda_build):
    (tmp_path / "libcuda.so.1").symlink_to(darter.library("mock_old_driver"))
    program = """
        import sys, darter
        darter.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    """
    said = python(program, path, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}).stderr
    assert "runs on the CPU" in said and "CUDA 11.4" in said


def test_every_option_of_the_command_is_a_keyword(darter, path, tmp_path):
    flags = {
        flag.replace("-", "_") for flag in re.findall(r"^ +--([\w-]+)", darter("run", "--help").stdout, re.M)
    }
    keywords = {*inspect.signature(api.Model).parameters, *inspect.signature(api.Model.__call__).parameters}
    assert flags - keywords == {"config", "metrics", "plugin", "source_list", "line", "zone", "resume"}
    assert {"lines", "zones"} <= keywords
    with pytest.raises(api.Error, match="cannot keep 'absent' in f32"):
        api.Model(path, keep_f32=["absent"])
    model = api.Model(path, device="cpu", max_latency=50, timeout=2)
    assert len(list(model(Image.fromarray(RED), annotate=tmp_path / "drawn.png"))) == 1
    assert Image.open(tmp_path / "drawn.png").size == (30, 20)
