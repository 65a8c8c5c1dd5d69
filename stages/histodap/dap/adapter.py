"""Features that are learned from labels, and so must be learned inside each fold."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from histodap.compute.arrays import Array, encode_sorted
from histodap.heads.network import Network
from histodap.heads.training import Scaler, TrainSet, Weights
from histodap.stats.ranking import moments

_ROWS_AT_A_TIME = 1024


class FeatureTransformer(Protocol):
    def __call__(
        self, train: Array, labels: Array, wanted: Array, rng: np.random.Generator
    ) -> tuple[Array, Weights]:
        """Learn from `train` alone; return the `wanted` rows' features, and the weights."""


@dataclass(frozen=True)
class AdapterTrainer:
    features: Array
    network: Network
    width: int

    def __call__(
        self, train: Array, labels: Array, wanted: Array, rng: np.random.Generator
    ) -> tuple[Array, Weights]:
        seen = moments(self.features[0], train, labels)
        mean, scale = seen.mean.astype(np.float32), seen.scale.astype(np.float32)
        scaler = Scaler(np.arange(len(mean)), mean, scale)
        train_set = TrainSet(self.features, train, encode_sorted(labels), scaler)
        weight, bias = self.network.fit_adapter(train_set, self.width, rng)
        adapter: Weights = {"mean": mean, "weight": weight / scale, "bias": bias}
        return apply_adapter(adapter, self.features[0], wanted), adapter


def apply_adapter(adapter: Weights, features: Array, rows: Array) -> Array:
    chunks = (rows[at : at + _ROWS_AT_A_TIME] for at in range(0, len(rows), _ROWS_AT_A_TIME))
    return np.concatenate(
        [
            (features[chunk] - adapter["mean"]) @ adapter["weight"].T + adapter["bias"]
            for chunk in chunks
        ]
    )
