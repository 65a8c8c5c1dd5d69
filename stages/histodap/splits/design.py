"""Decides how a cohort is split, and refuses a study that cannot work. Needs no features."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, rng_for
from histodap.errors import HistodapError, format_list
from histodap.samples import (
    GIVEN_TEST,
    HELD_OUT,
    INTERNAL,
    Level,
    Role,
    available_level,
    group_codes,
    repeated_sides,
)
from histodap.spec.analysis import AnalysisSettings, Split, SweepSettings
from histodap.splits.base import GivenFolds, GroupedFolds, Splitter
from histodap.splits.learning_curve import LearningCurve
from histodap.splits.stratified import class_table, hold_out

HOLDOUT, MIN_HELD_OUT, MAX_FOLDS = 0.2, 5, 10_000
MIN_PER_CLASS, ENOUGH_PER_CLASS = 2, 20
"""Held-out groups of a class: the fewest that can be scored, and enough to say something."""


@dataclass(frozen=True)
class Design:
    samples: pd.DataFrame
    """With each one's partition settled."""
    splitter: Splitter
    split: Split
    level: Level
    """What the splits that histodap draws keep together."""
    externals: dict[str, Role]
    notes: list[str] = field(default_factory=list)


def choose_level(internal: pd.DataFrame, split: Split | None) -> Level:
    if split is None or split == "given":
        level = available_level(internal, "donor")
        if level == "tile" and split is None:
            raise HistodapError(
                "there is neither a donor nor a slide column, so one patient could sit on "
                "both sides of a split. Add one, or accept inflated scores with `split: tile`"
            )
        return level
    if internal[split].isna().any():
        raise HistodapError(f"`split: {split}` needs a {split} for every row")
    return split


def design_sweep(
    samples: pd.DataFrame, externals: Mapping[str, Role], settings: SweepSettings
) -> Design:
    level, roles = choose_level(samples[samples.part == INTERNAL], settings.split), dict(externals)
    if holds_out := set(roles.values()) <= {"off target"}:
        roles = {HELD_OUT: "held out", **roles}
    return Design(samples, LearningCurve(level, settings, holds_out), level, level, roles)


def design_study(
    samples: pd.DataFrame,
    externals: Mapping[str, Role],
    settings: AnalysisSettings,
    as_published: bool = False,
) -> Design:
    """`as_published` allows what `protocol: paper` does, such as a hold-out that lacks a class."""
    as_published = as_published or settings.protocol == "paper"
    samples, roles, notes = samples.copy(), dict(externals), list[str]()
    own = samples[samples.part == INTERNAL]
    has_given = own[["split", "fold"]].notna().any(axis=None)
    if settings.split == "given" and not has_given:
        raise HistodapError("`split: given` needs a `split` or `fold` column in the table")
    asked = settings.split or ("given" if has_given else None)
    level = choose_level(own, asked if as_published else settings.split)
    if asked == "given" and (tested := own.index[own.split == "test"]).size:
        samples.loc[tested, "part"] = GIVEN_TEST
        roles = {GIVEN_TEST: "given test", **roles}
    task = settings.task_type.of(samples, settings.positive)
    splitter: Splitter = GroupedFolds(level, settings.folds, settings.repeats, settings.seed)
    if asked == "given" and samples.fold[samples.part == INTERNAL].notna().all():
        splitter = GivenFolds()
    elif _uses_holdout(settings, as_published) and set(roles.values()) <= {"off target"}:
        held, too_few = _hold_out(
            task.grouped(own), task.strata(own), level, settings, as_published
        )
        if too_few:
            notes.append(
                f"Holding out {settings.holdout or HOLDOUT:.0%} would leave fewer than {too_few} "
                f"to test on, so all go to cross-validation and there is no separate test set."
            )
        else:
            samples.loc[own.index[held], "part"] = HELD_OUT
            roles = {HELD_OUT: "held out", **roles}
    notes += _require_enough(
        task.grouped(samples[samples.part == INTERNAL]), splitter, settings.folds
    )
    mixed_count = (own.groupby("donor").label.nunique() > 1).sum()
    if settings.unit == "slide" and mixed_count and not as_published:
        notes.append(
            f"Scores are per slide, not per patient: {mixed_count:,} of {own.donor.nunique():,} "
            "patients have slides with different labels."
        )
    if samples[settings.unit or "tile"].isna().any():
        raise HistodapError(f"`unit: {settings.unit}` needs a {settings.unit} for every row")
    return Design(samples, splitter, asked or level, level, roles, notes)


def _uses_holdout(settings: AnalysisSettings, as_published: bool) -> bool:
    """Per slide or donor, a hold-out's error is up to twice that of cross-validating everyone."""
    if settings.holdout is None:
        return as_published or settings.unit not in ("slide", "donor")
    return settings.holdout > 0


def _hold_out(
    own: pd.DataFrame, strata: Array, level: Level, settings: AnalysisSettings, as_published: bool
) -> tuple[Array, str | None]:
    """Marks the rows to hold out, or says what they would be too few of."""
    groups = group_codes(own, level)
    table, held = class_table(groups, strata), np.zeros(len(own), bool)
    if (count := (settings.holdout or HOLDOUT) * len(table)) >= MIN_HELD_OUT - 1e-9:
        held = hold_out(table, round(count), rng_for(settings.seed, "hold-out"))[groups]
    if not held.any():
        return held, f"{MIN_HELD_OUT} {level}s"
    per_class = own[level].where(held).groupby(own.label).nunique()
    # Many tiles of a few donors can test the common classes, but not a rare one.
    is_rare = per_class < per_class.mean() / 2
    needs_more = is_rare & (settings.holdout is None)
    needed = np.where(needs_more, ENOUGH_PER_CLASS, MIN_PER_CLASS)
    if as_published or not (is_short := (per_class < needed).to_numpy()).any():
        return held, None
    return (
        held,
        f"{needed[is_short].max()} {level}s of {format_list(map(repr, per_class.index[is_short]))}",
    )


def _require_enough(internal: pd.DataFrame, splitter: Splitter, folds: int) -> list[str]:
    """Returns a note of any class that cannot be both trained and tested."""
    group = splitter.keeps_together or "fold"
    if (
        group == "fold"
        and repeated_sides(internal.fold) is None
        and internal.fold.nunique() > MAX_FOLDS
    ):
        raise HistodapError(f"there are more than {MAX_FOLDS:,} given folds")
    if splitter.keeps_together and (count := internal[group].nunique()) < folds:
        raise HistodapError(
            f"{folds} folds need {folds} {group}s or more, and there are {count}; "
            "add some, or lower `folds`"
        )
    holders = internal.groupby("label")[group].nunique()
    lonely = format_list(map(repr, holders.index[holders < 2]))
    if (holders >= 2).sum() < 2:
        raise HistodapError(
            f"a class must be in two {group}s to be both trained and tested, "
            f"and these are in one only: {lonely}"
        )
    note = (
        f"In one {group} only, so never both trained and tested, and always scored as wrong in "
        f"cross-validation: {lonely}. The experiment's `labels` can leave a class out."
    )
    return [note] if lonely else []
