"""Tracking and drawing, for results from anywhere."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from darter import _core
from darter._options import spell
from darter.model import Outlines
from darter.results import Detection, Result


class Tracker:
    """Follows the boxes of one source, and reports what they do at lines and zones."""

    def __init__(self, *, lines: Outlines | None = None, zones: Outlines | None = None) -> None:
        self._tracker = _core.Tracker(_core.RunOptions(spell({"lines": lines, "zones": zones})))
        self._frames = 0

    def update(self, result: Result) -> Result:
        """Takes the next frame's result, and gives it back with tracks, events and counts."""
        tracks, added = self._tracker.update(result)
        self._frames += 1
        pairs = zip(result.detections, tracks, strict=True)
        detections = [replace(found, track=track or None) for found, track in pairs]
        return replace(result, detections=detections, events=added.events, counts=added.counts)

    def update_boxes(self, rows: Iterable[Iterable[float]], *, time: float, size: tuple[int, int]) -> Result:
        """The same for rows of x1, y1, x2, y2, the score and optionally the class id.

        `time` is in seconds, and `size` is the picture's width and height.
        """
        detections = []
        for row in rows:
            values = [float(value) for value in row]
            if len(values) not in (5, 6):
                raise ValueError(
                    f"a row has {len(values)} numbers, but must be x1, y1, x2, y2, score[, class]"
                )
            x1, y1, x2, y2, score, number = (*values, 0)[:6]
            detections.append(Detection(int(number), str(int(number)), score, (x1, y1, x2, y2)))
        return self.update(
            Result("", self._frames, float(time), int(size[0]), int(size[1]), detections=detections)
        )


class Painter:
    """Draws results as `annotate` does. One that is given a source's frames in turn draws trails."""

    def __init__(self, *, lines: Outlines | None = None, zones: Outlines | None = None) -> None:
        self._painter = _core.Painter(_core.RunOptions(spell({"lines": lines, "zones": zones})))

    def draw(self, result: Result, image: NDArray[np.uint8] | None = None) -> NDArray[np.uint8]:
        """A copy of an RGB picture, by default the result's own, with the result drawn in."""
        return self._painter.draw(result, result._pixels() if image is None else np.ascontiguousarray(image))
