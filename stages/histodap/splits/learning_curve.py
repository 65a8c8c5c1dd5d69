"""Holland's sample-size study as a splitter: nested subsets, each tested inside and outside."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, rng_for
from histodap.errors import HistodapError
from histodap.samples import HELD_OUT, INTERNAL, Level, available_level, group_codes
from histodap.spec.analysis import SweepSettings
from histodap.splits.base import Split
from histodap.splits.stratified import class_table, hold_out
from histodap.tasks.base import Task

HELD_OUT_SHARE = 0.2


def size_name(size: int) -> str:
    return f"size {size}"


@dataclass(frozen=True)
class LearningCurve:
    """An evaluation per size, with a repeat per replicate.

    Each tests a share of its subset, every external sample, and the replicate's hold-out. The
    hold-out is also yielded by itself, with nothing to train on, to tell it from that share.
    """

    keeps_together: Level
    settings: SweepSettings
    holds_out: bool

    def split(self, samples: pd.DataFrame, task: Task) -> Iterator[Split]:
        settings, internal = self.settings, samples[samples.part == INTERNAL]
        if settings.vary == "donors" and available_level(internal, "donor") == "tile":
            raise HistodapError("`vary: donors` needs a donor or slide column")
        for replicate in range(settings.replicates):
            # As published, the replicates share their subsets and differ in the 80/20 split alone.
            rng = rng_for(
                settings.seed, "subsets", 0 if settings.protocol == "paper" else replicate
            )
            pool = internal
            if self.holds_out:
                level = available_level(internal, "donor")
                _, held = _split_off(internal, task, level, HELD_OUT_SHARE, rng)
                pool = internal.drop(held)
                yield Split((HELD_OUT, replicate, 0), held[:0], held)
            outside = samples.index.difference(pool.index)
            for size, subset in self._subsets(pool, task, rng):
                draws = rng_for(settings.seed, "split", size, replicate)
                train, test = _split_off(
                    subset, task, self.keeps_together, settings.test_share, draws
                )
                yield Split((size_name(size), replicate, 0), train, np.union1d(test, outside))

    def _subsets(
        self, pool: pd.DataFrame, task: Task, rng: np.random.Generator
    ) -> Iterator[tuple[int, pd.DataFrame]]:
        vary, sizes = self.settings.vary, sorted(self.settings.sizes)
        units = group_codes(pool, "tile" if vary == "images" else "donor")
        table = class_table(units, task.strata(pool))
        most = len(table) if vary == "donors" else table.sum(axis=0).min() * table.shape[1]
        if sizes[-1] > most:
            raise HistodapError(
                f"`sizes` asks for {sizes[-1]} {vary}, and a balanced subset can have {most}"
            )
        ranks = np.argsort(balanced_order(table, rng))[units]
        return ((size, pool[ranks < size]) for size in sizes)


def balanced_order(table: Array, rng: np.random.Generator) -> Array:
    """An order of units in which every beginning is as even between the classes as it can be.

    `table` is tiles per (unit, class); a unit is an image or a donor.
    """
    present, shuffled = table > 0, rng.permutation(len(table))
    queues = [iter(shuffled[column[shuffled]].tolist()) for column in present.T]
    counts = rng.permutation(len(queues)) / len(queues)  # the fractions only break ties
    order: dict[int, None] = {}
    while np.isfinite(counts).any():
        scarcest = int(counts.argmin())
        unit = next((unit for unit in queues[scarcest] if unit not in order), None)
        if unit is None:
            counts[scarcest] = np.inf
        else:
            order[unit] = None
            counts += present[unit]
    return np.array(list(order))


def _split_off(
    samples: pd.DataFrame, task: Task, level: Level, share: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The rows to train on, and those to test on."""
    groups = group_codes(samples, level)
    table = class_table(groups, task.strata(samples))
    # A class that only one group has may be lost to training; otherwise small sizes had no test.
    shared = table[:, (table > 0).sum(axis=0) > 1]
    held = np.zeros(len(table), bool)
    if shared.size:
        usable = table if ((table > 0).sum(axis=1) == 1).all() else shared
        held = hold_out(usable, max(1, round(share * len(table))), rng, keep=1)
    if not held.any():
        raise HistodapError(
            f"a subset with {len(table)} {level}s cannot be split so that each class is learned "
            "and one is tested; raise the smallest of `sizes`"
        )
    rows = samples.index.to_numpy()
    return rows[~held[groups]], rows[held[groups]]
