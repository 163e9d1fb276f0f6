"""Fixtures of the end-to-end tests, which drive the `darter` program as a user would.

The tests lie in folders by subject, and each file's name must be unique among them. The modules beside this
one are helpers that any test can import.

DARTER_BIN names the program, DARTER_TEST_MODELS a folder of real models, and DARTER_TEST_DATA one of labelled
data. With DARTER_TEST_GPU set, the GPU tests never skip, so that a GPU host cannot pass by mistake.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
# A decoder that leaves part of a recycled buffer unwritten then gives a wrong picture every time.
os.environ["DARTER_POISON_FRAMES"] = "1"


class Darter:
    def __init__(self, binary):
        self.binary = binary

    def library(self, name):
        """A plug-in or a mock that was built beside the program."""
        return self.binary.parents[1] / f"lib/lib{name}.so"

    def command(self, *arguments):
        return [str(self.binary), *map(str, arguments)]

    def __call__(self, *arguments, status=0, timeout=300, through=(), **options):
        """Runs to the end and checks the exit status; with `status=None`, only that no signal ended it."""
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [*through, *self.command(*arguments)]
        done = subprocess.run(command, capture_output=True, timeout=timeout, **options)
        done.stdout = done.stdout.decode()
        done.stderr = done.stderr.decode(errors="replace")
        report = f"{' '.join(done.args)} ended with status {done.returncode}:\n{done.stderr}"
        assert done.returncode >= 0 if status is None else done.returncode == status, report
        return done

    def lines(self, *arguments, **options):
        """The JSON lines on standard output."""
        return [json.loads(line) for line in self(*arguments, **options).stdout.split("\n") if line]

    def json(self, *arguments, **options):
        """Standard output as one JSON document."""
        return json.loads(self(*arguments, **options).stdout)


@pytest.fixture(scope="session")
def darter():
    binary = Path(os.environ.get("DARTER_BIN", ROOT / "build/release/bin/darter")).resolve()
    assert binary.is_file(), f"{binary} does not exist: build it, or set DARTER_BIN"
    return Darter(binary)


@pytest.fixture(scope="session")
def has_gpu(darter):
    return "DARTER_TEST_GPU" in os.environ or "cuda:0" in darter("devices", status=None).stdout


@pytest.fixture(scope="session")
def cuda_build(darter):
    """For a test that needs the GPU back end, but no GPU."""
    if not darter.library("mock_old_driver").exists():
        pytest.skip("this build has no CUDA")


@pytest.fixture(scope="session")
def gpu(has_gpu):
    """The device's name, for a test that needs a GPU."""
    if not has_gpu:
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each device."""
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


def folder_named_by(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def models():
    """The folder of real models."""
    return folder_named_by("DARTER_TEST_MODELS")


@pytest.fixture(scope="session")
def data():
    """The folder of labelled photos and tracking sequences."""
    return folder_named_by("DARTER_TEST_DATA")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
