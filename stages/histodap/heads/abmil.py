"""Gated attention over all of a sample's tiles (Ilse et al. 2018)."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from histodap.compute.arrays import Array, draw_seed
from histodap.heads.base import Head, Positive, Width, classify_logits
from histodap.heads.calibration import softmax
from histodap.heads.training import TrainSet, Weights


class AttentionMil(Head):
    """Attention-based multiple-instance learning, for a label per slide or donor."""

    title, phrase = "Attention MIL", "attention model"
    libraries, takes_bags = ("histodap.heads.attention",), True
    tasks = ("classification", "regression", "survival")

    width: Width = 128
    """Of each tile's embedding."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share of an embedding that each training step leaves out."""
    lr: Positive = 1e-3
    """AdamW's initial learning rate, which decays on a cosine."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 20
    """Passes over the training bags."""
    batch: Annotated[int, Field(ge=1, le=4096)] = 16
    """At most this many bags a step. A small cohort gets fewer, and so enough steps."""
    tiles: Annotated[int, Field(ge=1, le=1_000_000)] = 2048
    """At most this many tiles of a bag in each training step. Prediction takes all."""

    def fit(
        self, train: TrainSet, counts: Sequence[int], rng: np.random.Generator
    ) -> list[Weights]:
        from histodap.heads.attention import train_attention

        network = train_attention(train, self, draw_seed(rng))
        return [{name: values[None] for name, values in network.items()}]

    def fit_tuned(
        self, train: TrainSet, count: int, folds: Array, rng: np.random.Generator
    ) -> tuple[Weights, Array]:
        """The networks of the inner folds are the model, as an ensemble."""
        assert train.bags is not None
        members, held_out = [], np.empty((len(folds), train.outputs))
        for fold in np.unique(folds):
            members += self.fit(train.subset(folds != fold), [count], rng)
            bags = (train.bags[row] for row in train.tiles[folds == fold])
            held_out[folds == fold] = self.logits(members[-1], bags)
        return {
            name: np.concatenate([own[name] for own in members]) for name in members[0]
        }, held_out

    def attend(self, weights: Weights, bag: Array) -> tuple[Array, Array]:
        """Each member's attention, (members, tiles), and logits, (members, tiles, classes)."""
        attention, logits = [], []
        for at in range(len(weights["mean"])):
            own = {name: values[at] for name, values in weights.items()}
            embedded = _layer(own, "embed", (bag - own["mean"]) / own["scale"]).clip(0)
            content, gate = np.split(_layer(own, "gate", embedded), 2, axis=1)
            gated = np.tanh(content) * (0.5 + 0.5 * np.tanh(gate / 2))
            attention.append(softmax(_layer(own, "attend", gated)[:, 0].astype(float)))
            logits.append(_layer(own, "classify", embedded))
        return np.array(attention), np.array(logits)

    def logits(self, weights: Weights, inputs: Iterable[Array]) -> Array:
        attended = (self.attend(weights, bag) for bag in inputs)
        return np.array([np.einsum("mt,mtc->c", *own) / len(own[0]) for own in attended])

    def predict(self, weights: Weights, features: Iterable[Array]) -> tuple[Array, Array]:
        return classify_logits(self.logits(weights, features))

    def describe(self, is_pooled: bool) -> str:
        return (
            f"an ensemble of {self.inner_folds} gated-attention networks over the tiles (width "
            f"{self.width}, dropout {self.dropout:g}, {self.epochs} epochs of AdamW at {self.lr:g})"
        )


def _layer(weights: Weights, name: str, inputs: Array) -> Array:
    return np.asarray(inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])
