"""The recipes that need trained models, run as they are written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from text_kit import LINES, page_of
from vision_support import STREET, installed

PAGE = Path(__file__).resolve().parents[3] / "docs/recipes.md"
BLOCKS = re.findall(
    r"^## ([^\n]+)\n(?:(?!^## ).)*?^```shell-session\n(.*?)^```", PAGE.read_text(), re.M | re.S
)


@pytest.mark.parametrize(("title", "block"), BLOCKS, ids=[title for title, _ in BLOCKS])
def test_recipe(darter, models, data, tmp_path, title, block):
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    files = {
        "yolox_nano.onnx": models / "yolox_nano.onnx",
        "build/resnet50.onnx": models / "squeezenet_fp16.onnx",
        "det.onnx": models / "ppocrv3_det_en.onnx",
        "rec.onnx": models / "ppocr_rec_en_v2.onnx",
        "coco.txt": data / "coco/labels.txt",
        "vtest.avi": installed(STREET),
    }
    (tmp_path / "build").mkdir()
    for name, file in files.items():
        (tmp_path / name).symlink_to(file)
    page_of(LINES[1:3]).save(tmp_path / "page.png")
    environment = os.environ | {"PATH": f"{darter.binary.parent}:{os.environ['PATH']}"}
    for command, *shown in (example.splitlines() for example in block.split("$ ")[1:]):
        shell = "bash", "-o", "pipefail", "-c", command
        done = subprocess.run(shell, cwd=tmp_path, env=environment, capture_output=True, text=True)
        pattern = ".*".join(map(re.escape, "\n".join(shown).split("...")))
        assert done.returncode == 0 and re.match(pattern, done.stdout, re.S), f"{title}: {done}"
