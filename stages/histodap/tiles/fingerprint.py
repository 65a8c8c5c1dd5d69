"""A small picture of a tile in which rotating and zooming are mere shifts."""

from functools import cache

import numpy as np
from PIL import Image

from histodap.compute.arrays import Array

RINGS, ANGLES = 24, 64
_SIDE = 64
_RING_RATIO = 1.05


@cache
def _samples() -> tuple[Array, Array, Array, Array]:
    radii = (_SIDE / 2 - 1) / _RING_RATIO ** np.arange(RINGS)[:, None]
    angles = np.arange(ANGLES) * 2 * np.pi / ANGLES
    down, across = ((_SIDE - 1) / 2 + radii * wave(angles) for wave in (np.sin, np.cos))
    return down.astype(int), across.astype(int), down % 1, across % 1


def fingerprint(image: Image.Image) -> bytes:
    """Grey values on log-polar rings about the centre, outermost first: RINGS x ANGLES bytes."""
    small = image.convert("L").resize((_SIDE // 2,) * 2, Image.Resampling.HAMMING, reducing_gap=4)
    grey = np.asarray(small.resize((_SIDE,) * 2, Image.Resampling.BICUBIC), np.float32)
    row, column, down, across = _samples()
    top = grey[row, column] * (1 - across) + grey[row, column + 1] * across
    bottom = grey[row + 1, column] * (1 - across) + grey[row + 1, column + 1] * across
    return bytes(np.rint(top * (1 - down) + bottom * down).astype(np.uint8))
