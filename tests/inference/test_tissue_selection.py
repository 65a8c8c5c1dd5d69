"""`predict` and `heatmap` cut the same tissue as training did."""

import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from histodap.inference.saved_model import SavedModel
from histodap.tiles.store import TileSet
from support import capsules, images
from support.capsules import cli
from support.tile_sets import create_capsule, create_rectangle, write_geojson, write_mask

pytestmark = pytest.mark.usefixtures("empty_figures")

NAMES = [f"s{index}.tiff" for index in range(8)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """The label shows only in the tumour, at x below 128. The masks select y below 128."""
    directory = tmp_path_factory.mktemp("regions")
    for index, name in enumerate(NAMES):
        pixels = images.texture(256, 384, images.PURPLE, index)
        pixels[:, :128] = images.texture(256, 128, (images.PINK, images.PURPLE)[index % 2], index)
        images.write_slide(directory / name, pixels)
        tumour = create_rectangle((0, 0, 128, 256), "Tumor")
        stroma = create_rectangle((192, 0, 384, 256), "Stroma")
        write_geojson(directory / f"regions/s{index}.geojson", tumour, stroma)
        write_mask(directory / f"masks/s{index}.png", [[1] * 3, [2] * 3])
    return directory


@pytest.fixture(scope="module")
def capsule(directory, tiny_encoder):
    source = {
        "regions": str(directory / "regions"),
        "region_classes": ["Tumor"],
        "masks": str(directory / "masks"),
        "mask_values": [1],
    }
    return capsules.build(create_capsule(directory, NAMES, source, encoder=tiny_encoder))


@pytest.fixture
def options(directory):
    return ["--regions", directory / "regions", "--masks", directory / "masks"]


def read_corners(path):
    features = json.loads(path.read_text())["features"]
    return sorted(tuple(feature["geometry"]["coordinates"][0][0]) for feature in features)


def read_training_corners(capsule):
    index = TileSet(capsule.tiles("main")).index().query("slide == 's0'")
    return sorted(zip(index.x, index.y, strict=True))


def test_predict_labels_slides_by_the_tissue_of_training(directory, capsule, options):
    status, output = cli(capsule, "predict", "main", *(directory / n for n in NAMES[:4]), *options)
    assert status == 0, output
    assert pd.read_csv(io.StringIO(output)).predicted.tolist() == ["a", "b", "a", "b"]


@pytest.mark.parametrize("regions", ["regions", "boxes.csv"])
def test_a_heatmap_has_the_tiles_of_training(directory, capsule, tmp_path, regions):
    images.write_table(directory / "boxes.csv", [("s0", 0, 0, 128, 256)], "slide,x,y,width,height")
    options = ["--regions", directory / regions, "--masks", directory / "masks", "-o", tmp_path]
    assert cli(capsule, "heatmap", "main", directory / "s0.tiff", *options)[0] == 0
    assert read_corners(tmp_path / "s0.geojson") == read_training_corners(capsule)
    assert np.max(read_training_corners(capsule)) < 128


@pytest.mark.parametrize("is_released_model", [False, True])
@pytest.mark.parametrize("command", ["predict", "heatmap"])
def test_slides_without_regions_or_masks_are_refused(
    directory, capsule, options, tmp_path, monkeypatch, command, is_released_model
):
    if is_released_model:
        saved = SavedModel.open(capsule.analysis("main") / "model")
        card = saved.card.model_copy(update={"tissue_selection": None})
        monkeypatch.setattr(SavedModel, "open", lambda _: replace(saved, card=card))
    arguments = [command, "main", directory / "s0.tiff", "-o", tmp_path / "output"]
    for given, missing in ((options[:2], "--masks"), (options[2:], "--regions")):
        status, message = cli(capsule, *arguments, *given)
        assert status == 1 and missing in message and given[0] not in message
    assert not (tmp_path / "output").exists()


def test_a_slide_without_the_class_of_training_is_named(directory, capsule, tmp_path):
    write_geojson(tmp_path / "s0.geojson", create_rectangle((0, 0, 128, 256), "Tumour"))
    arguments = ["predict", "main", directory / "s0.tiff", "--masks", directory / "masks"]
    status, message = cli(capsule, *arguments, "--regions", tmp_path, directory / "s1.tiff")
    assert status == 1 and "'Tumor'" in message
    assert "s0.tiff: no annotation" in message and "s1.tiff: no file of annotations" in message
    assert cli(capsule, *arguments, "--regions", tmp_path, "--region-class", "Tumour")[0] == 0


def test_several_regions_of_a_slide_give_one_row(directory, capsule, options):
    classes = ["--region-class", "Tumor", "--region-class", "Stroma"]
    status, output = cli(capsule, "predict", "main", directory / "s0.tiff", *options, *classes)
    assert status == 0 and pd.read_csv(io.StringIO(output)).slide.tolist() == ["s0"]


def test_a_model_trained_in_boxes_requires_regions(directory, tiny_encoder, tmp_path):
    capsule = create_capsule(tmp_path, NAMES, encoder=tiny_encoder)
    rows = [
        (directory / name, "ab"[i % 2], f"d{i}", 0, 0, 128, 256) for i, name in enumerate(NAMES)
    ]
    table = images.write_table(tmp_path / "slides.csv", rows, "path,label,donor,x,y,width,height")
    arguments = [capsules.build(capsule), "predict", "main", directory / "s0.tiff"]
    assert "--regions" in cli(*arguments)[1]
    output = cli(*arguments, "--regions", table)[1]
    assert pd.read_csv(io.StringIO(output)).predicted.tolist() == ["a"]


def test_heatmaps_of_slides_with_similar_names_are_distinct(directory, capsule, tmp_path):
    for name in "ab":
        (tmp_path / "slides" / name).mkdir(parents=True)
    for source, name in zip(NAMES, ("a/s1", "b/s1", "a_s1", "B_S1"), strict=False):
        shutil.copyfile(directory / source, tmp_path / f"slides/{name}.tiff")
    output = tmp_path / "heatmaps"
    status, _ = cli(capsule, "heatmap", "main", tmp_path / "slides", "--all-tissue", "-o", output)
    assert status == 0
    assert len({path.name.casefold() for path in output.glob("*.png")}) == 4
    assert len({path.read_text() for path in output.glob("*.geojson")}) == 4
    assert np.max(read_corners(output / "a_s1.geojson")) > 256


def test_heatmap_coordinates_are_relative_to_the_bounds_as_in_qupath(capsule, tmp_path):
    slide = images.write_sparse_slide(tmp_path / "s.tiff", images.texture(512, 512), (256, 128))
    annotation = create_rectangle((0, 0, 128, 128), "Tumor", objectType="annotation")
    write_geojson(tmp_path / "regions/s.geojson", annotation)
    options = ["--regions", tmp_path / "regions", "--all-tissue", "-o", tmp_path / "output"]
    assert cli(capsule, "heatmap", "main", slide, *options)[0] == 0
    assert read_corners(tmp_path / "output/s.geojson") == [(0, 0), (0, 64), (64, 0), (64, 64)]
