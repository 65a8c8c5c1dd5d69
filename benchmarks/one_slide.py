"""Encoding one whole slide with one worker, and with all.

python benchmarks/one_slide.py [--tiles 20000] [--encoder resnet18.a1_in1k]
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from histodap.compute.parallel import worker_count
from histodap.datasets.listing import Entry, make_listing
from histodap.datasets.manifest import Manifest
from histodap.features import extract
from histodap.features.build import FeatureBuilder
from histodap.features.store import FeatureStore
from histodap.features.weights import find_weights
from histodap.spec.dataset import Tiling
from histodap.spec.encoder import Augmentation, Encoder
from histodap.storage.capsule import Capsule
from histodap.tiles.build import TileBuilder
from histodap.tiles.store import TileSet
from measure import write_large_slide

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=20_000)
    parser.add_argument("--encoder", default="resnet18.a1_in1k")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        capsule, encoder = Capsule(Path(scratch)), Encoder(name=options.encoder)
        root, cache, tiles = capsule.root, capsule.checksum_cache, TileSet(capsule.tiles("one"))
        write_large_slide(root / "s.svs", 224 * (round(options.tiles**0.5) + 1), margin=0)
        listing = make_listing(root, [Entry("s.svs", "a")], "slides", "the slide")
        manifest = Manifest.of(listing, listing.checksums(cache))
        TileBuilder(manifest, root, Tiling(size=224), False, tiles, cache).build()
        extractor, seconds = extract.Extractor(encoder, *find_weights(encoder, capsule)), {}
        for workers in (1, worker_count()):
            os.environ["HISTODAP_WORKERS"] = str(workers)
            extract._backend.cache_clear()
            store, started = FeatureStore(capsule.features(f"one/{workers}")), time.perf_counter()
            FeatureBuilder(
                tiles, manifest.to_read(root), extractor, Augmentation(), store, cache
            ).build()
            seconds[workers] = time.perf_counter() - started
            print(
                f"{workers} workers: {len(store.index):,} tiles in {seconds[workers]:.1f} s, "
                f"{seconds[1] / seconds[workers]:.2f}x",
                flush=True,
            )
