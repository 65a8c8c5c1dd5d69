"""Shares out folds: one to a task, but on a GPU their networks are trained many at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from histodap.compute.environment import implementations
from histodap.compute.parallel import parallel_map
from histodap.dap.fold import Fold, FoldResult, FoldRunner
from histodap.heads.network import Network

_MOST_FOLDS, _VALUES_PER_STACK = 25, 500_000_000


def run_folds(runner: FoldRunner, folds: Sequence[Fold], description: str) -> list[FoldResult]:
    """The folds all have the same heads and feature counts."""
    counts, class_counts = folds[0].counts, [len(np.unique(fold.labels)) for fold in folds]
    name = next((name for name in counts if isinstance(runner.heads[name], Network)), None)
    # Features that are learned in each fold would have to be learned twice, and
    # tuning has folds of its own.
    is_nested = runner.transformer or runner.groups is not None
    if name is None or is_nested or min(class_counts) < 2 or not _on_gpu():
        return parallel_map(runner, folds, description)
    implementations.add("networks stacked across folds")
    stacks = _stacks(folds, class_counts, _stack_size(runner, name, folds))
    others = {head: own for head, own in counts.items() if head != name}
    results = parallel_map(runner, [replace(fold, counts=others) for fold in folds], description)
    jobs = [[folds[at] for at in stack] for stack in stacks]
    trained = parallel_map(
        partial(runner.networks_together, name), jobs, f"{description}, networks"
    )
    for stack, networks in zip(stacks, trained, strict=True):
        for at, network in zip(stack, networks, strict=True):
            results[at].predicted |= network.predicted
            results[at].scores |= network.scores
    return results


def _on_gpu() -> bool:
    from histodap.compute.device import current_device

    return current_device().type == "cuda"


def _stack_size(runner: FoldRunner, name: str, folds: Sequence[Fold]) -> int:
    """From the job alone, not the GPU or the workers, so that neither changes the rounding."""
    head, width = runner.heads[name], max(folds[0].counts[name])
    assert isinstance(head, Network)
    examples = len(runner.features) * max(len(fold.train) for fold in folds)
    layers = pairwise([width, *head.hidden, runner.n_classes])
    weights = sum(inputs * outputs for inputs, outputs in layers)
    # Beside each weight are its gradient and Adam's two averages.
    return max(1, min(_MOST_FOLDS, _VALUES_PER_STACK // (examples * width + 4 * weights)))


def _stacks(folds: Sequence[Fold], class_counts: Sequence[int], size: int) -> list[list[int]]:
    """Places of folds with equally many classes, and with similar sizes so that few sit idle."""
    places = sorted(range(len(folds)), key=lambda at: (class_counts[at], len(folds[at].train)))
    alike = (list(own) for _, own in groupby(places, class_counts.__getitem__))
    return [part.tolist() for own in alike for part in np.array_split(own, -(-len(own) // size))]
