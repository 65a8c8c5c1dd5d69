"""Every table of the Data Analysis Plan, computed from its predictions."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from histodap.splits.base import CROSS_VALIDATION
from histodap.stats import classification, clinical, comparison, regression, sites, survival
from histodap.stats.added_value import compute_added_value_rows
from histodap.stats.agreement import agreement, judge_agreement_with_sites
from histodap.stats.checks import check_rows, null_scores, run_checks
from histodap.stats.predictions import (
    BY_SITE,
    OTHER_SPLIT,
    RANDOM_LABELS,
    RANDOM_TILE_LABELS,
    Analysis,
    ModelKey,
)
from histodap.stats.ranking import borda, canberra_stability, feature_counts
from histodap.stats.scoring import Scorer, best_first, best_per_head
from histodap.stats.selection import corrected, optimism
from histodap.stats.tables import Row, Rows, cohort_rows, estimate_columns, linked

TOP_FEATURES = 20
_OWN_TABLES = {"classification": classification, "regression": regression, "survival": survival}


def analysis_rows(predictions: Analysis) -> Rows:
    chosen, best = best_per_head(predictions), best_first(predictions)[0]
    tested = [CROSS_VALIDATION, *predictions.externals]
    site_effect = sites.measure_site_effect(predictions)
    return {
        "results": (["head"], _results(predictions, chosen, best, site_effect)),
        "checks": (["name"], check_rows(run_checks(predictions, site_effect), tested)),
        "cohort": (["part", "label"], cohort_rows(predictions.task.grouped(predictions.samples))),
        "curve": (["head", "n_features"], _curve(predictions, chosen)),
        "external": (["part", "head"], _external(predictions, chosen)),
        "random_labels": (["shuffled"], _random_labels(predictions)),
        "leakage": (["head"], _leakage(predictions, chosen)),
        "pairs": (["part", "first", "second"], comparison.pairs(predictions, chosen)),
        "sites": (["head"], sites.compute_site_rows(predictions, chosen, site_effect)),
        "site_effect": (["head"], sites.compute_site_effect_rows(predictions, site_effect)),
        "subgroups": (["part", "column", "group"], clinical.subgroups(predictions, best)),
        "baseline": (["part", "model"], clinical.against_baseline(predictions, best)),
        "added_value": (["part"], compute_added_value_rows(predictions, best)),
        "characteristics": (
            ["part", "column", "group", "label"],
            clinical.characteristics(predictions),
        ),
        "stability": (["n_features"], _stability(predictions)),
        "top_features": (["rank"], _top_features(predictions)),
        **_OWN_TABLES[predictions.task.name].rows(predictions, chosen, best),
    }


def _scores(scorer: Scorer, model: ModelKey, suffix: str, leads: Mapping[str, float]) -> Row:
    values: Row = {}
    for name, metric in scorer.metrics.items():
        estimate = corrected(scorer.estimate(model, name), leads.get(name, 0), metric.lowest)
        values |= estimate_columns(f"{name}{suffix}", estimate)
    return linked(values, [scorer.name], model)


def _results(
    predictions: Analysis,
    chosen: Sequence[ModelKey],
    best: ModelKey,
    site_effect: sites.SiteEffect | None,
) -> Iterator[Row]:
    external, inside = predictions.external, Scorer(predictions, CROSS_VALIDATION)
    outside = Scorer(predictions, external) if external else None
    # A test set is untouched by the choice of model. Without one, the choice must be paid for.
    is_corrected = not (outside or predictions.scores_as_published)
    main, *others = predictions.task.headline
    sides, leading = ("internal", "external"), ["head", "n_features"]
    leading += [f"{main}_{side}{end}" for side in sides for end in ("", "_low", "_high")]
    leading += [
        *(f"{name}_{side}" for name in others for side in sides),
        f"{main}_difference",
        "agreement",
    ]
    for model in chosen:
        rivals = [own for own in inside.candidates() if model == best or own.name == model.name]
        leads = optimism(inside, model, rivals) if is_corrected else {}
        row = _scores(inside, model, "_internal", leads)
        if outside:
            row |= _scores(outside, model, "_external", {})
        else:
            row |= {column.replace("_internal", "_external"): np.nan for column in row}
        both = [own.name for own in (inside, outside) if own]
        row |= linked(agreement(inside, outside, model), both, model)
        if BY_SITE in predictions.evaluations:
            by_site: Row = {}
            for name in predictions.task.metrics:
                estimate = sites.estimate_at_new_sites(predictions, model, name, site_effect)
                by_site |= estimate_columns(f"{name}_by_site", estimate)
            row |= linked(by_site, [BY_SITE], model)
        if site_effect and not outside:
            verdict = judge_agreement_with_sites(predictions, model, site_effect)
            row |= linked(verdict, [CROSS_VALIDATION, BY_SITE], model)
        row["quoted_score"] = sites.choose_quoted_score(predictions, site_effect)
        choice = {"n_features": model.n_features, "quoted": model == best}
        row |= linked(choice | {f"{main}_optimism": leads.get(main, 0.0)}, [inside.name], model)
        row |= {"head": model.name, "unit": predictions.settings.unit}
        row |= {"encoder": model.encoder} if model.encoder else {}
        yield {name: row[name] for name in leading} | row


def _curve(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    scorer = Scorer(predictions, CROSS_VALIDATION)
    for head in (model.name for model in chosen):
        for model in (own for own in scorer.candidates() if own.name == head):
            main, *others = predictions.task.headline
            values = estimate_columns(main, scorer.estimate(model))
            values |= {name: scorer.estimate(model, name).value for name in others}
            yield {"head": head, "n_features": model.n_features} | linked(
                values, [scorer.name], model
            )


def _external(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    for partition, role in predictions.externals.items():
        scorer = Scorer(predictions, partition)
        for model in chosen:
            row: Row = {"part": partition, "head": model.name, "role": role}
            row |= _scores(scorer, model, "", {})
            derived = predictions.task.derived({name: row[name].value for name in scorer.metrics})
            yield row | linked(derived, [partition], model)


def _random_labels(predictions: Analysis) -> Iterator[Row]:
    for shuffled, name in (("blocks", RANDOM_LABELS), ("tiles", RANDOM_TILE_LABELS)):
        if name in predictions.evaluations:
            scores = null_scores(predictions, name)
            values = {"shuffles": len(scores), predictions.task.main: scores.mean()}
            values |= {"lowest": scores.min(), "highest": scores.max()}
            yield {"shuffled": shuffled} | linked(values, [name])


def _leakage(predictions: Analysis, chosen: Sequence[ModelKey]) -> Iterator[Row]:
    """The suspect split, by tile or as given, against the one that keeps donors apart."""
    if OTHER_SPLIT not in predictions.evaluations:
        return
    main, other = (Scorer(predictions, own) for own in (CROSS_VALIDATION, OTHER_SPLIT))
    columns = [f"{predictions.task.main}_{split}" for split in ("suspect", "grouped")]
    for model, theirs in zip(chosen, best_per_head(predictions, OTHER_SPLIT), strict=True):
        sides = [(main, model), (other, theirs)]
        sides = sides[::-1] if predictions.other_level == "tile" else sides
        row: Row = {"head": model.name}
        for column, (scorer, own) in zip(columns, sides, strict=True):
            row |= linked(estimate_columns(column, scorer.over_donors(own)), [scorer.name], own)
        gap = row[columns[0]].value - row[columns[1]].value
        yield row | linked({"gap": gap}, [main.name, other.name], model)


def _stability(predictions: Analysis) -> Iterator[Row]:
    rankings = predictions.rankings
    for count in feature_counts(predictions.settings.fractions or (), rankings.shape[1]):
        stability = {"canberra": canberra_stability(rankings, count)}
        yield {"n_features": count} | linked(stability, [CROSS_VALIDATION])


def _top_features(predictions: Analysis) -> Iterator[Row]:
    ranks = np.argsort(predictions.rankings, axis=1) + 1
    for rank, feature in enumerate(borda(predictions.rankings)[:TOP_FEATURES], 1):
        values = {"feature": feature, "mean_rank": ranks[:, feature].mean()}
        yield {"rank": rank} | linked(values, [CROSS_VALIDATION])
