"""Glass, stains and pen, on synthetic slides and on real overviews."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from histodap.datasets.catalog import UnusableError
from histodap.datasets.listing import kind_of
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Tiling
from histodap.tiles.shard import Tiler
from support.images import GLASS, texture, write_slide


def cut(path, stated=None, **settings):
    tiles, tiling = [], Tiling(**{"size": 128, "mpp": 2} | settings)
    facts = Tiler("slides", tiling).tiles(ListedFile("slide", path, mpp=stated), tiles.append)
    return tiles, facts


def shares(tiles, truth):
    return np.array([truth[t.y : t.y + t.extent, t.x : t.x + t.extent].mean() for t in tiles])


def section(ground, nuclei, glass=GLASS):
    """2.6 mm² of tissue, at 2 µm/px."""
    rng, pixels = np.random.default_rng(5), np.full((900, 1400, 3), glass, np.int16)
    dots = np.kron(rng.random((100, 180)) < 0.1, np.ones((6, 6), bool))
    pixels[200:800, 200:1280] = np.where(dots[..., None], nuclei, ground)
    return (pixels + rng.integers(-2, 3, (900, 1400, 1))).astype(np.uint8)


HE = (210, 145, 195), (105, 65, 150)


@pytest.mark.parametrize(
    ("stain", "glass"),
    [
        (HE, (236, 230, 210)),
        (HE, (215, 224, 238)),
        (((222, 220, 224), (155, 160, 190)), GLASS),  # negative IHC
        (((165, 125, 90), (90, 60, 40)), GLASS),  # DAB
        (((95, 135, 200), (205, 215, 240)), GLASS),  # aniline blue
        (((110, 185, 165), (70, 70, 90)), GLASS),  # light green
        (((190, 80, 110), (90, 40, 80)), GLASS),  # fuchsin
        (((90, 60, 150), (50, 30, 110)), GLASS),  # a lymph node
        (((200, 200, 200), (90, 90, 90)), GLASS),  # a grey scan
    ],
)
def test_all_tissue_and_no_glass_whatever_their_colours(tmp_path, stain, glass):
    pixels = section(*stain, glass)
    pixels[:150] = np.multiply(glass, (0.9, 0.92, 0.95))  # beyond the coverslip
    tiles, facts = cut(write_slide(tmp_path / "s.tiff", pixels, 2))
    assert facts["tissue_mm2"] == pytest.approx(2.59, rel=0.05) and facts["pen_share"] == 0
    assert len(tiles) >= 32 and min(tile.y for tile in tiles) > 170


def test_a_small_biopsy_on_a_canvas_that_is_mostly_unscanned(tmp_path):
    pixels = np.full((4096, 4096, 3), 255, np.uint8)
    pixels[:512, :768] = (232, 226, 212)
    pixels[100:420, 100:420] = texture(320, 320)
    tiles, facts = cut(write_slide(tmp_path / "s.tiff", pixels, 2))
    assert len(tiles) == 4 and facts["tissue_mm2"] == pytest.approx(0.41, rel=0.1)


@pytest.mark.parametrize(
    "passes",
    [
        (0.35, 0.33, 0.35),
        (0.95, 0.2, 0.25),
        (0.3, 0.55, 0.95),
        (0.35, 0.8, 0.55),
        (1, 0.6, 0.15),
        (0.4, 0.1, 0.6),
    ],
)
def test_no_tile_touches_translucent_pen_over_tissue(tmp_path, passes):
    pixels, marked = section(*HE), np.zeros((900, 1400), bool)
    marked[:, 600:850] = True
    pixels[marked] = pixels[marked] * np.array(passes)
    path = write_slide(tmp_path / "s.tiff", pixels, 2)
    tiles, facts = cut(path)
    assert len(tiles) >= 16 and shares(tiles, marked).max() == 0 and facts["pen_share"] > 0.2
    assert shares(cut(path, leave_out_pen=False)[0], marked).max() > 0.5


@pytest.mark.parametrize("mpp", [4, 16])
@pytest.mark.parametrize(("name", "fewest"), [("red-pen", 1100), ("green-pen-and-fat", 550)])
def test_real_pen_against_histoqcs_masks(real_data, name, fewest, mpp):
    path = real_data / f"thumbnails/{name}.png"
    pen = np.asarray(Image.open(path.with_suffix(".pen.png")))
    pixels = np.asarray(Image.open(path), int)
    pink = np.minimum(pixels[..., 0], pixels[..., 2]) - pixels[..., 1] > 3
    tiles, _ = cut(path, mpp, size=16, mpp=mpp)
    is_bad = (shares(tiles, pen) > 0) | (shares(tiles, ndimage.binary_dilation(pink)) == 0)
    assert len(tiles) >= fewest and is_bad.mean() <= 0.02


def test_real_ihc_is_kept_and_the_coverslip_is_not(real_data):
    tiles, _ = cut(real_data / "thumbnails/ihc-and-coverslip.png", 16, size=16, mpp=16)
    assert len(tiles) >= 130 and np.mean([tile.y < 110 for tile in tiles]) <= 0.02
    assert sum(tile.x < 700 and tile.y > 360 for tile in tiles) >= 15  # the pale blue end


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_an_untiled_scan_is_cut_like_a_slide(tmp_path, suffix):
    path = tmp_path / f"s.{suffix}"
    Image.fromarray(section(*HE)).save(path)
    assert (kind_of(path, 2), kind_of(path, 0.25), kind_of(path)) == ("slides", "tiles", "tiles")
    assert len(cut(path, 2)[0]) >= 32
    Image.fromarray(section(*HE)).save(path, dpi=(12_700, 12_700))
    assert kind_of(path) == "slides" and cut(path)[1]["scanned_mpp"] == 2


def test_pixels_that_are_not_square_are_refused_whatever_the_table_says(tmp_path):
    scale = {"resolution": (1e4, 5e3), "resolutionunit": "CENTIMETER"}
    path = write_slide(tmp_path / "s.tiff", texture(512, 512), None, (1,), **scale)
    for stated in (None, 1.0):
        with pytest.raises(UnusableError, match=r"not square \(1 by 2 µm\)"):
            cut(path, stated)


def test_a_scale_in_the_description_is_read(tmp_path):
    layout = {"tile": (128, 128), "photometric": "rgb"}
    sizes = {
        f"PhysicalSize{axis}{end}": own
        for axis in "XY"
        for end, own in (("", 1500), ("Unit", "nm"))
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", texture(512, 512), ome=True, metadata=sizes, **layout)
    text = "Motic V1 512x512|AppMag = 10|MPP = 1.250000"
    tifffile.imwrite(
        tmp_path / "b.svs", texture(512, 512), metadata=None, description=text, **layout
    )
    assert [cut(tmp_path / name)[1]["scanned_mpp"] for name in ("a.ome.tif", "b.svs")] == [
        1.5,
        1.25,
    ]


def test_a_mirax_file_without_its_folder_names_it(tmp_path):
    Image.fromarray(texture(64, 64)).save(tmp_path / "s0.mrxs", "JPEG")
    with pytest.raises(UnusableError, match="its folder s0/"):
        cut(tmp_path / "s0.mrxs")
