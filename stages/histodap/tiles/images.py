"""Decodes a ready-made tile, whatever its mode, to 8-bit RGB."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, UnidentifiedImageError

from histodap.datasets.flat_images import MAX_TILE_SIDE

MAX_FILE_BYTES = 400_000_000


def decode(source: Path | IO[bytes], is_tile: bool = True) -> Image.Image:
    """Raises OSError, with the cause, for anything that is not a usable tile."""
    try:
        image: Image.Image = Image.open(source)
        if is_tile and max(image.size) > min(MAX_TILE_SIDE, 16 * min(image.size)):
            raise OSError(
                f"{image.width} x {image.height} px; a tile has at most {MAX_TILE_SIDE} px a side, "
                "and sides within a factor of 16. `content: slides` cuts it as a slide"
            )
        image.load()
    except UnidentifiedImageError:
        raise OSError("not an image") from None
    except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
        raise OSError(str(error)) from None
    if image.mode == "F":
        raise OSError("floating-point pixels have no known range; save it as 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey to 255, not scale it
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
