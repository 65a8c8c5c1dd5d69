"""Chooses where to cut: a seeded draw from a grid, so that no two tiles overlap."""

from dataclasses import dataclass

import numpy as np
from skimage.transform import integral_image

from histodap.compute.arrays import Array
from histodap.spec.dataset import TILES_PER_SLIDE, Tiling
from histodap.tiles.slide import SlidePixels

_GRIDS_TO_TRY = 24


@dataclass(frozen=True)
class Candidates:
    corners: Array
    """(tiles, 2) level-0 x and y from the overview's corner, in the order to take them."""
    unread: int
    """Grid cells that were left out because the overview could not be read there."""


def draw(
    pieces: Array,
    barred: Array,
    unread: Array,
    downsample: float,
    size: tuple[int, int],
    extent: SlidePixels,
    tiling: Tiling,
    rng: np.random.Generator,
) -> Candidates:
    """`pieces` numbers the pieces of tissue from 1, and no tile touches what is `barred`."""
    tissue, ink, damage = (
        _Shares(layer, downsample, extent) for layer in (pieces > 0, barred, unread)
    )
    room = np.array(size) - extent
    if room.min() < 0:
        return Candidates(np.empty((0, 2), int), 0)
    best = None
    # Where tissue is scarce, another offset of the grid may fit more tiles.
    for attempt in range(_GRIDS_TO_TRY):
        slack = np.minimum(room, extent - 1) if attempt % 2 == 0 else room % extent
        xs, ys = (np.arange(rng.integers(slack[at] + 1), room[at] + 1, extent) for at in range(2))
        corners = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        damaged = damage.of(corners) > 0
        usable = (tissue.of(corners) >= tiling.min_tissue) & (ink.of(corners) == 0) & ~damaged
        if best is None or usable.sum() > len(best.corners):
            best = Candidates(corners[usable], int(damaged.sum()))
        if len(best.corners) >= (tiling.per_slide or TILES_PER_SLIDE):
            break
    assert best is not None
    corners = rng.permutation(best.corners)
    centres = (
        ((corners + extent / 2) / downsample).astype(int).clip(0, np.array(unread.shape)[::-1] - 1)
    )
    # One tile of each piece comes first, so that a small piece is never missed by chance.
    later = np.ones(len(corners), bool)
    later[np.unique(pieces[centres[:, 1], centres[:, 0]], return_index=True)[1]] = False
    return Candidates(corners[np.argsort(later, kind="stable")], best.unread)


class _Shares:
    """The share of a layer of the overview that lies under each tile."""

    def __init__(self, layer: Array, downsample: float, extent: SlidePixels) -> None:
        self.sums = (
            np.pad(integral_image(layer, dtype=np.int32), ((1, 0), (1, 0))) if layer.any() else None
        )
        self.last = np.array(layer.shape[::-1])
        self.downsample, self.extent = downsample, extent

    def of(self, corners: Array) -> Array:
        if self.sums is None:
            return np.zeros(len(corners))
        start = np.rint(corners / self.downsample).astype(int).clip(0, self.last - 1)
        stop = (
            np.rint((corners + self.extent) / self.downsample)
            .astype(int)
            .clip(start + 1, self.last)
        )
        (left, top), (right, bottom), sums = start.T, stop.T, self.sums
        covered = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return np.asarray(covered / ((right - left) * (bottom - top)))
