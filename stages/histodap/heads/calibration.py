"""Turns a head's logits into probabilities, by one slope and an offset for each class."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histodap.compute.arrays import Array

_NEWTON_STEPS, _LEAST_SLOPE = 25, 0.1


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class Calibration:
    slope: Array
    offsets: Array
    prior: Array
    """The classes' shares of the training set."""

    @classmethod
    def fit(cls, logits: Array, labels: Array) -> Self:
        """Platt's method, on logits of samples that the head did not learn from.

        The slope stays positive, so that a head without signal keeps its order of the samples.
        """
        count, classes = logits.shape
        sizes = np.bincount(labels, minlength=classes)
        centred = logits - logits.mean(axis=1, keepdims=True)
        mean, spread = centred.mean(axis=0), max(float(np.sqrt(centred.var(axis=0).mean())), 1e-9)
        # Platt's two pseudo-samples keep a separation finite. All classes share them, since one
        # for each class would cap the probabilities of many small classes.
        is_label = np.eye(classes, dtype=bool)[labels]
        error_rates = 1 / (sizes[labels, None] * classes / 2 + 2)
        targets = np.where(is_label, 1 - error_rates, error_rates / (classes - 1))
        standard, ones = (
            (centred - mean) / spread,
            np.broadcast_to(np.eye(classes), (count, classes, classes)),
        )
        design = np.concatenate([standard[..., None], ones], axis=2)
        found = _newton(design, targets, 0)
        slope, offsets = found[0], found[1:]
        if slope < _LEAST_SLOPE:
            slope, offsets = _LEAST_SLOPE, _newton(ones, targets, _LEAST_SLOPE * standard)
        return cls(np.array([slope / spread]), offsets - slope * mean / spread, sizes / count)

    def probabilities(self, logits: Array) -> Array:
        return softmax(self.slope * logits + self.offsets)

    def loss(self, logits: Array, labels: Array) -> float:
        return float(-np.log(self.probabilities(logits)[np.arange(len(labels)), labels]).mean())


def _newton(design: Array, targets: Array, fixed: Array | float) -> Array:
    """The softmax fit of `fixed + design @ found`, for a design of (samples, classes, terms)."""
    found, flat = np.zeros(design.shape[2]), design.reshape(-1, design.shape[2])
    for _ in range(_NEWTON_STEPS):
        fitted = softmax(fixed + design @ found)
        weighted = design * fitted[..., None]
        means = weighted.sum(axis=1)
        curvature = weighted.reshape(flat.shape).T @ flat - means.T @ means
        step = np.linalg.solve(
            curvature + 1e-6 * np.eye(len(found)), (targets - fitted).ravel() @ flat
        )
        found += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return found
