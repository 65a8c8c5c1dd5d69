"""Runs heads over splits: the Data Analysis Plan, and the sample-size study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from histodap.compute.arrays import Array, encode_sorted, rng_for
from histodap.compute.parallel import parallel_map
from histodap.dap.adapter import AdapterTrainer, FeatureTransformer
from histodap.dap.baseline import add_baseline_models
from histodap.dap.fold import Fold, FoldCache, FoldResult, FoldRunner
from histodap.dap.layout import counts_by_head, lay_out
from histodap.dap.schedule import run_folds
from histodap.errors import HistodapError
from histodap.heads import HEADS
from histodap.heads.base import Head
from histodap.heads.model import Model
from histodap.heads.ridge import RidgeClassifier
from histodap.heads.training import Weights
from histodap.samples import INTERNAL, Cohort, group_codes
from histodap.spec.analysis import AnalysisSettings, SweepSettings
from histodap.splits.base import CROSS_VALIDATION
from histodap.splits.learning_curve import size_name
from histodap.stats.duplicates import search_copies
from histodap.stats.namesakes import compare_namesakes
from histodap.stats.predictions import (
    BY_SITE,
    OTHER_SPLIT,
    RANDOM_LABELS,
    RANDOM_RANKING,
    RANDOM_TILE_LABELS,
    SITE_PERMUTATIONS,
    TRAIN_ONLY,
    Analysis,
    ModelKey,
    Predictions,
    Sweep,
)
from histodap.stats.ranking import borda
from histodap.stats.scoring import best_first
from histodap.tasks.base import Task

_CONTROL_HEADS, _CONTROL_FEATURES = HEADS | {"ridge classifier": RidgeClassifier()}, 256
Counts = Mapping[str, Sequence[int]]
"""The feature counts to fit, by head."""


@dataclass(frozen=True)
class Final:
    """What was fitted on all the internal samples, with the encoder that did best."""

    encoder: str
    models: dict[str, Model]
    """By head, best first."""
    learned: Weights
    """The Adapter's or the fine-tuned encoder's weights, if any."""
    features: Array
    """(samples, width): the features that the rankings refer to."""


def run_analysis(
    cohorts: Mapping[str, Cohort],
    settings: AnalysisSettings,
    heads: Mapping[str, Head] | None = None,
    transformer: FeatureTransformer | None = None,
    cache: FoldCache | None = None,
) -> tuple[Analysis, Final]:
    """`cohorts` holds the same samples under each encoder; a single one is named "".

    `settings` must be settled. `heads` replaces its own, and `transformer` fine-tunes the encoder.
    """
    first, heads = next(iter(cohorts.values())), heads or settings.named_heads()
    predictions: Analysis = lay_out(first.samples, first.externals, settings)
    predictions.encoders = list(cohorts)
    plain, runners, learned, rankings = {}, {}, {}, {}
    for encoder, cohort in cohorts.items():
        plain[encoder] = _runner(cohort, encoder, predictions, heads, cache)
        runner = replace(plain[encoder], transformer=transformer)
        runners[encoder], learned[encoder] = _with_adapter(runner, predictions)
        counts = _counts(runners[encoder], settings)
        results = _cross_validate(predictions, CROSS_VALIDATION, runners[encoder], counts)
        rankings[encoder] = np.stack([result.ranking for result in results])
    chosen = best_first(predictions)
    best, main = chosen[0], predictions.evaluations[CROSS_VALIDATION]
    predictions.rankings = rankings[best.encoder]
    if not predictions.is_pooled:  # scores of tiles are many
        main.scores = {model: main.scores[model] for model in chosen}
    _run_controls(predictions, runners, plain[best.encoder], chosen)
    _find_overlap(predictions, first)

    # Every choice has been made; only now are the test sets touched.
    finals = {
        encoder: _fit_final(predictions, runner, _counts_of(chosen, encoder), rankings[encoder])
        for encoder, runner in runners.items()
    }
    if settings.baseline:
        add_baseline_models(predictions, best)
    final, features = finals[best.encoder], runners[best.encoder].features[0]
    models = {key.head: final.models[key] for key in chosen if key.encoder == best.encoder}
    return predictions, Final(
        best.encoder, models, learned[best.encoder] or final.learned, features
    )


def _counts(runner: FoldRunner, settings: AnalysisSettings) -> Counts:
    return counts_by_head(runner.heads, settings, runner.features.shape[2])


def _counts_of(models: Sequence[ModelKey], encoder: str) -> Counts:
    return {model.head: [model.n_features] for model in models if model.encoder == encoder}


def run_sweep(
    cohorts: Mapping[str, Cohort], settings: SweepSettings, cache: FoldCache | None = None
) -> Sweep:
    """`cohorts` holds the same samples under each encoder."""
    first = next(iter(cohorts.values()))
    predictions: Sweep = lay_out(first.samples, first.externals, settings)
    predictions.encoders = list(cohorts)
    for encoder, cohort in cohorts.items():
        runner = _runner(cohort, encoder, predictions, settings.named_heads(), cache)
        counts = {name: [cohort.features.shape[2]] for name in runner.heads}
        for size in settings.sizes:
            _cross_validate(predictions, size_name(size), runner, counts)
    _find_overlap(predictions, first)
    return predictions


def _runner(
    cohort: Cohort,
    encoder: str,
    predictions: Predictions[Any],
    heads: Mapping[str, Head],
    cache: FoldCache | None,
) -> FoldRunner:
    features, internal = cohort.features[0], np.flatnonzero(predictions.samples.part == INTERNAL)
    if not any((features[row] != features[internal[0]]).any() for row in internal):
        raise HistodapError("every feature is constant, so there is nothing to learn from")
    for head in heads.values():
        head.load_libraries(predictions.is_pooled)
    seed, is_balanced = predictions.settings.seed, predictions.settings.class_weight == "balanced"
    task = predictions.task
    groups = np.zeros(len(features), int) if predictions.is_pooled else None
    if groups is not None:
        groups[internal] = group_codes(predictions.samples.iloc[internal], "donor")
    runner = FoldRunner(
        cohort.features, len(task.outputs), heads, seed, is_balanced, task=task.name
    )
    return replace(runner, encoder=encoder, cache=cache, groups=groups, bags=cohort.bags)


def _with_adapter(runner: FoldRunner, predictions: Analysis) -> tuple[FoldRunner, Weights]:
    """The runner behind any Adapter, and the weights of one that is trained once."""
    settings = predictions.settings
    if settings.adapter == "off":
        return runner, {}
    settings.fch.load_libraries()
    adapter = AdapterTrainer(runner.features, settings.fch, settings.adapter_features)
    if settings.adapter == "per-fold":
        return replace(runner, transformer=adapter), {}
    train, everyone = _training_rows(predictions), np.arange(len(predictions.samples))
    fold = Fold(("adapter",), train, predictions.targets[train], everyone, {})
    [weights] = parallel_map(partial(_train_once, runner, adapter), [fold], "Training the Adapter")
    features = weights.pop("features")
    return replace(runner, features=features[None]), weights


def _train_once(runner: FoldRunner, adapter: AdapterTrainer, fold: Fold) -> Weights:
    def train() -> Weights:
        rng = rng_for(runner.seed, *fold.key)
        features, weights = adapter(fold.train, fold.labels, fold.test, rng)
        return weights | {"features": features}

    return runner.cached(fold, "features", train)


def _in_order(predictions: Predictions[Any], rows: Array) -> Array:
    """Places in `rows` by their `order`, so that a fit is the same however the rows came."""
    if "order" not in predictions.samples:
        return np.arange(len(rows))
    return np.argsort(predictions.samples.order.to_numpy()[rows])


def _training_rows(predictions: Analysis) -> Array:
    rows = predictions.evaluations[CROSS_VALIDATION].rows
    return np.asarray(rows[_in_order(predictions, rows)])


def _rounded(scores: Array, predictions: Predictions[Any]) -> Array:
    """Scores of classes are on a known scale, and a value may be on any."""
    return scores if scores.shape[-1] == 1 else scores.round(6 if predictions.is_pooled else 4)


def _teaching(fold: Fold, task: Task) -> Fold:
    """The fold, with its targets as the task's heads take them."""
    if len(task.outputs) > 1:
        return fold
    return replace(fold, labels=task.strata_of(fold.labels), targets=task.values(fold.labels))


