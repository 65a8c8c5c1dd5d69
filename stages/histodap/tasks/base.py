"""What every task is: targets, strata, and metrics on (truth, prediction)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, encode_sorted
from histodap.tasks.likelihoods import Likelihood

TITLES = {"mcc": "MCC", "acc": "accuracy", "balanced_acc": "balanced accuracy", "auroc": "AUROC"}
TITLES |= {"average_precision": "average precision", "ppv": "PPV", "npv": "NPV"}
TITLES |= {"sensitivity": "sensitivity", "specificity": "specificity", "cindex": "C-index"}
TITLES |= {"pearson": "Pearson's r", "r2": "R²", "mae": "mean absolute error"}
"""Of each metric, for a sentence."""
_VALUES = 4_000_000


@dataclass(frozen=True)
class Outcome:
    """One repeat's truth and predictions, a row per scored unit."""

    truth: Array
    predicted: Array
    clusters: Array
    """Each unit's donor, numbered from 0: the sample that intervals are taken over."""
    scores: Array | None = None
    """(units, outputs), where they were kept."""
    folds: Array | None = None
    """The fold in which each was tested."""

    def take(self, units: Array) -> "Outcome":
        scores, folds = (None if own is None else own[units] for own in (self.scores, self.folds))
        return Outcome(
            self.truth[units], self.predicted[units], self.clusters[units], scores, folds
        )

    def by_fold(self) -> list["Outcome"]:
        if self.folds is None:
            return [self]
        return [self.take(self.folds == fold) for fold in np.unique(self.folds)]


class Metric(Protocol):
    @property
    def lowest(self) -> float:
        """The worst value, which is infinite for an error, and for what is made of one."""

    @property
    def best(self) -> float: ...

    def __call__(self, outcome: Outcome) -> float: ...

    def is_defined(self, outcome: Outcome) -> bool: ...

    def leave_one_out(self, outcome: Outcome, n_clusters: int) -> Array:
        """The value without each cluster in turn."""

    def weighted(self, outcome: Outcome, weights: Array) -> Array:
        """A value for each row of `weights`, (draws, clusters), each cluster's multiplicity."""

    def shares(self, outcome: Outcome) -> Array:
        """How much each unit bears on the value, which gives its effective sample size."""


class WeightedMetric:
    """A metric that does not add up over clusters, and is computed anew for each weighting."""

    lowest, best = 0.0, 1.0
    final_gain = 0.0
    """How far the final model may beat those of the folds, as `f` in docs/methods.md."""

    def of_units(self, outcome: Outcome, weights: Array) -> Array:
        """A value for each row of `weights`, (draws, units). NaN where it is undefined."""
        raise NotImplementedError

    def __call__(self, outcome: Outcome) -> float:
        return float(self.of_units(outcome, np.ones((1, len(outcome.truth))))[0])

    def is_defined(self, outcome: Outcome) -> bool:
        return outcome.scores is not None and bool(np.isfinite(self(outcome)))

    def leave_one_out(self, outcome: Outcome, n_clusters: int) -> Array:
        blocks = np.array_split(
            np.arange(n_clusters), 1 + n_clusters * len(outcome.truth) // _VALUES
        )
        kept = ((outcome.clusters != own[:, None]).astype(float) for own in blocks if len(own))
        values = np.concatenate([self.of_units(outcome, weights) for weights in kept])
        return np.asarray(
            np.nan_to_num(values, nan=self(outcome)) if np.isnan(values).any() else values
        )

    def weighted(self, outcome: Outcome, weights: Array) -> Array:
        return self.of_units(outcome, weights[:, outcome.clusters])

    def shares(self, outcome: Outcome) -> Array:
        return np.ones(len(outcome.truth))


class Task:
    """A sample's label is text. The task says what it means, and how a prediction is scored."""

    name: ClassVar[str]
    default_head: ClassVar[str]
    control_head: ClassVar[str]
    """A cheap one, for shuffled labels."""
    headline: ClassVar[tuple[str, ...]]
    """The metrics to quote. Models are chosen by the first."""
    compared: ClassVar[tuple[str, ...]]
    """The metrics by which models are compared. The first is the most sensitive."""
    by_subgroup: ClassVar[tuple[str, ...]]
    stratified_by: ClassVar[str]
    chance: ClassVar[float] = 0.0
    """The first metric's value for guessing."""
    learns_per_tile: ClassVar[bool] = False
    within_folds_convention: ClassVar[str | None] = None
    """What `audit` calls the scoring, if the first metric always compares within folds."""
    site_dependent_metrics: ClassVar[tuple[str, ...]] = ()
    """The metrics that must compare within folds when the folds hold out sites."""
    likelihood: ClassVar[type[Likelihood]]
    has_one_label_per_donor: ClassVar[bool] = False
    answer: ClassVar[str] = "predicted"
    """Which of `prediction_columns` a model's `predict` gives."""

    labels: list[str]
    """The distinct labels. A target is a place in this list."""
    outputs: list[str]
    """What each of a model's scores is of. A call is a place in this list."""
    positive: int | None = None

    @classmethod
    def of(cls, samples: pd.DataFrame, positive: str | None = None) -> Self:
        """Refuses labels that cannot be learned, or tested."""
        raise NotImplementedError

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """By their columns' name."""
        raise NotImplementedError

    @property
    def main(self) -> str:
        return self.headline[0]

    def targets(self, samples: pd.DataFrame) -> Array:
        codes = pd.Index(self.labels).get_indexer(samples.label)
        return np.asarray(codes, np.int16 if len(self.labels) < 2**15 else np.int32)

    def values(self, targets: Array) -> Array:
        """What heads learn, and what metrics take as the truth."""
        return targets

    @property
    def stratum_names(self) -> list[str]:
        """For each label, its class or its like: what splits spread evenly, and tables count."""
        return self.labels

    def grouped(self, samples: pd.DataFrame) -> pd.DataFrame:
        """The samples, with their stratum's name as their label."""
        if self.stratum_names is self.labels:
            return samples
        return samples.assign(label=np.array(self.stratum_names)[self.targets(samples)])

    def strata(self, samples: pd.DataFrame) -> Array:
        """Numbered from 0 without gaps."""
        return encode_sorted(self.strata_of(self.targets(samples)))

    def strata_of(self, targets: Array) -> Array:
        return np.asarray(encode_sorted(self.stratum_names)[targets])

    def like_with_like(self, inside: Outcome, outside: Outcome) -> tuple[str, Metric] | None:
        """Another metric by which to judge agreement, where the first would mislead."""
        return None

    def derived(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Figures that follow from a test set's scores."""
        return {}

    def truth_columns(self, targets: Array) -> dict[str, Array]:
        return {"label": np.array(self.labels, object)[targets]}

    @staticmethod
    def prediction_columns(outputs: Sequence[Any], calls: Array, scores: Array) -> dict[str, Array]:
        raise NotImplementedError
