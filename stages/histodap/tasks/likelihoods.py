"""Each task's likelihood of a linear predictor, for models of a few covariates."""

from typing import ClassVar

import numpy as np

from histodap.compute.arrays import Array
from histodap.tasks.hazards import PartialLikelihood

_MIN_PROBABILITY = 1e-6


class Likelihood:
    """Linear predictors and scores both have the shape (samples, outputs)."""

    model_name: ClassVar[str]
    ratio_name: ClassVar[str | None] = None
    """What the exponential of a coefficient is called."""

    def __init__(self, truth: Array) -> None:
        self.truth = truth

    def __call__(self, predictor: Array) -> tuple[float, Array]:
        """The negative log-likelihood, and its gradient in `predictor`."""
        raise NotImplementedError

    @staticmethod
    def linearize(scores: Array) -> Array:
        """A head's scores on the scale of a linear predictor."""
        return scores.astype(float)

    def to_scores(self, predictor: Array, training_predictor: Array) -> Array:
        raise NotImplementedError


class SoftmaxLikelihood(Likelihood):
    model_name = "logistic regression"
    ratio_name = "odds ratio"

    def __call__(self, predictor: Array) -> tuple[float, Array]:
        rows = np.arange(len(self.truth))
        log_probabilities = _log_softmax(predictor)
        gradient = np.exp(log_probabilities)
        gradient[rows, self.truth] -= 1
        return -float(log_probabilities[rows, self.truth].sum()), gradient

    @staticmethod
    def linearize(scores: Array) -> Array:
        # An estimator's decision function is linear already.
        if scores.min() >= 0 and scores.max() <= 1:
            scores = np.log(scores.astype(float).clip(_MIN_PROBABILITY))
        return np.asarray(scores - scores.mean(axis=-1, keepdims=True))

    def to_scores(self, predictor: Array, training_predictor: Array) -> Array:
        return np.asarray(np.exp(_log_softmax(predictor)))


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


class GaussianLikelihood(Likelihood):
    """The predictor is in standard deviations of the label. The variance is profiled out."""

    model_name = "linear regression"

    def __init__(self, truth: Array) -> None:
        self.mean = truth.mean()
        self.scale = truth.std() or 1.0
        super().__init__((truth[:, None] - self.mean) / self.scale)

    def __call__(self, predictor: Array) -> tuple[float, Array]:
        residuals = predictor - self.truth
        variance = (residuals**2).mean() + 1e-9
        return float(len(residuals) / 2 * np.log(variance)), residuals / variance

    def to_scores(self, predictor: Array, training_predictor: Array) -> Array:
        return np.asarray(self.mean + self.scale * predictor)


class CoxLikelihood(Likelihood):
    model_name = "Cox regression"
    ratio_name = "hazard ratio"

    def __init__(self, truth: Array) -> None:
        super().__init__(truth)
        self._partial_likelihood = PartialLikelihood(truth, np.ones((len(truth), 1)))

    def __call__(self, predictor: Array) -> tuple[float, Array]:
        losses, gradient = self._partial_likelihood(predictor)
        return float(losses[0]), gradient

    def to_scores(self, predictor: Array, training_predictor: Array) -> Array:
        return np.asarray(predictor - np.median(training_predictor))
