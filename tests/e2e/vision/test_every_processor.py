"""Each image processor of the installed transformers: Darter gives its pixels, or warns that it may not."""

import json

import numpy as np
import pytest
from PIL import Image
from vision_support import echo_model, photo, raw

transformers = pytest.importorskip("transformers")
NAMES = sorted(name for name in dir(transformers) if name.endswith("ImageProcessor"))
COMMON = ["ViT", "ConvNext", "CLIP", "Detr", "RTDetr", "Levit", "DPT", "Segformer", "Siglip"]


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(("Auto", "Base"))])
def test_matches_or_warns(darter, tmp_path, name):
    picture, model = photo(tmp_path, (151, 100)), echo_model(tmp_path, ["n", 3, "h", "w"])
    config = tmp_path / "preprocessor_config.json"
    config.write_text(json.dumps({"image_processor_type": name}))
    # Importing a processor is slow, and one that Darter does not know by name needs no comparison.
    if "does not know the steps" in darter("run", model, "absent.png", "--task", "raw", status=1).stderr:
        assert name.removesuffix("ImageProcessor") not in COMMON
        return
    processor = getattr(transformers, name)()
    expected = processor(Image.open(picture), return_tensors="pt")["pixel_values"][0].numpy()
    for stated in ("the class alone", "everything"):
        found = raw(darter.lines("run", model, picture, "--task", "raw")[0])[0]
        assert found.shape == expected.shape, stated
        assert np.abs(found - expected).mean() < np.ptp(expected) / 255, stated
        processor.save_pretrained(tmp_path)
