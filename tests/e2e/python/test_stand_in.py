"""darter.replace_onnxruntime(). Each client runs in a process of its own, with and without that call."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_support import make_model
from vision_support import PHOTOS, installed

api = pytest.importorskip("darter", reason="the Python package is not built")

PHOTO = PHOTOS / "chelsea.png"
OPTIMUM = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "darter/optimum")
REPLACE = "import darter; darter.replace_onnxruntime(precision='f32')\n"
# ONNX Runtime's own library must not even be loaded.
UNUSED = "\nassert 'onnxruntime_pybind11_state' not in open('/proc/self/maps').read()\n"
HIDE = """
import importlib.util
find = importlib.util.find_spec
importlib.util.find_spec = lambda name, *rest: None if name == "onnxruntime" else find(name, *rest)
import darter; darter.replace_onnxruntime(precision="f32")
importlib.util.find_spec = find
"""


def needs(*packages):
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} is not installed")


def run(code, folder):
    """Gives what the code leaves in `result`."""
    offline = {
        "YOLO_OFFLINE": "1",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_CONFIG_DIR": str(folder),
        "HF_HUB_OFFLINE": "1",
    }
    code = f"PHOTO = {str(installed(PHOTO))!r}\n{code}\nimport json; print('\\n' + json.dumps(result))"
    environment = os.environ | offline | {"U2NET_HOME": str(folder), "NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def both(code, folder, start=REPLACE):
    code = textwrap.dedent(code)
    return run(start + code + UNUSED, folder), run(code, folder)


def save_network(path, side, heads, name="input", batch=1, **metadata):
    """Each head is a convolution over patches, with (stride, channels, what is done with the result)."""
    nodes, constants, shapes = [], {}, {}
    rng = np.random.default_rng(0)
    for output, (stride, channels, function, shape) in heads.items():
        weights = rng.standard_normal((channels, 3, stride, stride)) / stride
        constants |= {f"{output} w": np.float32(weights), f"{output} shape": shape}
        nodes += [
            helper.make_node("Conv", [name, f"{output} w"], [f"{output} map"], strides=[stride] * 2),
            helper.make_node(function, [f"{output} map"], [f"{output} values"]),
            helper.make_node("Reshape", [f"{output} values", f"{output} shape"], [output]),
        ]
        shapes[output] = [size if size > 0 else "n" for size in shape]
    model = make_model(nodes, {}, [], constants)
    model.graph.input.append(helper.make_tensor_value_info(name, 1, [batch, 3, side, side]))
    model.graph.output.extend(helper.make_tensor_value_info(key, 1, shape) for key, shape in shapes.items())
    helper.set_model_props(model, metadata)
    onnx.save(model, path)


@needs("ultralytics")
def test_ultralytics(tmp_path, device):
    """On a GPU it binds PyTorch's tensors by their addresses."""
    metadata = {
        "task": "detect",
        "names": "{0: 'cat', 1: 'dog'}",
        "imgsz": "[64, 64]",
        "stride": "32",
        "batch": "1",
    }
    save_network(tmp_path / "yolo.onnx", 64, {"output0": (8, 6, "Softplus", [1, 6, 64])})
    model = onnx.load(tmp_path / "yolo.onnx")
    model.graph.node[-1].output[0] = "rows"
    model.graph.node.append(helper.make_node("Mul", ["rows", "scales"], ["output0"]))
    model.graph.initializer.append(helper.make_tensor("scales", 1, [6, 1], [30, 30, 12, 12, 0.4, 0.4]))
    helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "yolo.onnx")
    code = """
from ultralytics import YOLO
model = YOLO("yolo.onnx")
result = [model(PHOTO, conf=0.1, device={!r})[0].boxes.data.tolist() for _ in range(2)][-1]
"""
    found = run(REPLACE + code.format(0 if device == "cuda" else "cpu") + UNUSED, tmp_path)
    expected = run(code.format("cpu"), tmp_path)
    assert len(expected) >= 3
    np.testing.assert_allclose(found, expected, atol=1e-2)


