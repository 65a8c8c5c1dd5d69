"""Reads and encodes one shard's tiles, with its batches shared among all the workers."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from histodap.compute.arrays import Array, Pixels
from histodap.compute.parallel import shared_map
from histodap.features.augment import views_of
from histodap.features.extract import Extractor
from histodap.spec.encoder import Augmentation

TileReader = tuple[str, Callable[[], Image.Image | None]]
"""A tile's id, and what gives its image, or None if it is damaged."""


class Encoded(NamedTuple):
    features: Array
    """(tiles, 1 + views, width). An unreadable tile keeps its row."""
    inputs: str
    """The digest of all the pixels that the backend got."""
    unreadable: list[str]


def _pixels(
    extractor: Extractor, augment: Augmentation, is_resized: bool | None, tiles: list[TileReader]
) -> tuple[list[Pixels], list[str]]:
    pixels, unreadable = list[Pixels](), []
    for tile, read in tiles:
        if (image := read()) is None:
            unreadable.append(tile)
        stained = extractor.stained(image or Image.new("RGB", (16, 16)))
        views = (stained, *views_of(tile, stained, augment))
        pixels += [extractor.pixels(view, is_resized) for view in views]
    return pixels, unreadable


def _batches(tiles: Iterable[TileReader], size: int) -> Iterator[list[TileReader]]:
    left = iter(tiles)
    return iter(lambda: list(islice(left, max(1, size))), [])


def encode_tiles(
    extractor: Extractor, augment: Augmentation, tiles: Iterable[TileReader]
) -> Encoded:
    def encode(batch: list[TileReader]) -> tuple[list[Pixels], list[str], Array]:
        pixels, unreadable = _pixels(extractor, augment, None, batch)
        return pixels, unreadable, extractor.encode(iter(pixels))

    digest, parts, unreadable = hashlib.sha256(), [], []
    batches = _batches(tiles, extractor.backend().batch_size // (1 + augment.views))
    for pixels, damaged, features in shared_map(encode, batches):
        for own in pixels:
            digest.update(own.data)
        parts.append(features)
        unreadable += damaged
    features = np.concatenate(parts).reshape(-1, 1 + augment.views, parts[0].shape[1])
    return Encoded(features, digest.hexdigest(), unreadable)


def inputs_digest(
    extractor: Extractor, augment: Augmentation, tiles: Iterable[TileReader], is_resized: bool
) -> str:
    digest = hashlib.sha256()
    for pixels, _ in shared_map(
        partial(_pixels, extractor, augment, is_resized), _batches(tiles, 8)
    ):
        for own in pixels:
            digest.update(own.data)
    return digest.hexdigest()
