"""The portable tensor-core path, and what a user sees when a plan does not fit on the GPU."""

import os
import re

import numpy as np
import pytest
from small_models import classifier

pytestmark = pytest.mark.usefixtures("gpu")


def test_portable_path_gives_the_same_answers_on_other_kernels(darter, tmp_path):
    model = classifier(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((3, 3, 64, 64), dtype=np.float32))
    portable = os.environ | {"DARTER_CUDA_PATH": "portable"}
    for device in ("cpu", "cuda"):
        arguments = ["--input", f"x={tmp_path / 'x.npy'}", "--output-dir", tmp_path / device]
        darter("infer", model, *arguments, "--device", device, env=portable)
    np.testing.assert_allclose(np.load(tmp_path / "cuda/0.npy"), np.load(tmp_path / "cpu/0.npy"), atol=1e-3)

    table = darter("profile", model, "--device", "cuda", env=portable).stdout
    assert " mma_" in table
    assert " hopper_" not in table


def test_unknown_path_is_refused(darter, tmp_path):
    model = classifier(tmp_path / "model.onnx")
    done = darter("bench", model, "--device", "cuda", env=os.environ | {"DARTER_CUDA_PATH": "fast"}, status=2)
    assert 'DARTER_CUDA_PATH is "fast"' in done.stderr


def test_too_large_a_batch_is_told_one_that_fits(darter, tmp_path):
    model = classifier(tmp_path / "model.onnx")
    message = darter("bench", model, "--device", "cuda", "--batch", 1_000_000, status=2).stderr
    assert re.search(r"\d+ bytes", message)
    assert 0 < int(re.search(r"a batch of (\d+) would fit in place of 1000000", message)[1]) < 1_000_000
