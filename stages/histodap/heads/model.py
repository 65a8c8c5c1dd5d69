"""A fitted head together with the ranking and scaling that it expects."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from histodap.compute.arrays import Array, Bags
from histodap.heads.base import Head
from histodap.heads.calibration import Calibration
from histodap.heads.training import Scaler, Weights

_VALUES_AT_A_TIME = 16_000_000


@dataclass(frozen=True)
class Model:
    head: Head
    scaler: Scaler
    """Its `order` holds just the features that the head uses."""
    classes: Array
    """The cohort's number for each class that the head has seen."""
    weights: Weights
    calibration: Calibration | None = None
    is_balanced: bool = False
    """With calibration: whether a call takes all classes to be equally likely beforehand."""

    def predict(
        self, features: Array, rows: Array, class_count: int, bags: Bags | None = None
    ) -> tuple[Array, Array]:
        """Classes, (rows,), and scores, (rows, class_count), which calibration makes probabilities.

        An unseen class scores -1, or has probability 0.
        """
        labels = np.full(len(rows), self.classes[0], np.int16)
        # A value may be large and vary little, which float32 would round away.
        dtype = np.float64 if class_count == 1 else np.float32
        scores = np.full((len(rows), class_count), 0 if self.calibration else -1, dtype)
        step = max(1, _VALUES_AT_A_TIME // features.shape[1])
        for start in range(0, len(rows) if self.weights else 0, step):
            chunk = slice(start, start + step)
            if self.head.takes_bags and bags is not None:
                inputs: Any = (bags[row] for row in rows[chunk])
            else:
                inputs = self.scaler(features, rows[chunk], 0, len(self.scaler.order))
            own, scores[chunk, self.classes] = self._classify(inputs)
            labels[chunk] = self.classes[own]
        return labels, scores

    def _classify(self, inputs: Any) -> tuple[Array, Array]:
        if self.calibration is None:
            return self.head.predict(self.weights, inputs)
        probabilities = self.calibration.probabilities(self.head.logits(self.weights, inputs))
        prior = self.calibration.prior if self.is_balanced else 1
        return (probabilities / prior).argmax(axis=1), probabilities

    def tensors(self) -> Weights:
        own = {f"weights.{name}": array for name, array in self.weights.items()}
        if self.calibration:
            own |= {f"calibration.{name}": a for name, a in vars(self.calibration).items()}
            own["is_balanced"] = np.array([self.is_balanced])
        return vars(self.scaler) | {"classes": self.classes} | own

    @classmethod
    def from_tensors(cls, head: Head, tensors: Weights) -> Self:
        scaler = Scaler(tensors["order"], tensors["mean"], tensors["scale"])
        model = cls(head, scaler, tensors["classes"], with_prefix(tensors, "weights."))
        if stored := with_prefix(tensors, "calibration."):
            is_balanced = bool(tensors["is_balanced"][0])
            return replace(model, calibration=Calibration(**stored), is_balanced=is_balanced)
        return model


def with_prefix(tensors: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): a for name, a in tensors.items() if name.startswith(prefix)}
