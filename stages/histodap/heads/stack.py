"""Trains fully connected networks of one shape in step, as one stack of matrices.

One network's batch of 32 leaves a GPU idle between launches. Each network of a stack keeps its own
data, draws and schedule, so it learns what it would alone. On a CPU a stack holds one network.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice, pairwise, zip_longest
from typing import Any

import numpy as np
import torch
from torch.optim.adam import adam

from histodap.compute.arrays import Array
from histodap.compute.device import current_device, exclusive_use
from histodap.errors import HistodapError
from histodap.heads.network import Network
from histodap.heads.training import TrainSet, Weights

_MAX_RESIDENT_VALUES, _EXAMPLES_AT_A_TIME = 200_000_000, 8192
_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}
_ADAM |= {"amsgrad": False, "maximize": False}
_NO_EXAMPLE = -1
Rates = list[tuple[slice, float]]
"""Neighbouring networks that are still learning, with the rate that they share."""


def train_stack(
    train_sets: Sequence[TrainSet],
    stem: Sequence[int],
    settings: Network,
    rngs: Sequence[np.random.Generator],
) -> list[Weights]:
    """`stem` is the input's width, then the Adapter's if there is one; it has no activation."""
    device, widths = current_device(), [*stem, *settings.hidden, train_sets[0].classes]
    initial = [initial_layers(widths, rng) for rng in rngs]
    per_epoch = [-(-len(train_set.tiles) // settings.batch) for train_set in train_sets]
    with exclusive_use(device), torch.inference_mode():
        stack = _Stack(initial, len(stem), device)
        for step, batch in enumerate(_batches(train_sets, stem[0], settings, rngs, device)):
            stack.learn(*batch, _rates(settings, step, per_epoch))
        trained = [parameter.cpu().numpy() for parameter in stack.parameters]
    if not all(np.isfinite(values).all() for values in trained):
        raise HistodapError("the fully connected head diverged; lower `fch.lr`")
    return [dict(zip(initial[0], own, strict=True)) for own in zip(*trained, strict=True)]


def initial_layers(widths: Sequence[int], rng: np.random.Generator) -> Weights:
    """PyTorch's default for a linear layer, drawn from our own generator."""
    return {
        f"{at}.{name}": (2 * rng.random(shape, np.float32) - 1) / np.float32(inputs**0.5)
        for at, (inputs, outputs) in enumerate(pairwise(widths))
        for name, shape in (("weight", (outputs, inputs)), ("bias", outputs))
    }


