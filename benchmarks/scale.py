"""Time and peak memory of each stage at two sizes ten times apart, and the cost of doing nothing.

    python benchmarks/scale.py [--donors 40 395]

The larger capsule has HINT30's 790 slides and about 53,000 tiles, all synthetic. Its tiles, encoder
and plan are tiny, so that what grows is the plumbing and not the arithmetic.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
from ruamel.yaml import YAML
from safetensors.torch import save_file

from measure import timed


def measure(capsule, donors):
    timed("histodap", "init", capsule)
    save_file(timm.create_model("test_resnet").state_dict(), capsule / "weights.safetensors")
    source = {"kind": "synthetic", "donors": donors, "tissues_per_donor": 2, "pixels": 512}
    encoder = {"name": "test_resnet.r160_in1k", "weights": "weights.safetensors"}
    specs = {
        "datasets": {"source": source, "tiles": {"size": 48, "per_slide": 67}},
        "experiments": {
            "dataset": "demo",
            "unit": "tile",
            "encoder": encoder,
            "heads": "rf",
            "rf": {"trees": 5},
            "repeats": 2,
        },
    }
    for kind, spec in specs.items():
        (capsule / f"specs/{kind}/demo.yaml").write_text(json.dumps(spec))
    timed("histodap", "compile", cwd=capsule)
    stages = YAML().load(capsule / "dvc.yaml")["stages"]
    runs = {stage.split("-")[0]: timed("histodap", "stage", stage, cwd=capsule) for stage in stages}
    timed("dvc", "commit", "--force", cwd=capsule)
    timed("dvc", "repro", cwd=capsule)
    commands = ["dvc repro", "histodap verify", "histodap lineage demo --json", "histodap --help"]
    return runs | {command: timed(*command.split(), cwd=capsule) for command in commands}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--donors", type=int, nargs="+", default=[40, 395])
    donor_counts = parser.parse_args().donors
    with TemporaryDirectory() as scratch:
        results = [measure(Path(scratch) / str(count), count) for count in donor_counts]
    print("| |", *(f"{2 * count} slides |" for count in donor_counts))
    print("|---|" + "--:|" * len(donor_counts))
    for name in results[0]:
        cells = (f"{runs[name].seconds:.1f} s, {runs[name].peak_gb:.2f} GB |" for runs in results)
        print(f"| {name} |", *cells)
