"""Time and peak memory of the commands on a large study of synthetic feature files.

    python benchmarks/large_study.py slides|bags [--slides COUNT]

`slides` is 10,000 slides of 100 tiles, scored per tile with 10 repeats. `bags` is `abmil` on 20 GB
of bags, with each process's memory capped at 6 GB, and needs 45 GB of disk.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from measure import timed

SHAPES = {"slides": (10_000, 100, 16), "bags": (1250, 4000, 1024)}
PLANS = {
    "slides": {"heads": "logistic", "unit": "tile"},
    "bags": {"heads": "abmil", "abmil": {"epochs": 1}, "repeats": 1, "folds": 2, "holdout": 0},
}
CAPPED = ["prlimit", "--data=6000000000"]


def write_cohort(folder, slides, tiles, width):
    rng, rows = np.random.default_rng(0), ["path,label,donor"]
    noise = rng.standard_normal((2 * tiles, width), np.float32)
    for at in range(slides):
        own = rng.normal(0.2 * (at % 2), 0.5, width).astype(np.float32)
        np.save(folder / f"s{at}.npy", noise[rng.permutation(2 * tiles)[:tiles]] + own)
        rows.append(f"s{at}.npy,{'ab'[at % 2]},P{at}")
    (folder / "t.csv").write_text("\n".join(rows))


def gigabytes(folder):
    """A file with several links counts once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({own.st_ino: own.st_size for own in files}.values()) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=SHAPES)
    parser.add_argument("--slides", type=int)
    options = parser.parse_args()
    study = options.study
    slide_count, tile_count, width = SHAPES[study]
    with TemporaryDirectory() as scratch:
        folder, capsule = Path(scratch), Path(scratch) / "capsule"
        write_cohort(folder, options.slides or slide_count, tile_count, width)
        size = gigabytes(folder)
        timed("histodap", "init", capsule, "--table", folder / "t.csv")
        dataset = {"source": {"kind": "table", "path": "../t.csv"}, "content": "features"}
        dataset |= {"pool": "tile", "tiles": {"per_slide": tile_count}}
        specs = {"datasets": dataset, "experiments": {"dataset": "main", **PLANS[study]}}
        for kind, spec in specs.items():
            (capsule / f"specs/{kind}/main.yaml").write_text(json.dumps(spec))
        for command in ("run", "verify", "lineage main"):
            run = timed(*CAPPED, "histodap", *command.split(), cwd=capsule)
            print(f"{command}: {run.seconds:.0f} s, {run.peak_gb:.2f} GB", flush=True)
        print(f"{size:.1f} GB of files make a capsule of {gigabytes(capsule):.1f} GB")


if __name__ == "__main__":
    main()
