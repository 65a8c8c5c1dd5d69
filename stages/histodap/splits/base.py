"""What every splitter is, and the splitters of cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, encode_sorted, rng_for
from histodap.errors import HistodapError
from histodap.samples import Level, group_codes, repeated_sides
from histodap.splits.stratified import assign_folds, class_table
from histodap.tasks.base import Task

CROSS_VALIDATION = "cross validation"


class Split(NamedTuple):
    key: tuple[str, int, int]
    """(evaluation, repeat, fold). It also seeds the fit."""
    train: Array
    test: Array
    """Both hold labels of the samples' index."""


class Splitter(Protocol):
    @property
    def keeps_together(self) -> Level | None:
        """What is never on both sides. None for splits that were made elsewhere."""

    def split(self, samples: pd.DataFrame, task: Task) -> Iterator[Split]: ...


@dataclass(frozen=True)
class GroupedFolds:
    """Repeated, stratified folds. Repeats differ wherever the cohort allows it."""

    keeps_together: Level
    folds: int
    repeats: int
    seed: int
    name: str = CROSS_VALIDATION

    def split(self, samples: pd.DataFrame, task: Task) -> Iterator[Split]:
        groups = group_codes(samples, self.keeps_together)
        table, seen = class_table(groups, task.strata(samples)), set()
        for repeat in range(self.repeats):
            for attempt in range(10):
                rng = rng_for(self.seed, "folds", repeat, attempt)
                folds = assign_folds(table, self.folds, rng)
                if (partition := pd.factorize(folds)[0].tobytes()) not in seen:
                    break
            seen.add(partition)
            yield from _each_fold(samples, folds[groups], self.name, repeat)


@dataclass(frozen=True)
class GivenFolds:
    """The table's own `fold` column. Splits that are no partition are each a repeat."""

    keeps_together: None = None

    def split(self, samples: pd.DataFrame, task: Task) -> Iterator[Split]:
        if (sides := repeated_sides(samples.fold)) is None:
            yield from _each_fold(samples, encode_sorted(samples.fold), CROSS_VALIDATION, 0)
            return
        rows = samples.index.to_numpy()
        for repeat, own in enumerate(sides.T):
            if not ((own == "train").any() and (own == "test").any()):
                raise HistodapError(f"given split {repeat} has nothing left to train or to test on")
            yield Split((CROSS_VALIDATION, repeat, 0), rows[own == "train"], rows[own == "test"])


def _each_fold(samples: pd.DataFrame, folds: Array, name: str, repeat: int) -> Iterator[Split]:
    rows = samples.index.to_numpy(np.int32)
    for fold in np.unique(folds).tolist():
        yield Split((name, repeat, fold), rows[folds != fold], rows[folds == fold])