def _cross_validate(
    predictions: Predictions[Any],
    name: str,
    runner: FoldRunner,
    counts: Counts,
    random_width: int | None = None,
) -> list[FoldResult]:
    """Fill in one evaluation. With `random_width`, that many features are ranked at random."""
    evaluation, folds, places = predictions.evaluations[name], [], []
    # All folds are held at once, so their rows are kept small.
    rows, order = (
        own.astype(np.int32) for own in (evaluation.rows, _in_order(predictions, evaluation.rows))
    )
    scored_repeats = len(evaluation.folds) if predictions.is_pooled else 1
    scored_repeats *= name in (CROSS_VALIDATION, BY_SITE) or runner.n_classes == 1
    for repeat, number, is_trained, is_tested in evaluation.splits():
        train, test = order[is_trained[order]], order[is_tested[order]]
        labels = evaluation.truth[repeat, train]
        fold = Fold((name, repeat, number), rows[train], labels, rows[test], counts)
        if random_width:  # with the real run's draws, so that only the ranking differs
            ranking = rng_for(runner.seed, name, number).permutation(random_width)
            fold = replace(fold, key=(CROSS_VALIDATION, repeat, number), ranking=ranking)
        folds.append(
            replace(_teaching(fold, predictions.task), keeps_scores=repeat < scored_repeats)
        )
        places.append((repeat, test))
    results = run_folds(runner, folds, f"{name.capitalize()} {runner.encoder}".strip())
    for (repeat, test), result in zip(places, results, strict=True):
        for model, predicted in result.predicted.items():
            if model not in evaluation.predicted:
                evaluation.predicted[model] = np.full(evaluation.folds.shape, TRAIN_ONLY, np.int16)
            evaluation.predicted[model][repeat, test] = predicted
        for model, own in result.scores.items():
            if model not in evaluation.scores:
                shape = scored_repeats, len(rows), runner.n_classes
                evaluation.scores[model] = np.zeros(shape, own.dtype)
            evaluation.scores[model][repeat, test] = _rounded(own, predictions)
    return results


