"""Synthetic cohorts with a known truth, for the calibration study."""

from dataclasses import dataclass, replace

import numpy as np

from histodap.splits.stratified import assign_folds, class_table, hold_out
from histodap.tasks import metrics
from histodap.tasks.base import Outcome
from histodap.tasks.classification import CountMetric

WIDTH, REPEATS, FOLDS = 16, 10, 5
DONOR_SHARE = 0.5
"""The share of a feature's variance that belongs to the donor or slide, not the tile."""


@dataclass(frozen=True)
class Population:
    donors: int
    classes: int
    mcc: float
    unequal: bool = False
    heavy_tailed: bool = False
    mixed: bool = False
    """Whether a donor has several classes."""
    separation: float = 1.0

    def draw(self, donors, rng, shift=0.0):
        """Features, labels and donor numbers. `shift` adds donor variance, as another lab would."""
        each = min(self.classes, 4) if self.mixed else 1
        if self.mixed:
            block_class = rng.random((donors, self.classes)).argsort()[:, :each].ravel()
        else:
            block_class = rng.permutation(np.resize(rng.permutation(self.classes), donors))
        block_donor = np.repeat(np.arange(donors), each)
        sizes = rng.lognormal(-0.5, 1, donors) if self.unequal else np.ones(donors)
        tiles = np.ceil(sizes.clip(max=10) * 24 / each).astype(int)[block_donor]
        effects = rng.normal(size=(donors, WIDTH))[block_donor] + rng.normal(
            size=(len(tiles), WIDTH)
        )
        effects *= np.sqrt(DONOR_SHARE / 2 + shift)
        if self.heavy_tailed:  # Student's t with 3 degrees of freedom, at unit variance
            effects /= np.sqrt(rng.chisquare(3, donors))[block_donor, None]
        centres = np.eye(self.classes, WIDTH)[block_class] * self.separation + effects
        block = np.repeat(np.arange(len(tiles)), tiles)
        noise = rng.normal(size=(len(block), WIDTH)) * np.sqrt(1 - DONOR_SHARE)
        return centres[block] + noise, block_class[block], block_donor[block]

    def tuned(self):
        """With the separation at which a final model's mean true MCC is `mcc`."""
        low, high = 0.5, 12.0
        for _ in range(9):
            candidate, rng = replace(self, separation=(low + high) / 2), np.random.default_rng(0)
            fresh, cohorts = (
                candidate.draw(500, rng),
                (candidate.draw(self.donors * 4 // 5, rng) for _ in range(20)),
            )
            reached = np.mean([candidate.score(candidate.fit(x, y), fresh) for x, y, _ in cohorts])
            low, high = (
                (candidate.separation, high) if reached < self.mcc else (low, candidate.separation)
            )
        return candidate

    def fit(self, features, labels):
        """A ridge classifier: cheap enough to fit half a million times."""
        design = np.column_stack([features, np.ones(len(features))])
        return np.linalg.solve(
            design.T @ design + np.eye(WIDTH + 1), design.T @ np.eye(self.classes)[labels]
        )

    @property
    def metric(self):
        return CountMetric(metrics.mcc, self.classes, -1)

    def score(self, model, cohort):
        return self.metric(outcome_of(model, *cohort))


def predict(model, features):
    return (features @ model[:-1] + model[-1]).argmax(axis=1)


def outcome_of(model, features, labels, donors):
    return Outcome(
        labels, predict(model, features), np.unique(donors, return_inverse=True)[1], None
    )


@dataclass(frozen=True)
class Study:
    internal: tuple[Outcome, ...]
    """One for each repeat."""
    by_fold: np.ndarray
    external: Outcome | None
    shifted: Outcome | None
    truth: float
    """The final model's MCC on new donors."""


def run_study(population, fresh, shift, rng):
    """histodap's own hold-out and folds on one cohort."""
    features, labels, donors = population.draw(population.donors, rng)
    held_count = population.donors // 5
    held = np.zeros(len(labels), bool)
    if held_count >= 5:
        held = hold_out(class_table(donors, labels), held_count, rng)[donors]
    x, y, groups = features[~held], labels[~held], np.unique(donors[~held], return_inverse=True)[1]
    table = class_table(groups, y)

    def cross_validate():
        folds, predicted = assign_folds(table, FOLDS, rng)[groups], np.empty_like(y)
        for tested in (folds == fold for fold in range(FOLDS)):
            predicted[tested] = predict(population.fit(x[~tested], y[~tested]), x[tested])
        outcome = Outcome(y, predicted, groups, None)
        return outcome, [population.metric(outcome.take(folds == own)) for own in range(FOLDS)]

    internal, by_fold = zip(*(cross_validate() for _ in range(REPEATS)), strict=True)
    final = population.fit(x, y)
    return Study(
        internal,
        np.concatenate(by_fold),
        outcome_of(final, features[held], labels[held], donors[held]) if held.any() else None,
        outcome_of(final, *population.draw(held_count, rng, shift)) if held.any() else None,
        float(population.score(final, fresh)),
    )


DESIGNS = [
    Population(40, 2, 0.5),
    Population(40, 2, 0.9, heavy_tailed=True),
    Population(40, 8, 0.7, mixed=True),
    Population(40, 8, 0.9, unequal=True, heavy_tailed=True, mixed=True),
    Population(60, 2, 0.7, unequal=True, mixed=True),
    Population(60, 2, 0.8, unequal=True, heavy_tailed=True),
    Population(80, 2, 0.95),
    Population(80, 8, 0.5, unequal=True),
    Population(80, 8, 0.95, mixed=True),
    Population(160, 2, 0.5, heavy_tailed=True, mixed=True),
    Population(160, 2, 0.95, unequal=True, heavy_tailed=True),
    Population(160, 8, 0.8),
    Population(10, 2, 0.7),
    Population(10, 8, 0.7, unequal=True, mixed=True),
]
