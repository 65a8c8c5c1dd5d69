"""Each function draws one cohort, and returns what histodap says of it.

A key is (verdict, kind). NULL marks a verdict that is false by construction, POWER one that is
true, and MEAN a quantity to average.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import t as student
from sklearn.metrics import matthews_corrcoef, roc_auc_score

import histodap
import tcga
from histodap.audit.published.findings import examine
from histodap.audit.published.headings import Options
from histodap.audit.published.people import People
from histodap.dap.engine import run_analysis, run_sweep
from histodap.dap.layout import lay_out
from histodap.datasets.arrays import cohort_of
from histodap.samples import INTERNAL
from histodap.spec.analysis import AnalysisSettings, SweepSettings
from histodap.spec.dataset import TableSource
from histodap.stats import checks, comparison
from histodap.stats.acquisition import check_acquisition
from histodap.stats.namesakes import compare_namesakes
from histodap.stats.predictions import BY_SITE
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.sweep_summary import sweep_rows
from histodap.stats.tables import make_tables
from verdict_cohorts import (
    add_site_effect,
    assign_sites,
    draw_features,
    draw_labelled,
    draw_outcome,
    project,
)

NULL, POWER, MEAN = "false alarms", "power", "mean"
REPEATS = 2


def get_kind(is_true):
    return POWER if is_true else NULL


class LazyTables(dict):
    """Computes a table when it is first read, since a design reads few of them."""

    def __init__(self, rows):
        self.rows = rows

    def __missing__(self, name):
        return self.setdefault(name, make_tables({name: self.rows[name]})[name])


def evaluate(rng, features, labels, groups=None, **options):
    groups = np.arange(len(features)) if groups is None else groups
    defaults = {"repeats": REPEATS, "controls": False, "seed": int(rng.integers(2**31))}
    with mock.patch("histodap.api.make_tables", LazyTables):
        return histodap.evaluate(features, labels, groups, workers=1, **defaults | options)


def run_sites(rng, source, count, site_count, strength=0.0, shift=0.0, stray_count=0):
    """`strength` makes prevalence differ by site, and `shift` plants a site effect."""
    features, labels = draw_labelled(source, count, rng, separation=2.6 if shift else 1.6)
    sites = assign_sites(labels, site_count, strength, rng)
    if shift:
        features = add_site_effect(features, labels, sites, shift, rng)
    labels[np.flatnonzero(sites == 0)[:stray_count]] = 2
    result = evaluate(rng, features, labels, columns={"site": sites}, controls=True)
    is_failed = {name: verdict == "fail" for name, verdict in result.checks.items()}
    found = {
        ("`site_confounding`", get_kind(shift)): is_failed["site_confounding"],
        ("`random_labels`", NULL): is_failed["random_labels"],
        ("`duplicates`", NULL): is_failed["duplicates"],
        ("`shared_donors`", NULL): is_failed["shared_donors"],
    }
    if shift:
        by_site = result.record.evaluations[BY_SITE]
        [predicted] = by_site.predicted.values()
        pooled = np.mean(list(map(matthews_corrcoef, by_site.truth, predicted)))
        found["Drop in MCC", MEAN] = result.table.mcc_internal[0] - pooled
    if not stray_count:
        found["`site_prevalence`", get_kind(strength)] = "site_prevalence" in result.checks
        found["`classes_predicted`", NULL] = is_failed["classes_predicted"]
    return found


def run_sites_with_outcome(rng, task, count, site_count):
    """Sites differ in their patients' outcomes, and in nothing else."""
    features = draw_features("synthetic", count, rng, 16)
    outcome = draw_outcome(task, 0.8 * features[:, 0], rng)
    values = outcome if task == "regression" else np.log(outcome.time.to_numpy())
    sites = assign_sites(values, site_count, 0.6, rng)
    result = evaluate(rng, features, outcome, task=task, columns={"site": sites}, controls=True)
    names = ("site_confounding", "random_labels")
    return {(f"`{name}`", NULL): result.checks[name] == "fail" for name in names}


