"""darter.ray on real clusters. Each scenario is a function of this file, run in a process of its own."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from colour_model import save_clip, save_colour_model
from PIL import Image
from web_kit import Web

api = pytest.importorskip("darter", reason="the Python package is not built")
ray = pytest.importorskip("ray")

# Ray listens on every interface and looks for cloud services, so it gets a network of loopback alone.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
CLIPS, FRAMES = 8, 2000


def play(scenario, folder):
    if subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    save_colour_model(folder / "colours.onnx")
    # With this file Ray does not ask which cloud it is on.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    settings = {"HOME": str(folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # The scenario runs outside pytest, which is what puts the tests' helpers on the path.
    settings["PYTHONPATH"] = f"{Path(__file__).parents[1]}:{os.environ.get('PYTHONPATH', '')}"
    command = [*ISOLATED, sys.executable, __file__, scenario.__name__]
    subprocess.run(command, cwd=folder, env=os.environ | settings, timeout=600, check=True)


def kill_a_writer(output, killed):
    """Once a part is finished, kills a worker that has another one open."""
    import psutil  # Ray brings it.

    while not any(output.glob("part-*")):
        time.sleep(0.01)
    workers = psutil.Process().children(recursive=True)
    for worker in itertools.cycle(workers):
        with contextlib.suppress(psutil.Error):
            if any(file.path.startswith(f"{output}/.part-") for file in worker.open_files()):
                killed.append(worker)
                worker.kill()
                return


def two_nodes():
    from ray.cluster_utils import Cluster

    import darter.ray

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
        ray.init(cluster.address)
        assert len(ray.nodes()) == 2
        killed = []
        threading.Thread(target=kill_a_writer, args=(Path("out").resolve(), killed), daemon=True).start()
        summary = darter.ray.run("colours.onnx", "clips", "out")
        assert killed
        assert summary == darter.ray.Summary(frames=CLIPS * FRAMES, failed=1, skipped=0)
        assert darter.ray.run("colours.onnx", "clips", "out") == darter.ray.Summary(0, 0, skipped=CLIPS + 1)
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_every_frame_appears_once_though_a_worker_is_killed(tmp_path):
    import pyarrow.parquet

    (tmp_path / "clips").mkdir()
    clip = save_clip(tmp_path / "green.mp4", "green", FRAMES).read_bytes()
    for i in range(CLIPS):
        (tmp_path / f"clips/{i}.mp4").write_bytes(clip)
    (tmp_path / "clips/bad.mp4").write_text("no video")
    play(two_nodes, tmp_path)

    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    found = Counter(
        (Path(r["source"]).name, r["frame"], r["classes"][0]["label"]) for r in rows if not r["error"]
    )
    assert found == Counter((f"{i}.mp4", frame, "green") for i in range(CLIPS) for frame in range(FRAMES))
    assert [Path(row["source"]).name for row in rows if row["error"]] == ["bad.mp4"]
    assert not list((tmp_path / "out").glob(".*"))


def no_cluster():
    import darter.ray

    with pytest.raises(api.Error, match=r"absent\.onnx"):
        darter.ray.run("absent.onnx", "photos", "out")
    with pytest.raises(ValueError, match="jsonl"):
        darter.ray.run("colours.onnx", "photos", "out", track=True)
    run = lambda: darter.ray.run("colours.onnx", "photos", "out", format="jsonl", device="cpu", workers=1)  # noqa: E731
    assert run() == darter.ray.Summary(frames=2, failed=0, skipped=0)
    Image.new("RGB", (8, 8), "green").save("photos/late.png")
    assert run() == darter.ray.Summary(frames=1, failed=0, skipped=2)


def test_starts_a_local_cluster_and_does_only_what_is_new(tmp_path):
    (tmp_path / "photos/more").mkdir(parents=True)
    Image.new("RGB", (8, 8), "red").save(tmp_path / "photos/a b.png")
    Image.new("RGB", (8, 8), "blue").save(tmp_path / "photos/more/caf\udce9.jpg")
    play(no_cluster, tmp_path)

    rows = [
        json.loads(line) for part in (tmp_path / "out").iterdir() for line in part.read_bytes().splitlines()
    ]
    found = sorted((Path(row["source"]).name, row["classes"][0]["label"]) for row in rows)
    assert found == [("a b.png", "red"), ("caf\ufffd.jpg", "blue"), ("late.png", "green")]


def signed_addresses():
    import darter.ray

    def run(signature):
        sources = [f"{web.url}/{name}.png?X-Amz-Signature={signature}" for name in ("red", "blue")]
        return darter.ray.run("colours.onnx", sources, "out", format="jsonl", device="cpu", workers=1)

    with Web(Path.cwd()) as web:
        assert run("one") == darter.ray.Summary(frames=2, failed=0, skipped=0)
        assert run("one") == run("renewed") == darter.ray.Summary(frames=0, failed=0, skipped=2)


def test_signed_addresses_are_done_once(tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{colour}.png")
    play(signed_addresses, tmp_path)
    written = "".join(part.read_text() for part in (tmp_path / "out").iterdir())
    assert written.count("Signature=***") == 2


if __name__ == "__main__":
    globals()[sys.argv[1]]()
