"""A model with its preprocessing and decoding: the Python form of `darter run`."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Literal

from darter import _core, _sources
from darter._options import Precision, spell
from darter._sources import Channels
from darter.results import Result

# Python handles Ctrl-C only between calls, so no call may wait for long.
_POLL_SECONDS = 0.05


Outlines = Mapping[str, Sequence[Sequence[float]]]
Task = Literal[
    "classify", "detect", "segment", "pose", "embed", "raw", "obb", "text", "read", "depth", "image"
]
Resize = Literal["stretch", "crop", "letterbox"]


class SourceError(_core.Error):
    """A source could not be read."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(source, message)
        self.source = source
        self.message = message

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class Then:
    """A second model, with any of the keywords that say how a Model is loaded.

    `name` is its key in a detection's `then`, by default the file's stem. It runs `only` on those labels or
    ids, and with `every` only on tracks, on each once in so many seconds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        name: str = "",
        only: Sequence[str | int] | None = None,
        every: float | None = None,
        **options: Any,
    ) -> None:
        self.path = os.path.abspath(path)
        self.options = {"name": name, "only": only, "every": every, **options}


SecondModels = str | os.PathLike[str] | Then | Sequence[str | os.PathLike[str] | Then]


def _pipeline_options(keywords: Mapping[str, Any]) -> _core.PipelineOptions:
    """A keyword such as `then_task` holds for each second model that does not set its own."""
    shared = {
        name.removeprefix("then_"): value for name, value in keywords.items() if name.startswith("then_")
    }
    own = {name: value for name, value in keywords.items() if not name.startswith("then")}
    options = _core.PipelineOptions(spell(own))
    models = keywords.get("then") or []
    if not models and any(value is not None for value in shared.values()):
        raise ValueError("a second model has settings but no file; name it with then=")
    for model in [models] if isinstance(models, (str, os.PathLike, Then)) else models:
        second = model if isinstance(model, Then) else Then(model)
        settings = shared | {name: value for name, value in second.options.items() if value is not None}
        role = _core.SecondModel(
            spell({name: settings.pop(name, None) for name in _core.SecondModel.names()})
        )
        key = os.fsencode(settings.pop("name"))
        options.add(role, os.fsencode(second.path), key, _pipeline_options(settings))
    return options


class Model:
    """Loads an ONNX file. The keywords are the flags of `darter run`. Threads may share a model.

    `max_latency` is in milliseconds. The options of a call may be given here too, as its defaults.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        precision: Precision | None = None,
        threads: int = 0,
        pin_threads: bool = False,
        keep_f32: Sequence[str] = (),
        output: Sequence[str] = (),
        batch: int = 0,
        max_latency: float | str | None = None,
        decoder: Literal["auto", "cpu", "nvdec"] = "auto",
        task: Task | None = None,
        resize: Resize | None = None,
        size: tuple[int, int] | Literal["auto"] | None = None,
        tile: int | tuple[int, int] | None = None,
        mean: tuple[float, float, float] | None = None,
        std: tuple[float, float, float] | None = None,
        bgr: bool | None = None,
        labels: str | os.PathLike[str] = "",
        layout: str = "",
        min_score: float | None = None,
        iou: float | None = None,
        top_k: int | None = None,
        classes: Sequence[str | int] | None = None,
        then: SecondModels = (),
        then_task: Task | None = None,
        then_labels: str | os.PathLike[str] | None = None,
        then_resize: Resize | None = None,
        then_only: Sequence[str | int] | None = None,
        then_every: float | None = None,
        **call_options: Any,
    ) -> None:
        keywords = locals()
        options = _pipeline_options({name: keywords[name] for name in _core.PipelineOptions.names()})
        _core.RunOptions(spell(call_options))  # Refuses a wrong one now.
        self._call_options = call_options
        self._pipeline = _core.Pipeline(os.fsencode(path), options)
        for note in self.notes:
            if note.startswith("warning: "):
                warnings.warn(note.removeprefix("warning: "), stacklevel=2)

    @property
    def notes(self) -> list[str]:
        """The device, preprocessing, task and labels that were chosen."""
        return self._pipeline.notes()

    @property
    def labels(self) -> list[str]:
        """The classes' names, by id. Empty if none were found."""
        return self._pipeline.labels()

    @property
    def task(self) -> str:
        return self._pipeline.task()

    def __call__(
        self,
        source: Any,
        *,
        channels: Channels | None = None,
        on_error: Callable[[SourceError], object] | None = None,
        fps: float | None = None,
        range: tuple[float, float] | Literal["auto"] | None = None,
        background: tuple[int, int, int] | str | None = None,
        timeout: float | None = None,
        tls_verify: bool | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        annotate: str | os.PathLike[str] | None = None,
        trace: str | os.PathLike[str] | None = None,
        track: bool | None = None,
        lines: Outlines | None = None,
        zones: Outlines | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        keyframes: bool | None = None,
        name: str | None = None,
        output_dir: str | os.PathLike[str] | None = None,
        keep_images: bool | None = None,
        min_score: float | None = None,
        top_k: int | None = None,
        classes: Sequence[str | int] | None = None,
    ) -> Results:
        """Yields a result for each frame, working only a little ahead of the reader.

        `source` is a path, a URL, a picture file's bytes, a Pillow image or an array of height x width x 3
        bytes, whose order `channels` must give. The sources of a list share batches; those of another
        iterable are taken one at a time. A source that cannot be read raises SourceError, or goes to
        `on_error` while the rest go on. With `keep_images`, each result has its frame as `image`.
        """
        keywords = dict(locals())
        if channels not in (None, "rgb", "bgr"):
            raise ValueError(f"channels is {channels!r}, but must be 'rgb' or 'bgr'")
        own = "self", "source", "channels", "on_error"
        given = {key: value for key, value in keywords.items() if key not in own and value is not None}
        stop = threading.Event()
        return Results(self._frames(source, channels, given, on_error, stop), stop)

    def _frames(
        self,
        source: Any,
        channels: Channels | None,
        keywords: dict[str, Any],
        on_error: Callable[[SourceError], object] | None,
        stop: threading.Event,
    ) -> Generator[_core.Frame, None, None]:
        options = _core.RunOptions(spell(self._call_options | keywords))
        for group in _sources.groups(source):
            sources = []
            for index, item in group:
                try:
                    sources.append(_sources.to_source(item, index, channels))
                except (TypeError, ValueError, OSError) as error:
                    if not on_error:
                        raise
                    on_error(SourceError(_sources.name_of(index), str(error)))
            run = self._pipeline.run(sources, options)
            try:
                while not stop.is_set():
                    ready = run.wait(_POLL_SECONDS)
                    frame = run.next() if ready else None
                    _report(run.take_notices(), on_error)
                    if frame is not None:
                        yield frame
                    elif ready:
                        break
            finally:
                run.cancel()
            if stop.is_set():
                return


class Results(Generator[Result, None, None]):
    """The results of one call. Unlike a generator, it may be closed while another thread waits in it."""

    def __init__(self, frames: Generator[_core.Frame, None, None], stop: threading.Event) -> None:
        self._frames = frames
        self._stop = stop
        self._busy = threading.RLock()

    def send(self, value: None) -> Result:
        with self._busy:
            return self._frames.send(value).result()

    def throw(self, *error: Any) -> Result:  # type: ignore[override]
        with self._busy:
            return self._frames.throw(*error).result()

    def close(self) -> None:
        """Stops the sources and completes the output files."""
        self._stop.set()
        # A signal handler or `on_error` may call this from inside the generator, which then ends by itself.
        with self._busy, contextlib.suppress(ValueError):
            self._frames.close()


def _report(notices: list[tuple[str, str, bool]], on_error: Callable[[SourceError], object] | None) -> None:
    for source, message, failed in notices:
        if not failed:
            warnings.warn(f"{source}: {message}", stacklevel=4)
        elif on_error:
            on_error(SourceError(source, message))
        else:
            raise SourceError(source, message)
