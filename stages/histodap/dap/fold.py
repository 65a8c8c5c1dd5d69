"""Everything that is learned from one training set: features, ranking, scaling and heads."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Protocol

import numpy as np

from histodap.compute.arrays import Array, Bags, encode_sorted, rng_for
from histodap.dap.adapter import FeatureTransformer
from histodap.heads.base import Head
from histodap.heads.calibration import Calibration
from histodap.heads.model import Model, with_prefix
from histodap.heads.network import Network
from histodap.heads.training import Scaler, TrainSet, Weights
from histodap.splits.stratified import assign_folds, class_table
from histodap.stats.predictions import ModelKey
from histodap.stats.ranking import moments

_Fitted = tuple[Weights, Calibration | None]


class FoldCache(Protocol):
    def get(self, key: str, compute: Callable[[], Weights]) -> Weights:
        """The arrays under this key, computed and kept if they are not there."""


@dataclass(frozen=True)
class Fold:
    key: tuple[str | int, ...]
    """Seed key: (evaluation, repeat, fold)."""
    train: Array
    labels: Array
    """Of the training rows. The test rows' labels never get here."""
    test: Array
    counts: Mapping[str, Sequence[int]]
    """The feature counts to fit, by head."""
    ranking: Array | None = None
    """Replaces the F ranking."""
    keeps_models: bool = False
    keeps_scores: bool = False
    targets: Array = field(default_factory=lambda: np.empty(0))
    """The training rows' values, where `labels` are only their strata."""


@dataclass
class FoldResult:
    ranking: Array
    """Of the features that came in, since learned ones cannot be compared between folds."""
    learned: Weights
    predicted: dict[ModelKey, Array] = field(default_factory=dict)
    scores: dict[ModelKey, Array] = field(default_factory=dict)
    models: dict[ModelKey, Model] = field(default_factory=dict)


@dataclass(frozen=True)
class _Prepared:
    """A fold that is ready for its heads."""

    train: TrainSet
    classes: Array
    test: Array
    """Rows of the training set's features, which may be learned ones."""
    shared: Weights
    """The ranking, and what the transformer learned."""


