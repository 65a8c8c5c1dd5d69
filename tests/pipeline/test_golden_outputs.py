"""The output of each versioned algorithm on fixed synthetic inputs.

Stored tiles and features are reused for as long as ALGORITHM_VERSIONS stays the same. If a test
here fails because of an intended change, increment that version and replace its entry in GOLDEN.
Change an expected value under the same version only together with a new entry in
`tiles.header.list_corrections`, which invalidates the shards of the affected slides alone.
"""

import hashlib

import numpy as np
import pytest
import tifffile
import timm
import torch
from safetensors.torch import save_file

from histodap.datasets.manifest import Manifest
from histodap.features.store import FeatureStore
from histodap.storage.parquet import read_table
from histodap.storage.tensors import map_tensor
from histodap.storage.versions import ALGORITHM_VERSIONS
from histodap.tiles.store import TileSet
from support import capsules, images
from support.capsules import QUICK, table_source

GOLDEN = {
    ("synthetic", 1): {"slides": 36, "pixels": 0.162526},
    ("download", 1): {
        "sampled": "59b7480f7b8e0963",
        "images": "872a83027eab08e4",
        "bags": "3bd336ada5de1131",
        "drawn": "a63e97a99c11f7f2",
    },
    ("tiles", 1): {
        "sampled": "7c869d1002a2016d",
        "sampled fingerprints": -0.008729,
        "whole": "945da656905aa7cc",
        "whole fingerprints": -0.027072,
        "images": "5fba7b2fd9f0db07",
        "images fingerprints": 0.114539,
    },
    ("import", 1): {
        "bags": 4.069747,
        "bags ids": "7767f2bd9c41a0d2",
        "pooled": 6.469763,
        "pooled ids": "a2ddeacd0389cf16",
    },
    ("encoding", 1): {
        "sampled": -0.84367,
        "sampled ids": "41a3ba6a50c809a1",
        "whole": 1.28067,
        "whole ids": "5a7aa5bed1962007",
        "images": -0.256355,
        "images ids": "e216a268c9679971",
    },
}


def write_slides(directory):
    """Two pieces of tissue on glass, scanned finer than the tiles, in lossless files."""
    rows = [(f"s{index}.tiff", "ab"[index % 2], f"d{index}") for index in range(6)]
    for index, (name, *_) in enumerate(rows):
        pixels = images.glass(512, 768)
        pixels[40:400, 30:420] = images.texture(360, 390, images.PINK, index)
        pixels[250:480, 500:740] = images.texture(230, 240, images.PURPLE, index)
        images.write_slide(directory / name, pixels, mpp=[0.25, 0.4, 0.125][index % 3])
    return images.write_table(directory / "slides.csv", rows)


def write_weights(path):
    """Drawn by NumPy, so that they do not depend on how timm initialises a network."""
    rng = np.random.default_rng(0)
    state = timm.create_model("test_vit", num_classes=0).state_dict()
    shapes = {name: state[name].shape for name in sorted(state)}
    weights = {name: rng.normal("norm" in name, 0.1, shape) for name, shape in shapes.items()}
    save_file({name: torch.tensor(array).float() for name, array in weights.items()}, path)
    return str(path)


@pytest.fixture(scope="module")
def capsule(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    slides = write_slides(directory / "slides")
    bags = images.feature_table(directory / "bags", 6)
    datasets = {
        "sampled": table_source(slides, tiles={"size": 32, "per_slide": 5}),
        "whole": table_source(slides, tiles={"size": 48}),
        "images": table_source(images.tile_table(directory / "images", 6, 2)),
        "bags": table_source(bags, content="features", tiles={"per_slide": 3}),
        "pooled": table_source(bags, content="features", pool="slide"),
        "drawn": {"source": {"kind": "synthetic", "donors": 12, "pixels": 256}},
    }
    encoder = {"name": "test_vit.r160_in1k", "weights": write_weights(directory / "w.safetensors")}
    experiments = {name: QUICK | {"dataset": name, "encoder": encoder} for name in datasets}
    experiments["sampled"] |= {"unit": "tile", "augment": {"views": 1}}
    experiments["images"] |= {"encoder": encoder | {"stain": "macenko"}}
    capsule = capsules.make(directory / "c", datasets, experiments)
    graph = capsules.prepare(capsule)
    capsules.write_stage_files(capsule)
    for name, stage in graph.stages.items():
        is_needed = stage.kind in ("tiles", "features") and "drawn" not in name
        if stage.kind == "download" or is_needed:
            capsules.run_stage(capsule, name)
    return capsule


def hash_parts(parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def project(array):
    """One number that depends on every value and on its position, and tolerates rounding."""
    weights = np.random.default_rng(0).normal(size=array.shape)
    return float((array * weights).sum() / np.sqrt(array.size))


def summarise_synthetic(capsule):
    paths = sorted(capsule.store.glob("synthetic/*/*.tiff"))
    pixels = np.stack([tifffile.imread(path) for path in paths])
    # Means of blocks, because JPEG encoders differ in single pixels.
    blocks = pixels.reshape(len(paths), 16, 16, 16, 16, 3).mean(axis=(2, 4))
    return {"slides": len(paths), "pixels": project(blocks) / 1000}


def summarise_download(capsule):
    summary = {}
    for name in ("sampled", "images", "bags", "drawn"):
        files = Manifest.read(capsule.manifest(name)).files
        # The bytes of the inputs depend on the libraries that wrote them.
        summary[name] = hash_parts([files.drop(columns=["sha256", "bytes"]).to_csv().encode()])
    return summary


def summarise_tiles(capsule):
    summary = {}
    for name in ("sampled", "whole", "images"):
        tiles = TileSet(capsule.tiles(name))
        index = tiles.index()
        parts = [index.drop(columns="shard").to_csv().encode()]
        if tiles.has_pixels:
            parts += [image.tobytes() for _, image in sorted(tiles.images(index))]
        else:
            for shard in index.shard.unique():
                parts += list(read_table(tiles.shards / shard).data)
        summary[name] = hash_parts(parts)
        summary[f"{name} fingerprints"] = project(tiles.fingerprints(index)[1]) / 1000
    return summary


def summarise_features(capsule, names):
    summary = {}
    for name in names:
        [directory] = capsule.features(name).iterdir()
        store = FeatureStore(directory)
        shards = [store.shards / store.facts["shards"][key] for key in store.index.shard.unique()]
        features = np.concatenate([map_tensor(shard, "features") for shard in shards])
        summary[name] = project(features)
        summary[f"{name} ids"] = hash_parts([store.index[["tile", "x", "y"]].to_csv().encode()])
    return summary


SUMMARISERS = {
    "synthetic": summarise_synthetic,
    "download": summarise_download,
    "tiles": summarise_tiles,
    "import": lambda capsule: summarise_features(capsule, ["bags", "pooled"]),
    "encoding": lambda capsule: summarise_features(capsule, ["sampled", "whole", "images"]),
}


@pytest.mark.parametrize("algorithm", ALGORITHM_VERSIONS)
def test_an_algorithm_gives_the_output_of_its_version(capsule, algorithm):
    if algorithm == "encoding" and torch.cuda.is_available():
        pytest.skip("a GPU resizes tiles differently")
    actual = SUMMARISERS[algorithm](capsule)
    assert actual == pytest.approx(GOLDEN[algorithm, ALGORITHM_VERSIONS[algorithm]], abs=1e-4)
