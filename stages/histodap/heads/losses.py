"""What a network minimises for each task, as a loss for each sample."""

import numpy as np
import torch
from torch.nn import functional

from histodap.compute.arrays import Array
from histodap.heads.training import TrainSet
from histodap.tasks.hazards import cumulative_hazard


class Loss:
    def __init__(self, train: TrainSet, device: torch.device) -> None:
        self.terms = torch.as_tensor(self.terms_of(train), dtype=torch.float32, device=device)

    def terms_of(self, train: TrainSet) -> Array:
        """(samples, terms): all that the loss needs of each sample."""
        raise NotImplementedError

    def __call__(self, outputs: torch.Tensor, samples: Array) -> torch.Tensor:
        raise NotImplementedError

    def readout(self, train: TrainSet, outputs: Array) -> tuple[float, float]:
        """The scale and the shift that turn the training set's outputs into the task's scores."""
        return 1.0, 0.0


class CrossEntropy(Loss):
    def terms_of(self, train: TrainSet) -> Array:
        return np.asarray((np.eye(train.classes) * train.class_weights)[train.tile_labels])

    def __call__(self, outputs: torch.Tensor, samples: Array) -> torch.Tensor:
        return functional.cross_entropy(outputs, self.terms[samples], reduction="none")


class SquaredError(Loss):
    def terms_of(self, train: TrainSet) -> Array:
        return np.asarray((train.targets - train.targets.mean()) / (train.targets.std() or 1))

    def __call__(self, outputs: torch.Tensor, samples: Array) -> torch.Tensor:
        return (outputs[:, 0] - self.terms[samples]) ** 2 / 2

    def readout(self, train: TrainSet, outputs: Array) -> tuple[float, float]:
        return float(train.targets.std()), float(train.targets.mean())


class ProportionalHazards(Loss):
    """The full likelihood, with the training set's own baseline hazard.

    Unlike Cox's it is a sum over patients, so that a small batch needs no event.
    """

    def terms_of(self, train: TrainSet) -> Array:
        return np.column_stack([cumulative_hazard(train.targets), train.targets[:, 1]])

    def __call__(self, outputs: torch.Tensor, samples: Array) -> torch.Tensor:
        exposure, events = self.terms[samples].unbind(dim=1)
        return exposure * outputs[:, 0].clamp(max=10).exp() - events * outputs[:, 0]

    def readout(self, train: TrainSet, outputs: Array) -> tuple[float, float]:
        return 1.0, -float(np.median(outputs))


LOSSES: dict[str, type[Loss]] = {
    "classification": CrossEntropy,
    "regression": SquaredError,
    "survival": ProportionalHazards,
}
