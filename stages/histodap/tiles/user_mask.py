"""Reads a user's tissue mask onto the grid of an overview, and checks it against the slide."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from histodap.compute.arrays import Array
from histodap.datasets.catalog import UnusableError
from histodap.errors import format_list
from histodap.tiles.given_area import Grid
from histodap.tiles.slide import Slide

_SAME_SHAPE = 0.03
_MOSTLY_GLASS = 0.5
_ONLY_GLASS = 0.9
_MIN_VALUE_SHARE = 0.1


def read_mask(path: Path, slide: Slide, grid: Grid) -> Array:
    """The mask's value in each cell of `grid`. The image covers the whole slide at any scale."""
    try:
        with Image.open(path) as image:
            values = _read_values(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise UnusableError(f"its mask {path.name} cannot be read ({error})") from None
    height, width = values.shape
    if abs(height - width * slide.height / slide.width) > 1 + _SAME_SHAPE * height:
        raise UnusableError(
            f"its mask {path.name} is {width} x {height} px, which is not the shape of the slide's "
            f"{slide.width} x {slide.height}"
        )
    down, across = ((np.arange(count) + 0.5) * grid.downsample for count in grid.shape)
    rows = ((grid.box.y + down) * height / slide.height).astype(int).clip(max=height - 1)
    columns = ((grid.box.x + across) * width / slide.width).astype(int).clip(max=width - 1)
    return np.asarray(values[rows][:, columns])


def _read_values(image: Image.Image) -> Array:
    """A pixel's grey value, palette index or largest colour channel; 0 where alpha is 0."""
    if len(image.getbands()) == 1:
        return np.asarray(image)
    red, green, blue, alpha = map(np.asarray, image.convert("RGBA").split())
    return np.asarray(np.maximum(np.maximum(red, green), blue) * (alpha > 0))


def select_mask_values(
    name: str, values: Array, tissue_values: Sequence[int], is_glass: Array
) -> Array:
    """Which cells of the mask `name` are tissue. Refuses a selection of glass."""
    is_selected = np.isin(values, tissue_values) if tissue_values else values > 0
    if is_selected.any() and not _selects_glass(
        values[is_selected], is_glass[is_selected], bool(tissue_values)
    ):
        return np.asarray(is_selected)
    problem = (
        f"selects {is_glass[is_selected].mean():.0%} glass"
        if is_selected.any()
        else "selects nothing"
    )
    shares = (
        f"{value:g} ({is_glass[values == value].mean():.0%} glass)"
        for value in np.unique(values)[:256]
    )
    raise UnusableError(
        f"its mask {name} {problem}. It has the values {format_list(shares, 8)}; name those that "
        "mean tissue with `--mask-value` (`mask_values`)"
    )


def _selects_glass(values: Array, is_glass: Array, is_explicit: bool) -> bool:
    """Both arrays hold only the selected cells. Explicit values may select a loose outline."""
    if is_explicit:
        return bool(is_glass.mean() > _ONLY_GLASS)
    # A nonzero background is less than half of the selection on a slide that is mostly tissue.
    _, value_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    glass_shares = np.bincount(value_indices, is_glass) / counts
    is_background = (glass_shares > _ONLY_GLASS) & (counts > _MIN_VALUE_SHARE * len(values))
    return bool(is_glass.mean() > _MOSTLY_GLASS or is_background.any())
