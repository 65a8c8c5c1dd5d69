"""Channel layouts, JPEG colour spaces and ICC profiles."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import histodap
from histodap import HistodapError
from histodap.datasets.manifest import ListedFile
from histodap.tiles.shard import Tiler
from histodap.tiles.slide import Slide
from histodap.tiles.store import tile_readers
from support import capsules, images
from support.capsules import QUICK, table_source
from support.tile_sets import create_capsule, read_pixels, tile_slide

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def create_linear_profile():
    """sRGB's primaries, with the identity in place of its tone curve."""
    return SRGB.replace(b"para" + bytes(4) + struct.pack(">H", 3), b"curv" + bytes(6))


def write_linear_slide(path, pixels):
    profile = create_linear_profile()
    linear = ImageCms.profileToProfile(
        Image.fromarray(pixels), io.BytesIO(SRGB), io.BytesIO(profile)
    )
    return images.write_slide(path, np.asarray(linear), iccprofile=profile)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True, "tile": (128, 128), "metadata": {"axes": "CYX"}},
        {"ome": True, "metadata": {"axes": "CYX"}},
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"tile": (128, 128), "metadata": None},
    ],
)
def test_channels_in_separate_planes_are_refused(tmp_path, options):
    planes = np.moveaxis(images.texture(256, 256), 2, 0)
    tifffile.imwrite(tmp_path / "s.tif", planes, photometric="minisblack", **options)
    with pytest.raises(HistodapError, match=r"s.tif: its channels are stored as separate"):
        tile_slide(tmp_path / "s.tif")


def test_a_single_grey_plane_is_read(tmp_path):
    path = images.write_slide(tmp_path / "s.tiff", images.texture(256, 256)[..., 1])
    assert len(tile_slide(path, leave_out_pen=False).index()) >= 9


@pytest.mark.parametrize("subsampling", [(1, 1), (2, 2)])
def test_ycbcr_tagged_as_rgb_has_the_right_colours(tmp_path, subsampling):
    pixels = np.hstack([images.texture(256, 256), images.glass(256, 128)])
    paths = [
        images.write_slide(
            tmp_path / name / "s.tiff", pixels, compression="jpeg", subsampling=subsampling
        )
        for name in "ab"
    ]
    with tifffile.TiffFile(paths[1], mode="r+") as tiff:
        for page in tiff.pages:
            assert page.photometric == tifffile.PHOTOMETRIC.YCBCR
            page.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.RGB)
    expected, actual = (read_pixels(tile_slide(path)) for path in paths)
    np.testing.assert_allclose(actual, expected, atol=1)


def test_rgb_jpeg_keeps_its_colours(tmp_path):
    pixels = images.texture(256, 256)
    options = {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}
    actual = read_pixels(tile_slide(images.write_slide(tmp_path / "s.tiff", pixels, **options)))
    np.testing.assert_allclose(actual.mean((0, 1, 2)), pixels.mean((0, 1)), atol=2)


@pytest.mark.parametrize("per_slide", [None, 16])
@pytest.mark.parametrize("apply_icc", [False, True])
def test_apply_icc_converts_tiles_to_srgb(tmp_path, apply_icc, per_slide):
    pixels = images.texture(256, 256)
    path = write_linear_slide(tmp_path / "s.tiff", pixels)
    tile_set = tile_slide(path, apply_icc=apply_icc, per_slide=per_slide)
    with tile_readers(next(tile_set.shards.iterdir()), ListedFile("s.tiff", path)) as readers:
        actual = np.stack([read() for _, read in readers])
    expected = pixels if apply_icc else tifffile.imread(path)
    np.testing.assert_allclose(actual.mean((0, 1, 2)), expected.mean((0, 1)), atol=1)
    assert np.abs(pixels.mean() - tifffile.imread(path).mean()) > 30


def test_a_damaged_profile_is_refused_only_if_it_is_applied(tmp_path):
    path = images.write_slide(tmp_path / "s.tiff", images.texture(256, 256), iccprofile=bytes(200))
    assert tile_slide(path).files().icc_profile.tolist() == ["unreadable"]
    with pytest.raises(HistodapError, match=r"s.tiff: `tiles.apply_icc` cannot use"):
        tile_slide(path, apply_icc=True)


def test_a_profile_that_predicts_the_label_fails_the_check(tmp_path, tiny_encoder, capsys):
    names = [f"s{index}.tiff" for index in range(12)]
    for index, name in enumerate(names):
        profile = (SRGB, create_linear_profile())[index % 2]
        images.write_slide(
            tmp_path / name, images.texture(128, 128, seed=index), iccprofile=profile
        )
    capsule = capsules.build(create_capsule(tmp_path, names, encoder=tiny_encoder))
    check = histodap.load(capsule.root, "main").tables["checks"].loc["acquisition"]
    assert check.verdict == "fail" and "the ICC profile (AUROC 1.00)" in check.sentence
    assert "2 different ICC profiles" in capsys.readouterr().err


def test_profiles_are_added_to_an_earlier_tile_set_without_cutting_it(tmp_path, monkeypatch):
    path = images.write_slide(tmp_path / "s.tiff", images.texture(128, 128), iccprofile=SRGB)
    with monkeypatch.context() as release:
        release.setattr(Slide, "icc_profile", None)
        assert "icc_profile" not in tile_slide(path).files()
    monkeypatch.setattr(Tiler, "write_shard", lambda *_: pytest.fail("the slide was cut again"))
    assert tile_slide(path).files().icc_profile[0].startswith("sRGB")


def test_an_external_set_needs_the_same_apply_icc(tmp_path, tiny_encoder):
    datasets = {
        name: table_source(
            images.slide_table(tmp_path / name, 6), tiles={"size": 256, "apply_icc": name == "main"}
        )
        for name in ("main", "other")
    }
    external = [{"dataset": "other", "same_ids": False}]
    experiment = QUICK | {"dataset": "main", "encoder": tiny_encoder, "external": external}
    with pytest.raises(HistodapError, match="true for 'main' and false for 'other'"):
        capsules.build(capsules.make(tmp_path / "capsule", datasets, {"main": experiment}))
