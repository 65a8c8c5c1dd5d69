"""A model that was fitted on all the internal samples, ready for new ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from histodap.compute.arrays import Array, Bags, as_bags, as_features, bag_means
from histodap.dap.adapter import apply_adapter
from histodap.errors import HistodapError
from histodap.heads.abmil import AttentionMil
from histodap.heads.model import Model
from histodap.heads.training import Weights
from histodap.tasks.registry import TASKS


@dataclass(frozen=True, repr=False)
class FinalModel:
    """A head with the ranking, scaling and any Adapter that it was trained behind.

    Attributes
    ----------
    classes : list
        The labels, in the order of the columns of its scores.
    width : int
        The number of features that it takes.
    """

    classes: Sequence[Any]
    width: int
    adapters: Sequence[Weights]
    fitted: Model
    task: str = "classification"

    @property
    def is_pooled(self) -> bool:
        """Whether its scores are meant for whole slides or donors."""
        return self.fitted.calibration is not None or not TASKS[self.task].learns_per_tile

    def columns(self, calls: Array, scores: Array) -> dict[str, Array]:
        return TASKS[self.task].prediction_columns(self.classes, calls, scores)

    def predict(self, X: ArrayLike) -> Array:
        """The label, value or risk of each row of `X`, or of each bag in a list."""
        return self.columns(*self.classify(X))[TASKS[self.task].answer]

    def decision_function(self, X: ArrayLike) -> Array:
        """Scores of shape (samples, classes), which rank the samples."""
        return self.classify(X)[1]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Calibrated probabilities of shape (samples, classes), per slide or donor."""
        if self.fitted.calibration is None:
            raise HistodapError("only a built-in classifier per slide or donor gives probabilities")
        return self.classify(X)[1]

    def classify(self, X: Any) -> tuple[Array, Array]:
        bags = as_bags(X, "X")
        features = bag_means(bags) if bags else as_features(X, "X")
        if features.shape[1] != self.width:
            raise HistodapError(f"X has {features.shape[1]} features; expected {self.width}")
        if self.fitted.head.takes_bags and not bags:
            raise HistodapError("this head takes a list of bags, each of shape (tiles, features)")
        return self.classify_means(features, bags)

    def classify_means(self, features: Array, bags: Bags | None) -> tuple[Array, Array]:
        rows = np.arange(len(features))
        for adapter in self.adapters:
            features = apply_adapter(adapter, features, rows)
        return self.fitted.predict(features, rows, len(self.classes), bags)

    def explain(self, bag: Array) -> tuple[Array | None, Array]:
        """Each tile's share of the attention, if the head has any, and its scores by itself."""
        head, calibration = self.fitted.head, self.fitted.calibration
        if not isinstance(head, AttentionMil):
            return None, self.classify(bag)[1]
        attention, logits = head.attend(self.fitted.weights, bag)
        scores = logits.mean(axis=0)
        scores = calibration.probabilities(scores) if calibration else scores
        return attention.mean(axis=0), scores[:, np.argsort(self.fitted.classes)]
