"""Logistic regression at many penalties and on many subsets at once.

All share one rotation of the features, in which Böhning's bound on the curvature is diagonal. An
accelerated gradient step for every model is then two matrix products.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from histodap.compute.arrays import Array, rng_for
from histodap.heads.calibration import softmax

_LEADING = 128


def _partly_rotated(scaled: Array, centred: Array) -> tuple[Array, Array, list[Array]]:
    """Of many features: the leading components, then what is left of each feature without them.

    The rest share one bound on their curvature, which saves the whole eigendecomposition.
    """
    axes = scaled.T @ rng_for(0, "axes").standard_normal((len(scaled), _LEADING), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(scaled.T @ (scaled @ axes))[0]
    components = scaled @ axes
    sizes, turn = np.linalg.eigh(components.T @ components)
    axes = axes @ turn
    leading = centred @ axes
    sizes = np.append(sizes, np.zeros(len(axes))).clip(1e-6 * sizes[-1]) + sizes[0] * 1.5
    return sizes, axes, [leading, centred - leading @ axes.T]


@dataclass(frozen=True)
class Rotated:
    design: Array
    """(samples, 1 + rank): ones, then the principal components."""
    curvature: Array
    """The weighted sum of squares of each of those columns."""
    axes: Array
    centre: Array

    @classmethod
    def of(cls, features: Array, sample_weights: Array) -> Self:
        centre = (sample_weights @ features / sample_weights.sum()).astype(np.float32)
        centred = features - centre
        scaled = centred * np.sqrt(sample_weights, dtype=np.float32)[:, None]
        if min(scaled.shape) > 4 * _LEADING:
            sizes, axes, components = _partly_rotated(scaled, centred)
            design = np.column_stack([np.ones(len(scaled), np.float32), *components])
            return cls(design, np.append(sample_weights.sum(), sizes), axes, centre)
        is_wide = len(scaled) < scaled.shape[1]
        sizes, axes = np.linalg.eigh(scaled @ scaled.T if is_wide else scaled.T @ scaled)
        kept = sizes > 1e-6 * sizes[-1]
        sizes, axes = sizes[kept], axes[:, kept]
        axes = scaled.T @ (axes / np.sqrt(sizes)) if is_wide else axes
        design = np.column_stack([np.ones(len(scaled), np.float32), centred @ axes])
        return cls(design, np.append(sample_weights.sum(), sizes), axes, centre)

    def solve(
        self, labels: Array, weights: Array, costs: Array, steps: int, start: Array | None = None
    ) -> Array:
        """Coefficients, (1 + rank, models, outputs), for `weights` of (samples, models).

        `costs` holds each model's C. Two classes have one output, as in scikit-learn.
        """
        classes = int(labels.max()) + 1
        targets = np.eye(classes, dtype=np.float32)[labels, None, int(classes == 2) :]
        penalty = np.outer(np.arange(len(self.curvature)) > 0, 1 / costs)[..., None]
        bound = self.curvature[:, None, None] / (4 if classes == 2 else 2) + penalty
        rate, decay = (own.astype(np.float32) for own in (1 / bound, 1 - penalty / bound))
        weights = weights.astype(np.float32)[..., None]
        found = ahead = np.zeros((len(rate), len(costs), targets.shape[2]), np.float32)
        if start is not None:
            found = ahead = start
        for step in range(steps):
            logits = self.logits(ahead)
            fitted = 0.5 + 0.5 * np.tanh(logits / 2) if classes == 2 else softmax(logits)
            errors = ((fitted - targets) * weights).reshape(len(labels), -1)
            moved = ahead * decay - rate * (self.design.T @ errors).reshape(ahead.shape)
            change, found = moved - found, moved
            ahead = moved + step / (step + 3) * change
            if step % 8 == 7 and np.abs(self.logits(change)).max() < 2e-4:
                break
        return found

    def logits(self, coefficients: Array) -> Array:
        flat = self.design @ coefficients.reshape(len(coefficients), -1)
        return np.asarray(flat.reshape(-1, *coefficients.shape[1:]))

    def unrotated(self, coefficients: Array) -> tuple[Array, Array]:
        """One model's weights, (outputs, features), and biases."""
        leading, rest = np.split(coefficients[1:], [self.axes.shape[1]])
        weight = (self.axes @ leading).T
        if len(rest):
            weight = weight + (rest - self.axes @ (self.axes.T @ rest)).T
        return weight, coefficients[0] - weight @ self.centre
