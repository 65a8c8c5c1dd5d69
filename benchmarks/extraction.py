"""Slides to features, whole process, beside LazySlide and TIAToolbox.

    python benchmarks/extraction.py --peers DIR [--encoder NAME] [--side 10240]
        [--only PEER] [--precision bfloat16]

Each tool finds the tissue of the synthetic slides and encodes all its 224 px tiles. Their counts
differ a little at the edges, so the rates are compared. histodap runs through `dvc repro`, on a
GPU if there is one.
"""

import argparse
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

from histodap.features.store import FeatureStore
from histodap.tiles.store import TileSet
from measure import PEER_SCRIPTS, timed, write_large_slide


def ours(folder, slides, precision):
    (folder / "slides.csv").write_text(
        "path,label\n" + "".join(f"{path.name},{at % 2}\n" for at, path in enumerate(slides))
    )
    capsule = folder / "capsule"
    timed("histodap", "init", capsule, "--table", folder / "slides.csv")
    specs = {
        "datasets": {
            "source": {"kind": "table", "path": "../slides.csv"},
            "tiles": {"size": 224, "per_slide": 100_000},
        },
        "experiments": {
            "dataset": "main",
            "unit": "tile",
            "folds": 2,
            "encoder": {"name": os.environ["ENCODER"], "precision": precision},
        },
    }
    for kind, spec in specs.items():
        (capsule / f"specs/{kind}/main.yaml").write_text(json.dumps(spec))
    timed("histodap", "compile", cwd=capsule)
    run = timed("dvc", "repro", "--glob", "features-*", cwd=capsule)
    return (
        run,
        TileSet(capsule / "data/tiles/main"),
        FeatureStore(next((capsule / "data/features/main").iterdir())),
    )


def lowest_cosine(tiles, features):
    """Against timm's own network and preprocessing, on 32 tiles."""
    rows = tiles.index().sample(32, random_state=0).reset_index(drop=True)
    found = features.rows(rows.tile)[None]
    model = timm.create_model(os.environ["ENCODER"], pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return min(
            torch.cosine_similarity(
                model(transform(image)[None]), torch.tensor(found[:, row])
            ).item()
            for row, image in tiles.images(rows)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--side", type=int, default=10_240)
    parser.add_argument("--only", choices=["lazyslide", "tiatoolbox"])
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--encoder", default="resnet50.a1_in1k")
    options = parser.parse_args()
    os.environ["ENCODER"] = options.encoder
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        slides = [
            write_large_slide(folder / f"{at}.svs", options.side, (1, 4), seed=at)
            for at in range(4)
        ]
        run, tiles, features = ours(folder, slides, options.precision)
        count = len(tiles.index())
        print(f"histodap: {count} tiles in {run.seconds:.0f} s, {count / run.seconds:.1f} a second")
        print(
            f"lowest cosine to the plain network: {lowest_cosine(tiles, features):.6f}", flush=True
        )
        for peer in (
            ([options.only] if options.only else ["tiatoolbox", "lazyslide"])
            if options.peers
            else ()
        ):
            run = timed(
                options.peers / peer / "bin/python",
                PEER_SCRIPTS / f"{peer}_features.py",
                folder,
                *slides,
            )
            count = int(run.output.split()[-1])
            print(
                f"{peer}: {count} tiles in {run.seconds:.0f} s, {count / run.seconds:.1f} a second",
                flush=True,
            )


if __name__ == "__main__":
    main()
