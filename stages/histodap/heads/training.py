"""One fold's training data as a head sees it: ranked, standardised, and read in blocks."""

from dataclasses import dataclass, field, replace

import numpy as np

from histodap.compute.arrays import Array, Bags

Weights = dict[str, Array]


@dataclass(frozen=True)
class Scaler:
    """Puts features in ranked order and standardises them."""

    order: Array
    mean: Array
    scale: Array

    def __call__(self, features: Array, rows: Array, start: int, stop: int) -> Array:
        """Ranked features `start` to `stop` of these rows, in float32."""
        columns = self.order[start:stop]
        if 4 * len(columns) < features.shape[1]:
            block = features[rows[:, None], columns]
        else:
            block = features[rows].take(columns, axis=1)
        block -= self.mean[columns]
        block /= self.scale[columns]
        return np.asarray(block)


@dataclass(frozen=True)
class TrainSet:
    features: Array
    """(1 + views, samples, width), for the whole cohort and never copied."""
    tiles: Array
    """The samples to train on."""
    tile_labels: Array
    """Their classes, or other strata, numbered from 0 without gaps."""
    scaler: Scaler
    is_balanced: bool = False
    """Whether every class is to weigh the same."""
    bags: Bags | None = None
    """Each sample's tiles, where samples are pooled."""
    task: str = "classification"
    targets: Array = field(default_factory=lambda: np.empty(0))
    """What the task has them learn, where that is not their class."""

    def subset(self, kept: Array) -> "TrainSet":
        own = replace(self, tiles=self.tiles[kept], tile_labels=self.tile_labels[kept])
        return replace(own, targets=self.targets[kept]) if len(self.targets) else own

    @property
    def outputs(self) -> int:
        return 1 if len(self.targets) else self.classes

    @property
    def example_targets(self) -> Array:
        return np.concatenate([self.targets] * len(self.features))

    @property
    def classes(self) -> int:
        return int(self.tile_labels.max()) + 1

    @property
    def labels(self) -> Array:
        """The class of each example. Examples are the tiles, then each of their views."""
        return np.tile(self.tile_labels, len(self.features))

    @property
    def class_weights(self) -> Array:
        """Per class, as scikit-learn's `class_weight`: 1 for all, or inverse to its frequency."""
        if not self.is_balanced:
            return np.ones(self.classes)
        return len(self.tile_labels) / self.classes / np.bincount(self.tile_labels)

    def block(self, start: int, stop: int, examples: Array | None = None) -> Array:
        layers, samples, width = self.features.shape
        examples = np.arange(layers * len(self.tiles)) if examples is None else examples
        layer, tile = np.divmod(examples, len(self.tiles))
        return self.scaler(
            self.features.reshape(-1, width), layer * samples + self.tiles[tile], start, stop
        )
