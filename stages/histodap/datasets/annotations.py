"""An annotation, whichever tool drew it, and the origin of its coordinates."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from histodap.datasets.area import Polygon

Origin = Literal["slide", "bounds"]
"""The corner of level 0, or that of the scanned part (`openslide.bounds-x` and `-y`)."""
Offset = tuple[int, int]


@dataclass(frozen=True)
class Annotation:
    polygons: list[Polygon]
    name: str
    label: str
    donor: str
    origin: Origin | None
    """None if the file does not show which tool wrote it."""
    is_negative: bool = False
    """Whether it is cut out of the annotations of `label`, or of all if `label` is empty."""


def parse_origin(value: object) -> Origin | None:
    """Of the `origin` that a user may add at the top level of a file."""
    match value:
        case "slide" | "bounds" | None:
            return value
    raise ValueError(f"origin is {value!r}; expected 'slide' or 'bounds'")


def read_bounds_offset(slide_path: Path) -> Offset:
    """(0, 0) for a file that OpenSlide cannot open, which the tiles stage reports."""
    from openslide import OpenSlide, OpenSlideError

    with suppress(OpenSlideError), OpenSlide(slide_path) as slide:
        x, y = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        return x, y
    return 0, 0


def subtract_offset(polygons: list[Polygon], offset: Offset) -> list[Polygon]:
    return [[np.subtract(ring, offset).tolist() for ring in polygon] for polygon in polygons]
