"""Runs a model over a collection of videos and images on Ray Data.

The files are dealt into parts. A worker writes each part under a hidden name and then renames it to one that
depends on its files alone, so a part is whole or absent, and a retry replaces it.
"""

from __future__ import annotations

import hashlib
import json
import mimetypes
import os
import threading
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
    import ray
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"darter.ray needs {error.name}: install Darter with its extra, [ray]"
    ) from error

from darter import _core
from darter.model import Model, SourceError

__all__ = ["Summary", "run"]

_IMAGES_IN_PART = 256
_ROWS_IN_GROUP = 1024

_MASK = pa.struct({"size": pa.list_(pa.int32()), "counts": pa.list_(pa.uint32())})
_FLOATS = pa.list_(pa.float32())
_LABELLED = {"id": pa.int32(), "label": pa.string()}
_DETECTION = _LABELLED | {
    "score": pa.float32(),
    "box": _FLOATS,
    "keypoints": pa.list_(_FLOATS),
    "mask": _MASK,
}
_COLUMNS = {
    "source": pa.string(),
    "frame": pa.int64(),
    "time": pa.float64(),
    "width": pa.int32(),
    "height": pa.int32(),
    "classes": pa.list_(pa.struct(_LABELLED | {"score": pa.float32()})),
    "detections": pa.list_(pa.struct(_DETECTION)),
    "segments": pa.list_(pa.struct(_LABELLED | {"mask": _MASK})),
    "embedding": _FLOATS,
    "outputs": pa.map_(
        pa.string(), pa.struct({"shape": pa.list_(pa.int64()), "data": pa.list_(pa.float64())})
    ),
    "error": pa.string(),
}
_POLYGONS = {"detections": pa.list_(pa.struct(_DETECTION | {"polygon": pa.list_(_FLOATS)}))}
# Only these tasks get the further columns, so that the parts of a folder keep one schema across releases.
_TASK_COLUMNS = {
    "obb": _POLYGONS,
    "text": _POLYGONS,
    "read": {"text": pa.string(), "score": pa.float32()},
    "depth": {"file": pa.string()},
    "image": {"file": pa.string()},
}


@dataclass(frozen=True)
class Summary:
    frames: int
    """Rows with a result that this call wrote."""
    failed: int
    """Error rows that this call wrote."""
    skipped: int
    """Sources that an earlier call had finished."""


def run(
    model: str | os.PathLike[str],
    sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    format: Literal["parquet", "jsonl"] = "parquet",
    workers: int | None = None,
    fps: float = 0,
    **options: Any,
) -> Summary:
    """Writes a row for each frame of `sources` to the folder `output`, skipping those that it has.

    Every node must see the model, the sources and the output under the same paths. `options` are those of
    darter.Model. By default each of the cluster's GPUs has a worker, or without GPUs each `threads` cores.
    """
    if format not in ("parquet", "jsonl"):
        raise ValueError(f"format is {format!r}, but must be 'parquet' or 'jsonl'")
    if format == "parquet" and any(options.get(name) for name in ("track", "lines", "zones", "then")):
        raise ValueError(
            "the Parquet files have no columns for tracks and events, or second models; pass format='jsonl'"
        )
    folder = Path(output).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    names = list(dict.fromkeys(_expand(sources, folder)))
    finished = _finished(folder, format)
    shown = dict(zip(names, _shown(names), strict=True))
    todo = [name for name in names if shown[name] not in finished]
    parts = [{name: shown[name] for name in part} for part in _deal(todo)]
    counts = []
    if parts:
        for key in ("labels", "then", "then_labels", "output_dir"):
            if options.get(key) and isinstance(options[key], (str, os.PathLike)):
                options[key] = os.path.abspath(options[key])
        model = os.path.abspath(model)
        # A wrong model or option is reported before any cluster starts. This machine may have no GPU.
        trial: dict[str, Any] = {"device": "cpu", "precision": None, "decoder": "auto", "batch": 1}
        if Model(model, **(options | trial)).task in ("depth", "image") and not options.get("output_dir"):
            raise ValueError("the model makes maps, which need a folder; pass output_dir")
        counts = _schedule(parts, _Job(model, options, fps, folder, format), workers)
    for leftover in folder.glob(".part-*"):
        leftover.unlink(missing_ok=True)
    return Summary(sum(c["frames"] for c in counts), sum(c["failed"] for c in counts), len(names) - len(todo))


@dataclass
class _Job:
    model: str
    options: dict[str, Any]
    fps: float
    folder: Path
    format: str


