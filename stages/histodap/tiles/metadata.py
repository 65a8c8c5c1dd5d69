"""What a slide says of itself: its scale, and the scanner that made it."""

import math
import re
from collections.abc import Mapping

from histodap.datasets.catalog import UnusableError
from histodap.spec.dataset import MPP_RANGE

_MICRONS_IN = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4}
_NUMBER = r"(\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)"
_SCANNER_KEYS = ("aperio.ScanScope ID", "dicom.DeviceSerialNumber", "tiff.Model", "tiff.Make")


def pixel_size(properties: Mapping[str, str], stated: float | None) -> float:
    """In µm. `stated` overrides the slide's own, but cannot make its pixels square."""
    across, down = _own_sizes(properties)
    if across and down and not math.isclose(across, down, rel_tol=0.05):
        raise UnusableError(
            f"its pixels are not square ({across:.4g} by {down:.4g} µm); resample it so they are"
        )
    advice = "give the true value in the table's `mpp` column"
    if stated:
        return stated
    if across is None:
        raise UnusableError(f"it does not state its µm/px; {advice}")
    if not MPP_RANGE[0] <= across <= MPP_RANGE[1]:
        raise UnusableError(f"it states {across:.4g} µm/px, which is implausible; {advice}")
    return across


def _own_sizes(properties: Mapping[str, str]) -> list[float | None]:
    description = properties.get("tiff.ImageDescription", "")
    if "<OME" in description and "PhysicalSizeX=" in description:
        return [_ome_size(description, axis) for axis in "XY"]
    if description.startswith("Motic") and (found := re.search(f"MPP ?= ?{_NUMBER}", description)):
        return [float(found[1])] * 2
    texts = (properties.get(f"openslide.mpp-{axis}") for axis in "xy")
    return [None if text is None else float(text) for text in texts]


def _ome_size(description: str, axis: str) -> float | None:
    """Of the first image, which is the one that OpenSlide reads."""
    pixels = re.search(r"<(\w+:)?Pixels\b[^>]*", description)
    size = pixels and re.search(f'PhysicalSize{axis}="{_NUMBER}"', pixels[0])
    if not (pixels and size):
        return None
    unit = re.search(f'PhysicalSize{axis}Unit="([^"]*)"', pixels[0])
    microns = _MICRONS_IN.get(re.sub("μ|&#181;|&#xB5;", "µ", unit[1]) if unit else "µm")
    return microns and float(size[1]) * microns


def count_ome_channels(description: str) -> int:
    """Of the first image. 0 if `description` is not OME-XML."""
    match = re.search(r'<(?:\w+:)?Pixels\b[^>]*\bSizeC="(\d{1,9})"', description)
    return int(match[1]) if match else 0


def scanner_of(properties: Mapping[str, str]) -> str:
    named = next((properties[key] for key in _SCANNER_KEYS if properties.get(key)), "")
    return f"{properties.get('openslide.vendor', 'untiled image')} {named}".strip()
