"""Pictures in every format and layout that Darter reads. Each writer takes an RGB array and gives bytes."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence

tifffile = pytest.importorskip("tifffile")
pytest.importorskip("imagecodecs")
pytest.importorskip("pillow_heif").register_heif_opener()


def random_scene(random, width, height):
    """Smooth, so that two correct decoders of a lossy format agree."""
    corners = Image.fromarray(random.integers(20, 236, (3, 3, 3), np.uint8))
    return np.asarray(corners.resize((width, height), Image.Resampling.BILINEAR))


def by_pillow(kind, mode="RGB", frames=1, orientation=None, **options):
    def write(pixels):
        pictures = [Image.fromarray(np.roll(pixels, n, 2)).convert(mode) for n in range(frames)]
        more = {"save_all": True, "append_images": pictures[1:]} if frames > 1 else {}
        if orientation:
            exif = Image.Exif()
            exif[0x112] = orientation
            more["exif"] = exif.tobytes()
        pictures[0].save(file := io.BytesIO(), kind, **options, **more)
        return file.getvalue()

    return write


def by_tifffile(convert=np.asarray, **options):
    def write(pixels):
        tifffile.imwrite(file := io.BytesIO(), convert(pixels), **{"photometric": "rgb", **options})
        return file.getvalue()

    return write


def as_pillow_shows(data):
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(data)))
    return [ImageOps.exif_transpose(frame).convert("RGB") for frame in frames]


def planes(pixels):
    return pixels.transpose(2, 0, 1)


def deep(pixels):
    return np.uint16(pixels) * 257


WRITERS = {
    "plain.jpg": by_pillow("JPEG"),
    "progressive.jpg": by_pillow("JPEG", progressive=True, orientation=8),
    "cmyk.jpg": by_pillow("JPEG", "CMYK"),
    "turned.png": by_pillow("PNG", orientation=6),
    "palette.png": by_pillow("PNG", "P"),
    "animated.png": by_pillow("PNG", frames=3, duration=100),
    "animated.gif": by_pillow("GIF", frames=3, duration=100),
    "plain.bmp": by_pillow("BMP"),
    "plain.ppm": by_pillow("PPM"),
    "bits.pbm": by_pillow("PPM", "1"),
    "one-line.pgm": lambda pixels: by_pillow("PPM", "L")(pixels).replace(b"\n", b" ", 3),
    "turned.webp": by_pillow("WEBP", orientation=3),
    "lossless.webp": by_pillow("WEBP", "RGBA", lossless=True),
    "animated.webp": by_pillow("WEBP", frames=3, duration=100),
    "plain.avif": by_pillow("AVIF"),
    "animated.avif": by_pillow("AVIF", frames=3, duration=100),
    **{f"turned{code}.avif": by_pillow("AVIF", orientation=code) for code in range(2, 9)},
    "plain.heic": by_pillow("HEIF"),
    "turned.heic": by_pillow("HEIF", orientation=6),
    "grid.heic": by_pillow("HEIF", tile_size=64),
    **{f"{mode}.tif": by_pillow("TIFF", mode) for mode in ("1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr")},
    "fax.tif": by_pillow("TIFF", "1", compression="group4"),
    "jpeg.tif": by_pillow("TIFF", compression="jpeg"),
    "pages.tif": by_pillow("TIFF", frames=3, compression="tiff_lzw"),
    "turned.tif": by_pillow("TIFF", orientation=5),
    "tiled.tif": by_tifffile(tile=(32, 48)),
    "tiled-jpeg.tif": by_tifffile(tile=(32, 32), compression="jpeg"),
    "planar.tif": by_tifffile(planes, planarconfig="separate", rowsperstrip=7),
    "planar-tiled.tif": by_tifffile(planes, planarconfig="separate", tile=(16, 16), compression="zlib"),
    "big.tif": by_tifffile(bigtiff=True),
    "deep.tif": by_tifffile(deep, byteorder=">", compression="lzw", predictor=True),
    "white-is-zero.tif": by_tifffile(lambda pixels: pixels[..., 0], photometric="miniswhite"),
    **{f"{name}.tif": by_tifffile(compression=name) for name in ("zstd", "lzma", "packbits")},
}
