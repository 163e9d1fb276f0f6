"""Spells Python's keywords as the command line would, so that one table of options reads both."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

Precision = Literal["f32", "tf32", "f16", "bf16"]

# For these, zero asks for the default.
_OPEN_AT_ZERO = ("batch", "fps")


def spell(keywords: Mapping[str, Any]) -> list[tuple[bytes, bytes]]:
    settings = []
    for name, value in keywords.items():
        if value is None or (name in _OPEN_AT_ZERO and value == 0):
            continue
        if name in ("lines", "zones"):
            for key, points in value.items():
                settings.append((name[:-1].encode(), os.fsencode(key) + b"=" + _text(points, b",")))
            continue
        values = value if name in ("keep_f32", "output") and not isinstance(value, str) else [value]
        settings += [
            (name.encode(), _text(each, b"x" if name in ("size", "tile") else b",")) for each in values
        ]
    return settings


def _text(value: Any, separator: bytes) -> bytes:
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsencode(value)
    if isinstance(value, (bool, np.bool_)):
        return b"true" if value else b"false"
    if np.ndim(value):
        return separator.join(_text(part, separator) for part in value)
    return str(value if isinstance(value, (int, np.integer)) else float(value)).encode()
