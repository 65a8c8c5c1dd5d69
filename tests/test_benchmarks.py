"""Each benchmark runs at a tiny size, without its outside peers. No time is asserted."""

import json
import re

import pytest

from support.capsules import ROOT, shell

SMALL_ENCODER = "resnet18.a1_in1k"
SMOKE_RUNS = {
    "attention": ("lung --folds 1 --epochs 1", r"three networks: [\d.]+ s, AUROC 0\.\d+"),
    "calibration": ("--cohorts 2 --no-check", r"\d+ of 12 designs"),
    "duplicates": ("", r"lc25000-colon: [1-9]\d* of \d+ copied images found"),
    "encoder": (f"{SMALL_ENCODER} --tiles 4", r"lowest cosine (1\.0|0\.9999)"),
    "extraction": (f"--side 1536 --encoder {SMALL_ENCODER}", r"plain network: (1\.0|0\.999)"),
    "head": ("--epochs 1 --folds 1", r"histodap: [\d.]+ s, MCC 0\.\d+"),
    "large_study": ("slides --slides 20", r"make a capsule of [\d.]+ GB"),
    "memory": ("hint5 --trees 2 --no-controls", r"peak [\d.]+ GB"),
    "one_slide": ("--tiles 16", r"1 workers: [1-9]\d* tiles"),
    "outcome_calibration": ("--cohorts 1", r"(?s)'cindex': \d+.*'pearson': \d+"),
    "patient_calibration": ("--cohorts 1", r"\| synthetic, d = 0, 20, 50% positive +\| +\d+"),
    "patient_plan": ("lung --repeats 1", r"scikit-learn: [\d.]+ s, AUROC 0\.9"),
    "plan": ("hint5 --folds 1 --trees 2", r"sklearn: [\d.]+ s, MCC at most"),
    "precision": ("--repeats 1 --encoder TINY_ENCODER", r"cosine to float32: median (1\.0|0\.99)"),
    "published_folds": ("--folds 1", r"logistic +0\.\d+"),
    "scale": ("--donors 12", r"\| histodap verify \| [\d.]+ s"),
    "small_study": ("--repeats 1", r"svm and rf at four feature counts: 424 files"),
    "verdicts": ("--cohorts 1 --no-check", r"(?s)Coverage, corrected t.*highest false-alarm rate"),
    "tiling": ("--sides 4096 4096", r"4,096 px, 1 levels: [\d.]+ s"),
}


def test_every_benchmark_has_a_smoke_run():
    paths = (ROOT / "benchmarks").glob("*.py")
    scripts = {path.stem for path in paths if "__main__" in path.read_text()}
    assert scripts == {*SMOKE_RUNS, "gpu"}  # test_gpu.py runs that one


@pytest.mark.slow
@pytest.mark.parametrize("name", SMOKE_RUNS)
def test_a_benchmark_runs_to_its_last_line(tmp_path, real_data, tiny_encoder, name):
    command_line, expected = SMOKE_RUNS[name]
    substitutions = {"TINY_ENCODER": json.dumps(tiny_encoder)}
    arguments = [substitutions.get(word, word) for word in command_line.split()]
    script = ROOT / f"benchmarks/{name}.py"
    output = shell(tmp_path, "python", script, *arguments, HISTODAP_DATA=str(real_data))
    assert re.search(expected, output), output
