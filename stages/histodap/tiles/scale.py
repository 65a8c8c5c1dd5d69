"""The area of tissue that a tile covers, which must be the same in training and in testing."""

import math
from collections.abc import Iterable
from statistics import median_low

import pandas as pd
from PIL import Image

from histodap.errors import HistodapError
from histodap.spec.uses import Use
from histodap.validation import Spec

SAME_AREA = 0.1
TILES_TO_MEASURE = 15


class TileScale(Spec):
    pixels: int
    mpp: float | None = None
    """None for ready-made tiles that do not state it."""
    is_cut: bool
    """Whether histodap cuts these tiles from slides."""

    def __str__(self) -> str:
        if self.mpp is None:
            return f"{self.pixels} px of unknown µm/px"
        return f"{self.pixels * self.mpp:.0f} µm ({self.pixels} px at {self.mpp:g} µm/px)"

    def fits(self, other: "TileScale") -> bool:
        if self.mpp and other.mpp:
            sides = self.pixels * self.mpp, other.pixels * other.mpp
            return math.isclose(*sides, rel_tol=SAME_AREA)
        # Two sets of ready-made tiles may be one field of view, resized differently.
        return self.pixels == other.pixels or not (self.is_cut or other.is_cut)


def scale_of_slides(use: Use) -> TileScale:
    return TileScale(pixels=use.tiling.size, mpp=use.tiling.mpp, is_cut=True)


def scale_of_tiles(use: Use, images: Iterable[Image.Image], stated_mpp: pd.Series) -> TileScale:
    stated = stated_mpp.dropna()
    return TileScale(
        pixels=median_low(min(image.size) for image in images),
        mpp=float(median_low(stated)) if len(stated) else use.tile_mpp,
        is_cut=False,
    )


def require_one_scale(scales: dict[str, TileScale]) -> None:
    """By dataset, the one that is learned from first."""
    (trained, own), *tested = scales.items()
    for name, theirs in tested:
        if not own.fits(theirs):
            raise HistodapError(
                f"the tiles of {trained!r} are {own}, and those of {name!r} are {theirs}. "
                "Give slides the same `tiles.size` and `tiles.mpp`, and state the `tile_mpp` of "
                "ready-made tiles"
            )
