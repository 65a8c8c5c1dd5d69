"""Cuts one slide into tiles, and draws a picture of what was chosen."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.measure import label

from histodap.compute.arrays import Array, Pixels, rng_for
from histodap.datasets.catalog import UnusableError
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Tiling
from histodap.tiles import sampling, tissue
from histodap.tiles.fingerprint import fingerprint
from histodap.tiles.given_area import (
    Grid,
    box_to_cut,
    find_overlapping_tiles,
    inside_region,
    rasterize_polygons,
)
from histodap.tiles.slide import Microns, Slide, SlidePixels
from histodap.tiles.store import Tile, pack_place
from histodap.tiles.user_mask import read_mask, select_mask_values

MAX_UPSAMPLING = 4
_MASK_MPP, _MASK_MAX_SIDE, _PICTURE_SIDE = 8.0, 2048, 900
_A_FEW_TILES, _FINGERPRINTED_TILES = 9, 16


@dataclass(frozen=True)
class Layout:
    overview: Pixels
    grid: Grid
    mask: tissue.Mask
    extent: SlidePixels
    corners: Array
    """(tiles, 2) level-0 x and y, in the order to take them."""
    unread: int


def open_slide(path: Path, stated_mpp: float | None, tiling: Tiling) -> Slide:
    slide = Slide(path, stated_mpp, tiling.apply_icc)
    if slide.mpp > tiling.mpp * MAX_UPSAMPLING:
        raise UnusableError(
            f"scanned at {slide.mpp:.3g} µm/px, too coarse for tiles at {tiling.mpp} µm/px"
        )
    return slide


def lay_out(slide: Slide, file: ListedFile, tiling: Tiling) -> Layout:
    extent, box = slide.extent(tiling.size, Microns(tiling.mpp)), box_to_cut(slide, file.area)
    wanted = min(_MASK_MPP / slide.mpp, extent / 16)
    downsample = max(1.0, wanted, max(box.width, box.height) / _MASK_MAX_SIDE)
    overview, unread = slide.overview(downsample, box)
    grid = Grid(box, downsample, unread.shape)
    overview_mpp = Microns(slide.mpp * downsample)
    if file.mask:
        values = read_mask(file.mask, slide, grid)
        is_glass = tissue.find_glass(overview, overview_mpp) & ~unread
        is_tissue = select_mask_values(file.mask.name, values, file.area.mask_values, is_glass)
        mask = tissue.Mask(is_tissue, np.zeros(grid.shape, bool))
    else:
        mask = tissue.detect(overview, overview_mpp, tiling.leave_out_pen)
    inside = inside_region(slide, file.area, grid)
    ignored = file.area.ignored or []
    pieces = label(mask.tissue & inside & ~rasterize_polygons(ignored, slide, grid))
    if tiling.pieces == "largest" and pieces.any():
        pieces = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
    # Keyed by size, not name: a renamed copy gives the same tiles, and is found as a duplicate.
    rng = rng_for(tiling.seed, "tiles", box.width, box.height)
    drawn = sampling.draw(
        pieces, mask.ink | ~inside, unread, downsample, box[2:], extent, tiling, rng
    )
    require_mostly_readable(drawn.unread, len(drawn.corners), tiling.max_unreadable)
    if not pieces.any():
        raise UnusableError("blank: no stained tissue found")
    corners = slide.align_corners(drawn.corners + box[:2], extent, tiling.size)
    corners = corners[~find_overlapping_tiles(corners - slide.scanned[:2], extent, ignored)]
    if not len(corners):
        raise UnusableError(
            f"no tile of {tiling.size} px at {tiling.mpp} µm/px is {tiling.min_tissue:.0%} tissue"
            + " and inside the region" * bool(file.area.inside)
            + " and clear of pen (see `tiles.leave_out_pen`)" * bool(mask.ink.any())
        )
    mask = tissue.Mask(pieces > 0, mask.ink & inside)
    return Layout(overview, grid, mask, extent, corners, drawn.unread)


def cut(
    slide: Slide, file: ListedFile, tiling: Tiling, keep: Callable[[Tile], None]
) -> dict[str, Any]:
    """Hand each tile to `keep`, and return the slide's summary."""
    layout, name, level0_scale = lay_out(slide, file, tiling), file.name, file.level0_scale
    corners, failed = layout.corners.tolist(), 0
    taken: list[tuple[int, int]] = []

    def take(x: int, y: int, image: Image.Image | None) -> None:
        taken.append((x, y))
        place = pack_place(x, y, layout.extent, tiling.size)
        data = image.tobytes() if image and tiling.per_slide else place
        x, y, extent = (round(value * level0_scale) for value in (x, y, layout.extent))
        keep(
            Tile(f"{name}@{x},{y}", name, data, fingerprint(image) if image else b"", x, y, extent)
        )

    # Of a whole slide only a few tiles are read now, for the fingerprints that reveal a copy.
    to_read = tiling.per_slide or _FINGERPRINTED_TILES
    while corners and len(taken) < to_read:
        needed = to_read - len(taken)
        batch, corners = corners[:needed], corners[needed:]
        for x, y in _in_reading_order(batch):
            if image := slide.tile(x, y, layout.extent, tiling.size):
                take(x, y, image)
            else:
                failed += 1
    for x, y in _in_reading_order([] if tiling.per_slide else corners):
        take(x, y, None)
    require_mostly_readable(failed, len(taken), tiling.max_unreadable)
    stained, marked = (np.count_nonzero(own) for own in (layout.mask.tissue, layout.mask.ink))
    area = stained * (layout.grid.downsample * slide.mpp / 1000) ** 2
    # Only a whole slide is read again, and may then show more damage.
    later: dict[str, Any] = {} if tiling.per_slide else {"max_unreadable": tiling.max_unreadable}
    later |= {"apply_icc": True} if tiling.apply_icc else {}
    return later | {
        "scanned_mpp": round(slide.mpp / level0_scale, 4),
        "tissue_mm2": round(float(area), 3),
        "unreadable": failed + layout.unread,
        "scanner": slide.scanner,
        "pen_share": round(float(marked / (marked + stained)), 3),
        "picture": base64.b64encode(_picture(layout, taken)).decode(),
    }


