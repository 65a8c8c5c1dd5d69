"""The tables of a sample-size study, computed from its predictions."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from histodap.samples import HELD_OUT, INTERNAL, available_level, group_codes
from histodap.splits.learning_curve import size_name
from histodap.stats import checks, intervals, sweep_statistics
from histodap.stats.plateau import find_plateau
from histodap.stats.predictions import UNUSED, ModelKey, Sweep
from histodap.stats.sweep_statistics import INTERNAL_TEST
from histodap.stats.tables import Row, Rows, cohort_rows, linked, make_tables
from histodap.stats.verdicts import Check
from histodap.tasks import metrics
from histodap.tasks.base import Metric, Outcome
from histodap.tasks.classification import CountMetric


def sweep_rows(sweep: Sweep) -> Rows:
    model_rows, result_rows = [], []
    measures = _measures(sweep)
    external_curves: dict[str, dict[int, list[Outcome]]] = {}
    external_has_interval = False
    for model, size, subset, outcomes, has_interval in _outcomes(sweep):
        values = pd.DataFrame([{n: own(o) for n, own in measures.items()} for o in outcomes])
        if not (sweep.scores_as_published or any(np.ptp(own.truth) for own in outcomes)):
            values[["mcc", *_list_undefined_rates(sweep, outcomes[0].truth[0])]] = np.nan
        if subset == sweep.external:
            external_curves.setdefault(model.encoder, {})[size] = outcomes
            external_has_interval = has_interval
        key, source = {"encoder": model.encoder, "size": size, "part": subset}, [size_name(size)]
        model_rows += [
            key | {"replicate": at} | linked(row, source, model)
            for at, row in enumerate(values.to_dict("records"))
        ]
        row: Row = {}
        for name, scores in values.items():
            row |= {name: scores.mean(), f"{name}_se": scores.sem()}
            row |= {f"{name}_min": scores.min(), f"{name}_max": scores.max()}
        for name in ("acc", "mcc"):
            estimate = intervals.UNDEFINED
            if has_interval and not np.isnan(row[name]):
                spread = intervals.jackknife(measures[name], outcomes, sweep.scores_as_published)
                estimate = intervals.interval(spread, measures[name].lowest)
            row |= {f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        result_rows.append(key | linked(row, source, model))
    scored = {"results": (["encoder", "size", "part"], result_rows)}
    scored["models"] = (["encoder", "size", "replicate", "part"], model_rows)
    results, models = (table.reset_index() for table in make_tables(scored).values())
    external = str(sweep.external)
    compared = models[models.part.isin([INTERNAL_TEST, external])]
    sizes = [size_name(size) for size in sorted(sweep.settings.sizes)]
    plateaus = [
        {"encoder": encoder}
        | find_plateau(curve, measures["acc"], sweep.settings.margin, external_has_interval)
        for encoder, curve in external_curves.items()
    ]
    return {
        "results": scored["results"],
        "checks": (["name"], checks.check_rows(_checks(sweep, results), sizes)),
        "cohort": (["part", "label"], cohort_rows(sweep.samples)),
        "models": scored["models"],
        "anova": (["part", "measure", "effect"], sweep_statistics.anova(compared, list(measures))),
        "tukey": (["part", "first", "second"], sweep_statistics.tukey(compared)),
        "correlation": (["encoder"], sweep_statistics.correlation(compared, external)),
        "plateau": (["encoder"], plateaus),
        "choice": (["chosen_by"], _choice(results, external)),
    }


def _list_undefined_rates(sweep: Sweep, only_class: int) -> list[str]:
    """The rates that a test set with one class does not have."""
    if sweep.settings.positive in (None, sweep.classes[only_class]):
        return ["specificity"]
    return ["sensitivity"]


def _measures(sweep: Sweep) -> dict[str, Metric]:
    named, classes = sweep.settings.positive, sweep.classes
    positive = None if named is None else classes.index(named)
    by_class = {
        "precision": metrics.precisions,
        "sensitivity": metrics.recalls,
        "specificity": metrics.specificities,
    }
    more = {
        n: CountMetric(partial(metrics.of_class, f, positive), len(classes))
        for n, f in by_class.items()
    }
    return {"acc": sweep.task.metrics["acc"], **more, "mcc": sweep.task.metrics["mcc"]}


def _outcomes(sweep: Sweep) -> Iterator[tuple[ModelKey, int, str, list[Outcome], bool]]:
    """For each encoder, size and tested subset: every replicate, and whether it has an interval."""
    subsets = np.tile(
        sweep.samples.part.replace(INTERNAL, INTERNAL_TEST), (sweep.settings.replicates, 1)
    )
    if held := sweep.evaluations.get(HELD_OUT):
        subsets[:, held.rows] = np.where(held.folds == 0, HELD_OUT, subsets[:, held.rows])
    for encoder, size in product(sweep.encoders, sorted(sweep.settings.sizes)):
        evaluation = sweep.evaluations[size_name(size)]
        [model] = (own for own in evaluation.predicted if own.encoder == encoder)
        for subset in sorted({INTERNAL_TEST, *sweep.externals}):
            tested = (evaluation.folds == 0) & (subsets[:, evaluation.rows] == subset)
            samples = sweep.samples.iloc[evaluation.rows[tested.any(axis=0)]]
            donors = np.zeros(len(evaluation.rows), int)
            donors[tested.any(axis=0)] = group_codes(samples, "donor")
            repeats = zip(evaluation.truth, evaluation.predicted[model], tested, strict=True)
            outcomes = [Outcome(truth, calls, donors).take(own) for truth, calls, own in repeats]
            has_ids = available_level(samples, "donor") != "tile" or sweep.level == "tile"
            has_interval = subset != INTERNAL_TEST and (has_ids or sweep.scores_as_published)
            yield model, size, subset, outcomes, has_interval


def _checks(sweep: Sweep, results: pd.DataFrame) -> Iterator[Check]:
    sides = np.full(
        (len(sweep.settings.sizes), sweep.settings.replicates, len(sweep.samples)), np.nan
    )
    for own, size in zip(sides, sweep.settings.sizes, strict=True):
        evaluation = sweep.evaluations[size_name(size)]
        own[:, evaluation.rows] = np.where(evaluation.folds == UNUSED, np.nan, evaluation.folds)
    yield from checks.overlap_checks(sweep, np.concatenate(sides))
    best = _choice(results, str(sweep.external))[0]
    by_subset = results[(results.encoder == best["encoder"]) & (results["size"] == best["size"])]
    for partition, role in sweep.externals.items():
        if role == "off target":
            row = by_subset.set_index("part").loc[partition]
            yield checks.off_target(
                partition, intervals.Estimate(row.mcc, row.mcc_low, row.mcc_high), sweep.task
            )


def _choice(results: pd.DataFrame, external: str) -> list[Row]:
    """The encoder and size that the internal score picks, and the one that is best outside."""
    accuracy = results.pivot(index=["encoder", "size"], columns="part", values="acc")
    picks = {"internal": accuracy[INTERNAL_TEST].idxmax(), "external": accuracy[external].idxmax()}
    return [
        {
            "chosen_by": side,
            "encoder": pick[0],
            "size": pick[1],
            "acc_internal": accuracy.loc[pick, INTERNAL_TEST],
            "acc_external": accuracy.loc[pick, external],
        }
        for side, pick in picks.items()
    ]
