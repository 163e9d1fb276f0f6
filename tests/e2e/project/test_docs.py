"""The examples of the README and the language pages, run as they are written."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from vision_support import PHOTOS

ROOT = Path(__file__).resolve().parents[3]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def commands():
    """Each block of commands, and for each command the lines that are shown below it."""
    found = [*blocks("README.md", "console"), *blocks("docs/recipes.md", "console")]
    return [[example.splitlines() for example in block.split("$ ")[1:]] for block in found]


@pytest.fixture(scope="module")
def demo(darter):
    if darter.binary != ROOT / "build/release/bin/darter":
        pytest.skip("scripts/demo builds another program than the one under test")
    done = subprocess.run([ROOT / "scripts/demo"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()


@pytest.fixture(scope="module")
def run(darter, demo, tmp_path_factory):
    """Runs a command in a folder that has the files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "photos").mkdir()
    (folder / "photos/cat.png").symlink_to(PHOTOS / "chelsea.png")
    (folder / "cockatoo.mp4").symlink_to(PHOTOS / "cockatoo.mp4")
    (folder / "build").symlink_to(ROOT / "build")
    environment = os.environ | {
        "PATH": f"{darter.binary.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    }

    def run(*command, **options):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_demo_sees_a_cockatoo(demo):
    assert len(demo) == 280
    ((label, _),) = Counter(json.loads(line)["classes"][0]["label"] for line in demo).most_common(1)
    assert "cockatoo" in label


@pytest.mark.parametrize("block", commands(), ids=lambda block: block[0][0].split()[1])
def test_commands(run, block):
    for command, *shown in block:
        if "detr.onnx" in command:
            pytest.importorskip("darter", reason="the Python package is not built")
            pytest.importorskip("transformers")
        pattern = ".*".join(map(re.escape, "\n".join(shown).split("...")))
        assert re.match(pattern, run("bash", "-o", "pipefail", "-c", command), re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python(run, page):
    pytest.importorskip("darter", reason="the Python package is not built")
    printed = "".join(run(sys.executable, "-c", block) for block in blocks(page, "python"))
    assert re.search(r"cockatoo|Egyptian cat", printed)


def test_cpp(run, darter):
    libraries = darter.binary.parents[1] / "lib"
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    (block,) = blocks("docs/cpp.md", "cpp")
    run("c++", *flags, "-x", "c++", "-", "-ldarter", input=block)
    assert abs(float(run("./a.out"))) < 100


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        for target in re.findall(r"\]\((?!\w+:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