def _in_reading_order(corners: list[list[int]]) -> list[list[int]]:
    """So that neighbours share decoded blocks."""
    return sorted(corners, key=lambda corner: corner[::-1])


def require_mostly_readable(unreadable: int, readable: int, most: float) -> None:
    # One bad JPEG block can touch several tiles, so a few are always forgiven.
    tried = unreadable + readable
    if unreadable > max(most * tried, min(_A_FEW_TILES, tried / 3)):
        raise UnusableError(f"damaged: {unreadable} of {tried} tiles cannot be decoded")


def _picture(layout: Layout, taken: list[tuple[int, int]]) -> bytes:
    """The overview with tissue outlined in green, pen in orange and the tiles in black."""
    height, width = layout.overview.shape[:2]
    zoom = min(4.0, _PICTURE_SIDE / max(height, width))
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    pixels = np.array(Image.fromarray(layout.overview).resize(size, Image.Resampling.BILINEAR))
    for layer, colour in (
        (layout.mask.tissue, (0, 158, 115)),
        (layout.mask.ink, (230, 159, 0)),
    ):
        inside = np.asarray(Image.fromarray(layer).resize(size))
        pixels[ndimage.maximum_filter(inside, 3) & ~inside] = colour
    picture = Image.fromarray(pixels)
    pen, scale = ImageDraw.Draw(picture), zoom / layout.grid.downsample
    for x, y in np.subtract(np.reshape(taken, (-1, 2)), layout.grid.box[:2]).tolist():
        pen.rectangle(
            [v * scale for v in (x, y, x + layout.extent, y + layout.extent)], outline="black"
        )
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=80)
    return content.getvalue()
