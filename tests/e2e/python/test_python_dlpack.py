"""PyTorch and CuPy tensors in and out of darter.InferenceSession."""

import gc

import numpy as np
import onnx.parser
import pytest

api = pytest.importorskip("darter", reason="the Python package is not built")

GRAPH = '<ir_version: 8, opset_import: ["" : 17]> g (float[n, m] x) => (float[n, m] y) { y = Add(x, x) }'


def doubler(device):
    return api.InferenceSession(
        onnx.parser.parse_model(GRAPH).SerializeToString(), device=device, precision="f32"
    )


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_torch_tensors_stay_on_their_device(torch, device):
    session = doubler(device)
    x = torch.randn(6, 8, device=device)
    for tensor in (x, x.T, x[1:, 1::2], x.flatten()[1:7].view(2, 3), torch.nn.Parameter(x), x.cpu()):
        (y,) = session.run(None, {"x": tensor})
        assert y.device == tensor.device
        assert torch.equal(y, 2 * tensor)


def test_a_wrong_torch_type_names_both(torch, device):
    with pytest.raises(api.Error, match=r"'x'.*int16.*float32"):
        doubler(device).run(None, {"x": torch.zeros(2, 2, dtype=torch.int16, device=device)})


def test_a_cpu_session_refuses_gpu_tensors(torch, gpu):
    with pytest.raises(api.Error, match="on a GPU"):
        doubler("cpu").run(None, {"x": torch.zeros(2, 2, device=gpu)})


@pytest.mark.parametrize("default_stream", [True, False])
def test_waits_for_torch_to_write_the_input(torch, gpu, default_stream):
    session = doubler(gpu)
    x = torch.zeros(1024, 1024, device=gpu)
    (held,) = session.run(None, {"x": x})  # Freeing it would wait for the device, and hide a race.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if default_stream else torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        x.fill_(3)
        (y,) = session.run(None, {"x": x})
        assert (y == 6).all() and (held == 0).all()


def test_an_output_is_not_reused_while_torch_reads_it(torch, gpu):
    session = doubler(gpu)
    ones, zeros = torch.ones(1024, 1024, device=gpu), torch.zeros(1024, 1024, device=gpu)
    (y,) = session.run(None, {"x": ones})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        copy = y.clone()
    del y
    session.run(None, {"x": zeros})
    torch.cuda.synchronize()
    assert (copy == 2).all()


def test_nothing_is_copied(torch, gpu):
    session = doubler(gpu)
    x = torch.ones(1024, 1024, device=gpu)
    session.run(None, {"x": x})
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        (y,) = session.run(None, {"x": x})
    work = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert work and not any("memcpy" in name.lower() for name in work), work
    del session
    gc.collect()
    assert (y == 2).all()


def test_cupy_arrays_in_stream_order(gpu):
    cupy = pytest.importorskip("cupy")
    late_fill = cupy.ElementwiseKernel(
        "", "float32 x", "for (long long t = clock64(); clock64() - t < 400000000;) {} x = i"
    )
    session = doubler(gpu)
    x = cupy.zeros((4, 8), np.float32)
    (held,) = session.run(None, {"x": x})
    expected = 2 * np.arange(32).reshape(4, 8)
    with cupy.cuda.Stream(non_blocking=True):
        late_fill(x)
        (y,) = session.run(None, {"x": x})
        assert isinstance(y, cupy.ndarray)
        np.testing.assert_array_equal(y.get(), expected)
        np.testing.assert_array_equal(session.run(None, {"x": x.T})[0].get(), expected.T)
    assert not held.any()
