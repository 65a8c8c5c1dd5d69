import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from histodap.datasets.catalog import UnusableError
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Tiling
from histodap.tiles.shard import Tiler
from support.images import GLASS, PINK, PURPLE, glass, texture, write_slide


def cut(path, stated_mpp=None, **settings):
    tiles = []
    tiler = Tiler("slides", Tiling(**{"size": 128, "per_slide": 1000} | settings))
    return tiles, tiler.tiles(ListedFile("slide", path, mpp=stated_mpp), tiles.append)


def shares(tiles, truth):
    return np.array([truth[t.y : t.y + t.extent, t.x : t.x + t.extent].mean() for t in tiles])


def with_pieces(*pieces, side=1536):
    pixels, truth = glass(side, side), np.zeros((len(pieces), side, side), bool)
    for at, (top, left, size, colour) in enumerate(pieces):
        pixels[top : top + size, left : left + size] = texture(size, size, colour, at)
        truth[at, top : top + size, left : left + size] = True
    return pixels, truth


def test_tiles_are_lossless_seeded_on_tissue_and_apart(tmp_path):
    pixels, [truth] = with_pieces((200, 300, 1000, PINK))
    path = write_slide(tmp_path / "s.tiff", pixels)
    tiles, _ = cut(path, per_slide=20)
    assert len(tiles) == 20 and shares(tiles, truth).min() > 0.8
    assert all(t.data == pixels[t.y : t.y + 128, t.x : t.x + 128].tobytes() for t in tiles)
    assert all(max(abs(a.x - b.x), abs(a.y - b.y)) >= 128 for a, b in combinations(tiles, 2))
    assert tiles == cut(path, per_slide=20)[0] != cut(path, per_slide=20, seed=1)[0]


def test_resolution_is_read_or_stated_but_never_guessed(tmp_path):
    pixels = texture(256, 256)

    def slide(**scale):
        return write_slide(tmp_path / "s.tiff", pixels, None, (1,), **scale)

    assert (
        cut(slide(resolution=((40000, 2),) * 2, resolutionunit="CENTIMETER"))[1]["scanned_mpp"]
        == 0.5
    )
    with pytest.raises(UnusableError, match=r"352.8 µm/px, which is implausible"):
        cut(slide(resolution=(72, 72), resolutionunit="INCH"))
    with pytest.raises(UnusableError, match="does not state its µm/px"):
        cut(slide())
    assert cut(slide(), stated_mpp=0.25)[0][0].extent == 256


def test_tiles_cover_the_same_tissue_at_any_scanned_resolution(tmp_path):
    coarse = texture(128, 128)
    fine = np.asarray(Image.fromarray(coarse).resize((256, 256), Image.Resampling.BICUBIC))
    [first], _ = cut(write_slide(tmp_path / "a.tiff", coarse, 0.5))
    [second], _ = cut(write_slide(tmp_path / "b.tiff", fine, 0.25))
    assert (first.extent, second.extent) == (128, 256)
    assert (
        np.abs(
            np.frombuffer(first.data, np.uint8).astype(int) - np.frombuffer(second.data, np.uint8)
        ).mean()
        < 2
    )


def test_an_unscanned_half_is_background(tmp_path):
    block = texture(128, 128)
    blocks = (block if column < 4 else None for _ in range(8) for column in range(8))
    tifffile.imwrite(
        tmp_path / "s.tiff",
        blocks,
        shape=(1024, 1024, 3),
        dtype="uint8",
        tile=(128, 128),
        compression="zlib",
    )
    tiles, _ = cut(tmp_path / "s.tiff", 0.5)
    assert len(tiles) >= 21 and max(tile.x for tile in tiles) < 512 - 100
    assert min(min(tile.data) for tile in tiles) > 60


@pytest.mark.parametrize(
    "ink", [(30, 60, 180), (40, 140, 80), (25, 25, 30), (150, 150, 152), (120, 150, 220)]
)
def test_no_tile_lies_on_pen_or_a_coverslip_edge(tmp_path, ink):
    pixels, [tissue] = with_pieces((100, 100, 900, PINK))
    marked = np.zeros(tissue.shape, bool)
    marked[450:560] = marked[:, 1150:1450] = True
    pixels[marked] = ink
    tiles, _ = cut(write_slide(tmp_path / "s.tiff", pixels))
    assert (
        len(tiles) >= 20 and shares(tiles, marked).max() == 0 and shares(tiles, tissue).min() > 0.8
    )


