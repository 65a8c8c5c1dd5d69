"""DAPPER's fully connected head, and the linear Adapter that is trained in front of it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from histodap.compute.arrays import Array, draw_seed
from histodap.heads.base import Head, Positive, Width, classify_logits
from histodap.heads.training import TrainSet, Weights


class Network(Head):
    """The fully connected head. The Adapter is trained with these settings too."""

    title, phrase = "Fully connected", "fully connected head"
    libraries = ("histodap.heads.stack",)

    hidden: Annotated[tuple[Width, ...], Field(max_length=8)] = (1000, 1000, 256)
    """Widths of the layers before the last. DAPPER's FCH3 is [1000, 256], its FCH2 [256]."""
    lr: Positive = 1e-5
    """Adam's initial learning rate."""
    schedule: Literal["fixed", "step", "polynomial"] = "fixed"
    """`step` divides the rate by 10 every 10 epochs; `polynomial` decays it with power 0.9."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 50
    """Passes over the training tiles."""
    batch: Annotated[int, Field(ge=1, le=65_536)] = 32
    """Tiles per step."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        return self.fit_together([train], counts, [rng])[0]

    def fit_together(
        self, trains: Sequence[TrainSet], counts: Sequence[int], rngs: Sequence[np.random.Generator]
    ) -> list[list[Weights]]:
        """What `fit` gives for each of several training sets with the same number of classes."""
        from histodap.compute.device import halving_on_oom
        from histodap.heads.stack import train_stack

        def train(count: int, stack: Sequence[tuple[TrainSet, int]]) -> list[Weights]:
            draws = [np.random.default_rng([seed, count]) for _, seed in stack]
            return train_stack([train_set for train_set, _ in stack], [count], self, draws)

        seeded = list(zip(trains, map(draw_seed, rngs), strict=True))
        by_count = [chain(*halving_on_oom(partial(train, k), seeded, "network")) for k in counts]
        return [list(own) for own in zip(*by_count, strict=True)]

    def fit_adapter(self, train: TrainSet, width: int, rng: np.random.Generator) -> list[Array]:
        """The Adapter's weight and bias, to apply to standardised features."""
        from histodap.heads.stack import train_stack

        [weights] = train_stack([train], [train.features.shape[2], width], self, [rng])
        return [weights["0.weight"], weights["0.bias"]]

    def predict(self, weights: Weights, features: Array) -> tuple[Array, Array]:
        for at in range(len(weights) // 2):
            inputs = features.clip(0) if at else features
            features = inputs @ weights[f"{at}.weight"].T + weights[f"{at}.bias"]
        return classify_logits(features)

    def describe(self, is_pooled: bool) -> str:
        return (
            f"a fully connected network (hidden layers {', '.join(map(str, self.hidden)) or 'none'}"
            f"; {self.epochs} epochs of Adam at {self.lr:g}, {self.schedule} schedule, batches of "
            f"{self.batch}, classes weighted by inverse size)"
        )
