"""`darter export`, on small models in local folders: `darter run` must then need no flags."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

PHOTO = "/usr/lib/python3/dist-packages/imageio/resources/images/chelsea.png"
THIS_PYTHON = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
LABELS = ["tabby", 'the "other" cat', "chien", "猫", "fox"]


def assert_same_scores(darter, folder, logits):
    darter("export", folder, "-o", folder / "out/model.onnx", env=THIS_PYTHON, timeout=900)
    assert [path.name for path in (folder / "out").iterdir()] == ["model.onnx"]
    (line,) = darter.lines("run", folder / "out/model.onnx", PHOTO, "--device", "cpu")
    scores = {found["label"]: found["score"] for found in line["classes"]}
    np.testing.assert_allclose([scores[label] for label in LABELS], logits.detach().softmax(1)[0], atol=3e-3)


def test_a_timm_model(darter, tmp_path):
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=len(LABELS)).eval()
    torch.nn.init.normal_(network.fc.weight, std=1)
    timm.models.save_for_hf(network, tmp_path, {"label_names": LABELS}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    assert_same_scores(darter, tmp_path, network(transform(Image.open(PHOTO).convert("RGB"))[None]))


def test_a_transformers_model(darter, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.ViTConfig(
        image_size=64, id2label=dict(enumerate(LABELS)), initializer_range=0.2, **sizes
    )
    network = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64})
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert_same_scores(darter, tmp_path, network(**processor(Image.open(PHOTO), return_tensors="pt")).logits)


def test_a_folder_that_is_no_model(darter, tmp_path):
    done = darter("export", tmp_path, status=2, env=THIS_PYTHON, cwd=tmp_path)
    assert "config.json" in done.stderr or "[export]" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
