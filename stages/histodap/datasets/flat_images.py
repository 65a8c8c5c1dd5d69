"""Tells an untiled scan of a slide from a ready-made tile."""

from pathlib import Path

from PIL import Image

from histodap.spec.dataset import MPP_RANGE

MAX_TILE_SIDE, MAX_TILE_MICRONS = 8192, 1200


def pixel_sizes(image: Image.Image) -> list[float]:
    """Across and down in µm, or none if the image does not say."""
    return [25_400 / float(dots) for dots in image.info.get("dpi", ()) if dots > 0]


def is_scan(path: Path, stated_mpp: float | None) -> bool:
    try:
        with Image.open(path) as image:
            side, own = max(image.size), pixel_sizes(image)
    except Image.DecompressionBombError:
        return True
    except OSError:
        return False
    mpp = stated_mpp or next((size for size in own if size <= MPP_RANGE[1]), 0)
    return side > MAX_TILE_SIDE or side * mpp > MAX_TILE_MICRONS
