"""Darter as it is delivered: `cmake --install`, the wheel, and shell completion."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import onnx.parser
import pytest
from colour_model import save_clip, save_colour_model

ROOT = Path(__file__).resolve().parents[3]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
GLIBC_AND_ZLIB = re.compile(r"lib(c|m|z|dl|rt|pthread)\.so|ld-linux")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, env=CLEAN, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return save_colour_model(folder / "colours.onnx"), save_clip(folder / "clip.mp4", "blue", 3)


@pytest.fixture(scope="module")
def prefix(darter, tmp_path_factory):
    """An installation that was then moved."""
    tree = darter.binary.parents[1]
    if not (tree / "cmake_install.cmake").exists():
        pytest.skip("the program is not in its build tree")
    folder = tmp_path_factory.mktemp("install")
    output("cmake", "--install", tree, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_an_outside_project_builds_against_the_installation(prefix, job, tmp_path):
    source = shutil.copytree(ROOT / "examples/classify", tmp_path / "source")
    output("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path / "build")
    assert output(tmp_path / "build/classify", *job).count(": blue\n") == 3
    refused = subprocess.run([tmp_path / "build/classify", "absent.onnx", job[1]], capture_output=True)
    assert refused.returncode == 2 and b"absent.onnx" in refused.stderr


def test_the_installed_library_loads_a_plugin(darter, prefix, tmp_path):
    graph = "twice (float[2] x) => (float[2] y) { y = darter.examples.Add(x, x) }"
    header = '<ir_version: 8, opset_import: ["" : 17, "darter.examples" : 1]>'
    onnx.save(onnx.parser.parse_model(header + graph), tmp_path / "twice.onnx")
    (tmp_path / "main.cpp").write_text("""
        #include <darter/plugin.h>
        #include <darter/session.h>
        #include <cstdio>
        int main(int, char** arguments) {
          darter::load_plugin(arguments[1]);
          darter::Session session("twice.onnx");
          float x[] = {1, 21};
          const auto outputs = session.run({{"x", darter::Tensor(darter::DType::f32, {2}, x)}});
          std::printf("%g", static_cast<const float*>(outputs[0].data())[1]);
        }""")
    library = next(prefix.glob("lib*/libdarter.so"))
    flags = ["-std=c++20", f"-I{prefix}/include", f"-Wl,-rpath,{library.parent}"]
    output("c++", *flags, "main.cpp", library, cwd=tmp_path)
    assert output(tmp_path / "a.out", darter.library("darter_examples"), cwd=tmp_path) == "42"


def test_the_library_exports_the_public_api_alone(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/darter").glob("*.h"))
    assert not re.findall(r'#include [<"](?!darter/)\S+\.h', headers)
    public = set(re.findall(r"(?:class|struct) DARTER_API (\w+)|^DARTER_API [^(;]*?(\w+)\(", headers, re.M))
    symbols = output("nm", "-DCj", "--defined-only", next(prefix.glob("lib*/libdarter.so"))).splitlines()
    exported = {re.sub(r"^(\w+ )*darter::(\w+).*", r"\2", symbol) for symbol in symbols}
    assert exported == {name for pair in public for name in pair if name}


def test_the_driver_may_spill_when_it_compiles_for_a_later_card(darter, cuda_build):
    """nvcc stores the flags of ptxas with the PTX, as plain text, and the driver obeys them."""
    flags = set(re.findall(rb"--warn-on-spills[ -~]*", darter.binary.read_bytes()))
    assert flags and not any(b"error" in line for line in flags)


def test_version(darter):
    version = re.search(r"project\(darter VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert darter("--version").stdout == f"darter {version}\n"


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("ins", ["inspect"]),
        ("run m.onnx --prec", ["--precision"]),
        ("run m.onnx --resize le", ["letterbox"]),
        ("completion z", ["zsh"]),
        ("run m", []),
    ],
)
def test_bash_completion(prefix, words, offered):
    script = 'source "$0"; COMP_WORDS=(darter "$@") COMP_CWORD=$#; _darter; echo "${COMPREPLY[@]}"'
    installed = prefix / "share/bash-completion/completions/darter"
    assert output("bash", "-c", script, installed, *words.split()).split() == offered


def test_every_missing_package_is_named(tmp_path):
    hide_headers = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    command = ["cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DDARTER_PORTABLE=ON", *hide_headers]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert re.search(r"apt-get install .*libfmt-dev .*libssl-dev", done.stderr)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_pip_install_runs_the_main_job(origin, job, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    output(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        output(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("darter-*.whl")
        assert requirement.stat().st_size < 40e6
        assert ("-abi3-" in requirement.name) == (sys.version_info >= (3, 12))
        names = {Path(name).name for name in zipfile.ZipFile(requirement).namelist()}
        assert {"py.typed", "_core.pyi", "NOTICE", "COPYING.LGPLv3"} <= names
    output(programs / "pip", "install", "--no-compile", requirement)

    installed = {package["name"] for package in json.loads(output(programs / "pip", "list", "--format=json"))}
    assert installed - {"pip", "setuptools"} == {"darter", "numpy"}
    for binary in (programs / "darter", next((tmp_path / "venv").rglob("darter/_core*.so"))):
        needed = re.findall(r"NEEDED +(\S+)", output("objdump", "-p", binary))
        assert all(map(GLIBC_AND_ZLIB.match, needed)), needed

    lines = output(programs / "darter", "run", *job, cwd=tmp_path).splitlines()
    assert [json.loads(line)["classes"][0]["label"] for line in lines] == ["blue"] * 3
    script = (
        "import sys, darter; print(*(r.classes[0].label for r in darter.Model(sys.argv[1])(sys.argv[2])))"
    )
    assert output(programs / "python", "-c", script, *job, cwd=tmp_path) == "blue blue blue\n"
    refused = subprocess.run([programs / "darter", "export", "any"], capture_output=True, text=True)
    assert refused.returncode == 2 and "[export]" in refused.stderr
