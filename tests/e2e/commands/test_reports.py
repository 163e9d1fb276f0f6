"""`darter bench`, `inspect`, `profile` and `devices`. How fast anything is belongs to bench/."""

import json
import re

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image
from small_models import classifier, doubler, gemm, save, weights

BRIEFLY = ("--repeats", 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("reports") / "classifier.onnx")


def test_bench(darter, model, device):
    report = darter.json("bench", model, "--device", device, "--batch", 4, "--repeats", 7, "--json")
    assert (report["batch"], report["runs"]) == (4, 7)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p99_ms"]
    assert report["images_per_second"] == pytest.approx(4000 / report["median_ms"])
    assert report["load_ms"] > 0
    assert (report["upload_ms"] > 0) == (device == "cuda")


def test_bench_scaling(darter, model):
    command = ["bench", model, "--scaling", "--threads", 4, "--pin-threads", *BRIEFLY]
    rows = darter.json(*command, "--json")["scaling"]
    assert [row["threads"] for row in rows] == [1, 2, 3, 4]
    alone = rows[0]["median_ms"]
    for row in rows:
        cost = row["threads"] * row["median_ms"]
        expected = [alone / row["median_ms"], alone / cost, cost - alone, cost]
        assert [row[key] for key in ("speedup", "efficiency", "overhead_ms", "cost_ms")] == pytest.approx(
            expected
        )
    assert re.search("speed-up +efficiency +overhead ms +cost ms", darter(*command).stdout)


def test_open_extents_are_assumed_aloud_or_given(darter, tmp_path):
    model = doubler(tmp_path / "m.onnx", "n, c, h, w")
    assert "[1, 3, 224, 224]" in darter("bench", model, "--seconds", 0.01).stderr
    done = darter("inspect", model, "--shape", "x=2x3x5x7", "--json")
    assert (json.loads(done.stdout)["flops"], done.stderr) == (2 * 3 * 5 * 7, "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--batch", "0"], "--batch"),
        (["--batch", "2"], "fixed at 1"),
        (["--shape", "x=1,3"], "1x3x640x640"),
        (["--shape", "y=1x3"], "'x'"),
        (["--shape", "x=1x4"], "[1, 3]"),
        (["--seconds", "nan"], "--seconds"),
    ],
)
def test_a_wrong_call(darter, tmp_path, flags, cause):
    assert cause in darter("bench", doubler(tmp_path / "m.onnx", "1, 3"), *flags, status=2).stderr


def test_counts_worked_out_on_paper(darter, tmp_path, device):
    graph = """(float[2, 6, 11, 9] x) => (float[2, 4, 4, 4] y) {
        y = Conv<group=2, strides=[2, 3], dilations=[2, 1], pads=[1, 0, 0, 2]>(x, w, b)
    }"""
    model = save(tmp_path / "m.onnx", graph, w=weights(4, 3, 3, 2), b=weights(4))
    report = darter.json("inspect", model, "--device", device, "--precision", "f32", "--json")
    # 128 outputs, each a sum of 18 products and a bias.
    assert (report["macs"], report["flops"], report["parameters"]) == (2304, 2 * 2304 + 128, 76)
    assert (report["multiplications"], report["additions"]) == (2304, 128 * 18)
    (layer,) = [layer for layer in report["layers"] if layer["macs"]]
    # The 32 output pixels each have a patch of 3 x 2 x 6 floats.
    assert (layer["name"], layer["parameters"], layer["im2col_bytes"]) == ("y", 76, 32 * 36 * 4)
    assert layer["intensity"] == pytest.approx(layer["flops"] / layer["bytes"])


def test_inspect_shows_what_was_fused(darter, model):
    report = darter.json("inspect", model, "--device", "cpu", "--json")
    assert report["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 3, 64, 64]}]
    assert any({"stem", "rectified"} <= set(layer["nodes"]) for layer in report["layers"])
    assert report["arena_bytes"] > 0
    assert "stem + rectified" in darter("inspect", model).stdout


def test_inspect_shows_why_a_near_miss_was_not_fused(darter, tmp_path):
    # A HardSigmoid, but for its divisor.
    graph = """(float[4, 8] x) => (float[4, 8] y) {
        shifted = Add(x, three)
        clipped = Clip(shifted, zero, six)
        y = Div(clipped, seven)
    }"""
    numbers = {"zero": 0, "three": 3, "six": 6, "seven": 7}
    model = save(tmp_path / "m.onnx", graph, **{name: np.float32(value) for name, value in numbers.items()})
    (reason,) = darter.json("inspect", model, "--json")["near_misses"]
    assert "HardSigmoid" in reason
    assert reason in darter("inspect", model).stdout


def test_inspect_lists_unsupported_operators(darter, tmp_path):
    graph = "(float[2] x) => (float[2] y) { t = vendor.Twist(x) y = vendor.Shout(t) }"
    report = darter.json("inspect", save(tmp_path / "m.onnx", graph), "--json", status=2)
    assert report["unsupported"] == ["vendor.Shout", "vendor.Twist"]


def test_a_name_cannot_drive_the_terminal(darter, tmp_path):
    printed = darter("inspect", classifier(tmp_path / "m.onnx", {"stem": "a\x1b[2J\nb"})).stdout
    assert r"a\x1b[2J\x0ab" in printed


def test_profile(darter, model, device):
    report = darter.json("profile", model, "--device", device, *BRIEFLY, "--json")
    layers = report["layers"]
    assert "body" in {node for layer in layers for node in layer["nodes"]}
    assert all(layer["ms"] > 0 and layer["kernel"] and layer["name"] for layer in layers)
    assert layers[-1]["bound"] == "latency"
    assert report["steps_ms"] == pytest.approx(sum(layer["ms"] for layer in layers))
    gains = [suggestion["gain_ms"] for suggestion in report["suggestions"]]
    assert gains == sorted(gains, reverse=True)
    assert not any(each["change"].startswith(("Bring", "Fuse")) for each in report["suggestions"])
    text = darter("profile", model, "--device", device, *BRIEFLY, "--kernel-advice").stdout
    assert "The steps sum to" in text


@pytest.mark.usefixtures("cuda_build")
def test_each_step_has_an_nvtx_range(darter, model, device, monkeypatch):
    layers = darter.json("inspect", model, "--device", device, "--json")["layers"]
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(darter.library("mock_nsight")))
    log = darter("bench", model, "--device", device, *BRIEFLY).stderr
    labels = re.findall(r"^push (.+)\npop$", log, re.M)[: len(layers)]
    for label, layer in zip(labels, layers, strict=True):
        assert label in [layer["kernel"], *(f"{node} ({layer['kernel']})" for node in layer["nodes"])]
    assert any("(" in label for label in labels)


