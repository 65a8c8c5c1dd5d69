"""Tiles from a coarser pyramid level hold that level's own pixels."""

import numpy as np
import pytest
import tifffile
from openslide import OpenSlide

from histodap.features.store import FeatureStore
from histodap.pipeline.plan import write_stage_files
from histodap.storage.shards import read_ledger
from histodap.tiles.slide import Slide
from support import capsules, images
from support.tile_sets import create_capsule, read_pixels, tile_slide


def assert_tiles_equal_level(tile_set, path):
    level = tifffile.imread(path, key=1)
    with OpenSlide(path) as slide:
        downsample = slide.level_downsamples[1]
    corners = (tile_set.index()[["x", "y"]].to_numpy(int) / downsample).astype(int)
    expected = np.stack([level[y : y + 64, x : x + 64] for x, y in corners])
    assert len(expected) >= 4
    np.testing.assert_array_equal(read_pixels(tile_set), expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("side", "step", "compression"), [(400, 2, "zlib"), (401, 2, "zlib"), (803, 4, "jpeg")]
)
def test_tiles_equal_the_stored_level_for_every_seed(tmp_path, side, step, compression, seed):
    pixels = images.texture(side, side)
    path = images.write_slide(
        tmp_path / "s.tiff", pixels, 0.5 / step, (1, step), compression=compression
    )
    assert_tiles_equal_level(tile_slide(path, seed=seed), path)


def test_a_level_that_cannot_be_read_exactly_is_replaced_by_a_finer_one(tmp_path, monkeypatch):
    monkeypatch.setattr("histodap.tiles.tiff_levels.TIFF_VENDORS", ())
    pixels = images.texture(401, 401)
    pyramid = images.write_slide(tmp_path / "a/s.tiff", pixels, 0.25, (1, 2))
    flat = images.write_slide(tmp_path / "b/s.tiff", pixels, 0.25, (1,))
    with Slide(pyramid, None) as first, Slide(flat, None) as second:
        assert first.tile(101, 57, 128, 64) == second.tile(101, 57, 128, 64)


def test_a_damaged_block_of_a_fractional_level_is_counted(tmp_path):
    path = images.write_slide(tmp_path / "s.tiff", images.texture(1025, 1025), 0.25, (1, 2, 8))
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[1].dataoffsets[5]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(64))
    assert 4 <= tile_slide(path).files().unreadable[0] <= 9


@pytest.mark.parametrize("per_slide", [None, 4])
def test_an_upgrade_recomputes_only_the_blurred_slides(
    tmp_path, monkeypatch, tiny_encoder, per_slide
):
    names = [f"s{index}.tiff" for index in range(6)]
    for index, name in enumerate(names):
        side, mpp = (301, 0.25) if index == 0 else (150, 0.5)
        images.write_slide(tmp_path / name, images.texture(side, side, seed=index), mpp, (1, 2))
    capsule = create_capsule(tmp_path, names, tiles={"per_slide": per_slide}, encoder=tiny_encoder)

    def read_interpolated_tile(slide, x, y, extent, size):
        with OpenSlide(slide._path) as handle:
            return handle.read_region((x, y), int(extent > size), (size, size)).convert("RGB")

    with monkeypatch.context() as release:
        release.setattr(Slide, "tile", read_interpolated_tile)
        release.setattr(Slide, "align_corners", lambda _, corners, *__: corners)
        release.setattr("histodap.tiles.header.list_corrections", lambda *_: [])
        for module in ("storage.shards", "pipeline.spot_check"):
            release.setattr(f"histodap.{module}.get_software_digest", lambda: "earlier release")
        capsules.build(capsule, until="features")
    [directory] = capsule.features("main").iterdir()
    blurred = FeatureStore(directory).bag("s0")
    before = {path: path.stat().st_mtime_ns for path in capsule.root.glob("data/**/shards/*")}

    write_stage_files(capsule)
    assert read_ledger(capsule.tiles("main") / "shards").software is None  # DVC reruns the stage
    capsules.build(capsule, until="features")
    after = {path: path.stat().st_mtime_ns for path in capsule.root.glob("data/**/shards/*")}
    assert len(after) == 12
    assert sorted(path.suffix for path, _ in after.items() - before.items()) == [
        ".parquet",
        ".safetensors",
    ]
    assert not np.array_equal(FeatureStore(directory).bag("s0"), blurred)


def test_a_real_jpeg_2000_level_with_a_fractional_downsample(real_data):
    path = real_data / "slides/tcga-cr-7395-01a-01-ts1.svs"
    with OpenSlide(path) as handle:  # exact only at the origin
        level = np.asarray(handle.read_region((0, 0), 1, (700, 700)).convert("RGB"))
    with Slide(path, 0.25) as slide:
        np.testing.assert_array_equal(slide.tile(1001, 1001, 128, 64), level[500:564, 500:564])
