"""Decodes the pyramid levels of a TIFF slide whose pixels OpenSlide would alter.

OpenSlide divides level-0 coordinates by the level's downsample, and interpolates at a fractional
result. If the downsample is not an integer, such as 4.0003, almost every result is fractional.
It also trusts a page's RGB tag over the JPEG data, and then returns YCbCr values as RGB.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_decode
from openslide import AbstractSlide
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffFileError, TiffPage

from histodap.compute.arrays import Array

TIFF_VENDORS = ("aperio", "generic-tiff")
"""The formats in which each level is one TIFF page with the origin of level 0."""
_COMPRESSIONS = {
    COMPRESSION[name] for name in ("NONE", "LZW", "JPEG", "ADOBE_DEFLATE", "DEFLATE", "ZSTD")
} | {COMPRESSION.APERIO_JP2000_RGB}
_CACHED_SEGMENT_COUNT = 16


class TiffLevel:
    """One tiled 8-bit RGB page. Thread-safe, since each read opens the file."""

    def __init__(self, path: Path, page: TiffPage) -> None:
        self._page = page
        self.is_mistagged = _is_ycbcr_tagged_as_rgb(page)
        _ = page.decode  # created on first use, which needs the open TiffFile
        read_segment = partial(_read_segment, path, page, self.is_mistagged)
        self._read_segment = lru_cache(_CACHED_SEGMENT_COUNT)(read_segment)

    def read(self, left: int, top: int, size: tuple[int, int]) -> Image.Image:
        """`left`, `top` and `size` are in this level's pixels. Unscanned pixels are transparent."""
        page = self._page
        width, height = size
        rows = _list_segments(top, height, page.tilelength, page.imagelength)
        columns = _list_segments(left, width, page.tilewidth, page.imagewidth)
        column_count = page.chunked[1]
        region = Image.new("RGBA", size)
        for row, column in product(rows, columns):
            index = row * column_count + column
            if page.databytecounts[index]:
                x = column * page.tilewidth
                y = row * page.tilelength
                unpadded = self._read_segment(index)[: page.imagelength - y, : page.imagewidth - x]
                region.paste(Image.fromarray(unpadded), (x - left, y - top))
        return region


def _read_segment(path: Path, page: TiffPage, is_mistagged: bool, index: int) -> Array:
    with path.open("rb") as file:
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
    if is_mistagged:
        return np.asarray(
            jpeg8_decode(data, tables=page.jpegtables, colorspace="YCbCr", outcolorspace="RGB")
        )
    segment, _, _ = page.decode(data, index, jpegtables=page.jpegtables)
    return np.asarray(segment).squeeze(axis=0)


def open_tiff_levels(path: Path, handle: AbstractSlide) -> dict[int, TiffLevel]:
    """The levels that can be decoded without OpenSlide, by level index."""
    if handle.properties.get("openslide.vendor") not in TIFF_VENDORS:
        return {}
    with suppress(TiffFileError), TiffFile(path) as tiff:
        pages = {(page.imagewidth, page.imagelength): page for page in _iterate_rgb_pages(tiff)}
        return {
            level: TiffLevel(path, pages[dimensions])
            for level, dimensions in enumerate(handle.level_dimensions)
            if dimensions in pages
        }
    return {}


def _iterate_rgb_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    """In reverse order, so that the first of several pages of one size is kept."""
    for frame in reversed(list(tiff.pages)):
        page = frame.aspage()
        is_ycbcr_jpeg = (page.compression, page.photometric) == (
            COMPRESSION.JPEG,
            PHOTOMETRIC.YCBCR,
        )
        if (
            page.is_tiled
            and (page.samplesperpixel, page.bitspersample) == (3, 8)
            and page.planarconfig == PLANARCONFIG.CONTIG
            and page.compression in _COMPRESSIONS
            and page.tags.valueof("Orientation", 1) == 1
            and (page.photometric == PHOTOMETRIC.RGB or is_ycbcr_jpeg)
            # OpenSlide fills an Aperio level's missing segments from a finer level.
            and (all(page.databytecounts) or not tiff.is_svs)
        ):
            yield page


def _is_ycbcr_tagged_as_rgb(page: TiffPage) -> bool:
    """By the JPEG markers of the first stored segment."""
    if (page.compression, page.photometric) != (COMPRESSION.JPEG, PHOTOMETRIC.RGB):
        return False
    index = next((index for index, size in enumerate(page.databytecounts) if size), 0)
    file = page.parent.filehandle
    file.seek(page.dataoffsets[index])
    try:
        header = JpegImageFile(io.BytesIO(file.read(page.databytecounts[index])))
    except (OSError, SyntaxError):
        return False
    if "adobe_transform" in header.info:
        return bool(header.info["adobe_transform"] == 1)
    component_ids = bytes(component[0] for component in header.layer)
    is_subsampled = len({component[1:3] for component in header.layer}) > 1
    return component_ids != b"RGB" and ("jfif" in header.info or is_subsampled)


def _list_segments(start: int, length: int, segment_length: int, page_length: int) -> range:
    """The indices, along one axis, of the TIFF tiles that a span of pixels touches."""
    return range(
        start // segment_length, (min(start + length, page_length) - 1) // segment_length + 1
    )
