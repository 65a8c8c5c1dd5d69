"""A slim reader over OpenSlide that knows its scale and survives a damaged region."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NewType, Self

import numpy as np
from openslide import (
    AbstractSlide,
    ImageSlide,
    OpenSlide,
    OpenSlideError,
    OpenSlideUnsupportedFormatError,
)
from PIL import Image

from histodap.compute.arrays import Array, Pixels
from histodap.datasets.catalog import UnusableError
from histodap.datasets.flat_images import pixel_sizes
from histodap.datasets.listing import TIFF_SUFFIXES, TILE_SUFFIXES
from histodap.spec.dataset import SAME_SCALE
from histodap.tiles.color import (
    create_srgb_transform,
    describe_icc_profile,
    require_interleaved_channels,
)
from histodap.tiles.images import decode
from histodap.tiles.metadata import pixel_size, scanner_of
from histodap.tiles.tiff_levels import open_tiff_levels

Microns = NewType("Microns", float)
SlidePixels = NewType("SlidePixels", int)
"""Pixels of the slide's finest level."""

MAX_SIDE = 1_000_000
MAX_FAILED_READS = 500
_BLOCK, _SMALLEST_BLOCK = 2048, 128
_DESCRIPTION_TAG = 270


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Slide:
    """Several threads may read one at once."""

    def __init__(self, path: Path, stated_mpp: float | None, apply_icc: bool = False) -> None:
        self._path, self._failed_reads = path, 0
        self._handle, properties = self._open()
        self.width, self.height = map(SlidePixels, self._handle.dimensions)
        self._downsamples = self._handle.level_downsamples
        require_interleaved_channels(path)
        self._tiff_levels = open_tiff_levels(path, self._handle)
        self._srgb_transform = create_srgb_transform(self._handle) if apply_icc else None
        if max(self.width, self.height) > MAX_SIDE:
            raise UnusableError(f"larger than the limit of {MAX_SIDE:,} px a side")
        self.mpp, self.scanner = Microns(pixel_size(properties, stated_mpp)), scanner_of(properties)
        whole = Box(0, 0, self.width, self.height)._asdict()
        self.scanned = Box(
            *(int(properties.get(f"openslide.bounds-{key}", own)) for key, own in whole.items())
        )

    @property
    def icc_profile(self) -> str | None:
        return describe_icc_profile(self._handle)

    @property
    def has_mistagged_levels(self) -> bool:
        """Whether some level holds YCbCr JPEG data and is tagged as RGB."""
        return any(level.is_mistagged for level in self._tiff_levels.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.close()

    def _open(self) -> tuple[AbstractSlide, Mapping[str, str]]:
        path = self._path
        if path.suffix.lower() == ".mrxs" and not (folder := path.with_suffix("")).is_dir():
            raise UnusableError(
                f"its folder {folder.name}/, which holds the scan, is not beside it"
            )
        try:
            handle = OpenSlide(path)
        except OpenSlideUnsupportedFormatError:
            return self._open_untiled()
        except OpenSlideError as error:
            raise UnusableError(f"damaged ({error})") from None
        return handle, handle.properties

    def _open_untiled(self) -> tuple[AbstractSlide, Mapping[str, str]]:
        if self._path.suffix.lower() not in TILE_SUFFIXES | TIFF_SUFFIXES:
            raise UnusableError("not a slide that OpenSlide can read, or cut short")
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(self._path) as header:
                sizes, tags = pixel_sizes(header), getattr(header, "tag_v2", {})
                properties = {"tiff.ImageDescription": str(tags.get(_DESCRIPTION_TAG, ""))}
                image = decode(self._path, is_tile=False)
        except (OSError, Image.DecompressionBombError) as error:
            raise UnusableError(f"not a slide that can be read, or cut short ({error})") from None
        properties |= {f"openslide.mpp-{a}": str(own) for a, own in zip("xy", sizes, strict=False)}
        return ImageSlide(image), properties

    def select_level(self, downsample: float) -> int:
        """The coarsest level that is fine enough."""
        return max(1, sum(own <= downsample * (1 + SAME_SCALE) for own in self._downsamples)) - 1

    def _select_tile_level(self, downsample: float) -> int:
        """The coarsest level that is fine enough and can be read without interpolation."""
        levels = range(self.select_level(downsample), -1, -1)
        return next(
            level
            for level in levels
            if self._downsamples[level].is_integer() or level in self._tiff_levels
        )

    def align_corners(self, corners: Array, extent: SlidePixels, size: int) -> Array:
        """Moves level-0 `corners` to the start of the level pixel that `tile` reads first."""
        downsample = self._downsamples[self._select_tile_level(extent / size)]
        return np.asarray(np.ceil(corners // downsample * downsample), int)

    def extent(self, size: int, mpp: Microns) -> SlidePixels:
        """The side of the square that a tile of `size` pixels at `mpp` covers."""
        downsample = mpp / self.mpp
        own = self._downsamples[self.select_level(downsample)]
        same = math.isclose(own, downsample, rel_tol=SAME_SCALE)
        return SlidePixels(round(size * (own if same else downsample)))

    def _read(
        self, x: int, y: int, level: int, size: tuple[int, int], is_exact: bool
    ) -> Image.Image | None:
        """With `is_exact`, the region starts at a whole pixel of `level`: no interpolation."""
        downsample = self._downsamples[level]
        left = int(x // downsample)
        top = int(y // downsample)
        if is_exact:
            x = round(left * downsample)
            y = round(top * downsample)
        # Also where its pixels are replaced, because only OpenSlide detects all corrupt JPEG data.
        region = self._read_with_openslide(x, y, level, size)
        if region is None:
            return None
        tiff_level = self._tiff_levels.get(level)
        if tiff_level and (tiff_level.is_mistagged or (is_exact and not downsample.is_integer())):
            region = tiff_level.read(left, top, size)
        if self._srgb_transform:
            self._srgb_transform.apply_in_place(region)
        if np.asarray(region.getchannel("A")).min() == 255:
            return region.convert("RGB")
        glass = Image.new("RGB", size, "white")  # unscanned areas are transparent, not black
        glass.paste(region, mask=region)
        return glass

    def _read_with_openslide(
        self, x: int, y: int, level: int, size: tuple[int, int]
    ) -> Image.Image | None:
        try:
            return self._handle.read_region((x, y), level, size)
        except OpenSlideError:
            # A handle that has failed once fails for ever, perhaps for another thread's tile.
            self._handle = OpenSlide(self._path)
            try:
                with OpenSlide(self._path) as own:
                    return own.read_region((x, y), level, size)
            except OpenSlideError as error:
                self._failed_reads += 1
                if self._failed_reads > MAX_FAILED_READS:
                    raise UnusableError(f"damaged in many places ({error})") from None
                return None

    def tile(self, x: int, y: int, extent: SlidePixels, size: int) -> Image.Image | None:
        """None where the slide is damaged."""
        level = self._select_tile_level(extent / size)
        side = round(extent / self._downsamples[level])
        if side > 2 * _BLOCK:
            pixels, unread = self._scaled(x, y, extent / size, size, size, is_exact=True)
            return None if unread.any() else Image.fromarray(pixels)
        region = self._read(x, y, level, (side, side), is_exact=True)
        if region is None or side == size:
            return region
        return region.resize((size, size), Image.Resampling.LANCZOS, reducing_gap=2)

    def overview(self, downsample: float, box: Box | None = None) -> tuple[Pixels, Array]:
        """The box or the whole slide, small, and which of those pixels could not be read."""
        box = box or Box(0, 0, self.width, self.height)
        width, height = (max(1, int(side / downsample)) for side in box[2:])
        return self._scaled(box.x, box.y, downsample, width, height, is_exact=False)

    def _scaled(
        self, x: int, y: int, step: float, width: int, height: int, is_exact: bool
    ) -> tuple[Pixels, Array]:
        """Read block by block, so that a slide with one level needs no more memory than another."""
        pixels, unread = np.full((height, width, 3), 255, np.uint8), np.zeros((height, width), bool)
        level = self._select_tile_level(step) if is_exact else self.select_level(step)
        blocks = [(0, 0, width, height, level)]
        while blocks:
            left, top, right, bottom, level = blocks.pop()
            shape = (right - left, bottom - top)
            across, down = (max(1, round(side * step / self._downsamples[level])) for side in shape)
            region = None
            if max(across, down) <= _BLOCK or max(shape) == 1:
                region = self._read(
                    x + round(left * step), y + round(top * step), level, (across, down), is_exact
                )
            if region is not None:
                small = region.resize(shape, Image.Resampling.BOX, reducing_gap=1)
                pixels[top:bottom, left:right] = np.asarray(small)
            elif max(across, down) > _SMALLEST_BLOCK and max(shape) > 1:
                blocks += [(*half, level) for half in _halves(left, top, right, bottom)]
            elif level > 0:
                blocks.append((left, top, right, bottom, level - 1))
            else:
                unread[top:bottom, left:right] = True
        return pixels, unread


def _halves(left: int, top: int, right: int, bottom: int) -> list[tuple[int, int, int, int]]:
    if right - left > bottom - top:
        middle = (left + right) // 2
        return [(middle, top, right, bottom), (left, top, middle, bottom)]
    middle = (top + bottom) // 2
    return [(left, middle, right, bottom), (left, top, right, middle)]
