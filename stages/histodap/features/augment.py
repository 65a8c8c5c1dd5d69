"""Flipped, scaled and cropped views of a tile."""

from collections.abc import Iterator

from PIL import Image

from histodap.compute.arrays import rng_for
from histodap.spec.encoder import Augmentation


def views_of(tile: str, image: Image.Image, augment: Augmentation) -> Iterator[Image.Image]:
    """The encoder's own resizing turns each crop into a change of scale."""
    for number in range(augment.views):
        rng = rng_for(augment.seed, "view", tile, number)
        scale = rng.uniform(augment.scale, 1)
        width, height = (max(1, round(side * scale)) for side in image.size)
        left, top = map(int, rng.integers([image.width - width + 1, image.height - height + 1]))
        view = image.crop((left, top, left + width, top + height))
        for flip in (Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM):
            if rng.random() < 0.5:
                view = view.transpose(flip)
        yield view
