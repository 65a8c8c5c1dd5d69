"""Scores published predictions by each convention, with intervals over patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from histodap.audit.published.parsing import Published
from histodap.audit.published.subsets import sort_partitions
from histodap.compute.arrays import Array, pair_codes
from histodap.stats import intervals
from histodap.stats.intervals import UNDEFINED, Estimate
from histodap.stats.tables import Row
from histodap.stats.voting import mean_scores
from histodap.tasks.base import Metric, Outcome, WeightedMetric

POOLED, MEAN = "pooled", "mean over folds"
_MAX_SHARE_WITHOUT_DONOR = 0.1


def _codes(values: pd.Series) -> Array:
    return np.asarray(pd.factorize(values, sort=True)[0])


def get_patient_keys(rows: pd.DataFrame) -> pd.Series:
    """Each row's patient or, where that is unknown, its slide."""
    return rows.donor.fillna("/" + rows.slide_key)


@dataclass(frozen=True)
class Scored:
    """One model on one partition."""

    model: Published
    inherits_donors: bool = False
    """Whether this is part of a set that is scored by patient."""

    @cached_property
    def ids(self) -> dict[str, Array]:
        """Each row's code for every unit that is known, the coarsest first."""
        rows, found = self.model.rows, {}
        if self.inherits_donors or rows.donor.isna().mean() <= _MAX_SHARE_WITHOUT_DONOR:
            found["donor"] = _codes(get_patient_keys(rows))
        if self.model.unit == "tile" and "slide" in rows:
            found["slide"] = _codes(rows.slide)
        return found | {self.model.unit: _codes(rows.key)}

    @cached_property
    def _each_row(self) -> Outcome:
        model = self.model
        targets = model.task.targets(model.rows)
        calls = np.zeros(len(targets), int) if model.calls is None else model.calls
        clusters = next(iter(self.ids.values()))
        return Outcome(targets, calls, clusters, model.scores, _codes(model.rows.fold))

    @property
    def has_interval(self) -> bool:
        """Tiles of unknown slides are not independent."""
        return next(iter(self.ids)) != "tile"

    @cached_property
    def n_folds(self) -> int:
        return int(self.model.rows.fold.nunique())

    @cached_property
    def overlaps(self) -> bool:
        """Whether some id is tested in several folds."""
        return bool(self.n_folds > 1 and self.model.rows.groupby("key").fold.nunique().max() > 1)

    @cached_property
    def units(self) -> list[str]:
        """Those with one truth each."""
        truth = self._each_row.truth
        return [
            unit
            for unit, codes in self.ids.items()
            if unit == self.model.unit or pair_codes(codes, truth).max() == codes.max()
        ]

    @property
    def conventions(self) -> list[str]:
        """The one to quote first."""
        if self.n_folds == 1:
            return [POOLED]
        if self.overlaps:
            return [MEAN, POOLED]
        within_folds = self.model.task.within_folds_convention
        return [within_folds, POOLED, MEAN] if within_folds else [POOLED, MEAN]

    @property
    def metrics(self) -> dict[str, Metric]:
        has = {True: self.model.scores is not None, False: self.model.calls is not None}
        return {
            n: m for n, m in self.model.task.metrics.items() if has[isinstance(m, WeightedMetric)]
        }

    @property
    def leading(self) -> list[str]:
        """The metrics for a summary."""
        task = self.model.task
        return [
            name for name in dict.fromkeys((*task.compared, *task.headline)) if name in self.metrics
        ]

    def outcomes(self, unit: str = "", convention: str = "") -> list[Outcome]:
        unit, convention = unit or self.units[0], convention or self.conventions[0]
        outcome = self._each_row
        assert outcome.folds is not None
        if unit != self.model.unit:
            codes = self.ids[unit]
            outcome = _combined(
                outcome, codes if convention == POOLED else pair_codes(codes, outcome.folds)
            )
        outcome = replace(outcome, truth=self.model.task.values(outcome.truth))
        if convention == MEAN:
            return outcome.by_fold()
        return [replace(outcome, folds=None) if convention == POOLED else outcome]

    def jackknife(self, name: str, outcomes: Sequence[Outcome]) -> intervals.Jackknife | None:
        metric = self.metrics[name]
        defined = list(filter(metric.is_defined, outcomes))
        # As scikit-learn does, an undefined count metric is 0 in a mean over folds.
        kept = defined if isinstance(metric, WeightedMetric) else outcomes
        return intervals.jackknife(metric, kept, paired=outcomes) if defined else None

    def estimate(self, name: str, outcomes: Sequence[Outcome] | None = None) -> Estimate:
        if not (spread := self.jackknife(name, outcomes or self.outcomes())):
            return UNDEFINED
        if not self.has_interval:
            return replace(UNDEFINED, value=spread.value)
        return intervals.interval_of(self.metrics[name], spread, self.n_folds > 1)

    def only(self, kept: Array) -> "Scored":
        return Scored(self.model.take(np.flatnonzero(kept)), "donor" in self.ids)