def test_profile_covers_the_pipeline_of_a_source(darter, tmp_path, device):
    graph = "(float[n, 3, h, w] x) => (float[n, 3, 1, 1] y) { y = GlobalMaxPool(x) }"
    call = ("profile", save(tmp_path / "m.onnx", graph), tmp_path, "--device", device, "--size", "40x30")
    assert "no frame" in darter(*call, status=2).stderr
    Image.new("RGB", (64, 48)).save(tmp_path / "black.png")
    report = darter.json(*call, *BRIEFLY, "--json")
    stages = {stage["name"]: stage["ms_per_frame"] for stage in report["pipeline"]["stages"]}
    assert list(stages) == ["decode", "upload", "preprocess", "infer", "download", "postprocess"]
    assert min(stages["decode"], stages["preprocess"], stages["infer"]) > 0
    assert (report["pipeline"]["frames"], report["flops"]) == (1, 3 * 40 * 30)


def test_what_binds_a_step(darter, tmp_path, device):
    def bound(model):
        layers = darter.json("profile", model, "--device", device, "--repeats", 1, "--json")["layers"]
        return max(layers, key=lambda layer: layer["flops"])["bound"]

    assert bound(doubler(tmp_path / "scale.onnx", 10_000_000)) == "memory"
    assert bound(gemm(tmp_path / "gemm.onnx", 2048, 2048 if device == "cuda" else 512)) == "compute"


def test_bounds_on_a_target(darter, tmp_path):
    model = gemm(tmp_path / "m.onnx", 10, 1000)
    common = {"precision": "f16", "peak_tops": 0.002, "memory_gb_per_second": 100, "watts": 5, "price": 250}
    changes = {"compute": {}, "memory": {"memory_gb_per_second": 0.1}, "link": {"link_gb_per_second": 1e-4}}
    for name, change in changes.items():
        (tmp_path / name).write_text(json.dumps({"name": name, **common, **change}))
    targets = darter.json("inspect", model, "--json", "--target", *(tmp_path / name for name in changes))[
        "targets"
    ]

    # 2e7 operations, 2e6 bytes of weights and 1e4 of input.
    assert [target["bound"] for target in targets] == list(changes)
    assert [target["min_latency_ms"] for target in targets] == pytest.approx([10, 20.1, 100])
    streams = 10 * 100 / 30
    found = [targets[0][key] for key in ("max_streams", "max_streams_per_watt", "max_streams_per_1000")]
    assert found == pytest.approx([streams, streams / 5, streams * 4])


def test_the_shipped_targets_stand_side_by_side(darter, model):
    files = sorted((ROOT / "targets").glob("*.json"))
    descriptions = [json.loads(file.read_text()) for file in files]
    assert all("https://" in description["source"] for description in descriptions)
    lines = darter("profile", model, *BRIEFLY, "--target", *files).stdout.splitlines()
    heading = next(index for index, line in enumerate(lines) if line.startswith("Bounds"))
    assert all(description["name"] in lines[heading + 1] for description in descriptions)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "parse error"),
        ("[" * 100_000 + "]" * 100_000, "object"),
        ('{"peak_tops": 1}', "memory_gb_per_second"),
        ('{"peak_tops": "1"}', "peak_tops"),
        ('{"peak_tops": 1, "memory_gb_per_second": 0}', "above zero"),
        ('{"peak_tops": 1, "memory_gb_per_second": 1, "wats": 2}', "wats"),
    ],
    ids=range(6),
)
def test_a_bad_target(darter, model, tmp_path, content, cause):
    (tmp_path / "chip.json").write_text(content)
    message = darter("inspect", model, "--target", tmp_path / "chip.json", status=2).stderr
    assert "chip.json" in message
    assert cause in message


def test_devices(darter, device):
    (found,) = darter.json("devices", "--device", device, "--measure", "--json")["devices"]
    assert found["name"] in darter("devices").stdout
    assert found["memory_bytes"] > 0
    peaks = found["peaks"]
    assert peaks["flops_per_second"]["f32"] > 0
    assert peaks["bytes_per_second"] > 0
    if device == "cpu":
        assert 1 <= found["usable_cores"] <= found["cores"]
    else:
        assert found["warp_size"] == 32
        assert set(peaks["flops_per_second"]) == {"f32", "tf32", "f16", "bf16"}
        assert min(peaks["transfer_bytes_per_second"].values()) > 0
