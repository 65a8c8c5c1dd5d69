"""The false-alarm rate and the power of every verdict, and the coverage of three intervals.

    HISTODAP_DATA=DIRECTORY python benchmarks/verdicts.py [--cohorts 200] [--only WORD...]

Prints a Markdown row for each design and verdict. A true rate of 5% exceeds 7% in 200 cohorts
about one time in twelve, so such a design gets as many cohorts again and both rates are printed.
Exits with 1 if a false-alarm rate is then still above 7%.
"""

import argparse
import os
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import verdict_designs as designs
from histodap.compute.arrays import rng_for

MAX_FALSE_ALARM_RATE = 0.07
DESIGNS = {
    "800 patients, 4 sites with an effect": partial(
        designs.run_sites, source="synthetic", count=800, site_count=4, shift=0.22
    ),
    "TCGA lung, 800 patients, 6 sites with a planted effect": partial(
        designs.run_sites, source="lung", count=800, site_count=6, shift=0.25
    ),
    "360 patients, 4 sites that differ in prevalence": partial(
        designs.run_sites, source="synthetic", count=360, site_count=4, strength=0.7
    ),
    "TCGA colorectal, 250 patients, 6 sites that differ in prevalence, a stray class of 5": partial(
        designs.run_sites, source="colorectal", count=250, site_count=6, strength=0.4, stray_count=5
    ),
    "120 patients, 12 equal sites": partial(
        designs.run_sites, source="synthetic", count=120, site_count=12
    ),
    "Survival, 100 patients, 2 sites that differ in outcome": partial(
        designs.run_sites_with_outcome, task="survival", count=100, site_count=2
    ),
    "Regression, 120 patients, 2 sites that differ in outcome": partial(
        designs.run_sites_with_outcome, task="regression", count=120, site_count=2
    ),
    "90 patients, 4 sites that give 96% of the labels": partial(
        designs.run_site_determining_label, count=90, site_count=4
    ),
    "240 patients, the image shows only age": partial(
        designs.run_added_value, source="synthetic", task="classification", count=240
    ),
    "TCGA lung, 180 patients, the image shows only age": partial(
        designs.run_added_value, source="lung", task="classification", count=180
    ),
    "Survival, 150 patients, the image shows only age": partial(
        designs.run_added_value, source="synthetic", task="survival", count=150
    ),
    "Regression, 140 patients, the image shows only age": partial(
        designs.run_added_value, source="synthetic", task="regression", count=140
    ),
    "On 200 external patients, the image shows only age": partial(
        designs.run_added_value,
        source="synthetic",
        task="classification",
        count=150,
        external_count=200,
    ),
    "240 patients, log odds ratio 1": partial(
        designs.run_added_value, source="synthetic", task="classification", count=240, effect=1
    ),
    "TCGA lung, 240 patients, log odds ratio 1": partial(
        designs.run_added_value, source="lung", task="classification", count=240, effect=1
    ),
    "130 patients, an unrelated image": partial(
        designs.run_unrelated_image, source="synthetic", task="classification", count=130
    ),
    "TCGA colorectal, survival, 140 patients, an unrelated image": partial(
        designs.run_unrelated_image, source="colorectal", task="survival", count=140
    ),
    "Survival, 200 patients, log hazard ratio 0.8": partial(
        designs.run_unrelated_image, source="synthetic", task="survival", count=200, effect=0.8
    ),
    "140 patients, two useless encoders": partial(designs.run_pair, source="synthetic", count=140),
    "140 patients, one useful encoder": partial(
        designs.run_pair, source="synthetic", count=140, separation=1.6
    ),
    "240 patients, TCGA's tile counts with unrelated labels": partial(
        designs.run_acquisition, count=240, prevalence=0.15, is_real=True
    ),
    "200 patients, a tile count with AUROC 0.70": partial(
        designs.run_acquisition, count=200, prevalence=0.4, auroc=0.7
    ),
    "900 and 900 external patients of one population": partial(
        designs.run_external, source="synthetic", count=900, external_count=900
    ),
    "350 and 350 external patients with noisier features": partial(
        designs.run_external, source="synthetic", count=350, external_count=350, noise=0.95
    ),
    "Tiles of 40 donors, split by donor": partial(designs.run_tiles, donor_count=40, split="donor"),
    "Tiles of 40 donors, split by tile, with a copy": partial(
        designs.run_tiles, donor_count=40, split="tile"
    ),
    "200 patients, an ignored class of 4%": partial(designs.run_ignored_class, count=200),
    "TCGA lung, 60 other patients with the same numbers": partial(
        designs.run_namesakes, source="lung", count=60, is_same=False
    ),
    "TCGA lung, the same 60 patients with noise": partial(
        designs.run_namesakes, source="lung", count=60, is_same=True
    ),
    "100 patients of an unrelated task": partial(designs.run_off_target, count=100, separation=0),
    "100 patients of a related task": partial(designs.run_off_target, count=100, separation=1.5),
    "A curve that levels off": partial(
        designs.run_curve, truth="levels off", separation=7, sizes=(30, 90, 270)
    ),
    "A curve that rises": partial(
        designs.run_curve, truth="still rising", separation=2.4, sizes=(16, 50, 300)
    ),
    "A curve that falls": partial(
        designs.run_curve, truth="falls again", separation=4, sizes=(24, 70, 500)
    ),
    "A curve of noise": partial(
        designs.run_curve, truth="at chance", separation=0, sizes=(30, 90, 270)
    ),
    "A sound study's files, 300 slides": partial(designs.run_audit, count=300, is_faulty=False),
    "A faulty study's files, 300 slides": partial(designs.run_audit, count=300, is_faulty=True),
    "2 classes, 80 patients": partial(
        designs.run_probabilities, class_count=2, count=80, separation=1.5
    ),
    "6 classes, 90 patients": partial(
        designs.run_probabilities, class_count=6, count=90, separation=3.5
    ),
    "12 classes, 240 patients": partial(
        designs.run_probabilities, class_count=12, count=240, separation=2.8
    ),
    "24 classes, 360 patients": partial(
        designs.run_probabilities, class_count=24, count=360, separation=3.8
    ),
    "Intervals, 250 patients": partial(designs.run_coverage, source="synthetic", count=250),
    "Intervals, TCGA lung, 110 patients": partial(designs.run_coverage, source="lung", count=110),
}