def _schedule(parts: list[dict[str, str]], job: _Job, workers: int | None) -> list[dict[str, int]]:
    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    cluster = ray.cluster_resources()
    device = job.options.get("device", "auto")
    if device != "cpu" and cluster.get("GPU"):
        resources = {"num_gpus": 1}
        room = int(cluster["GPU"])
        job.options["device"] = "cuda"
    elif device in ("auto", "cpu"):
        threads = job.options.get("threads") or 1
        resources = {"num_cpus": threads}
        room = sum(int(node["Resources"].get("CPU", 0)) // threads for node in ray.nodes() if node["Alive"])
        job.options |= {"device": "cpu", "threads": threads}
    else:
        raise ValueError(f"device is {device!r}, but the Ray cluster has no GPU")
    if not (workers or room):
        raise ValueError(f"no node of the Ray cluster has room for a worker with {resources}")

    # The names travel as JSON, which unlike Arrow can hold those that are not UTF-8.
    dataset = ray.data.from_items(
        [{"sources": json.dumps(part)} for part in parts], override_num_blocks=len(parts)
    )
    pool = ray.data.ActorPoolStrategy(size=min(workers or room, len(parts)), max_tasks_in_flight_per_actor=1)
    return dataset.map(_Worker, fn_constructor_args=(job,), compute=pool, **resources).take_all()


class _Worker:
    def __init__(self, job: _Job) -> None:
        self.job = job
        self.model: Model | None = None

    def __call__(self, part: dict[str, str]) -> dict[str, int]:
        job = self.job
        # Loaded here because an error in a task ends the run, while one in the constructor is retried.
        self.model = self.model or Model(job.model, **job.options)
        counts = {"frames": 0, "failed": 0}
        sources = json.loads(part["sources"])
        lines = _lines(self.model, sources, job.fps, counts)
        hidden = job.folder / f".part-{uuid.uuid4().hex}"
        if job.format == "parquet":
            _write_parquet(lines, hidden, pa.schema(_COLUMNS | _TASK_COLUMNS.get(self.model.task, {})))
        else:
            _write_lines(lines, hidden)
        digest = hashlib.sha256(json.dumps(list(sources)).encode()).hexdigest()
        hidden.replace(job.folder / f"part-{digest[:20]}.{job.format}")
        return counts


def _lines(model: Model, sources: dict[str, str], fps: float, counts: dict[str, int]) -> Iterator[str]:
    """`sources` gives each one's name in the whole job, which may differ from its name in this part."""
    renamed = {own: name for own, name in zip(_shown(sources), sources.values(), strict=True) if own != name}
    errors: list[SourceError] = []
    for frame in model._frames(list(sources), None, {"fps": fps}, errors.append, threading.Event()):
        counts["frames"] += 1
        line = frame.json()
        if renamed:
            row = json.loads(line)
            line = json.dumps(row | {"source": renamed.get(row["source"], row["source"])})
        yield line
    for error in errors:
        counts["failed"] += 1
        source = _as_written(error.source)
        yield json.dumps({"source": renamed.get(source, source), "error": _as_written(error.message)})


def _shown(sources: Iterable[str]) -> list[str]:
    """Their names in the results, which hold no password or signature."""
    return [_as_written(name) for name in _core.source_names(list(map(os.fsencode, sources)))]


def _write_lines(lines: Iterator[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def _write_parquet(lines: Iterator[str], path: Path, schema: pa.Schema) -> None:
    with pq.ParquetWriter(path, schema) as writer:
        while rows := [json.loads(line) for line in islice(lines, _ROWS_IN_GROUP)]:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _expand(sources: Any, output: Path) -> Iterator[str]:
    for source in [sources] if isinstance(sources, (str, os.PathLike)) else sources:
        if "://" in str(source):
            yield str(source)
        elif os.path.isdir(source):
            root = Path(os.path.abspath(source))
            for path in sorted(root.rglob("*")):
                hidden = any(name.startswith(".") for name in path.relative_to(root).parts)
                if path.is_file() and not hidden and not (path.parent == output and path.match("part-*")):
                    yield str(path)
        else:
            yield os.path.abspath(source)


def _deal(names: list[str]) -> Iterator[list[str]]:
    """A part for each video, and one for many images."""
    images = []
    for name in names:
        if (mimetypes.guess_type(name)[0] or "").startswith("image/"):
            images.append(name)
        else:
            yield [name]
    for start in range(0, len(images), _IMAGES_IN_PART):
        yield images[start : start + _IMAGES_IN_PART]


def _finished(folder: Path, format: str) -> set[str]:
    sources: set[str] = set()
    for part in folder.glob(f"part-*.{format}"):
        if format == "parquet":
            sources.update(pq.read_table(part, columns=["source"])["source"].unique().to_pylist())
        else:
            with part.open("rb") as file:
                sources.update(json.loads(line)["source"] for line in file)
    return sources


def _as_written(name: str) -> str:
    """A name as results give it, which is always valid UTF-8."""
    return os.fsencode(name).decode(errors="replace")
