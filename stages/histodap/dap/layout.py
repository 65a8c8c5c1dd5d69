"""Every evaluation's rows, folds and labels, which follow from the samples and the seed alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import rng_for
from histodap.dap.baseline import require_covariates
from histodap.heads.base import Head
from histodap.samples import GIVEN_TEST, INTERNAL, Level, Role, available_level, block_codes
from histodap.spec.analysis import AnalysisSettings, SweepSettings
from histodap.splits.base import CROSS_VALIDATION, GroupedFolds, Split
from histodap.splits.design import Design, design_study, design_sweep
from histodap.splits.site_permutations import permute_site_folds
from histodap.stats.predictions import (
    BY_SITE,
    OTHER_SPLIT,
    RANDOM_LABELS,
    RANDOM_RANKING,
    RANDOM_TILE_LABELS,
    RECORD_VERSION,
    SITE_PERMUTATIONS,
    TRAIN_ONLY,
    Analysis,
    Evaluation,
    Predictions,
    evaluations_of,
)
from histodap.stats.ranking import feature_counts

BLOCK_SHUFFLES, TILE_SHUFFLES, CONTROL_REPEATS = 20, 3, 2
_MIN_SHARE_WITH_SITE = 0.8


def lay_out(
    samples: pd.DataFrame,
    externals: Mapping[str, Role],
    settings: AnalysisSettings | SweepSettings,
    version: int = RECORD_VERSION,
) -> Predictions[Any]:
    """Predictions with everything but the predictions, as this version of the record has it."""
    if isinstance(settings, SweepSettings):
        return _split(design_sweep(samples, externals, settings), settings, samples)
    design = design_study(samples, externals, settings, as_published=version == 1)
    require_covariates(design.samples, settings.baseline, settings.subgroups)
    layout = _split(design, settings, design.samples[design.samples.part == INTERNAL])
    layout.version = version
    if settings.controls:
        _add_controls(layout)
    for partition in layout.externals:
        rows = np.flatnonzero(layout.samples.part == partition)
        layout.evaluations |= evaluations_of(
            [Split((partition, 0, 0), rows[:0], rows)], layout.targets
        )
    return layout


def _split[Settings: (AnalysisSettings, SweepSettings)](
    design: Design, settings: Settings, rows: pd.DataFrame
) -> Predictions[Settings]:
    layout = Predictions(
        settings, design.samples, design.split, design.level, design.externals, design.notes
    )
    layout.evaluations = evaluations_of(design.splitter.split(rows, layout.task), layout.targets)
    return layout


def _add_controls(layout: Analysis) -> None:
    """What shows a score's worth: shuffled labels, a random ranking, and another split."""
    main, settings = layout.evaluations[CROSS_VALIDATION], layout.settings
    internal, repeats = layout.samples.iloc[main.rows], min(settings.repeats, CONTROL_REPEATS)
    layout.evaluations[RANDOM_LABELS] = _shuffled(layout, "donor", BLOCK_SHUFFLES)
    if not layout.is_pooled:
        layout.evaluations[RANDOM_TILE_LABELS] = _shuffled(layout, "tile", TILE_SHUFFLES)
        layout.evaluations[RANDOM_RANKING] = Evaluation(main.rows, main.folds[:1], main.truth[:1])

    def split_by(level: Level, folds: int, name: str, rows: pd.DataFrame) -> None:
        splitter = GroupedFolds(level, folds, repeats, settings.seed, name)
        layout.evaluations |= evaluations_of(splitter.split(rows, layout.task), layout.targets)

    honest = available_level(internal, "donor")
    # By tile if the study keeps donors apart, and otherwise by donor.
    is_honest = layout.level in (honest, "site") and not layout.has_given_folds
    level: Level = "tile" if is_honest else honest
    internal_strata = layout.task.grouped(internal).groupby("label")
    splittable = (internal_strata[level].nunique() >= 2).sum()
    can_leak = honest != "tile" and not (layout.is_pooled and internal[honest].is_unique)
    if can_leak and internal[level].nunique() >= settings.folds and splittable >= 2:
        split_by(level, settings.folds, OTHER_SPLIT, internal)
        layout.other_level = level
    with_site = internal.dropna(subset="site")
    has_sites = len(with_site) >= _MIN_SHARE_WITH_SITE * len(internal) and layout.split != "site"
    # A stray class in one site must not switch the comparison off for the others.
    is_testable = (internal_strata.site.nunique() >= 2).sum() >= 2
    if has_sites and is_testable and not layout.scores_as_published:
        split_by("site", min(settings.folds, with_site.site.nunique()), BY_SITE, with_site)
        by_site = layout.evaluations[BY_SITE]
        samples = layout.samples.iloc[by_site.rows]
        folds = permute_site_folds(samples, by_site.folds[0], layout.task, settings.seed)
        truth = np.tile(by_site.truth[0], (len(folds), 1))
        layout.evaluations[SITE_PERMUTATIONS] = Evaluation(by_site.rows, folds, truth)


def _shuffled(layout: Analysis, level: Level, shuffles: int) -> Evaluation:
    """Shuffle labels between blocks, and keep the split that is being judged.

    The tiles of a block keep one label, so a model that recognises the block scores above 0.
    """
    main, samples = layout.evaluations[CROSS_VALIDATION], layout.samples
    rows, folds = main.rows, main.folds
    if layout.external == GIVEN_TEST and not layout.has_given_folds:
        rows = np.flatnonzero(samples.split.notna())
        folds = np.where(samples.part.iloc[rows] == GIVEN_TEST, 0, TRAIN_ONLY)[None].astype(
            np.int16
        )
    blocks = block_codes(samples.iloc[rows], level)
    own = layout.targets[rows][np.unique(blocks, return_index=True)[1]]
    rngs = (rng_for(layout.settings.seed, "shuffle", level, at) for at in range(shuffles))
    truth = np.stack([rng.permutation(own)[blocks] for rng in rngs])
    return Evaluation(rows, folds[np.arange(shuffles) % len(folds)], truth)


def counts_by_head(
    heads: Mapping[str, Head], settings: AnalysisSettings, width: int
) -> dict[str, list[int]]:
    """The numbers of features at which each head is trained."""
    width = width if settings.adapter == "off" else settings.adapter_features
    ranked = feature_counts(settings.fractions or (), width)
    return {name: [width] if head.takes_bags else ranked for name, head in heads.items()}
