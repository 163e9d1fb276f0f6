"""1080p files through a detector, the tracker and a classifier on ten regions of each frame.

    python bench/stream_regions.py CLIP.flv DETECTOR CLASSIFIER [--decoder nvdec --copies 14]

The rate is set against the lower of what decoding alone and the two models' own times allow. The detector's
threshold is lowered until every frame has ten boxes. Making the decoders takes about a second, which
counts in the rates. bench/stream_clip.py makes the clip.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from stream_clip import Clip
from stream_files import measure, time_pipeline

REGIONS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clip", type=Path)
    parser.add_argument("detector", type=Path)
    parser.add_argument("classifier", type=Path)
    parser.add_argument(
        "--darter", type=Path, default=os.environ.get("DARTER_BIN", "build/release/bin/darter")
    )
    parser.add_argument("--decoder", choices=["cpu", "nvdec"], default="nvdec")
    parser.add_argument("--copies", type=int, default=14, help="files at once")
    parser.add_argument("--frames", type=int, default=3600, help="of each file")
    parser.add_argument("--batch", type=int, default=32, help="of the detector; 1 if that is fixed")
    parser.add_argument("--shape", help="of the detector's input, if dynamic, as in images=32x3x640x640")
    parser.add_argument("--min-score", default="0.0001")
    options = parser.parse_args()

    def rate_of(model: Path, *flags: object) -> float:
        return measure(options.darter, "bench", model, *flags, "--seconds", 1, "--json")["images_per_second"]

    detecting = rate_of(
        options.detector, *(["--shape", options.shape] if options.shape else ["--batch", options.batch])
    )
    classifying = rate_of(options.classifier, "--batch", 128 if options.decoder == "nvdec" else 1)
    with tempfile.TemporaryDirectory() as folder:
        video, results = Path(folder, "long.flv"), Path(folder, "results")
        Clip.read(options.clip).write(video, options.frames)
        parts = options.darter.with_name("bench_streams")
        decoding = measure(parts, "decode", video, options.copies, options.decoder, options.classifier)["fps"]
        command = [options.darter, "run", options.detector, "--then", options.classifier, "--track"]
        command += ["--decoder", options.decoder, "--batch", options.batch, "--top-k", REGIONS]
        # Random weights would put the boxes on a letterbox's padding, where they crop nothing.
        command += ["--resize", "stretch", "--min-score", options.min_score, *[video] * options.copies]
        frames = options.copies * options.frames
        rate, summary = time_pipeline(list(map(str, command)), frames, results)
        with results.open() as lines:
            regions = (
                sum("then" in found for line in lines for found in json.loads(line)["detections"]) / frames
            )

    computing = 1 / (1 / detecting + regions / classifying)
    print(f"decoding alone: {decoding:.0f} fps")
    print(f"the models alone: {detecting:.0f} frames and {classifying:.0f} regions a second")
    print(f"the two in turn, with {regions:.1f} regions a frame: {computing:.0f} fps")
    print(f"the pipeline: {rate:.0f} fps, {rate / min(decoding, computing):.1%} of the lower")
    print(summary)


if __name__ == "__main__":
    main()