def learning_rate(settings: Network, step: int, steps_per_epoch: int) -> float:
    """The three schedules of DAPPER's S4 Table, and 0 after the last epoch."""
    if step >= settings.epochs * steps_per_epoch:
        return 0.0
    if settings.schedule == "step":
        return float(settings.lr * 0.1 ** (step // steps_per_epoch // 10))
    if settings.schedule == "polynomial":
        return float(
            settings.lr * (1 - step // 10 * 10 / (settings.epochs * steps_per_epoch)) ** 0.9
        )
    return settings.lr


def _rates(settings: Network, step: int, per_epoch: Sequence[int]) -> Rates:
    rates, start = [], 0
    for rate, same in groupby(learning_rate(settings, step, steps) for steps in per_epoch):
        stop = start + len(list(same))
        if rate:
            rates.append((slice(start, stop), rate))
        start = stop
    return rates


class _Stack:
    def __init__(self, initial: Sequence[Weights], stem: int, device: torch.device) -> None:
        self.stem, self.steps = stem, torch.zeros((), device=device)
        self.parameters = [
            torch.from_numpy(np.stack([own[name] for own in initial])).to(device)
            for name in initial[0]
        ]
        self.means, self.squares = (list(map(torch.zeros_like, self.parameters)) for _ in range(2))
        # Layers take turns with one gradient, which thus stays in the cache.
        self.scratch = torch.empty(max(map(torch.numel, self.parameters)), device=device)

    def learn(
        self, batch: torch.Tensor, truth: torch.Tensor, shares: torch.Tensor, rates: Rates
    ) -> None:
        """One step of Adam on the weighted cross entropy. docs/performance.md times it."""
        layers, inputs = list(zip(self.parameters[::2], self.parameters[1::2], strict=True)), []
        for at, (weight, bias) in enumerate(layers):
            inputs.append(batch.relu_() if at >= self.stem else batch)
            batch = torch.baddbmm(bias[:, None], batch, weight.mT)
        error = batch.softmax(2).sub_(truth).mul_(shares)
        for at, (weight, _) in reversed(list(enumerate(layers))):
            room = self.scratch[: weight.numel()].view_as(weight)
            gradients = [torch.bmm(error.mT, inputs[at], out=room), error.sum(1)]
            if at:
                error = error @ weight
            if at >= self.stem:
                error *= inputs[at] > 0
            self._update(slice(2 * at, 2 * at + 2), gradients, rates)
        self.steps += 1

    def _update(self, layer: slice, gradients: list[torch.Tensor], rates: Rates) -> None:
        state = self.parameters[layer], gradients, self.means[layer], self.squares[layer]
        for networks, rate in rates:
            values, slopes, means, squares = ([t[networks] for t in tensors] for tensors in state)
            steps = [self.steps.clone() for _ in gradients]  # which Adam counts up
            adam(values, slopes, means, squares, [], steps, fused=True, lr=rate, **_ADAM)


def _batches(
    train_sets: Sequence[TrainSet],
    width: int,
    settings: Network,
    rngs: Sequence[np.random.Generator],
    device: torch.device,
) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Per step: inputs, one-hot classes and shares of the loss, each (networks, batch, ...)."""
    size = min(settings.batch, max(len(train_set.tiles) for train_set in train_sets))
    draws = (_draws(own, settings, size, rng) for own, rng in zip(train_sets, rngs, strict=True))
    steps = zip_longest(*draws, fillvalue=np.full(size, _NO_EXAMPLE))
    inputs = _inputs(train_sets, width, device)
    one_hot = torch.eye(train_sets[0].classes, device=device)
    # Many steps go to the device at once, since each copy makes a GPU wait.
    while chunk := list(islice(steps, max(1, _EXAMPLES_AT_A_TIME // size))):
        examples = np.array(chunk)
        targets = [_targets(own, examples[:, at]) for at, own in enumerate(train_sets)]
        rows, labels, shares = (
            torch.from_numpy(values).to(device)
            for values in (
                examples.clip(0),
                *(np.stack(own, 1) for own in zip(*targets, strict=True)),
            )
        )
        yield from zip(map(inputs, rows), one_hot[labels], shares[..., None], strict=True)


def _draws(
    train_set: TrainSet, settings: Network, batch: int, rng: np.random.Generator
) -> Iterator[Array]:
    size = len(train_set.tiles)
    for _ in range(settings.epochs):
        # Each epoch sees every tile once, as itself or as one of its views.
        order = rng.permutation(size) + size * rng.integers(len(train_set.features), size=size)
        yield from np.append(order, np.full(-size % batch, _NO_EXAMPLE)).reshape(-1, batch)


def _targets(train_set: TrainSet, examples: Array) -> tuple[Array, Array]:
    """The classes of (steps, batch) examples, and their shares, which balance the classes."""
    labels = train_set.tile_labels[examples % len(train_set.tiles)].astype(np.int64)
    weights = (examples != _NO_EXAMPLE) / np.bincount(train_set.tile_labels)[labels]
    totals = weights.sum(axis=1, keepdims=True)
    return labels, (weights / np.where(totals, totals, 1)).astype(np.float32)


def _inputs(
    train_sets: Sequence[TrainSet], width: int, device: torch.device
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Looks up (networks, batch) examples. Features that fit are kept on the device."""
    sizes = [len(train_set.labels) for train_set in train_sets]
    if max(sizes) * width > _MAX_RESIDENT_VALUES:

        def gather(rows: torch.Tensor) -> torch.Tensor:
            wanted = zip(train_sets, rows.cpu().numpy(), strict=True)
            blocks = [train_set.block(0, width, own) for train_set, own in wanted]
            return torch.from_numpy(np.stack(blocks)).to(device)

        return gather
    blocks = [torch.from_numpy(train_set.block(0, width)).to(device) for train_set in train_sets]
    resident = torch.cat(blocks) if len(blocks) > 1 else blocks[0]
    starts = torch.tensor(np.cumsum([0, *sizes[:-1]]), device=device)[:, None]
    return lambda rows: torch.embedding(resident, rows + starts)
