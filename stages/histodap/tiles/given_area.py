"""Draws a region's outline on the grid of an overview."""

from dataclasses import dataclass

import numpy as np
from matplotlib.path import Path
from matplotlib.transforms import Bbox
from PIL import Image, ImageDraw

from histodap.compute.arrays import Array
from histodap.datasets.area import Area, Polygon, box_of
from histodap.datasets.catalog import UnusableError
from histodap.tiles.slide import Box, Slide, SlidePixels


@dataclass(frozen=True)
class Grid:
    box: Box
    downsample: float
    shape: tuple[int, ...]


def box_to_cut(slide: Slide, area: Area) -> Box:
    """The scanned part of the slide, or the region's box. As in QuPath, that part starts at 0."""
    scanned = slide.scanned
    if not area.inside:
        return scanned
    left, top, right, bottom = map(round, box_of(area.inside))
    left, top = max(0, left), max(0, top)
    right, bottom = min(right, scanned.width), min(bottom, scanned.height)
    if right <= left or bottom <= top:
        raise UnusableError(f"the region lies outside its {scanned.width} x {scanned.height} px")
    return Box(scanned.x + left, scanned.y + top, right - left, bottom - top)


def inside_region(slide: Slide, area: Area, grid: Grid) -> Array:
    if not area.inside:
        return np.ones(grid.shape, bool)
    return np.asarray(
        rasterize_polygons(area.inside, slide, grid)
        & ~rasterize_polygons(area.outside or [], slide, grid)
    )


def rasterize_polygons(polygons: list[Polygon], slide: Slide, grid: Grid) -> Array:
    origin = np.subtract(grid.box[:2], slide.scanned[:2])
    canvas = Image.new("1", (grid.shape[1], grid.shape[0]))
    pen = ImageDraw.Draw(canvas)
    # Those with holes first, since another may lie in a hole.
    for polygon in sorted(polygons, key=len, reverse=True):
        for index, ring in enumerate(polygon):
            corners = (np.array(ring) - origin) / grid.downsample
            pen.polygon(corners.ravel().tolist(), fill=int(index == 0))
    return np.asarray(canvas)


def find_overlapping_tiles(corners: Array, extent: SlidePixels, polygons: list[Polygon]) -> Array:
    """Whether each tile overlaps a polygon. Exact, unlike a raster at the overview's resolution."""
    overlaps = np.zeros(len(corners), bool)
    for polygon in polygons:
        box = np.array(box_of([polygon]))
        is_near = ((corners < box[2:]) & (corners + extent > box[:2])).all(axis=1)
        outer, *holes = (Path([*ring, ring[0]]) for ring in polygon)
        for index in np.flatnonzero(is_near & ~overlaps):
            # Half a pixel smaller on each side, so that a shared edge is no overlap.
            tile = Bbox([corners[index] + 0.5, corners[index] + extent - 0.5])
            is_in_hole = any(
                hole.contains_point(tile.p0) and not hole.intersects_bbox(tile, filled=False)
                for hole in holes
            )
            overlaps[index] = outer.intersects_bbox(tile, filled=True) and not is_in_hole
    return overlaps
