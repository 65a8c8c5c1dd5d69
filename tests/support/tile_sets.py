"""Runs the pipeline up to the tiles stage, and reads what it stored."""

import json

import numpy as np
from PIL import Image

from histodap.tiles.store import TileSet
from support import capsules, images


def create_capsule(directory, names, source=None, tiles=None, **experiment):
    """A capsule for the slides `names` in `directory`, with alternating labels."""
    rows = [(name, "ab"[index % 2], f"d{index}") for index, name in enumerate(names)]
    table = images.write_table(directory / "slides.csv", rows)
    dataset = {
        "source": {"kind": "table", "path": str(table)} | (source or {}),
        "tiles": {"size": 64} | (tiles or {}),
    }
    experiment = capsules.QUICK | {"dataset": "main", "controls": False} | experiment
    return capsules.make(directory / "capsule", {"main": dataset}, {"main": experiment})


def build_tiles(directory, header, rows, source=None, **tiles):
    """The tile set of a table with these rows. It may be too small for an experiment."""
    from histodap.datasets.build import make_manifest
    from histodap.datasets.sources import DataSource
    from histodap.spec.dataset import Dataset
    from histodap.storage.capsule import Capsule
    from histodap.tiles.build import TileBuilder

    table = images.write_table(directory / "slides.csv", rows, header)
    dataset = Dataset.model_validate(
        {
            "source": {"kind": "table", "path": str(table)} | (source or {}),
            "tiles": {"size": 64, "per_slide": 1000} | tiles,
        }
    )
    capsule = Capsule(directory / "capsule")
    root, manifest = make_manifest(DataSource(capsule, "main", dataset, None))
    tile_set = TileSet(capsule.tiles("main"))
    TileBuilder(manifest, root, dataset.tiles, False, tile_set, capsule.checksum_cache).build()
    return tile_set


def tile_slide(path, source=None, **tiles):
    return build_tiles(path.parent, "path,label,donor", [(path.name, "a", "d0")], source, **tiles)


def read_pixels(tile_set):
    """An array of (tiles, size, size, 3), in the order of the index."""
    return np.stack([image for _, image in sorted(tile_set.images(tile_set.index()))])


def create_rectangle(box, class_name=None, **properties):
    """A GeoJSON feature. `box` is left, top, right and bottom."""
    left, top, right, bottom = box
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    if class_name:
        properties["classification"] = {"name": class_name}
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_geojson(path, *features, **members):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features} | members))


def write_mask(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values, np.uint8)).save(path)
