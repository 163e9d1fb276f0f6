"""What a model finds in a frame. The fields are those of the JSON lines of `darter run`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray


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