def _combined(rows: Outcome, units: Array) -> Outcome:
    """Mean scores. The call is the highest of those or, if the authors' is not, the commonest."""
    scores = None if rows.scores is None else mean_scores(rows.scores, units)
    follows_scores = (
        rows.scores is not None and (rows.predicted == rows.scores.argmax(axis=1)).all()
    )
    if scores is not None and follows_scores:
        calls = scores.argmax(axis=1)
    else:
        width = rows.predicted.max() + 1 if scores is None else scores.shape[1]
        votes = mean_scores(np.eye(width)[rows.predicted], units)
        calls = (votes + (0 if scores is None else 1e-9 * scores)).argmax(axis=1)
    first = rows.take(np.unique(units, return_index=True)[1])
    return replace(first, predicted=calls, scores=scores)


def by_partition(model: Published) -> dict[str, Scored]:
    """Test sets first."""
    names = sort_partitions(model.rows.partition.unique().tolist())
    return {
        name: Scored(model.take(np.flatnonzero(model.rows.partition == name))) for name in names
    }


def result_rows(partition: str, scored: Scored, is_first: bool) -> Iterator[Row]:
    for unit in scored.units:
        for convention in scored.conventions:
            outcomes = scored.outcomes(unit, convention)
            is_quoted = is_first and (unit, convention) == (scored.units[0], scored.conventions[0])
            for metric in scored.metrics:
                found = vars(scored.estimate(metric, outcomes))
                place = {"convention": convention, "partition": partition, "quoted": is_quoted}
                count = int(scored.ids[unit].max()) + 1
                yield {
                    "model": scored.model.name,
                    "metric": metric,
                    "unit": unit,
                    **found,
                    **place,
                    "count": count,
                }


def site_rows(scored: Scored) -> Iterator[Row]:
    sites = scored.model.rows.site
    for site in sorted(sites.dropna().unique()) if sites.nunique() > 1 else ():
        yield {"model": scored.model.name, "site": site} | subset_scores(
            scored, (sites == site).to_numpy()
        )


def subset_scores(scored: Scored, kept: Array) -> Row:
    """All folds together, since a subset is too small to score fold by fold."""
    own = scored.only(kept)
    within = own.model.task.within_folds_convention or POOLED
    outcomes, row = own.outcomes(scored.units[0], within), dict[str, float]()
    row["count"] = int(own.ids[scored.units[0]].max()) + 1
    for name in own.leading:
        found = own.estimate(name, outcomes)
        row |= {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}
    return row


def pair_rows(models: Sequence[Scored], skipped: list[str]) -> Iterator[Row]:
    """First minus second, on the ids that both tested. Other pairs go into `skipped`."""
    for pair in combinations(models, 2):
        names = [own.model.name for own in pair]
        columns = ["key", "fold"] if any(own.overlaps for own in pair) else ["key"]
        keys = [pd.MultiIndex.from_frame(own.model.rows[columns]) for own in pair]
        if not keys[0].isin(keys[1]).any():
            skipped.append(f"{names[0]} and {names[1]} test no id in common")
            continue
        first, second = (own.only(keys[at].isin(keys[1 - at])) for at, own in enumerate(pair))
        truths = [own.model.rows.groupby("key").label.first() for own in (first, second)]
        if not truths[0].equals(truths[1]) or first.units != second.units or not first.has_interval:
            skipped.append(
                f"{names[0]} and {names[1]} differ in their truth, or lack ids of patients"
            )
            continue
        shared = [own for own in first.conventions if own in second.conventions]
        for convention in shared:
            outcomes = [own.outcomes("", convention) for own in (first, second)]
            for metric in (own for own in first.leading if own in second.metrics):
                ours, theirs = (
                    first.jackknife(metric, outcomes[0]),
                    second.jackknife(metric, outcomes[1]),
                )
                if ours and theirs and len(ours.without) == len(theirs.without):
                    gap = intervals.paired_interval(
                        ours, theirs, np.isfinite(first.metrics[metric].lowest), first.n_folds > 1
                    )
                    key = {
                        "first": names[0],
                        "second": names[1],
                        "metric": metric,
                        "convention": convention,
                    }
                    count = int(first.ids[first.units[0]].max()) + 1
                    yield key | {"unit": first.units[0], "count": count, **vars(gap)}
