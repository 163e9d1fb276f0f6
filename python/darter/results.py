"""What a model finds in a frame. The fields are those of the JSON lines of `darter run`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from darter import _core


@dataclass(frozen=True)
class Classification:
    id: int
    label: str
    score: float


class Keypoint(NamedTuple):
    x: float
    y: float
    score: float


@dataclass(frozen=True)
class Mask:
    """COCO's uncompressed run-length code: column by column, the runs that lie outside and inside in turn."""

    size: tuple[int, int]
    """Height and width."""
    counts: list[int]

    def to_array(self) -> NDArray[np.bool_]:
        inside = np.arange(len(self.counts)) % 2 == 1
        return np.repeat(inside, self.counts).reshape(self.size, order="F")


@dataclass(frozen=True)
class Detection:
    id: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in the pixels of the picture as displayed."""
    mask: Mask | None = None
    keypoints: list[Keypoint] = field(default_factory=list)
    track: int | None = None
    polygon: list[tuple[float, float]] = field(default_factory=list)
    """The corners of an oriented box or a line of text, clockwise."""
    then: dict[str, Result] = field(default_factory=dict)
    """What each second model found in its region, in the whole picture's coordinates."""


@dataclass(frozen=True)
class Event:
    """A track crosses a line, or enters or leaves a zone."""

    type: Literal["cross", "enter", "exit"]
    name: str
    track: int
    label: str
    direction: Literal["left", "right"] | None = None
    seconds: float | None = None
    """Of an exit: the time spent in the zone."""


@dataclass(frozen=True)
class Segment:
    """One class's pixels in a semantic segmentation."""

    id: int
    label: str
    mask: Mask


class Fit(NamedTuple):
    """Where the picture lay in the model's input: a point went to point * scale + offset."""

    size: tuple[int, int]
    """Width and height of the input."""
    scale: tuple[float, float]
    offset: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Result:
    """One frame. The task decides which fields are filled."""

    source: str
    frame: int
    time: float
    """Seconds, from the stream's own timestamps."""
    width: int
    height: int
    classes: list[Classification] = field(default_factory=list)
    detections: list[Detection] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    embedding: NDArray[np.float32] | None = None
    outputs: dict[str, NDArray[np.float64] | NDArray[np.int64]] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    name: str | None = None
    wall_time: float | None = None
    """When a live source's frame arrived, in Unix seconds."""
    text: str | None = None
    score: float | None = None
    """Of the text."""
    map: NDArray[np.float32] | NDArray[np.uint8] | None = None
    """Depth as (height, width), or the picture that a model made as (rows, columns, 1 or 3)."""
    file: str | None = None
    """Where `map` was written, with `output_dir`."""
    fit: Fit | None = None
    image: NDArray[np.uint8] | None = None
    """With `keep_images`, the frame as displayed: RGB, (height, width, 3)."""

    def crop(self, detection: Detection) -> NDArray[np.uint8]:
        """A detection's region as a second model gets it. An oriented one is straightened."""
        return _core.crop(self._pixels(), detection)

    def draw(self) -> NDArray[np.uint8]:
        """A copy of the frame with the result drawn in. A Painter also draws trails, lines and zones."""
        return _core.Painter(_core.RunOptions([])).draw(self, self._pixels())

    def _pixels(self) -> NDArray[np.uint8]:
        if self.image is None:
            raise ValueError("this result has no image; call the model with keep_images=True")
        return self.image
