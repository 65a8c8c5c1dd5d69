"""Stain normalisation of one tile to a fixed reference, so that no tile informs another."""

from typing import Literal

import numpy as np
from PIL import Image
from skimage.color import lab2rgb, rgb2lab

from histodap.compute.arrays import Array, Pixels

# The reference that accompanies Macenko et al. 2009: optical densities of haematoxylin and
# eosin, and the 99th percentile of each one's concentration.
REFERENCE_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
REFERENCE_PEAKS = np.array([1.9705, 1.0308])
# A typical H&E field in CIELAB.
REFERENCE_MEAN, REFERENCE_SPREAD = np.array([65.0, 28.0, -17.0]), np.array([14.0, 9.0, 7.0])
_MIN_STAINED_SHARE = 0.05


def normalise(image: Image.Image, method: Literal["macenko", "reinhard"] | None) -> Image.Image:
    """A tile that is nearly all glass has no stain to measure, and is left as it is."""
    if method is None:
        return image
    pixels = np.asarray(image).reshape(-1, 3)
    density = -np.log((pixels.astype(np.float32) + 1) / 256)
    stained = density.max(axis=1) > 0.25
    if stained.sum() < max(16, _MIN_STAINED_SHARE * len(pixels)):
        return image
    values = _macenko(density, stained) if method == "macenko" else _reinhard(pixels, stained)
    return Image.fromarray(
        np.rint(values).clip(0, 255).astype(np.uint8).reshape(image.height, -1, 3)
    )


def _macenko(density: Array, stained: Array) -> Array:
    sample = density[stained].astype(np.float64)
    plane = np.linalg.eigh(sample.T @ sample)[1][:, :0:-1]
    plane *= np.sign(plane[:, 0].sum()) or 1
    along, across = (sample @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    stains = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane.T
    stains = stains[np.argsort(-stains[:, 0])]  # haematoxylin absorbs more red
    amounts = density @ np.linalg.pinv(stains, rtol=1e-3)
    amounts *= REFERENCE_PEAKS / np.percentile(amounts, 99, axis=0).clip(1e-2)
    return np.asarray(256 * np.exp(-(amounts @ REFERENCE_STAINS).clip(0)) - 1)


def _reinhard(pixels: Pixels, stained: Array) -> Array:
    tissue = rgb2lab(pixels[stained])
    standard = (tissue - tissue.mean(axis=0)) / tissue.std(axis=0).clip(1)
    moved = (standard * REFERENCE_SPREAD + REFERENCE_MEAN).clip([5, -60, -60], [100, 90, 5])
    values = pixels.astype(np.float64)
    values[stained] = 255 * lab2rgb(moved)
    return values