def run_cohorts(name, seed, indices):
    os.environ["HISTODAP_WORKERS"] = "1"
    return [DESIGNS[name](rng_for(seed, name, int(index))) for index in indices]


def run_design(parallel, name, seed, start, stop):
    """A row for each of the cohorts `start` to `stop`, and a column for each (verdict, kind)."""
    batches = np.array_split(np.arange(start, stop), min(stop - start, 20))
    results = parallel(delayed(run_cohorts)(name, seed, batch) for batch in batches)
    return pd.DataFrame([row for rows in results for row in rows]).astype(float)


def print_rows(name, outcomes):
    """Returns the highest false-alarm rate."""
    means = outcomes.mean()
    for (verdict, kind), value in means.items():
        print(f"| {name} | {verdict} | {kind} | {value:.3f} |", flush=True)
    return max((value for (_, kind), value in means.items() if kind == designs.NULL), default=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2030)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        help="Run the designs that have one of these in their name.",
    )
    parser.add_argument("--check", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    count = options.cohorts
    false_alarm_rates = [0.0]
    print("| Design | Verdict | Measure | Value |\n|---|---|---|--:|")
    with Parallel(-1) as parallel:
        for name in (name for name in DESIGNS if any(word in name for word in options.only)):
            outcomes = run_design(parallel, name, options.seed, 0, count)
            rate = print_rows(name, outcomes)
            if rate > MAX_FALSE_ALARM_RATE:
                more = run_design(parallel, name, options.seed, count, 2 * count)
                rate = print_rows(f"The same, {2 * count} cohorts", pd.concat([outcomes, more]))
            false_alarm_rates.append(rate)
    print(f"\nThe highest false-alarm rate is {max(false_alarm_rates):.1%}.")
    return int(options.check and max(false_alarm_rates) > MAX_FALSE_ALARM_RATE)


if __name__ == "__main__":
    raise SystemExit(main())