@needs("rapidocr")
def test_rapidocr(tmp_path):
    found, expected = both(
        """
        from PIL import Image, ImageDraw, ImageFont
        from rapidocr import RapidOCR
        page = Image.new("RGB", (736, 736), "white")
        ImageDraw.Draw(page).text((30, 40), "Total due: 318.50 EUR", "black", ImageFont.load_default(30))
        result = RapidOCR()(page).txts
        """,
        tmp_path,
    )
    assert found == expected == ["Total due: 318.50 EUR"]


@needs("rembg")
def test_rembg(tmp_path):
    save_network(tmp_path / "matte.onnx", 320, {"matte": (4, 1, "Sigmoid", [1, 1, 80, 80])})
    found, expected = both(
        """
        import numpy, rembg
        from PIL import Image
        session = rembg.new_session("u2net_custom", model_path="matte.onnx")
        result = numpy.asarray(rembg.remove(Image.open(PHOTO), session=session))[..., 3].tolist()
        """,
        tmp_path,
    )
    assert np.std(expected) > 10
    assert np.abs(np.subtract(found, expected)).max() <= 2


@needs("insightface")
def test_insightface(tmp_path):
    folder = tmp_path / "models/own"
    folder.mkdir(parents=True)
    parts = {"score": (1, "Sigmoid"), "box": (4, "Softplus"), "points": (10, "Identity")}
    heads = {
        f"{part}{stride}": (stride, 2 * width, function, [2 * (128 // stride) ** 2, width])
        for part, (width, function) in parts.items()
        for stride in (8, 16, 32)
    }
    save_network(folder / "detector.onnx", 128, heads)
    save_network(folder / "embedder.onnx", 112, {"embedding": (28, 32, "Identity", [-1, 512])}, batch="n")
    found, expected = both(
        """
        import cv2
        from insightface.app import FaceAnalysis
        app = FaceAnalysis("own", root=".")
        app.prepare(ctx_id=-1, det_thresh=0.7, det_size=(128, 128))
        faces = app.get(cv2.imread(PHOTO))
        result = [face.bbox.tolist() + face.normed_embedding.tolist() for face in faces]
        """,
        tmp_path,
    )
    assert len(expected) >= 2
    np.testing.assert_allclose(found, expected, atol=1e-2)


@needs("torch")
@pytest.mark.skipif(not OPTIMUM.exists(), reason="`scripts/setup export` installs optimum")
@pytest.mark.parametrize("start", [REPLACE, HIDE], ids=["beside ONNX Runtime", "without it"])
def test_optimum(tmp_path, start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(OPTIMUM), prepend=os.pathsep)
    save_network(tmp_path / "model.onnx", 32, {"logits": (32, 5, "Identity", [-1, 5])}, "pixel_values", "n")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit", "num_labels": 5}))
    found, expected = both(
        """
        import torch
        from optimum.onnxruntime import ORTModelForImageClassification
        pixels = torch.linspace(-1, 1, 2 * 3 * 32 * 32).view(2, 3, 32, 32)
        load = ORTModelForImageClassification.from_pretrained
        models = [load(".", use_io_binding=way) for way in (False, True)]
        result = [model(pixel_values=pixels).logits.tolist() for model in models]
        """,
        tmp_path,
        start,
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_every_setting_and_method_is_there_with_its_default(tmp_path):
    found, expected = both(
        """
        import onnxruntime as ort
        from onnxruntime.capi import onnxruntime_pybind11_state as state

        def members(thing):
            values = {name: getattr(thing, name) for name in dir(thing) if name[0] != "_"}
            return {name: "method" if callable(v) else getattr(v, "name", v) for name, v in values.items()}

        errors = [name for name, v in vars(state).items() if isinstance(v, type) and issubclass(v, Exception)]
        result = members(ort.SessionOptions()) | {"run " + k: v for k, v in members(ort.RunOptions()).items()}
        result |= dict.fromkeys(errors) | members(ort.IOBinding)
        """,
        tmp_path,
    )
    # Adapters are for language models, and the other gives a C++ container.
    assert set(expected) - set(found) <= {"run add_active_adapter", "get_outputs_as_ortvaluevector"}
    assert {name: expected[name] for name in found} == found


def test_errors_have_onnx_runtimes_classes(tmp_path):
    save_network(tmp_path / "good.onnx", 4, {"y": (4, 2, "Relu", [1, 2])})
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "good.onnx").read_bytes()[:100])
    (tmp_path / "text.onnx").write_text("not a model at all")
    found, expected = both(
        """
        import numpy as np, onnxruntime as ort
        from onnxruntime.capi import onnxruntime_pybind11_state as state

        def kind(call, *arguments):
            try:
                call(*arguments)
            except Exception as error:
                names = ["Fail", "InvalidArgument", "InvalidProtobuf", "NoSuchFile"]
                return [name for name in names if isinstance(error, getattr(state, name))]

        session = ort.InferenceSession("good.onnx", providers=["CoreMLExecutionProvider"])
        x, stop = np.zeros((1, 3, 4, 4), np.float32), ort.RunOptions()
        stop.terminate = True
        result = [kind(ort.InferenceSession, name) for name in ("absent.onnx", "cut.onnx", "text.onnx")]
        result += [kind(session.run, None, {"input": wrong}) for wrong in (x[0], x.astype(float))]
        result += [kind(session.run, ["z"], {"input": x}), kind(session.run, None, {"input": x}, stop)]
        """,
        tmp_path,
    )
    assert found == expected
    assert all(expected)


def test_it_seems_installed_when_it_is_not(tmp_path):
    code = """
import importlib.metadata, importlib.util, onnxruntime
from onnxruntime.transformers.io_binding_helper import TypeHelper
result = [importlib.util.find_spec("onnxruntime").name, importlib.metadata.version("onnxruntime") > "1.1"]
"""
    assert run(HIDE + code + UNUSED, tmp_path) == ["onnxruntime", True]


def test_a_module_that_imported_it_earlier_changes_over(tmp_path):
    code = (
        "import onnxruntime as ort\n"
        + REPLACE
        + "result = issubclass(ort.InferenceSession, darter.InferenceSession)"
    )
    assert run(code, tmp_path)


class TestBindings:
    @pytest.fixture
    def session(self, device):
        nodes = [helper.make_node("Add", ["x", "x"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
        model = make_model(nodes, {"x": np.zeros((2, 3), np.float32)}, ["y", "z"])
        return api.InferenceSession(model.SerializeToString(), device=device, precision="f32")

    def test_values_stay_on_their_device_and_are_read_at_each_run(self, session, device):
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        value = api.OrtValue.ortvalue_from_numpy(x.copy(), device, 0)
        target = api.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, device, 0)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("z", device)
        binding.bind_ortvalue_output("y", target)
        for shift in (0, 1):
            value.update_inplace(x + shift)
            session.run_with_iobinding(binding)
            assert [output.device_name() for output in binding.get_outputs()] == [device] * 2
            np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-(x + shift), 2 * (x + shift)])
            np.testing.assert_array_equal(target.numpy(), 2 * (x + shift))
        np.testing.assert_array_equal(session.run(["z"], {"x": value})[0], -(x + 1))

    def test_pytorchs_tensors_by_address(self, session, device):
        torch = pytest.importorskip("torch")
        x, y = torch.randn(2, 3, device=device), torch.zeros(2, 3, device=device)
        binding = session.io_binding()
        binding.bind_input("x", device, 0, np.float32, x.shape, x.data_ptr())
        binding.bind_output("y", device, 0, np.float32, y.shape, y.data_ptr())
        x += 1
        session.run_with_iobinding(binding)
        assert torch.equal(y, 2 * x)
        assert torch.equal(torch.from_dlpack(api.OrtValue.from_dlpack(y)), y)

    def test_a_buffer_of_the_wrong_size_or_type_is_left_alone(self, session):
        binding = session.io_binding()
        binding.bind_cpu_input("x", np.ones((2, 3), np.float32))
        for small in (np.zeros((1, 3), np.float32), np.zeros((2, 3), np.float16)):
            binding.bind_output("y", "cpu", 0, small.dtype, small.shape, small.ctypes.data)
            with pytest.raises(api.Error, match=r"\[2, 3\]"):
                session.run_with_iobinding(binding)
            assert not small.any()
