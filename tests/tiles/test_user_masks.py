"""The encodings of users' tissue masks."""

import numpy as np
import pytest

from histodap import HistodapError
from support import images
from support.tile_sets import tile_slide, write_mask


def tile_with_mask(directory, tissue, background, width=256, **source):
    """The slide is 1024 x 256 px, with tissue at x below `width`."""
    pixels = images.glass(256, 1024)
    pixels[:, :width] = images.texture(256, width)
    mask = np.array([[tissue if x < width else background for x in range(0, 1024, 16)]] * 16)
    write_mask(directory / "masks/s.png", mask)
    path = images.write_slide(directory / "s.tiff", pixels, 2)
    return tile_slide(path, {"masks": str(directory / "masks")} | source, mpp=2)


@pytest.mark.parametrize(
    ("tissue", "background", "mask_values"),
    [
        (255, 0, []),
        ((1, 0, 0), (0, 0, 0), []),
        ((0, 0, 2, 255), (9, 9, 9, 0), []),
        ((3, 0, 0), (1, 0, 0), [3, 4]),
        (1, 7, [1]),
        (0, 1, [0]),
    ],
)
def test_each_encoding_selects_the_tissue(tmp_path, tissue, background, mask_values):
    tile_set = tile_with_mask(tmp_path, tissue, background, mask_values=mask_values)
    assert tile_set.files().tissue_mm2[0] == 0.262
    assert len(tile_set.index()) == 16 and tile_set.index().x.max() < 256 - 50


@pytest.mark.parametrize(
    ("tissue", "background", "width", "mask_values"),
    [(1, 7, 256, []), (1, 7, 768, []), (0, 1, 256, []), (1, 7, 256, [7]), (1, 7, 256, [2])],
)
def test_a_selection_of_glass_is_refused(tmp_path, tissue, background, width, mask_values):
    expected = rf"s.png selects .* {tissue} \(0% glass\), {background} .*--mask-value"
    with pytest.raises(HistodapError, match=expected):
        tile_with_mask(tmp_path, tissue, background, width, mask_values=mask_values)


def test_mask_values_without_masks_are_refused(tmp_path):
    path = images.write_slide(tmp_path / "s.tiff", images.texture(128, 128))
    with pytest.raises(HistodapError, match="needs `--masks`"):
        tile_slide(path, {"mask_values": [1]})
