"""Tiling beside histolab, and the peak memory on a 50,000 px slide.

    HISTODAP_DATA=FOLDER python benchmarks/tiling.py [--peers DIR] [--sides 19200 50000]

The slides are synthetic mosaics of Kather's tumour tiles: histolab rejects drawn tissue.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from histodap.compute.parallel import parallel_map
from histodap.datasets.manifest import ListedFile
from histodap.spec.dataset import Tiling
from histodap.tiles.shard import Tiler
from histodap.tiles.store import read_data
from measure import PEER_SCRIPTS, timed, write_large_slide


def mosaic(seed):
    files = sorted(Path(os.environ["HISTODAP_DATA"], "kather2016/01_TUMOR").iterdir())
    chosen = np.random.default_rng(seed).choice(files, (7, 7), replace=False)
    rows = [np.hstack([Image.open(path).convert("RGB") for path in row]) for row in chosen]
    return np.vstack(rows)[:1024, :1024]


def ours(slides):
    tiler, started = Tiler("slides", Tiling(size=512, per_slide=100)), time.perf_counter()
    parallel_map(
        lambda path: tiler.write_shard([ListedFile(path.name, path)], path.with_suffix(".parquet")),
        slides,
        "Tiling",
    )
    seconds = time.perf_counter() - started
    print(seconds, sum(1 for path in slides for _ in read_data(path.with_suffix(".parquet"))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--sides", type=int, nargs=2, default=[19_200, 50_000])
    options = parser.parse_args()
    if options.slides:
        return ours(options.slides)
    side, large_side = options.sides
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        slides = [
            write_large_slide(folder / f"{at}.svs", side, field=mosaic(at)) for at in range(4)
        ]
        commands = {"histodap": [sys.executable, __file__]}
        for check in ("on", "off") if options.peers else ():
            commands[f"histolab, tissue check {check}"] = [
                options.peers / "histolab/bin/python",
                PEER_SCRIPTS / "histolab_tiles.py",
                folder / check,
                check,
            ]
        for name, command in commands.items():
            seconds, tiles = timed(*command, *slides).output.split()
            print(f"{name}: {tiles} tiles from 4 slides in {float(seconds):.2f} s", flush=True)
        for steps in ((1, 4, 16), (1,)):
            run = timed(
                *commands["histodap"], write_large_slide(folder / "huge.svs", large_side, steps)
            )
            print(
                f"{large_side:,} px, {len(steps)} levels: {float(run.output.split()[0]):.1f} s, "
                f"peak {run.peak_gb:.2f} GB"
            )
    return None


if __name__ == "__main__":
    main()
