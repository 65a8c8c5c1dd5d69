"""Neighbourhood filters on one plane of an overview."""

import numpy as np
from scipy import ndimage
from skimage.measure import label

from histodap.compute.arrays import Array


def local_mean(plane: Array, window: int) -> Array:
    return np.asarray(ndimage.uniform_filter(plane, window))


def dilated(marked: Array, window: int) -> Array:
    return np.asarray(ndimage.maximum_filter(marked, window)) if marked.any() else marked


def eroded(marked: Array, window: int) -> Array:
    return ~dilated(~marked, window)


def seeded(marked: Array, seeds: Array, share: float) -> Array:
    """The connected parts of `marked` of which more than `share` is seeds."""
    parts = label(marked)
    sizes = np.bincount(parts.ravel())
    is_kept = np.bincount(parts[seeds], minlength=len(sizes)) > share * sizes
    return np.asarray(marked & is_kept[parts])


def texture_of(plane: Array) -> Array:
    """The gradient's size in the direction in which it is least, by the structure tensor."""
    if min(plane.shape) < 2:
        return np.zeros_like(plane)
    down, across = np.gradient(plane)
    first, second, mixed = (local_mean(own, 5) for own in (down**2, across**2, down * across))
    least = (first + second) / 2 - np.sqrt(((first - second) / 2) ** 2 + mixed**2)
    return np.asarray(np.sqrt(least.clip(0)))
