"""The checks that guard the code's structure do catch a planted fault."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


@pytest.mark.parametrize("header", ["cuda/device.h", "../onnx/model.h"])
def test_a_wrong_include_fails(tmp_path, header):
    if not shutil.which("cmake"):
        pytest.skip("there is no CMake")
    for module in ("base", "cpu", "cuda"):
        (tmp_path / "src" / module).mkdir(parents=True)
    source = tmp_path / "src/cpu/kernel.cpp"
    settings = f"-DROOT={tmp_path}", f"-DFOLDER={source.parent}", "-DUSES=base"
    check = "cmake", *settings, "-P", ROOT / "cmake/CheckIncludes.cmake"
    source.write_text('#include "base/shape.h"\n#include "cpu/simd.h"\n')
    assert run(*check).returncode == 0
    source.write_text(f'#include "{header}"\n')
    done = run(*check)
    assert done.returncode != 0 and header in done.stderr


def test_a_second_definition_fails(tmp_path):
    if not shutil.which("ctags-universal"):
        pytest.skip("Universal Ctags is not installed")
    check = ROOT / "scripts/check-definitions", ROOT / "src/cuda", tmp_path
    assert run(*check).returncode == 0
    (tmp_path / "planted.cu").write_text("namespace darter::cuda {\nstruct Divisor { int value; };\n}\n")
    done = run(*check)
    assert done.returncode == 1 and "darter::cuda::Divisor" in done.stdout


def test_no_folder_is_a_heap():
    folders = [path for top in ("src", "cli", "tests") for path in (ROOT / top).glob("**/")]
    sizes = {path: sum(entry.is_file() for entry in path.iterdir()) for path in folders}
    assert not [path for path, size in sizes.items() if size > 33 and path.name != "__pycache__"]
