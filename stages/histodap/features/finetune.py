"""Retrains the last blocks of an encoder, or all of it, on one fold's training tiles."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from timm.models import group_parameters
from torch import nn

from histodap.compute.arrays import Array, Pixels
from histodap.compute.device import (
    current_device,
    exclusive_use,
    halving_on_oom,
    make_attention_repeatable,
)
from histodap.errors import HistodapError
from histodap.features.backbone import Backbone, channels_last
from histodap.features.loading import load_backbone
from histodap.features.stain import normalise
from histodap.features.weights import find_weights
from histodap.spec.encoder import Encoder
from histodap.spec.experiment import Finetuning
from histodap.storage.capsule import Capsule

MAX_TILES = 200_000
_INFERENCE_BATCH = 8


@dataclass(frozen=True)
class Finetuner:
    encoder: Encoder
    weights: Path
    settings: Finetuning
    pixels: Pixels
    """Every tile, resized for the encoder: (tiles, height, width, 3)."""

    @classmethod
    def prepare(
        cls,
        encoder: Encoder,
        capsule: Capsule,
        settings: Finetuning,
        count: int,
        images: Iterable[tuple[int, Image.Image]],
    ) -> Self:
        """`images` holds each of `count` rows with its image, in any order."""
        if count > MAX_TILES:
            raise HistodapError(
                f"fine-tuning holds every tile in memory, and takes at most {MAX_TILES:,}"
            )
        weights, _ = find_weights(encoder, capsule)
        preprocessing = load_backbone(encoder, weights).preprocessing
        pixels = np.empty((count, *preprocessing.crop, 3), np.uint8)
        for row, image in images:
            pixels[row] = preprocessing.pixels(normalise(image, encoder.stain))
        return cls(encoder, weights, settings, pixels)

    def __call__(
        self, train: Array, labels: Array, wanted: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        """The features of the `wanted` rows after training on `train`, and the changed weights."""
        device = current_device()
        make_attention_repeatable(device)
        with exclusive_use(device):
            try:
                return self._retrained(train, labels, wanted, rng)
            except torch.OutOfMemoryError:
                raise HistodapError(
                    "the GPU has too little free memory for the network; lower `finetune.blocks`"
                ) from None

    def _retrained(
        self, train: Array, labels: Array, wanted: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        network = channels_last(load_backbone(self.encoder, self.weights)).to(current_device())
        trained = last_blocks(network, self.settings.blocks)
        self._train(network, list(trained.values()), train, labels, rng)
        changed = {name: value.detach().cpu().numpy() for name, value in trained.items()}
        return encode_pixels(network, self.pixels, wanted), changed

    def _train(
        self,
        network: Backbone,
        parameters: list[nn.Parameter],
        train: Array,
        labels: Array,
        rng: np.random.Generator,
    ) -> None:
        # The network stays in evaluation mode: BatchNorm keeps its statistics, which small
        # batches of one slide would spoil, and no dropout draws from a shared generator.
        device, counts = current_device(), np.bincount(labels)
        width = encode_pixels(network, self.pixels, train[:1]).shape[1]
        head = [torch.zeros(shape, device=device) for shape in ((len(counts), width), len(counts))]
        for parameter in (*parameters, *head):
            parameter.requires_grad_()
        groups: list[dict[str, Any]] = [
            {"params": parameters},
            {"params": head, "lr": 10 * self.settings.lr},
        ]
        optimiser = torch.optim.Adam(groups, self.settings.lr)
        balance, learned = counts.max() / counts.clip(1), [*parameters, *head]

        def gradients(tiles: Sequence[tuple[Pixels, int, float]]) -> tuple[torch.Tensor, ...]:
            """Of these tiles' share of the loss, so that the parts of a batch add up."""
            pixels, truth, shares = map(np.array, zip(*tiles, strict=True))
            logits = nn.functional.linear(
                network(network.preprocessing.tensor(pixels, device)), *head
            )
            weights = torch.as_tensor(np.eye(len(counts))[truth] * shares[:, None]).to(logits)
            loss = nn.functional.cross_entropy(logits, weights, reduction="sum")
            return torch.autograd.grad(loss, learned, materialize_grads=True)

        for _ in range(self.settings.epochs):
            order = rng.permutation(len(train))
            for start in range(0, len(order), self.settings.batch):
                chosen = order[start : start + self.settings.batch]
                flips = zip(train[chosen], rng.choice([1, -1], (len(chosen), 2)), strict=True)
                pixels = [self.pixels[row, ::down, ::across] for row, (down, across) in flips]
                shares = balance[labels[chosen]] / balance[labels[chosen]].sum()
                tiles = list(zip(pixels, labels[chosen], shares, strict=True))
                parts = halving_on_oom(gradients, tiles, "tile")
                for parameter, first, *others in zip(learned, *parts, strict=True):
                    parameter.grad = sum(others, first)
                optimiser.step()


def encode_pixels(network: Backbone, pixels: Pixels, rows: Array) -> Array:
    batches = (
        pixels[rows[at : at + _INFERENCE_BATCH]] for at in range(0, len(rows), _INFERENCE_BATCH)
    )
    with torch.no_grad():
        outputs = [
            network(network.preprocessing.tensor(b, current_device())).cpu() for b in batches
        ]
    features = torch.cat(outputs).numpy()
    if not np.isfinite(features).all():
        raise HistodapError("fine-tuning diverged; lower `finetune.lr`")
    return features


def last_blocks(network: Backbone, blocks: int | str) -> dict[str, nn.Parameter]:
    """A block is what timm's `group_matcher` says, or else a numbered child such as `layer4.1`."""
    parameters = dict(network.named_parameters())
    if isinstance(blocks, str):
        return parameters
    if matcher := getattr(network.model, "group_matcher", None):
        grouped = group_parameters(network.model, matcher(coarse=False))
        groups = [[f"model.{name}" for name in names] for names in grouped.values()]
    else:
        by_block: dict[str, list[str]] = {}
        for name in parameters:
            block = re.match(r".*?\.\d+(?=\.)|.*(?=\.)", name)
            by_block.setdefault(block[0] if block else name, []).append(name)
        groups = list(by_block.values())
    # A closing normalisation layer is not a block of its own.
    starts = [at for at, names in enumerate(groups) if any(parameters[n].ndim > 1 for n in names)]
    return {name: parameters[name] for names in groups[starts[-blocks:][0] :] for name in names}
