"""Turns what a Model is called with into the sources of its runs."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from darter import _core

Channels = Literal["rgb", "bgr"]


def name_of(index: int) -> str:
    return f"<image {index}>"


def groups(source: Any) -> Iterable[list[tuple[int, Any]]]:
    """The numbered sources of each run."""
    if hasattr(source, "__array__"):
        return [list(enumerate(source if source.ndim == 4 else [source]))]
    if isinstance(source, (str, bytes, bytearray, memoryview, io.IOBase)) or not isinstance(source, Iterable):
        return [[(0, source)]]
    if isinstance(source, Sequence):
        return [list(enumerate(source))] if source else []
    return ([item] for item in enumerate(source))


def to_source(item: Any, index: int, channels: Channels | None) -> bytes | _core.Image:
    if isinstance(item, (str, os.PathLike)):
        return os.fsencode(item)
    name = name_of(index)
    if isinstance(item, (bytes, bytearray, memoryview, io.IOBase)):
        file = item.read() if isinstance(item, io.IOBase) else bytes(item)
        if not isinstance(file, bytes) or not file:
            raise ValueError(f"{name} has no bytes; a file must be opened in binary mode")
        return _core.Image(file, os.fsencode(name))
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(item, pillow.Image):
        name = os.fsdecode(getattr(item, "filename", "")) or name
        return _from_pillow(item, os.fsencode(name))
    elif not hasattr(item, "__array__"):
        raise TypeError(
            f"a source is a path, a URL, an array, bytes or a Pillow image, not {type(item).__name__}"
        )

    pixels = np.asarray(item)
    if pixels.dtype != np.uint8:
        raise TypeError(f"{name} has type {pixels.dtype}, but a picture must be uint8")
    if pixels.ndim == 2:
        pixels, channels = np.stack([pixels] * 3, axis=-1), "rgb"
    if pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise ValueError(
            f"{name} has shape {pixels.shape}, but must be (height, width, 3) or (height, width)"
        )
    if channels is None:
        raise ValueError(
            "an array's channel order cannot be guessed: pass channels='rgb', or 'bgr' for OpenCV"
        )
    return _core.Image(np.ascontiguousarray(pixels), channels, os.fsencode(name))


def _from_pillow(image: Any, name: bytes) -> _core.Image:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    transparent = "transparency" in image.info or image.getbands()[-1] in "Aa"
    if image.mode == "LAB" or image.mode.startswith(("I", "F")):
        pass  # convert() would clip these to 255.
    elif transparent:
        image = image.convert("LA" if image.mode == "La" else "RGBA")
    else:
        return _core.Image(np.ascontiguousarray(image.convert("RGB")), "rgb", name)
    # As a file, it is read just as `darter run` would read it.
    file = io.BytesIO()
    image.save(file, "TIFF", compression="raw")
    return _core.Image(file.getvalue(), name)
