"""darter.InferenceSession, held to ONNX Runtime's behaviour."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont

api = pytest.importorskip("darter", reason="the Python package is not built")


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')


@pytest.fixture(scope="module")
def model():
    model = parse("""pair (float[n, 3, ?] x, int64[2] k)
            => (float[n, 3, ?] y, int64[2] twice, bool[n, 3, ?] big) {
        y = Relu(x)
        twice = Add(k, k)
        big = Greater(x, y)
    }""")
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.test", "Naïve", 7
    model.graph.doc_string = "Two inputs"
    onnx.helper.set_model_props(model, {"character": "a\n字"})
    return model.SerializeToString()


@pytest.fixture(scope="module")
def session(model, device):
    return api.InferenceSession(model, device=device, precision="f32")


@pytest.fixture
def feed():
    return {"x": np.random.default_rng(0).standard_normal((2, 3, 5), np.float32), "k": np.array([3, 2**40])}


def test_describes_the_model_as_onnx_runtime_does(session, model):
    peer = onnxruntime.InferenceSession(model)
    for getter in ("get_inputs", "get_outputs"):
        ours, theirs = ([(a.name, a.type, a.shape) for a in getattr(s, getter)()] for s in (session, peer))
        assert ours == theirs
    for field, value in vars(session.get_modelmeta()).items():
        assert value == getattr(peer.get_modelmeta(), field), field


@pytest.mark.parametrize("names", [None, [], ["twice"], ["big", "y"]])
def test_gives_the_outputs_asked_for(session, model, feed, names):
    expected = onnxruntime.InferenceSession(model).run(names, feed)
    for ours, theirs in zip(session.run(names, feed), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert ours.flags.writeable


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        lambda x: x[::-1, :, ::2],
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x[:0],
        np.ndarray.tolist,
    ],
    ids=["fortran", "strided", "broadcast", "unaligned", "empty", "list"],
)
def test_takes_any_layout(session, feed, change):
    feed["x"] = change(feed["x"])
    np.testing.assert_array_equal(session.run(["y"], feed)[0], np.maximum(feed["x"], 0))


def test_scalars_keep_their_rank():
    session = api.InferenceSession(parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString())
    (y,) = session.run(None, {"x": np.array(2, np.float32)})
    assert (y.shape, y) == ((), -2)


def test_outputs_outlive_later_runs_and_the_session(model, feed, device):
    session = api.InferenceSession(model, device=device, precision="f32")
    (first,) = session.run(["y"], feed)
    session.run(["y"], feed | {"x": -feed["x"]})
    del session
    gc.collect()
    np.testing.assert_array_equal(first, np.maximum(feed["x"], 0))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 3, 5)), r"'x'.*float64.*float32"),
        (np.zeros((2, 3, 5), ">f4"), r"'x'.*>f4.*float32"),
        (np.zeros((2, 4, 5), np.float32), r"'x'.*2.+4.+5.*3"),
        (None, r"'x'.*object.*float32"),
    ],
)
def test_a_wrong_input_names_both_sides(session, feed, x, message):
    with pytest.raises(api.Error, match=message):
        session.run(None, feed | {"x": x})


def test_wrong_names_are_listed(session, feed):
    with pytest.raises(ValueError, match=r"\['x'\].*\['x', 'k'\]"):
        session.run(None, {"x": feed["x"]})
    with pytest.raises(ValueError, match=r"nope.*twice"):
        session.run(["nope"], feed)


def test_a_bad_model_is_an_exception(tmp_path, model):
    with pytest.raises(api.Error, match=r"absent\udcff\.onnx"):
        api.InferenceSession(tmp_path / "absent\udcff.onnx")
    with pytest.raises(api.Error):
        api.InferenceSession(model[:40])
    with pytest.raises(ValueError, match=r"f8.*f32, tf32"):
        api.InferenceSession(model, precision="f8")


def test_providers_choose_the_device(model, has_gpu):
    both = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    options = api.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = api.GraphOptimizationLevel.ORT_ENABLE_ALL
    best = "CUDAExecutionProvider" if has_gpu else "CPUExecutionProvider"
    assert api.InferenceSession(model, options, both).get_providers() == [best]
    assert api.InferenceSession(model, providers=both[::-1]).get_providers() == ["CPUExecutionProvider"]
    assert api.get_available_providers()[0] == best
    if not has_gpu:
        with pytest.raises(api.Error, match=r"GPU|CUDA"):
            api.InferenceSession(model, providers=both[:1])


def test_threads_share_a_session(session, feed):
    def work(i):
        x = np.full((1 + i % 3, 3, 5), i, np.float32)
        return np.array_equal(session.run(["y"], feed | {"x": x})[0], x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(200)))


def test_other_threads_run_meanwhile():
    model = parse("g (float[512, 512] x) => (float[512, 512] y) { y = MatMul(x, x) }")
    session = api.InferenceSession(model.SerializeToString(), device="cpu")
    feed = {"x": np.ones((512, 512), np.float32)}
    session.run(None, feed)
    go, ran = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and ran.set())
    thread.start()
    # With so long an interval, the other thread runs only if the call lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        go.set()
        assert any(session.run(None, feed) and ran.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_rapidocr_reads_the_same_text(monkeypatch):
    rapidocr = pytest.importorskip("rapidocr")
    lines = ["Invoice number 20417", "The quick brown fox jumps over the lazy dog", "Total due: 318.50 EUR"]
    page = Image.new("RGB", (736, 736), "white")
    for i, line in enumerate(lines):
        ImageDraw.Draw(page).text((30, 40 + 90 * i), line, "black", ImageFont.load_default(30))

    expected = rapidocr.RapidOCR()(page)
    monkeypatch.setattr("rapidocr.inference_engine.onnxruntime.main.InferenceSession", api.InferenceSession)
    reader = rapidocr.RapidOCR()
    found = reader(page)
    assert isinstance(reader.text_rec.session.session, api.InferenceSession)
    assert list(found.txts) == list(expected.txts) == lines
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=1)


def test_lines_of_many_widths_in_turn(models, device):
    path = models / "ppocr_rec_en_v2.onnx"
    ours, theirs = (
        api.InferenceSession(path, device=device, precision="f32"),
        onnxruntime.InferenceSession(path),
    )
    for width in [*range(32, 232, 4)] * 2:
        line = {"x": np.random.default_rng(width).normal(size=(1, 3, 32, width)).astype(np.float32)}
        np.testing.assert_allclose(ours.run(None, line)[0], theirs.run(None, line)[0], atol=1e-3)
