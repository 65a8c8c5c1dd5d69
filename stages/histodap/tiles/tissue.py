"""Finds tissue in a slide's overview, against the slide's own glass.

Tissue of any stain varies in every direction. Tinted glass does not vary, and an edge or a stroke
varies only across itself. Only eosin's pink counts by colour alone, which keeps colloid and fat.
"""

from dataclasses import dataclass

import numpy as np
from skimage.morphology import remove_small_holes, remove_small_objects

from histodap.compute.arrays import Array, Pixels
from histodap.tiles.filters import dilated, eroded, local_mean, seeded, texture_of
from histodap.tiles.pen import find_pen, is_eosin
from histodap.tiles.slide import Microns

_MEMBRANE_GAP, _FAT_CELL, _NUCLEAR_GAP = map(Microns, (16, 120, 64))
_SPECK, _INK_HALO = map(Microns, (50, 24))
# In optical density.
_LEAST_TEXTURE, _CLEAR_TEXTURE, _LEAST_COLOUR, _LEAST_DENSITY = 0.003, 0.02, 0.011, 0.015


@dataclass(frozen=True)
class Mask:
    tissue: Array
    ink: Array


def detect(overview: Pixels, mpp: Microns, leave_out_pen: bool = True) -> Mask:
    # A plane per channel, since NumPy is slow to reduce along a short last axis.
    planes = np.ascontiguousarray(np.moveaxis(overview, 2, 0))
    logs = np.log(np.arange(256, dtype=np.float32).clip(8))[planes]
    texture = texture_of(logs.mean(axis=0))
    glass, noise = _glass(planes, texture)
    # Unscanned areas are pure white, which would look coloured against tinted glass.
    density = (np.log(glass)[:, None, None] - logs).clip(0)
    blurred = np.stack([local_mean(plane, 3) for plane in density])

    red, green, blue = blurred
    # Dirt and glue are grey or yellow, so only haematoxylin's blue may be faint in texture.
    is_blue = (red + green) / 2 - blue > _LEAST_COLOUR
    faint = np.maximum(2.5 * noise, _LEAST_TEXTURE + 0.05 * green)
    is_textured = texture > np.where(is_blue, faint, max(_CLEAR_TEXTURE, 5 * noise))
    is_pink = is_eosin(blurred) & (green - np.minimum(red, blue) > 0.8 * _LEAST_COLOUR)
    stained = (is_pink | is_textured) & (density.max(axis=0) > _LEAST_DENSITY / 2 + green / 4)
    # Between sparse nuclei, tissue is smooth but not clear.
    stained |= (green > 3 * _LEAST_DENSITY) & _closed(stained, _window(_NUCLEAR_GAP, mpp))

    speck, ink = _area(_SPECK, mpp), np.zeros(texture.shape, bool)
    if leave_out_pen:
        ink = dilated(find_pen(blurred, texture, stained, max(speck, 16)), _window(_INK_HALO, mpp))
    tissue = _with_fat(remove_small_objects(stained & ~ink, max_size=8, connectivity=2), mpp) & ~ink
    # A smear of mountant is as faint as the faintest tissue, but is so throughout.
    is_firm = (np.ptp(blurred, axis=0) > 5 * _LEAST_COLOUR) | (texture > 3 * _CLEAR_TEXTURE)
    tissue = seeded(tissue, is_firm, 0.05)
    return Mask(remove_small_objects(tissue, max_size=speck), ink)


def find_glass(overview: Pixels, mpp: Microns) -> Array:
    """Where no tissue is detected and the slide is also no darker than its bare glass."""
    planes = np.ascontiguousarray(np.moveaxis(overview, 2, 0))
    logs = np.log(planes.clip(8), dtype=np.float32)
    glass, _ = _glass(planes, texture_of(logs.mean(axis=0)))
    density = (np.log(glass)[:, None, None] - logs).max(axis=0)
    is_tissue = detect(overview, mpp, leave_out_pen=False).tissue
    return np.asarray((density < 3 * _LEAST_DENSITY) & ~is_tissue)


def _with_fat(stained: Array, mpp: Microns) -> Array:
    """Fat is thin membranes around empty cells: join the membranes, then fill the cells."""
    window, cell = _window(_MEMBRANE_GAP, mpp), max(_area(_FAT_CELL, mpp), 64)
    # A frame of glass keeps a strip along the border from being taken for a gap or a cell.
    frame = window + cell // sum(stained.shape)
    joined = _closed(np.pad(stained, frame), window)
    return np.asarray(remove_small_holes(joined, max_size=cell)[frame:-frame, frame:-frame])


def _closed(marked: Array, window: int) -> Array:
    return eroded(dilated(marked, window), window)


def _glass(planes: Array, texture: Array) -> tuple[Array, float]:
    """The colour of bare glass, and its texture. White if the slide shows none."""
    step = max(1, max(texture.shape) // 512)
    colours = planes[:, ::step, ::step].reshape(3, -1).astype(np.float32)
    texture, darkest = texture[::step, ::step].ravel(), colours.min(axis=0)
    is_scanned = darkest < 255
    against_white = np.log(255 / colours.clip(8))
    is_stained = is_eosin(against_white) & (np.ptp(against_white, axis=0) > 4 * _LEAST_COLOUR)
    is_bare = is_scanned & (darkest > 160) & (texture < _CLEAR_TEXTURE / 2) & ~is_stained
    if is_bare.sum() <= 0.02 * is_scanned.sum():
        return np.full(3, 255, np.float32), 0.0
    is_bare &= darkest >= np.quantile(darkest[is_bare], 0.75) - 4
    return np.median(colours[:, is_bare], axis=1), float(np.median(texture[is_bare]))


def _area(side: Microns, mpp: Microns) -> int:
    return round((side / mpp) ** 2)


def _window(reach: Microns, mpp: Microns) -> int:
    return 2 * max(1, round(reach / mpp)) + 1