def _run_controls(
    predictions: Analysis,
    runners: Mapping[str, FoldRunner],
    plain: FoldRunner,
    chosen: Sequence[ModelKey],
) -> None:
    """Those that the layout has. `plain` runs the best encoder's own features."""
    settings, laid_out = predictions.settings, predictions.evaluations.keys()
    # Learned features have seen the true labels, so shuffled ones are tried on the encoder's.
    head = predictions.task.control_head
    cheap = replace(
        plain, features=plain.features[:1], heads={head: _CONTROL_HEADS[head]}, groups=None
    )
    few = {head: [min(_CONTROL_FEATURES, plain.features.shape[2])]}
    for name in sorted(laid_out & {RANDOM_LABELS, RANDOM_TILE_LABELS}):
        _cross_validate(predictions, name, cheap, few)
    if SITE_PERMUTATIONS in laid_out:
        # Without class weights, a rare class might never be predicted, with any sites.
        _cross_validate(predictions, SITE_PERMUTATIONS, replace(cheap, is_balanced=True), few)
    if RANDOM_RANKING in laid_out:
        runner = runners[plain.encoder]
        counts = _counts(runner, settings)
        head = "svm" if "svm" in counts else next(iter(counts))
        width = runner.features.shape[2] if settings.adapter == "off" else settings.adapter_features
        _cross_validate(predictions, RANDOM_RANKING, runner, {head: counts[head]}, width)
    for encoder, runner in runners.items():
        if OTHER_SPLIT in laid_out:
            _cross_validate(predictions, OTHER_SPLIT, runner, _counts(runner, settings))
        if BY_SITE in laid_out:
            _cross_validate(predictions, BY_SITE, runner, _counts_of(chosen, encoder))


def _find_overlap(predictions: Predictions[Any], cohort: Cohort) -> None:
    """Copies of an image that a split can part, and patients whom two cohorts may share."""
    samples, features = predictions.samples, cohort.features[0]
    internal, groups = samples[samples.part == INTERNAL], np.full(len(samples), -1)
    if predictions.has_given_folds:
        groups[internal.index] = encode_sorted(internal.fold)
    else:
        groups[internal.index] = group_codes(internal, predictions.level)
    owners = np.arange(len(samples)) if cohort.fingerprints is None else cohort.fingerprint_samples
    assert owners is not None
    search = search_copies(features, cohort.fingerprints, groups[owners], cohort.bags)
    predictions.copies = np.unique(np.sort(owners[search.pairs], axis=1), axis=0)
    predictions.is_copy_search_conclusive = search.is_conclusive
    predictions.acquisition = cohort.acquisition
    predictions.compared_pixels = cohort.fingerprints is not None
    predictions.namesakes = compare_namesakes(
        predictions.task.grouped(cohort.samples), features, cohort.externals
    )


def _fit_final(
    predictions: Analysis, runner: FoldRunner, counts: Counts, rankings: Array
) -> FoldResult:
    train, test = _training_rows(predictions), np.flatnonzero(predictions.samples.part != INTERNAL)
    # DAPPER fits its final model on the Borda list; by default it is ranked as each fold was.
    by_borda = predictions.settings.protocol == "paper" and not runner.transformer
    ranking = borda(rankings) if by_borda else None
    fold = Fold(("final",), train, predictions.targets[train], test, counts, ranking, True, True)
    [result] = parallel_map(runner, [_teaching(fold, predictions.task)], "Final models")
    for partition in predictions.externals:
        evaluation = predictions.evaluations[partition]
        at = np.searchsorted(test, evaluation.rows)
        for model, predicted in result.predicted.items():
            evaluation.predicted[model] = predicted[None, at]
            evaluation.scores[model] = _rounded(result.scores[model][None, at], predictions)
    return result
