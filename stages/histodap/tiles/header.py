"""What the tiles stage needs to know of each slide before it reuses a stored shard."""

from dataclasses import dataclass

from histodap.datasets.catalog import UnusableError
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Tiling
from histodap.tiles.cutting import open_slide
from histodap.tiles.slide import Microns, Slide

NO_PROFILE = "none"


@dataclass(frozen=True)
class Header:
    corrections: list[str]
    """Part of the shard's stamp, so that a correction recomputes only the slides it affects."""
    icc_profile: str | None = None
    """None for an unusable slide. Not stored in the shard, so that released shards stay valid."""


def read_header(file: ListedFile, tiling: Tiling) -> Header:
    try:
        with open_slide(file.path, file.mpp, tiling) as slide:
            return Header(list_corrections(slide, file, tiling), slide.icc_profile or NO_PROFILE)
    except (UnusableError, OSError):
        # Cutting reports the cause. No stored shard is trusted without its slide's header.
        return Header(["unusable"])


def list_corrections(slide: Slide, file: ListedFile, tiling: Tiling) -> list[str]:
    """The changes since release 0.2.0 that can alter this slide's tiles."""
    extent = slide.extent(tiling.size, Microns(tiling.mpp))
    is_affected = {
        "level alignment": slide.select_level(extent / tiling.size) > 0,
        "mask values": file.mask is not None,
        "YCbCr decoding": slide.has_mistagged_levels,
    }
    return [name for name in is_affected if is_affected[name]]
