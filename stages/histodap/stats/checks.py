"""Checks for leakage and confounding. Each gives a verdict and one plain sentence."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from histodap.compute.arrays import Array
from histodap.errors import format_list
from histodap.samples import INTERNAL, Level, available_level
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.acquisition import check_acquisition
from histodap.stats.intervals import Estimate
from histodap.stats.namesakes import Namesakes
from histodap.stats.predictions import (
    RANDOM_LABELS,
    UNUSED,
    Analysis,
    ModelKey,
    Predictions,
)
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.sites import SiteEffect, check_sites
from histodap.stats.tables import Row, linked
from histodap.stats.verdicts import Check
from histodap.tasks.base import TITLES, Task

NULL_MARGIN = 0.03
_SAME_PATIENTS = 0.001


def check_rows(checks: Iterable[Check], evaluations: Sequence[str]) -> Iterator[Row]:
    for name, *finding in checks:
        own = [RANDOM_LABELS] if name == "random_labels" else evaluations
        yield {"name": name} | linked(dict(zip(Check._fields[1:], finding, strict=True)), own)


def run_checks(predictions: Analysis, site_effect: SiteEffect | None) -> Iterator[Check]:
    yield _random_labels(predictions)
    main, best = predictions.evaluations[CROSS_VALIDATION], best_first(predictions)[0]
    sides = np.full((len(main.folds), len(predictions.samples)), -1, np.float32)  # -1 in a test set
    sides[:, main.rows] = np.where(main.folds == UNUSED, np.nan, main.folds)
    sides[:, main.rows] += 2  # so that what is only trained on is not a test set
    yield from overlap_checks(predictions, sides, site_effect)
    yield from check_acquisition(predictions)
    if len(predictions.classes) > 1:
        yield _every_class_predicted(predictions, best)
    for partition in (own for own, role in predictions.externals.items() if role == "off target"):
        yield off_target(
            partition, Scorer(predictions, partition).over_donors(best), predictions.task
        )
    if predictions.settings.adapter == "once":
        yield Check(
            "adapter",
            "fail",
            "The Adapter was trained before cross-validation, so it has seen the labels "
            "of every validation fold.",
        )


def overlap_checks(
    predictions: Predictions[Any], sides: Array, site_effect: SiteEffect | None = None
) -> Iterator[Check]:
    """`sides` is (splits, samples), and NaN where a sample takes no part in a split."""
    samples = predictions.samples
    yield shared("donor", samples, sides)
    yield shared("slide", samples, sides)
    yield check_duplicates(predictions, sides)
    yield from check_sites(predictions, site_effect)
    yield from without_ids(samples)
    yield from namesakes(predictions.namesakes)


def _every_class_predicted(predictions: Analysis, best: ModelKey) -> Check:
    name = "classes_predicted"
    for partition in predictions.scored_partitions:
        outcomes = Scorer(predictions, partition).outcomes(best)
        missed = np.setdiff1d(outcomes[0].truth, np.concatenate([o.predicted for o in outcomes]))
        if never := format_list(repr(predictions.classes[at]) for at in missed):
            is_internal = partition == CROSS_VALIDATION
            where = "cross-validation" if is_internal else f"the test set {partition!r}"
            return Check(name, "fail", f"In {where}, the best head never predicts {never}.")
    return Check(name, "pass", "The best head predicts every class at least once.")


def without_ids(samples: pd.DataFrame) -> Iterator[Check]:
    if available_level(samples[samples.part == INTERNAL], "donor") == "tile":
        yield Check(
            "split_without_ids",
            "fail",
            "There are neither donor nor slide ids, so one patient's tiles may be on both sides "
            "of every split.",
        )


def namesakes(found: Namesakes) -> Iterator[Check]:
    for partition, own in found.items():
        name, seen = (
            f"namesakes_{partition}",
            f"{own['count']} ids of {partition} also occur in training",
        )
        if own["p"] < _SAME_PATIENTS and own["nearest"] > 1:
            sentence = f"{seen}, and {own['nearest']} look most like their namesake there"
            yield Check(name, "fail", f"{sentence}, so they seem to be the same patients.")
        else:
            yield Check(
                name,
                "pass",
                f"{seen}. They are taken for other patients, whose files differ and whose features "
                "are no more alike than strangers'; `same_ids: true` says otherwise.",
            )


def null_scores(predictions: Analysis, name: str) -> Array:
    scorer = Scorer(predictions, name, "tile")
    scores = scorer.values(next(iter(scorer.evaluation.predicted)))
    return np.asarray(np.nan_to_num(scores, nan=predictions.task.chance))


def _random_labels(predictions: Analysis) -> Check:
    if RANDOM_LABELS not in predictions.evaluations:
        return Check("random_labels", "not checked", "The controls are switched off.")
    scores = null_scores(predictions, RANDOM_LABELS)
    chance = stdtrit(len(scores) - 1, 0.99) * scores.std(ddof=1) / np.sqrt(len(scores))
    level = available_level(
        predictions.samples.iloc[predictions.evaluations[RANDOM_LABELS].rows], "donor"
    )
    between = "tiles" if level == "tile" else f"blocks (one class in one {level})"
    between = f"{level}s" if predictions.is_pooled else between
    task = predictions.task
    seen = f"With labels shuffled between {between}, {TITLES[task.main]} is {scores.mean():z.2f}"
    if scores.mean() > task.chance + chance + NULL_MARGIN * (1 - task.chance):
        return Check(
            "random_labels",
            "fail",
            f"{seen}, not {task.chance:g}: the model can recognise the {level}.",
        )
    blind = "; without slide ids this cannot reveal a shared slide" if level == "tile" else ""
    return Check("random_labels", "pass", f"{seen}, no better than chance{blind}.")


def shared(level: Level, samples: pd.DataFrame, sides: Array) -> Check:
    name, ids = f"shared_{level}s", samples[level]
    if ids[samples.part == INTERNAL].isna().all():
        return Check(name, "not checked", f"There are no {level} ids.")
    grouped = pd.DataFrame(sides.T).groupby(ids.to_numpy())
    crossing = (grouped.max() > grouped.min()).any(axis=1)
    if not crossing.any():
        if blind := format_list(samples.part[ids.isna()].unique()):
            sentence = f"{blind} has no {level} ids; no {level} is on both sides of another split."
            return Check(name, "not checked", sentence)
        return Check(name, "pass", f"No {level} is on both sides of any split.")
    outside = crossing.index[crossing].isin(ids[samples.part != INTERNAL]).sum()
    where = f", {outside} of them in a test set" if outside else ""
    return Check(
        name,
        "fail",
        f"{crossing.sum()} of {len(crossing)} {level}s are on both sides of a split{where}: "
        f"{format_list(crossing.index[crossing])}.",
    )


def check_duplicates(predictions: Predictions[Any], sides: Array) -> Check:
    copies = predictions.copies
    by_pixels = predictions.compared_pixels
    crossing = copies[(np.abs(sides[:, copies[:, 0]] - sides[:, copies[:, 1]]) > 0).any(axis=0)]
    if not len(crossing) and not predictions.is_copy_search_conclusive:
        sentence = (
            "The tiles have too little contrast to be compared."
            if by_pixels
            else "Some samples have equal features, which are too few or too discrete to "
            "distinguish a copy from a coincidence."
        )
        return Check("duplicates", "not checked", sentence)
    if not len(crossing):
        sought = "image, even flipped or rotated," if by_pixels else "feature vector"
        return Check("duplicates", "pass", f"No {sought} was found on both sides of a split.")
    examples = format_list(
        (" = ".join(predictions.samples.tile.iloc[pair]) for pair in crossing[:3]), 3
    )
    count = (
        "1 pair of samples shows"
        if len(crossing) == 1
        else f"{len(crossing)} pairs of samples show"
    )
    return Check(
        "duplicates", "fail", f"{count} the same image across a split, such as {examples}."
    )


def off_target(partition: str, score: Estimate, task: Task) -> Check:
    name, seen = f"off_target_{partition}", f"On {partition}, another task, {TITLES[task.main]}"
    if np.isnan(score.low):
        return Check(name, "not checked", f"{seen} has no interval.")
    seen += f" is {score.value:.2f}"
    if score.low > task.chance + NULL_MARGIN:
        return Check(name, "fail", f"{seen}, above chance: what the model learned is not specific.")
    return Check(name, "pass", f"{seen}, which chance can explain.")