@dataclass(frozen=True)
class FoldRunner:
    features: Array
    """(1 + views, samples, width)."""
    n_classes: int
    """Of the scores of each sample: 1 for a value or a risk."""
    heads: Mapping[str, Head]
    seed: int = 0
    is_balanced: bool = True
    transformer: FeatureTransformer | None = None
    encoder: str = ""
    cache: FoldCache | None = None
    groups: Array | None = None
    """Each pooled sample's donor. With it, heads are tuned and calibrated on inner folds."""
    bags: Bags | None = None
    task: str = "classification"

    def __call__(self, fold: Fold) -> FoldResult:
        prepared = cache(partial(self._prepare, fold))  # only if something is not cached
        shared = self.cached(fold, "ranking", lambda: prepared().shared)
        result = FoldResult(shared["ranking"], with_prefix(shared, "learned."))
        for name in fold.counts:
            arrays = self.cached(fold, name, partial(self._fit, fold, prepared, name))
            self._unpack(fold, name, arrays, result)
        return result

    def networks_together(self, name: str, folds: Sequence[Fold]) -> list[FoldResult]:
        """One fully connected head alone, for folds alike in their feature and class counts."""
        head = self.heads[name]
        assert isinstance(head, Network)

        @cache
        def fit_all() -> list[Weights]:
            prepared, rngs = list(map(self._prepare, folds)), [self._rng(name, f) for f in folds]
            fitted = head.fit_together([own.train for own in prepared], folds[0].counts[name], rngs)
            plain = ([(weights, None) for weights in own] for own in fitted)
            return list(map(partial(self._test, name), folds, prepared, plain))

        results = [FoldResult(np.empty(0), {}) for _ in folds]
        for at, (fold, result) in enumerate(zip(folds, results, strict=True)):
            arrays = self.cached(fold, name, partial(lambda at: fit_all()[at], at))
            self._unpack(fold, name, arrays, result)
        return results

    def cached(self, fold: Fold, name: str, compute: Callable[[], Weights]) -> Weights:
        """`name` is a head's, or that of a step before the heads."""
        if self.cache is None:
            return compute()
        head = (self.heads[name], list(fold.counts[name])) if name in fold.counts else None
        facts = fold.key, name, head, self.encoder, fold.keeps_models, fold.keeps_scores
        key = hashlib.sha256(repr(facts).encode())
        for rows in (fold.train, fold.labels, fold.test, fold.ranking):
            key.update(b"|" if rows is None else rows.astype(np.int64).tobytes() + b"|")
        key.update(fold.targets.tobytes())
        return self.cache.get(key.hexdigest(), compute)

    def _rng(self, use: str, fold: Fold) -> np.random.Generator:
        return rng_for(self.seed, use, *fold.key)

    def _prepare(self, fold: Fold) -> _Prepared:
        features, train, test = self.features, fold.train, fold.test
        seen = moments(features[0], train, fold.labels)
        shared = {"ranking": seen.ranking.astype(np.int32)}
        if self.transformer:
            learned = dict(self.cached(fold, "features", partial(self._transform, fold)))
            features = learned.pop("features")[None]
            shared |= learned
            train, test = np.split(np.arange(features.shape[1]), [len(train)])
            seen = moments(features[0], train, fold.labels)
        order = seen.ranking if fold.ranking is None else fold.ranking
        scaler = Scaler(order, seen.mean.astype(np.float32), seen.scale.astype(np.float32))
        classes, labels = np.unique(fold.labels, return_inverse=True)
        train_set = TrainSet(
            features, train, labels, scaler, self.is_balanced, self.bags, self.task, fold.targets
        )
        return _Prepared(
            train_set, classes if self.n_classes > 1 else np.zeros(1, int), test, shared
        )

    def _transform(self, fold: Fold) -> Weights:
        """The learned `features` of the training and test rows, and any `learned.` weights."""
        assert self.transformer is not None
        rows, rng = np.concatenate([fold.train, fold.test]), self._rng("features", fold)
        features, weights = self.transformer(fold.train, fold.labels, rows, rng)
        kept = {f"learned.{name}": own for name, own in weights.items() if fold.keeps_models}
        return {"features": features} | kept

    def _fit(self, fold: Fold, prepare: Callable[[], _Prepared], name: str) -> Weights:
        prepared, counts, head = prepare(), fold.counts[name], self.heads[name]
        train, rng = prepared.train, self._rng(name, fold)
        fitted: list[_Fitted] = [({}, None)] * len(counts)
        is_learnable = len(prepared.classes) > 1 or self.n_classes == 1
        if is_learnable and self.groups is not None and head.inner_folds:
            inner = self._inner_folds(fold, train.tile_labels, head.inner_folds)
            fitted = [_fit_calibrated(head, train, count, inner, rng) for count in counts]
        elif is_learnable:
            fitted = [(weights, None) for weights in head.fit(train, counts, rng)]
        return self._test(name, fold, prepared, fitted)

    def _inner_folds(self, fold: Fold, labels: Array, count: int) -> Array | None:
        """None if some class would be missing from one of their training sets."""
        assert self.groups is not None
        groups = encode_sorted(self.groups[fold.train])
        table = class_table(groups, labels)
        folds = assign_folds(table, min(count, len(table)), self._rng("inner", fold))[groups]
        return folds if (class_table(folds, labels) > 0).sum(axis=0).min() > 1 else None

    def _test(
        self, name: str, fold: Fold, prepared: _Prepared, fitted: Sequence[_Fitted]
    ) -> Weights:
        """All that the fold keeps of one head, as arrays that can be cached."""
        arrays: Weights = {}
        features, scaler = prepared.train.features[0], prepared.train.scaler
        for count, parts in zip(fold.counts[name], fitted, strict=True):
            top = replace(scaler, order=scaler.order[:count])
            model = Model(self.heads[name], top, prepared.classes, *parts, self.is_balanced)
            labels, scores = model.predict(features, prepared.test, self.n_classes, self.bags)
            own = {"predicted": labels} | ({"scores": scores} if fold.keeps_scores else {})
            own |= model.tensors() if fold.keeps_models else {}
            arrays |= {f"{count}.{key}": value for key, value in own.items()}
        return arrays

    def _unpack(self, fold: Fold, name: str, arrays: Weights, result: FoldResult) -> None:
        for count in fold.counts[name]:
            key, own = ModelKey(name, count, self.encoder), with_prefix(arrays, f"{count}.")
            result.predicted[key] = own["predicted"]
            if fold.keeps_scores:
                result.scores[key] = own["scores"]
            if fold.keeps_models:
                result.models[key] = Model.from_tensors(self.heads[name], own)


def _fit_calibrated(
    head: Head, train: TrainSet, count: int, inner: Array | None, rng: np.random.Generator
) -> _Fitted:
    if train.outputs == 1:  # only probabilities are calibrated
        if inner is None:
            return head.fit(train, [count], rng)[0], None
        return head.fit_tuned(train, count, inner, rng)[0], None
    if inner is not None:
        weights, held_out = head.fit_tuned(train, count, inner, rng)
        return weights, Calibration.fit(held_out, train.tile_labels)
    # With nothing to hold out, the logits are taken at their word, less the classes' weights.
    prior, offsets = np.bincount(train.tile_labels) / len(train.tiles), -np.log(train.class_weights)
    return head.fit(train, [count], rng)[0], Calibration(np.ones(1), offsets, prior)
