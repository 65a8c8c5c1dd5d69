"""Finds pen of any colour, on glass and over tissue.

An ink gives itself away where it is smooth, or denser than stains of its hue get. Each ink that is
found so is then sought in the rest of the slide, by a matched filter against the slide's stains.
Colours are optical densities, of shape (3, ...), in which ink and stain add up.
"""

import numpy as np
from skimage.morphology import remove_small_objects

from histodap.compute.arrays import Array
from histodap.tiles.filters import dilated, eroded, seeded

_VISIBLE, _SMOOTH = 0.3, 0.012
_SAME_HUE, _MOST_INKS, _SAMPLE = 0.97, 8, 20_000
_LEAST_SEEDED, _LEAST_INK, _DEVIATIONS, _CLEAR_EXCESS = 0.15, 0.12, 4.0, 2.5


def is_eosin(density: Array) -> Array:
    """Pink to purple: green is absorbed most, by some way."""
    red, green, blue = density
    return np.asarray((red < 0.9 * green) & (blue < 0.7 * green))


def find_pen(density: Array, texture: Array, stained: Array, speck: int) -> Array:
    """`speck` is the area, in pixels, of a mark that is too small to count."""
    seeds = remove_small_objects(_too_dense(density), max_size=speck)
    seeds |= remove_small_objects(_too_smooth(density, texture), max_size=3 * speck)
    pen = np.zeros(seeds.shape, bool)
    if not seeds.any():
        return pen
    tissue, size = _sample(density, stained & ~dilated(seeds, 9)), np.sqrt((density**2).sum(axis=0))
    for ink in _hues(_sample(density, seeds)):
        is_alike = np.tensordot(ink, density, 1) > _SAME_HUE * size
        if not (own := seeds & is_alike).any():
            continue
        # A stain has a few such spots too, in a large area of the same colour.
        own &= seeded(own | (is_alike & (size > 0.7 * np.median(size[own]))), own, _LEAST_SEEDED)
        if own.any():
            excess = _excess(ink, density, tissue)
            pen |= seeded(own | (excess > 1), own | (excess > _CLEAR_EXCESS), _LEAST_SEEDED)
    return np.asarray(remove_small_objects(pen, max_size=speck, connectivity=2))


def _is_brown(density: Array) -> Array:
    """As DAB and pigments are."""
    red, green, blue = density
    return np.asarray((red < green) & (green < blue) & (0.35 * blue < red) & (red < 0.85 * blue))


def _too_dense(density: Array) -> Array:
    red, green, blue = density
    least = density.min(axis=0)
    # The darkest haematoxylin still lets more blue through than red.
    is_black = (least > 0.8) & (least > 0.55 * density.max(axis=0)) & (blue > 0.95 * red)
    is_black |= least > 1.8
    is_red = (green > 1.6) & (blue > 0.7 * green) & (red < 0.2 * green)
    is_green_or_blue = (red > 1.4) & (red > 1.15 * green)
    return np.asarray(eroded(is_black & ~_is_brown(density), 3) | is_red | is_green_or_blue)


def _too_smooth(density: Array, texture: Array) -> Array:
    most = density.max(axis=0)
    is_smooth = (most > _VISIBLE) & (texture < _SMOOTH * most) & ~_is_brown(density)
    return eroded(is_smooth & (~is_eosin(density) | (most > 1.6)), 3)


def _sample(density: Array, marked: Array) -> Array:
    places = np.flatnonzero(marked)
    return density.reshape(3, -1)[:, places[:: len(places) // _SAMPLE + 1]]


def _hues(colours: Array) -> list[Array]:
    """Unit vectors, the commonest first."""
    left, found = colours / np.linalg.norm(colours, axis=0), list[Array]()
    while left.size and len(found) < _MOST_INKS:
        tried = left[:, :: left.shape[1] // 64 + 1]
        is_alike = tried.T @ left > _SAME_HUE
        members = is_alike[is_alike.sum(axis=1).argmax()]
        hue = left[:, members].mean(axis=1)
        found.append(hue / np.linalg.norm(hue))
        left = left[:, ~members]
    return found


def _excess(ink: Array, density: Array, tissue: Array) -> Array:
    """The amount of this ink, as a multiple of the most that the slide's tissue seems to hold."""
    if tissue.shape[1] < 3:
        return np.asarray(np.tensordot(ink, density, 1) / _LEAST_INK)
    for _ in range(3):  # the sample has some of the ink too
        weights = np.linalg.solve(tissue @ tissue.T / tissue.shape[1] + 1e-4 * np.eye(3), ink)
        weights /= weights @ ink
        amounts = weights @ tissue
        middle = np.median(amounts)
        limit = max(_LEAST_INK, middle + _DEVIATIONS * 1.48 * np.median(np.abs(amounts - middle)))
        tissue = tissue[:, amounts <= limit]
    return np.asarray(np.tensordot(weights.astype(np.float32), density, 1) / limit)
