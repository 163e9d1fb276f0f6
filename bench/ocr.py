"""Reads a rendered page, upright and tilted, in turns with RapidOCR on the same models and cores.

    python bench/ocr.py ppocrv3_det_en.onnx ppocr_rec_en_v2.onnx [--threads N]

Each time is the median over the turns, from the PNG file to the text, with the models loaded.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import darter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/e2e"))
from text_kit import LINES, character_errors, page_of, rapidocr_with

TURNS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("finder", type=Path)
    parser.add_argument("reader", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    model = darter.Model(
        options.finder, task="text", then=options.reader, device="cpu", threads=options.threads
    )
    with tempfile.TemporaryDirectory() as folder:
        peer = rapidocr_with(options.finder, options.reader, Path(folder), options.threads)
        page = Path(folder, "page.png")
        readers = {
            "Darter": lambda: [
                found.then[options.reader.stem].text for found in next(model(page)).detections
            ],
            "RapidOCR": lambda: peer(page).txts,
        }
        for tilt in (0, 10):
            page_of(LINES, tilt).save(page)
            errors = {
                name: character_errors(read(), LINES, name == "Darter") for name, read in readers.items()
            }
            times: dict[str, list[tuple[float, float]]] = {name: [] for name in readers}
            for _ in range(TURNS):
                for name, read in readers.items():
                    start, used = time.perf_counter(), time.process_time()
                    read()
                    times[name].append((time.perf_counter() - start, time.process_time() - used))
            for name, turns in times.items():
                wall, cpu = (1000 * statistics.median(each) for each in zip(*turns, strict=True))
                print(
                    f"{tilt:2} degrees, {name}: {errors[name]:.2%} wrong, {wall:.0f} ms ({cpu:.0f} ms of CPU)"
                )


if __name__ == "__main__":
    main()
