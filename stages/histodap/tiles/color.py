"""A slide's channel layout and ICC profile."""

import hashlib
from contextlib import suppress
from pathlib import Path

from openslide import AbstractSlide
from PIL import ImageCms
from tifffile import TiffFile, TiffFileError

from histodap.datasets.catalog import UnusableError
from histodap.tiles.metadata import count_ome_channels

_ICC_HEADER_BYTES = 128
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_DESCRIPTION_LENGTH = 60


def require_interleaved_channels(path: Path) -> None:
    """OpenSlide and Pillow read only the first plane of a TIFF, as a grey image."""
    with path.open("rb") as file:
        if file.read(4) not in _TIFF_SIGNATURES:
            return
    with suppress(TiffFileError, IndexError), TiffFile(path) as tiff:
        first = tiff.pages.first
        if first.samplesperpixel > 1:
            return
        has_ome_channels = count_ome_channels(first.description) > 1
        has_imagej_channels = (tiff.imagej_metadata or {}).get("channels", 1) > 1
        if has_ome_channels or has_imagej_channels or tiff.pages[1].shape == first.shape:
            raise UnusableError(
                "its channels are stored as separate single-channel planes, of which only the "
                "first would be read; convert a brightfield image to interleaved RGB"
            )


def describe_icc_profile(handle: AbstractSlide) -> str | None:
    """The profile's description and a checksum, since scanners reuse descriptions."""
    try:
        if (profile := handle.color_profile) is None:
            return None
        description = " ".join(ImageCms.getProfileDescription(profile).split())
        # The header holds the date on which the profile was written.
        checksum = hashlib.sha256(profile.tobytes()[_ICC_HEADER_BYTES:]).hexdigest()[:8]
    except ImageCms.PyCMSError:
        return "unreadable"
    return f"{description[:_MAX_DESCRIPTION_LENGTH]} ({checksum})".strip()


def create_srgb_transform(handle: AbstractSlide) -> ImageCms.ImageCmsTransform | None:
    """None if the slide has no ICC profile."""
    try:
        if (profile := handle.color_profile) is None:
            return None
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(profile))
        # Without its one-pixel cache, a transform can be shared by threads.
        flags = ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(
            profile, ImageCms.createProfile("sRGB"), "RGBA", "RGBA", intent, flags
        )
    except ImageCms.PyCMSError as error:
        raise UnusableError(f"`tiles.apply_icc` cannot use its ICC profile ({error})") from None
