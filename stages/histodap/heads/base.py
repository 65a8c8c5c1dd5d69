"""What every head is: its own settings, and how to fit and apply it."""

from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from histodap.compute.arrays import Array
from histodap.heads.calibration import Calibration
from histodap.heads.training import TrainSet, Weights
from histodap.validation import Spec

Positive = Annotated[float, Field(gt=0)]
Width = Annotated[int, Field(ge=1, le=16384)]


class Head(Spec):
    """A fitted head is plain arrays, so it is saved and loaded without pickle.

    Specs import every head, so each imports its heavy libraries only when it is used.
    """

    title: ClassVar[str]
    """For a table's heading."""
    phrase: ClassVar[str]
    """For a sentence."""
    libraries: ClassVar[tuple[str, ...]] = ()
    tasks: ClassVar[tuple[str, ...]] = ("classification",)
    takes_bags: ClassVar[bool] = False
    """Whether it learns from a sample's tiles, and not from their mean."""
    inner_folds: ClassVar[int] = 3
    """For its penalty and calibration where samples are pooled; 0 for neither."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        """A model for each of the ascending feature counts."""
        raise NotImplementedError

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        """Classes, (samples,), and scores, (samples, classes), of ranked, scaled features."""
        raise NotImplementedError

    def logits(self, weights: Weights, inputs: Any) -> Array:
        """(samples, classes) scores that are about linear in the log-odds, for calibration."""
        return np.asarray(np.log(self.predict(weights, inputs)[1] + 0.01))

    def candidates(self) -> Sequence[Self]:
        """The settings to choose from, inside a training set of pooled samples."""
        return [self]

    def fit_tuned(
        self, train: TrainSet, count: int, folds: Array, rng: np.random.Generator
    ) -> tuple[Weights, Array]:
        """The best candidate's model, and its logits for the training samples while held out.

        `folds` gives each training sample's inner fold.
        """
        candidates = self.candidates()
        held_out = np.empty((len(candidates), len(folds), train.classes))
        for fold in np.unique(folds):
            tested = np.flatnonzero(folds == fold)
            for own, candidate in zip(held_out, candidates, strict=True):
                [weights] = candidate.fit(train.subset(folds != fold), [count], rng)
                own[tested] = candidate.logits(weights, train.block(0, count, tested))
        labels = train.tile_labels
        best = int(np.argmin([Calibration.fit(own, labels).loss(own, labels) for own in held_out]))
        return candidates[best].fit(train, [count], rng)[0], held_out[best]

    def describe(self, is_pooled: bool) -> str:
        """With its settings, for the Methods of a report."""
        return self.phrase

    def load_libraries(self, is_pooled: bool = False) -> None:
        """The parallel map can limit the threads only of libraries that are already loaded."""
        for name in self.libraries:
            import_module(name)


class LinearHead(Head):
    def logits(self, weights: Weights, inputs: Array) -> Array:
        return np.asarray(inputs @ weights["weight"].T + weights["bias"])

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        return classify_logits(self.logits(weights, features))


def classify_logits(logits: Array) -> tuple[Array, Array]:
    """A single output is a value or a risk, and stays as it is."""
    from scipy.special import softmax

    return logits.argmax(axis=1), softmax(logits, axis=1) if logits.shape[1] > 1 else logits


def describe_cost(cost: float | None, candidates: Sequence[float], is_pooled: bool) -> str:
    if cost or not is_pooled:
        return f"C = {cost or 1:g}"
    return f"C chosen from {candidates[0]:g} to {candidates[-1]:g} by inner cross-validation"
