"""All that an analysis produced. Every reported number is computed from this alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.samples import INTERNAL, Level, Role
from histodap.spec.analysis import AnalysisSettings, SweepSettings
from histodap.spec.analysis import Split as SplitKind
from histodap.splits.base import Split
from histodap.stats.namesakes import Namesakes
from histodap.tasks.base import Task

# The evaluations besides cross-validation. A final model's go under the tested partition's name.
OTHER_SPLIT = "other split"
BY_SITE = "by site"
RANDOM_RANKING = "random ranking"
RANDOM_LABELS = "random labels"
RANDOM_TILE_LABELS = "random tile labels"
SITE_PERMUTATIONS = "site permutations"
"""The folds by site in repeat 0, and the same with the sites permuted in the others."""
BASELINE, COMBINED = "baseline", "combined"
"""Models beside the heads: of the covariates alone, and of them with the image."""
CONTROLS = (
    OTHER_SPLIT,
    BY_SITE,
    SITE_PERMUTATIONS,
    RANDOM_RANKING,
    RANDOM_LABELS,
    RANDOM_TILE_LABELS,
)
TRAIN_ONLY, UNUSED = -1, -2
RECORD_VERSION = 4


class ModelKey(NamedTuple):
    head: str
    n_features: int
    encoder: str = ""
    """Named only where an experiment compares several."""

    @property
    def name(self) -> str:
        """Its row in a table."""
        return f"{self.head}@{self.encoder}" if self.encoder else self.head


@dataclass
class Evaluation:
    """One way of splitting the samples, and what each model predicted in it."""

    rows: Array
    """The samples that take part, (n,), ascending."""
    folds: Array
    """(repeats, n): the fold in which each is tested, or TRAIN_ONLY, or UNUSED."""
    truth: Array
    """(repeats, n): the targets, which the controls shuffle."""
    predicted: dict[ModelKey, Array] = field(default_factory=dict)
    """(repeats, n): the class that each sample was given."""
    scores: dict[ModelKey, Array] = field(default_factory=dict)
    """(repeats, n, classes): probabilities of pooled samples, or one repeat's scores of tiles."""

    def splits(self) -> Iterator[tuple[int, int, Array, Array]]:
        """Each repeat and fold, with masks of the rows to train and to test on."""
        for repeat, folds in enumerate(self.folds):
            for fold in np.unique(folds[folds >= 0]).tolist():
                yield repeat, fold, (folds != fold) & (folds != UNUSED), folds == fold


def evaluations_of(splits: Iterable[Split], targets: Array) -> dict[str, Evaluation]:
    """Within a repeat, each fold must train on all that the others use."""
    evaluations = {}
    for name, grouped in groupby(sorted(splits, key=lambda own: own.key), lambda own: own.key[0]):
        own = list(grouped)
        folds = np.full((own[-1].key[1] + 1, len(targets)), UNUSED, np.int16)
        for (_, repeat, _), train, _ in own:
            folds[repeat, train] = TRAIN_ONLY
        for (_, repeat, fold), _, test in own:
            folds[repeat, test] = fold
        rows = np.flatnonzero((folds != UNUSED).any(axis=0))
        evaluations[name] = Evaluation(
            rows, folds[:, rows], np.tile(targets[rows], (len(folds), 1))
        )
    return evaluations


@dataclass
class Predictions[Settings: (AnalysisSettings, SweepSettings)]:
    settings: Settings
    samples: pd.DataFrame
    split: SplitKind
    level: Level
    """What the splits that histodap draws keep together."""
    externals: dict[str, Role]
    notes: list[str]
    other_level: Level | None = None
    """What the folds of OTHER_SPLIT keep together."""
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    rankings: Array = field(default_factory=lambda: np.empty((0, 0), int))
    """(folds, features): each fold's feature ids, best first."""
    copies: Array = field(default_factory=lambda: np.empty((0, 2), int))
    """Pairs of samples that show the same image."""
    compared_pixels: bool = False
    is_copy_search_conclusive: bool = True
    namesakes: Namesakes = field(default_factory=dict)
    acquisition: pd.DataFrame | None = None
    """As the cohort's."""
    encoders: list[str] = field(default_factory=lambda: [""])
    baselines: "dict[str, Predictions[Any]]" = field(default_factory=dict)
    """Other experiments on the same samples and folds."""
    has_tcga_site_codes: bool | None = None
    """Stored with a record, since pseudonyms hide the barcodes. None where the ids tell."""
    version: int = RECORD_VERSION
    """Of the format that it was read from."""

    @cached_property
    def task(self) -> Task:
        return self.settings.task_type.of(self.samples, self.settings.positive)

    @cached_property
    def targets(self) -> Array:
        return self.task.targets(self.samples)

    @property
    def classes(self) -> list[str]:
        return self.task.outputs

    @property
    def has_given_folds(self) -> bool:
        return self.split == "given" and bool(self.samples.fold.notna().any())

    @property
    def scores_as_published(self) -> bool:
        """Votes by true class, and 0 for an undefined MCC. Version 1 scored every study so."""
        return self.settings.protocol == "paper" or self.version == 1

    @property
    def is_pooled(self) -> bool:
        """Whether each sample is a whole slide or donor."""
        return self.settings.unit != "tile" and not self.scores_as_published

    @property
    def scored_partitions(self) -> list[str]:
        """Cross-validation, and then any set that gives the `_external` scores."""
        return [name for name in (INTERNAL, self.external) if name]

    @property
    def quotable_evaluations(self) -> list[str]:
        """Those from which a report may take its headline."""
        if BY_SITE in self.evaluations:
            return [*self.scored_partitions, BY_SITE]
        return self.scored_partitions

    @property
    def external(self) -> str | None:
        """The partition that gives the `_external` scores."""
        return next((name for name, role in self.externals.items() if role != "off target"), None)


Analysis = Predictions[AnalysisSettings]
"""Of the Data Analysis Plan."""
Sweep = Predictions[SweepSettings]
"""Of the sample-size study."""