def test_all_pieces_are_sampled_unless_the_largest_is_asked_for(tmp_path):
    pixels, truth = with_pieces(
        (50, 50, 800, PINK), (1100, 100, 300, PINK), (1000, 1100, 300, PINK)
    )
    path = write_slide(tmp_path / "s.tiff", pixels)
    for pieces, expected in (("all", [True] * 3), ("largest", [True, False, False])):
        tiles, _ = cut(path, per_slide=3, pieces=pieces)
        assert [shares(tiles, piece).max() > 0.8 for piece in truth] == expected


def test_pale_tissue_and_fat_are_kept_beside_dark_tissue(tmp_path):
    pixels, truth = with_pieces(
        (50, 50, 600, (90, 50, 130)), (50, 850, 600, PURPLE), (850, 50, 600, PINK)
    )
    pixels[truth[1]] = (238, 220, 233)
    fat = Image.new("RGB", (600, 600), (230, 170, 210))
    for row, column in np.ndindex(7, 6):
        left, top = column * 120 - 60 * (row % 2), row * 104 - 30
        ImageDraw.Draw(fat).regular_polygon((left, top, 66), 6, 30, fill=GLASS)
    pixels[truth[2]] = np.asarray(fat).reshape(-1, 3)
    tiles, _ = cut(write_slide(tmp_path / "s.tiff", pixels))
    assert all((shares(tiles, piece) > 0.8).sum() >= 9 for piece in truth)
    assert len(cut(write_slide(tmp_path / "full.tiff", texture(512, 512)))[0]) == 16


def damage(path, blocks):
    with tifffile.TiffFile(path) as tiff:
        places = [
            (tiff.pages[0].dataoffsets[at], tiff.pages[0].databytecounts[at]) for at in blocks
        ]
    with path.open("r+b") as file:
        for offset, size in places:
            file.seek(offset)
            file.write(bytes(size))


@pytest.mark.parametrize("steps", [(1,), (1, 4)])
def test_a_corrupt_block_is_dropped_and_counted_up_to_a_limit(tmp_path, steps):
    path = write_slide(tmp_path / "s.tiff", texture(1024, 1024), steps=steps, compression="jpeg")
    damage(path, [27])
    tiles, facts = cut(path)
    assert 1 <= facts["unreadable"] <= 4 and len(tiles) >= 58
    assert max(np.frombuffer(tile.data, np.uint8)[1::3].max() for tile in tiles) < 200
    damage(path, range(24))
    with pytest.raises(UnusableError, match="cannot be decoded"):
        cut(path)


def test_a_slide_with_one_level_is_read_in_bounded_memory(tmp_path, monkeypatch):
    from openslide import OpenSlide

    encoded, side = tifffile.TIFF.COMPRESSORS[8](texture(256, 256)), 8192
    tifffile.imwrite(
        tmp_path / "s.tiff",
        (encoded for _ in range(32**2)),
        shape=(side, side, 3),
        dtype="uint8",
        tile=(256, 256),
        compression="zlib",
    )
    read, sizes = OpenSlide.read_region, []
    monkeypatch.setattr(
        OpenSlide, "read_region", lambda *args: sizes.append(args[3]) or read(*args)
    )
    tracemalloc.start()
    tiles, _ = cut(tmp_path / "s.tiff", 0.5, size=512, per_slide=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(tiles) == 5 and max(map(max, sizes)) <= 2048 and peak < side**2


def test_real_slides(real_data):
    skin, tumour = sorted((real_data / "slides").glob("*.svs"))
    with pytest.raises(UnusableError, match="`mpp` column"):
        cut(tumour)
    for path, mpp, least in ((skin, None, 25), (tumour, 0.5, 100)):
        tiles, _ = cut(path, mpp, size=256)
        darker_than_glass = [
            (np.frombuffer(tile.data, np.uint8)[1::3] < 215).mean() for tile in tiles
        ]
        assert (
            len(tiles) >= least
            and np.median(darker_than_glass) > 0.85
            and min(darker_than_glass) > 0.2  # a hole as small as a fat cell counts as tissue
        )
