"""Rendered pages, and RapidOCR as the peer that reads them."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

FONT = Path("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf")
LINES = [
    "Delivery note 20417, dated 3 March",
    "The quick brown fox jumps over the lazy dog",
    "Twelve crates of pears left the yard at noon",
    "Total due: 318.50 EUR",
    "Please check every seal before you sign",
    "Pack my box with five dozen liquor jugs",
    "Gate B closes at 18:45 on weekdays",
    "Keep dry and away from direct sunlight",
    "Order 7731 was split into two parts",
    "The driver will call one hour ahead",
    "Returns are accepted within 30 days",
    "Thank you",
    "Weight 842 kg, including the pallets",
    "A second copy stays with the carrier",
    "Damaged goods must be photographed at once",
    "Questions go to the dispatch office",
    "How vexingly quick daft zebras jump",
    "Bay 6 is reserved for cooled freight",
    "No loading after dark without a permit",
    "Page 1 of 1",
]


def page_of(lines, tilt=0, size=26, margin=60):
    font = ImageFont.truetype(FONT, size) if FONT.exists() else ImageFont.load_default(size)
    page = Image.new("RGB", (28 * size + 2 * margin, 2 * size * len(lines) + 2 * margin), "white")
    for n, line in enumerate(lines):
        ImageDraw.Draw(page).text((margin, margin + 2 * size * n), line, "black", font)
    return page.rotate(tilt, Image.Resampling.BICUBIC, expand=True, fillcolor="white")


def read_by(line):
    return [answer["text"] for found in line["detections"] for answer in found["then"].values()]


def distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a):
        above, row = row, [i + 1]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def character_errors(found, truth, in_order=True):
    """The edit distance as a share of the characters. Otherwise each line is held against its nearest."""
    if not in_order:
        found = sorted(found, key=lambda line: min((distance(line, t), n) for n, t in enumerate(truth))[1])
    return distance(" ".join(found), " ".join(truth)) / len(" ".join(truth))


def rapidocr_with(finder, reader, folder, threads=-1):
    """For PaddleOCR's English models, whose lines are 32 pixels high."""
    from rapidocr import RapidOCR

    alphabet = folder / "alphabet.txt"
    alphabet.write_text("".join(chr(33 + (n + 15) % 94) + "\n" for n in range(94)) + " \n")
    settings = {
        "Det.model_path": str(finder),
        "Rec.model_path": str(reader),
        "Rec.rec_keys_path": str(alphabet),
    }
    settings |= {"Rec.rec_img_shape": [3, 32, 320], "Global.use_cls": False, "Global.log_level": "error"}
    return RapidOCR(params=settings | {"EngineConfig.onnxruntime.intra_op_num_threads": threads})
