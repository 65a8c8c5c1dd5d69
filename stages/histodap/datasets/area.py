"""The part of a slide to take tiles from: an outlined region, a user's mask, or both."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from histodap.storage.checksums import digest

Ring = list[list[float]]
"""Corners as x and y, in pixels of the slide's finest level, from the corner of its bounds."""
Polygon = list[Ring]
"""The outer ring, then any holes."""
_OMITTED_IF_EMPTY = ("mask_values", "ignored")
"""Keys that released manifests lack: writing their defaults would change every shard key."""


@dataclass(frozen=True)
class Area:
    name: str = ""
    """Tells a slide's regions apart."""
    inside: list[Polygon] | None = None
    outside: list[Polygon] | None = None
    """What belongs to other regions."""
    mask: str | None = None
    """An image of the slide's tissue, relative to the dataset's folder."""
    mask_sha256: str | None = None
    mask_values: Sequence[int] = ()
    """The values that mean tissue in `mask`; by default all but 0."""
    ignored: list[Polygon] | None = None
    """What no tile may overlap."""

    def as_text(self) -> str:
        members = {
            key: value
            for key, value in asdict(self).items()
            if value or key not in _OMITTED_IF_EMPTY
        }
        return json.dumps(members, separators=(",", ":"))

    @classmethod
    def of(cls, text: str | None) -> Self:
        return cls(**json.loads(text or "{}"))


def box_of(polygons: list[Polygon]) -> tuple[float, float, float, float]:
    """Left, top, right and bottom."""
    xs, ys = zip(*(corner for polygon in polygons for corner in polygon[0]), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def area_digest(text: str) -> str:
    return digest(replace(Area.of(text), mask=None).as_text())
