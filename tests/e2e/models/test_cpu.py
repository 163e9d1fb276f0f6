"""The CPU back end's settings, on a model with a layer for each of its convolution kernels."""

import os
import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from onnx_support import infer, make_model, oracle, try_infer

INPUTS = {"x": np.random.default_rng(0).standard_normal((2, 3, 70, 58), dtype=np.float32)}
# Filters, size, stride and groups.
LAYERS = [(32, 3, 2, 1), (32, 3, 1, 1), (96, 1, 1, 1), (96, 3, 2, 96), (24, 1, 1, 1), (24, 3, 1, 12)]
BRIEFLY = ["--device", "cpu", "--repeats", 1, "--json"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    random = np.random.default_rng(1)
    nodes, constants, value, channels = [], {}, "x", 3
    for index, (filters, size, stride, groups) in enumerate(LAYERS):
        weights = random.standard_normal((filters, channels // groups, size, size), dtype=np.float32)
        constants[f"w{index}"] = weights * (2 / weights[0].size) ** 0.5
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4, "group": groups}
        nodes.append(make_node("Conv", [value, f"w{index}"], [f"sum{index}"], **window))
        value, channels = f"out{index}", filters
        nodes.append(make_node("Relu", [f"sum{index}"], [value]))
    path = tmp_path_factory.mktemp("cpu") / "layers.onnx"
    onnx.save(make_model(nodes, INPUTS, [value], constants), path)
    return path


def error(darter, model, *flags):
    (found,) = infer(darter, model, INPUTS, "--device", "cpu", *flags)
    (expected,) = oracle(model, INPUTS)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def processor_has(flag):
    return flag in Path("/proc/cpuinfo").read_text().split()


@pytest.mark.parametrize(
    ("isa", "flag"), [("amx", "amx_int8"), ("avx512", "avx512vl"), ("avx2", "avx2"), ("baseline", "sse2")]
)
def test_each_instruction_set(darter, model, monkeypatch, isa, flag):
    if not processor_has(flag):
        pytest.skip(f"this {platform.machine()} processor has no {flag}")
    monkeypatch.setenv("DARTER_CPU_ISA", isa)
    assert f"({isa}, " in darter("bench", model, *BRIEFLY).stdout
    assert error(darter, model) < 1e-5


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
def test_sigmoid_over_all_floats(darter, monkeypatch, isa):
    monkeypatch.setenv("DARTER_CPU_ISA", isa)
    sizes = np.concatenate([np.linspace(0, 100, 20001), np.geomspace(1e-38, 3e38, 500), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    (found,) = infer(
        darter, make_model([make_node("Sigmoid", ["x"], ["y"])], {"x": x}), {"x": x}, "--device", "cpu"
    )
    with np.errstate(all="ignore"):
        expected = 1 / (1 + np.exp(-x.astype(np.float64)))
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-7)
    # Far below zero the results are small, and rounding the exponent costs them digits.
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-36)
    assert set(found[x > 20]) == {1} and set(found[x < -90]) == {0}


def test_unknown_instruction_set(darter, model, monkeypatch):
    monkeypatch.setenv("DARTER_CPU_ISA", "mmx")
    assert 'DARTER_CPU_ISA is "mmx"' in darter("bench", model, *BRIEFLY, status=2).stderr


def test_winograd_and_fusion_are_chosen(darter, model):
    report = darter("profile", model, "--device", "cpu", "--threads", 1, "--json").stdout
    for kernel in ("direct", "winograd_4x4", "expand_depthwise_project", "grouped"):
        assert f'"{kernel}"' in report


def test_threads_do_not_change_the_result(darter, model):
    settings = [["--threads", 1], ["--threads", 2, "--pin-threads"], ["--threads", 13]]
    first, *others = (infer(darter, model, INPUTS, "--device", "cpu", *flags)[0] for flags in settings)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_default_threads_follow_the_affinity(darter, model):
    core = min(os.sched_getaffinity(0))
    report = darter("bench", model, *BRIEFLY, preexec_fn=lambda: os.sched_setaffinity(0, {core})).stdout
    assert ", 1 thread)" in report


@pytest.mark.parametrize(("quota", "threads"), [(100000, 1), (150000, 2)])
def test_default_threads_follow_a_cgroups_quota(darter, model, quota, threads):
    def with_quota(*command):
        # The mount is private to this process, so the machine's own groups stay as they are.
        script = f'mount -t tmpfs none /sys/fs/cgroup && echo {quota} 100000 >/sys/fs/cgroup/cpu.max && "$@"'
        private = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        return subprocess.run([*private, *command], capture_output=True, text=True)

    if with_quota("true").returncode:
        pytest.skip("this machine allows no private mounts")
    expected = min(threads, len(os.sched_getaffinity(0)))
    assert f", {expected} thread" in with_quota(*darter.command("bench", model, *BRIEFLY)).stdout


def test_bf16(darter, model):
    if not processor_has("avx512_bf16"):
        pytest.skip("this processor has no AVX-512 BF16")
    assert 1e-4 < error(darter, model, "--precision", "bf16") < 2e-2


@pytest.mark.parametrize(("precision", "need"), [("f16", "GPU"), ("tf32", "GPU"), ("bf16", "AVX-512 BF16")])
def test_precisions_that_the_processor_lacks(darter, model, monkeypatch, precision, need):
    monkeypatch.setenv("DARTER_CPU_ISA", "baseline")
    done, _ = try_infer(darter, model, INPUTS, "--device", "cpu", "--precision", precision, status=2)
    assert precision in done.stderr
    assert need in done.stderr