def run_site_determining_label(rng, count, site_count):
    features, labels = draw_labelled("synthetic", count, rng)
    sites = 2 * rng.integers(site_count // 2, size=count) + (labels ^ (rng.random(count) < 0.04))
    result = evaluate(rng, features, labels, columns={"site": sites}, repeats=1)
    return {("`site_confounding`", POWER): result.checks["site_confounding"] == "fail"}


def run_added_value(rng, source, task, count, effect=0.0, level_count=30, external_count=0):
    """The image encodes age. `effect` is its further coefficient per standard deviation."""
    total = count + external_count
    features = draw_features(source, total, rng, 24)
    age = project(features, rng)
    further = project(features, rng)
    further -= age * (age @ further) / total
    outcome = draw_outcome(task, 0.8 * age + effect * further / further.std(), rng)
    ward = [f"ward {number}" for number in rng.integers(level_count, size=total)]
    covariates = pd.DataFrame({"age": (62 + 10 * age).round(), "ward": ward})
    parts = [
        (features[rows], outcome[rows], np.arange(total)[rows], covariates[rows])
        for rows in (slice(count), slice(count, None))
    ]
    external = parts[1] if external_count else None
    result = evaluate(rng, *parts[0][:3], task=task, covariates=parts[0][3], external=external)
    verdict = result.tables["added_value"].verdict.iloc[-1]
    return {("The image adds", get_kind(effect)): verdict == "adds"}


def run_unrelated_image(rng, source, task, count, effect=0.0):
    """The outcome follows age, which the image does not show."""
    features = draw_features(source, count, rng)
    age = rng.normal(size=count)
    outcome = draw_outcome(task, 0.7 * age + effect * project(features, rng), rng)
    result = evaluate(rng, features, outcome, task=task, covariates={"age": 62 + 10 * age})
    found = {
        ("The image adds", get_kind(effect)): result.tables["added_value"].verdict.iloc[0] == "adds"
    }
    if task == "survival":
        row = result.tables["hazards"].iloc[0]
        excludes_one = row.hazard_ratio_low > 1 or row.hazard_ratio_high < 1
        found["The hazard ratio excludes 1", get_kind(effect)] = excludes_one
    return found


def run_pair(rng, source, count, separation=0.0):
    """Two encoders on the same patients and folds. The second is useless."""
    labels = rng.permutation(np.arange(count) < 0.4 * count).astype(int)
    first, second = (draw_features(source, count, rng) for _ in range(2))
    first[:, :4] += separation / 2 * labels[:, None]
    seed = int(rng.integers(2**31))
    record, other = (evaluate(rng, X, labels, seed=seed).record for X in (first, second))
    record.baselines = {"second": other}
    [row] = comparison.pairs(record, best_first(record))
    return {
        (f"Paired difference in {name.upper()}", get_kind(separation)): (
            row[f"{name}_difference_low"].value > 0 or row[f"{name}_difference_high"].value < 0
        )
        for name in ("mcc", "auroc")
    }


def run_acquisition(rng, count, prevalence, auroc=0.5, is_real=False):
    """`auroc` is that of the tile count. Scanners and pen are unrelated to the label."""
    labels = rng.permutation(np.arange(count) < prevalence * count).astype(int)
    settings = AnalysisSettings(repeats=1, controls=False)
    cohort, unit = cohort_of(
        (rng.normal(size=(count, 2)), labels, np.arange(count)), None, {}, settings
    )
    record = lay_out(cohort.samples, {}, settings.settled(unit))
    shift = np.sqrt(2) * student.ppf(auroc, np.inf) * record.targets
    tile_counts = np.exp(7 + 0.6 * (rng.normal(size=count) + shift)).round()
    if is_real:
        tile_counts = rng.choice(tcga.count_tiles("lung"), count, replace=False)
    record.acquisition = record.samples[["tile"]].assign(
        tiles=tile_counts,
        scanner=rng.choice(["A", "B", "C"], count, p=[0.6, 0.3, 0.1]),
        mpp=rng.choice([0.25, 0.5], count),
        pen_share=rng.exponential(0.05, count) * (rng.random(count) < 0.2),
    )
    [check] = check_acquisition(record)
    return {("`acquisition`", get_kind(auroc > 0.5)): check.verdict == "fail"}


def run_external(rng, source, count, external_count, noise=0.0):
    """`noise` is added to the external features, in their standard deviations."""
    features, labels = draw_labelled(source, count + external_count, rng, separation=3)
    features[count:] += noise * features.std(axis=0) * rng.normal(size=features[count:].shape)
    external = (features[count:], labels[count:], count + np.arange(external_count))
    row = evaluate(rng, features[:count], labels[:count], external=external, repeats=1).table.iloc[
        0
    ]
    found = {
        ("`disagrees`", get_kind(noise)): row.agreement == "disagrees",
        ("`agrees`", get_kind(not noise)): row.agreement == "agrees",
    }
    return found | ({("Drop in MCC", MEAN): row.mcc_difference} if noise else {})


def run_tiles(rng, donor_count, split):
    """Tiles that give their donor away. The leaky study also has a copy, and one rare class."""
    donors = np.arange(donor_count).repeat(6)
    labels = donors % 2
    features = rng.normal(size=(donor_count, 32))[donors] + rng.normal(size=(len(donors), 32))
    features[:, :4] += 0.7 * labels[:, None]
    is_leaky = split == "tile"
    folds = rng.permutation(len(donors)) % 4 if is_leaky else donors // 2 % 4
    if is_leaky:
        features[np.flatnonzero(folds == 0)[0]] = features[np.flatnonzero(folds == 1)[0]]
    options = {"heads": ["svm"], "fractions": [1], "controls": True, "columns": {"fold": folds}}
    result = evaluate(rng, features, labels, donors, **options)
    names = ("random_labels", "shared_donors", "duplicates")
    return {(f"`{name}`", get_kind(is_leaky)): result.checks[name] == "fail" for name in names}


def run_ignored_class(rng, count):
    """Without class weights or signal, a class of 4% is not predicted."""
    features, labels = draw_labelled("synthetic", count, rng, separation=0, prevalence=0.04)
    result = evaluate(rng, features, labels, repeats=1, settings={"class_weight": "none"})
    return {("`classes_predicted`", POWER): result.checks["classes_predicted"] == "fail"}


def run_namesakes(rng, source, count, is_same):
    """A second cohort that is numbered alike, of other patients or of the same with noise."""
    features = draw_features(source, 2 * count, rng)
    if is_same:
        features[count:] = features[:count] + 1.5 * rng.normal(size=features[count:].shape)
    ids = [str(number) for number in range(count)]
    samples = pd.DataFrame({"donor": [*ids, *(f"other/{donor}" for donor in ids)]})
    samples["part"] = [INTERNAL] * count + ["other"] * count
    samples["label"] = np.tile(np.arange(count) % 2, 2)
    [check] = checks.namesakes(compare_namesakes(samples, features, ["other"]))
    return {("`namesakes`", get_kind(is_same)): check.verdict == "fail"}


def run_off_target(rng, count, separation):
    """`separation` is that of the other task's classes along the learned direction."""
    internal = (*draw_labelled("synthetic", count, rng, 2.5), np.arange(count))
    external = (*draw_labelled("synthetic", count, rng, separation), count + np.arange(count))
    settings = AnalysisSettings(repeats=1, controls=False)
    cohort, unit = cohort_of(internal, external, {}, settings)
    cohort = replace(cohort, externals={"external": "off target"})
    record = run_analysis({"": cohort}, settings.settled(unit))[0]
    score = Scorer(record, "external").over_donors(best_first(record)[0])
    is_failed = checks.off_target("external", score, record.task).verdict == "fail"
    return {("`off_target`", get_kind(separation)): is_failed}


def run_curve(rng, truth, separation, sizes, external_count=400):
    """`truth` is the right finding. A curve falls if a small training set ignores a shortcut."""
    parts = []
    for count, prevalence in ((2 * max(sizes), 0.5), (external_count, 0.6)):
        features, labels = draw_labelled("synthetic", count, rng, separation, prevalence)
        parts.append((features, labels, 10_000 * len(parts) + np.arange(count)))
    if truth == "falls again":
        # Two nearly equal features, whose difference gives the label in training alone.
        for (features, labels, _), sign in zip(parts, (1, -1), strict=True):
            features[:, 5] = features[:, 4] + 1.5 * sign * labels
    cohort = cohort_of(*parts, {}, AnalysisSettings(unit="tile"))[0]
    settings = SweepSettings(sizes=sizes, replicates=5, seed=int(rng.integers(2**31)))
    rows = sweep_rows(run_sweep({"encoder": cohort}, settings))
    finding = make_tables({"plateau": rows["plateau"]})["plateau"].finding.iloc[0]
    names = ["levels off", "still rising", "falls again"] + ["at chance"] * (truth == "at chance")
    if truth == "falls again":
        names.remove("levels off")  # that no larger size gains is true there as well
    return {(f"The curve: `{name}`", get_kind(name == truth)): finding == name for name in names}


def run_audit(rng, count, is_faulty):
    """A study's files. The faulty one splits by slide, skews a fold, and claims 0.02 too much."""
    donors = np.arange(count) // 2
    labels = donors % 2
    scores = 1 / (1 + np.exp(0.6 - 1.2 * labels + rng.normal(size=count)))
    folds = donors // 2 % 5
    if is_faulty:
        folds = (labels + 2 * rng.normal(size=count)).argsort().argsort() * 5 // count
    table = pd.DataFrame({"slide_id": [f"s{index}" for index in range(count)], "label": labels})
    table = table.assign(patient=[f"P{donor}" for donor in donors], fold=folds, p_1=scores)
    claim = f"auroc={roc_auc_score(labels, scores) + 0.02 * is_faulty:.3f}"
    with TemporaryDirectory() as directory:
        path = Path(directory, "predictions.csv")
        table.assign(p_0=1 - scores).to_csv(path, index=False)
        table.drop(columns="p_1").to_csv(path.with_name("splits.csv"), index=False)
        options = Options(TableSource(kind="table", path=str(path)))
        people = People(options, path.with_name("splits.csv"), None)
        findings = examine([path], path.with_name("splits.csv"), people, options, [claim])
    verdicts = {check.name: check.verdict for check in findings.checks}
    kind = get_kind(is_faulty)
    return {
        ("`audit`: a claim `differs`", kind): verdicts[f"claim {claim}"] == "differs",
        ("`audit`: `shared_donors`", kind): verdicts["shared_donors"] == "fail",
        ("`audit`: `class_balance`", kind): verdicts["class_balance"] == "notice",
    }


def run_probabilities(rng, class_count, count, separation):
    """The probability of the likeliest class, on 2,000 new patients."""
    labels = np.arange(count + 2000) % class_count
    centers = rng.normal(size=(class_count, 32))
    centers *= separation / np.linalg.norm(centers, axis=1, keepdims=True)
    features = centers[labels] + rng.normal(size=(len(labels), 32))
    result = evaluate(rng, features[:count], labels[:count], repeats=1, folds=2)
    probabilities = result.predict_proba(features[count:])
    return {
        ("Stated probability", MEAN): probabilities.max(axis=1).mean(),
        ("Share right", MEAN): (probabilities.argmax(axis=1) == labels[count:]).mean(),
    }


def run_coverage(rng, source, count):
    """Three intervals on MCC, against the final model's MCC on the other patients."""
    features, labels = draw_labelled(source, 4000, rng, prevalence=0.3)
    result = evaluate(rng, features[:count], labels[:count], repeats=10)
    truth = matthews_corrcoef(labels[count:], result.predict(features[count:]))
    row = result.table.iloc[0]
    scorer = Scorer(result.record, INTERNAL)
    [model] = scorer.candidates()
    spread = scorer.jackknife(model)
    folds = [fold for outcome in scorer.outcomes(model) for fold in outcome.by_fold()]
    scores = np.array([scorer.metrics["mcc"](fold) for fold in folds])
    # Nadeau and Bengio's correction, for a test fold a quarter of the training set.
    error = np.sqrt(scores.var(ddof=1) * (1 / len(scores) + 1 / 4))
    covers = {
        "histodap": row.mcc_internal_low <= truth <= row.mcc_internal_high,
        "plain jackknife": abs(spread.value - truth) <= spread.t * np.sqrt(spread.variance),
        "corrected t": abs(scores.mean() - truth) <= student.ppf(0.975, len(scores) - 1) * error,
    }
    return {(f"Coverage, {name}", MEAN): is_covered for name, is_covered in covers.items()}
