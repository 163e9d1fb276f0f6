"""`darter export`, on small models in local folders: `darter run` must then need no flags."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from vision_support import PHOTOS

PHOTO = PHOTOS / "chelsea.png"
THIS_PYTHON = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
# Compiling PyTorch's sources anew would take most of each export's time.
THIS_PYTHON["PYTHONDONTWRITEBYTECODE"] = ""
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
LABELS = ["tabby", 'the "other" cat', "chien", "猫", "fox"]


def export_and_run(darter, folder, *arguments, flags=(), env=THIS_PYTHON):
    darter("export", *arguments, "-o", folder / "out/model.onnx", env=env, timeout=900)
    assert [path.name for path in (folder / "out").iterdir()] == ["model.onnx"]
    (line,) = darter.lines("run", folder / "out/model.onnx", PHOTO, "--device", "cpu", *flags)
    return line


def scores_of(line):
    scores = {found["label"]: found["score"] for found in line["classes"]}
    return [scores[label] for label in LABELS]


def assert_same_scores(darter, folder, logits):
    line = export_and_run(darter, folder, folder)
    np.testing.assert_allclose(scores_of(line), logits.detach().softmax(1)[0], atol=3e-3)


def class_map(line):
    classes = np.full(line["width"] * line["height"], -1)
    for segment in line["segments"]:
        counts = segment["mask"]["counts"]
        classes[np.repeat(np.arange(len(counts)) % 2, counts) == 1] = segment["id"]
    return classes.reshape(line["width"], line["height"]).T


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    with module.no_grad():
        yield module


@pytest.fixture
def labels(tmp_path):
    """As a Windows editor saves them."""
    (tmp_path / "labels.txt").write_bytes("\r\n".join(LABELS).encode("utf-8-sig"))
    return tmp_path / "labels.txt"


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
    config = transformers.ViTConfig(
        image_size=64, id2label=dict(enumerate(LABELS)), initializer_range=0.2, **SMALL
    )
    network = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 64, "width": 64})
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert_same_scores(darter, tmp_path, network(**processor(Image.open(PHOTO), return_tensors="pt")).logits)


def save_towers(family, folder):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = ["<pad>", "<unknown>", "tabby", "<end>", "cat", "chien", "猫", "fox", "photo"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, words[1])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <end>", special_tokens=[("<end>", 3)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>")
    text = SMALL | {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 3}
    config = getattr(transformers, f"{family}Config")(
        text_config=text, vision_config=SMALL | {"image_size": 64}
    )
    network = getattr(transformers, f"{family}Model")(config).eval()
    network.logit_scale.fill_(2)
    square = {"height": 64, "width": 64}
    sizes = {"size": {"shortest_edge": 64}, "crop_size": square} if family == "CLIP" else {"size": square}
    processor = getattr(transformers, f"{family}ImageProcessor")(**sizes)
    for part in (network, processor, tokenizer):
        part.save_pretrained(folder)
    padding = {"padding": True} if family == "CLIP" else {"padding": "max_length", "max_length": 64}
    tokens = tokenizer([f"This is a photo of {label}." for label in LABELS], return_tensors="pt", **padding)
    return network(**tokens, **processor(Image.open(PHOTO), return_tensors="pt"))


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_zero_shot_classifier(darter, torch, labels, tmp_path, family):
    logits = save_towers(family, tmp_path).logits_per_image[0]
    expected = logits.softmax(0) if family == "CLIP" else logits.sigmoid()
    assert expected.std() > 0.01
    np.testing.assert_allclose(
        scores_of(export_and_run(darter, tmp_path, tmp_path, "--labels", labels)), expected, atol=3e-3
    )


def test_an_image_tower(darter, torch, tmp_path):
    expected = save_towers("CLIP", tmp_path).image_embeds[0]
    np.testing.assert_allclose(export_and_run(darter, tmp_path, tmp_path)["embedding"], expected, atol=5e-3)


def test_a_depth_model(darter, torch, tmp_path):
    transformers = pytest.importorskip("transformers")
    stages = {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
    backbone = transformers.Dinov2Config(hidden_size=32, num_attention_heads=2, image_size=56, **stages)
    widths = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    config = transformers.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.15, **widths)
    network = transformers.DepthAnythingForDepthEstimation(config).eval()
    network.head.conv3.weight.abs_()
    processor = transformers.DPTImageProcessor(size={"height": 56, "width": 56}, keep_aspect_ratio=False)
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    line = export_and_run(darter, tmp_path, tmp_path, flags=["--output-dir", tmp_path / "maps"])
    fields = network(**processor(Image.open(PHOTO), return_tensors="pt"))
    (expected,) = processor.post_process_depth_estimation(fields, [(line["height"], line["width"])])
    assert np.corrcoef(np.load(line["file"]).ravel(), expected["predicted_depth"].ravel())[0, 1] > 0.97


def test_a_segmenter(darter, torch, tmp_path):
    transformers = pytest.importorskip("transformers")
    widths = {"hidden_sizes": [8, 16, 20, 32], "depths": [1] * 4, "decoder_hidden_size": 16}
    config = transformers.SegformerConfig(id2label=dict(enumerate(LABELS)), initializer_range=0.2, **widths)
    network = transformers.SegformerForSemanticSegmentation(config).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 64})
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    line = export_and_run(darter, tmp_path, tmp_path)
    fields = network(**processor(Image.open(PHOTO), return_tensors="pt"))
    (expected,) = processor.post_process_semantic_segmentation(fields, [(line["height"], line["width"])])
    assert len(line["segments"]) > 1
    assert (class_map(line) == expected.numpy()).mean() > 0.9


def test_a_classifier_of_torchvision_by_its_name(darter, torch, tmp_path):
    models = pytest.importorskip("torchvision.models")
    network, weights = models.squeezenet1_1().eval(), models.SqueezeNet1_1_Weights.DEFAULT
    torch.nn.init.normal_(network.classifier[1].weight, std=0.1)
    # Where torchvision looks before it downloads.
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(network.state_dict(), tmp_path / "hub/checkpoints" / Path(weights.url).name)
    line = export_and_run(darter, tmp_path, "squeezenet1_1", env=THIS_PYTHON | {"TORCH_HOME": str(tmp_path)})
    scores = network(weights.transforms()(Image.open(PHOTO).convert("RGB"))[None]).softmax(1)[0]
    best = line["classes"][0]
    assert best["label"] == weights.meta["categories"][scores.argmax()]
    assert best["score"] == pytest.approx(scores.max().item(), rel=0.01)


def test_a_detector_of_torchvision_with_ones_own_weights(darter, torch, labels, tmp_path):
    pytest.importorskip("torchvision")
    from detector_kit import detector

    picture = np.asarray(Image.open(PHOTO).convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    network = detector("ssdlite", pictures=[picture, picture[:, ::-1].copy()])
    torch.save(network.state_dict(), tmp_path / "own.pth")
    labels.write_text("\n".join(["background", *LABELS]))
    name = "torchvision/ssdlite320_mobilenet_v3_large"
    best = export_and_run(darter, tmp_path, name, "--weights", tmp_path / "own.pth", "--labels", labels)[
        "detections"
    ][0]
    (expected,) = network([torch.tensor(picture)])
    assert best["label"] == LABELS[expected["labels"][0] - 1]
    assert best["box"] == pytest.approx(expected["boxes"][0].tolist(), abs=0.1)


def test_a_folder_that_is_no_model(darter, tmp_path):
    done = darter("export", tmp_path, status=2, env=THIS_PYTHON, cwd=tmp_path)
    assert "config.json" in done.stderr or "[export]" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
