"""Images as people have them: each gives the result of its clean twin."""

import json
import os
import struct
import zlib

import numpy as np
import pytest
from media_kit import MIRROR_FLAGS, colour_model, difference, mirror_model, scene
from PIL import Image, ImageOps

SCENE = scene()
GREY = SCENE.convert("L")
ORIENTATION = 0x112
# How a camera stores an upright scene under each EXIF orientation.
STORED = [
    None,
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_90",
    "TRANSVERSE",
    "ROTATE_270",
]


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_bytes(width, height, rows):
    """Of 16-bit RGB, which Pillow does not write."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")


def saved(picture, twin=SCENE, **options):
    return lambda path: picture.save(path, **options), twin


def oriented(code):
    exif = Image.Exif()
    exif[ORIENTATION] = code
    turn = STORED[code - 1]
    return saved(SCENE.transpose(Image.Transpose[turn]) if turn else SCENE, exif=exif)


def with_alpha(picture):
    picture = picture.copy()
    picture.putalpha(GREY)
    return picture


DEEP_ROWS = b"".join(b"\0" + row.astype(">u2").tobytes() for row in np.uint16(SCENE) * 257)
DEEP_GREY = Image.fromarray(np.uint16(GREY) * 257)
CASES = {
    **{f"exif{code}.jpg": oriented(code) for code in range(1, 9)},
    **{f"exif{code}.{kind}": oriented(code) for code in (6, 7) for kind in ("png", "webp", "tiff")},
    **{f"grey.{kind}": saved(GREY, GREY) for kind in ("png", "jpg", "bmp", "tiff")},
    **{f"palette.{kind}": saved(SCENE.quantize()) for kind in ("png", "bmp", "tiff", "gif")},
    **{f"alpha.{kind}": saved(with_alpha(SCENE)) for kind in ("png", "tiff")},
    **{f"cmyk.{kind}": saved(SCENE.convert("CMYK")) for kind in ("jpg", "tiff")},
    **{f"plain.{kind}": saved(SCENE) for kind in ("png", "jpg", "webp", "bmp", "tiff", "ppm")},
    **{f"deep grey.{kind}": saved(DEEP_GREY, GREY) for kind in ("png", "tiff")},
    **{
        f"{method}.tif": saved(SCENE, compression=method)
        for method in ("tiff_lzw", "tiff_adobe_deflate", "packbits")
    },
    "deep.png": (lambda path: path.write_bytes(png_bytes(*SCENE.size, DEEP_ROWS)), SCENE),
    "grey alpha.png": saved(with_alpha(GREY), GREY),
    "alpha.webp": saved(with_alpha(SCENE), exact=True),
    "one bit.png": saved(GREY.convert("1"), GREY.convert("1")),
    "progressive.jpg": saved(SCENE, progressive=True),
    "lossless.webp": saved(SCENE, lossless=True),
    "large.webp": saved(scene(1280, 640), scene(1280, 640)),
    "odd.jpg": saved(scene(33, 17), scene(33, 17), quality=95, subsampling=0),
    "pixel.png": saved(scene(1, 1), scene(1, 1)),
    "really a png.jpg": saved(SCENE, format="PNG"),
    "really a jpeg.png": saved(SCENE, format="JPEG"),
    "no extension": saved(SCENE, format="JPEG"),
    "UPPER.JPG": saved(SCENE),
    "100%d %s {}.png": saved(SCENE),
    "frame%03d.ppm": saved(SCENE),
    "http:12:30.png": saved(SCENE),
    'фото 写真 "q\\".jpg': saved(SCENE),
}


@pytest.fixture(scope="module")
def results(darter, device, tmp_path_factory):
    model = mirror_model(tmp_path_factory.mktemp("model"))
    folder = tmp_path_factory.mktemp("images")
    for name, (save, _) in CASES.items():
        save(folder / name)
    lines = darter.lines(
        "run", model, *CASES, *MIRROR_FLAGS, "--device", device, "--batch", 4, cwd=folder, status=None
    )
    return {result["source"]: result for result in lines}


@pytest.mark.parametrize("name", CASES)
def test_gives_the_result_of_its_twin(results, name):
    result, twin = results[name], CASES[name][1]
    assert (result["width"], result["height"], result["frame"], result["time"]) == (*twin.size, 0, 0)
    assert difference(result, twin) < 1.5


def test_the_orientations_are_pillows(tmp_path):
    for code in range(1, 9):
        oriented(code)[0](tmp_path / "turned.png")
        assert ImageOps.exif_transpose(Image.open(tmp_path / "turned.png")).tobytes() == SCENE.tobytes()


def test_a_folder_comes_in_order_without_its_strays_and_survives_bad_files(darter, device, tmp_path):
    folder = tmp_path / "photos"
    (folder / "sub").mkdir(parents=True)
    good = [f"{number:02}.png" for number in range(40)] + ["sub/a.jpg"]
    for number, name in enumerate(good):
        side = 600 if number % 7 == 0 else 8  # So that they finish decoding out of order.
        Image.new("RGB", (side, side), ("red", "lime", "blue")[number % 3]).save(folder / name)
    for stray in ("notes.txt", ".DS_Store", "._00.png", "Thumbs.db"):
        (folder / stray).write_text("not a picture\n" * 20)
    scene(320, 240).save(folder / "05 cut.jpg")
    scene(320, 240).save(folder / "06 cut.png")
    for name in ("05 cut.jpg", "06 cut.png"):
        os.truncate(folder / name, (folder / name).stat().st_size // 2)
    (folder / "07 empty.jpg").touch()
    (folder / "08 text.png").write_text("not a picture")

    done = darter("run", colour_model(tmp_path), folder, "--device", device, "--batch", 3, status=1)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [result["source"] for result in lines] == [str(folder / name) for name in good]
    assert [result["classes"][0]["id"] for result in lines] == [number % 3 for number in range(len(good))]
    for name in ("05 cut.jpg", "06 cut.png", "07 empty.jpg", "08 text.png"):
        assert f"error: {folder / name}: " in done.stderr
    assert "4 sources failed" in done.stderr


def test_a_name_that_is_not_utf8_gives_valid_json(darter, tmp_path):
    SCENE.save(path := tmp_path / os.fsdecode(b"caf\xe9.png"))
    [result] = darter.lines("run", colour_model(tmp_path), path)
    assert result["source"].endswith("caf\ufffd.png")


@pytest.mark.parametrize("kind", ["png", "jpg"])
def test_a_picture_beyond_the_limit_is_refused(darter, tmp_path, kind):
    path = tmp_path / f"huge.{kind}"
    if kind == "png":
        path.write_bytes(png_bytes(15000, 15000, bytes(1000)))
    else:
        SCENE.save(path)
        path.write_bytes(
            path.read_bytes().replace(struct.pack(">BHH", 8, 64, 96), struct.pack(">BHH", 8, 15000, 15000))
        )
    message = darter("run", colour_model(tmp_path), path, status=1).stderr
    assert "15000x15000 pixels is beyond the limit of 200 megapixels" in message
