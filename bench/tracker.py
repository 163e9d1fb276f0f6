"""The time that `darter track` takes for a frame of MOT17, beside Roboflow's `trackers` if that is installed.

    python bench/tracker.py DATA/tracking

Darter's is the CPU time of the whole process, with reading and writing the lines. A peer's is that of its
update() alone.
"""

import argparse
import configparser
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

REPEATS = 5


def frames_of(sequence: Path) -> tuple[int, list[Any]]:
    """The frame rate, and each frame's rows of corners and score."""
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    rows = np.loadtxt(sequence / "det.txt.xz", delimiter=",")
    rows[:, 4:6] += rows[:, 2:4]
    length, rate = (int(info["Sequence"][key]) for key in ("seqLength", "frameRate"))
    return rate, [rows[rows[:, 0] == n + 1, 2:7] for n in range(length)]


def time_darter(darter: str, sequences: list[tuple[int, list[Any]]]) -> float:
    with tempfile.NamedTemporaryFile("w") as lines, tempfile.TemporaryFile() as output:
        for source, (rate, frames) in enumerate(sequences * REPEATS):
            for n, rows in enumerate(frames):
                found = [
                    {"id": 0, "label": "person", "score": round(row[4], 5), "box": row[:4].round(2).tolist()}
                    for row in rows
                ]
                line = {"source": str(source), "frame": n, "time": n / rate, "width": 1920, "height": 1080}
                print(json.dumps(line | {"detections": found}, separators=(",", ":")), file=lines)
        lines.flush()
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([darter, "track", lines.name], stdout=output, check=True)
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / REPEATS


def time_peer(name: str, sequences: list[tuple[int, list[Any]]]) -> float:
    import supervision
    import trackers

    seconds = 0.0
    for rate, frames in sequences:
        tracker = getattr(trackers, name)(frame_rate=rate)
        detections = [supervision.Detections(rows[:, :4], confidence=rows[:, 4]) for rows in frames]
        start = time.process_time()
        for found in detections:
            tracker.update(found)
        seconds += time.process_time() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--darter", default=os.environ.get("DARTER_BIN", "build/release/bin/darter"))
    options = parser.parse_args()
    sequences = [frames_of(sequence) for sequence in sorted(options.folder.glob("MOT17-*"))]
    count = sum(len(frames) for _, frames in sequences)
    ours = time_darter(options.darter, sequences)
    print(f"darter track: {1000 * ours / count:.3f} ms a frame")
    for name in ("ByteTrackTracker", "OCSORTTracker", "BoTSORTTracker"):
        try:
            theirs = time_peer(name, sequences)
        except ImportError:
            return
        print(f"{name}: {1000 * theirs / count:.3f} ms a frame, {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    main()
