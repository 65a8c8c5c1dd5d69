"""Predicting who will have an event sooner.

A label is the time to the event or, with a `+` after it, to the end of follow-up without one.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.errors import HistodapError
from histodap.samples import INTERNAL
from histodap.tasks.base import Metric, Outcome, Task
from histodap.tasks.concordance import Concordance
from histodap.tasks.likelihoods import CoxLikelihood
from histodap.tasks.numbers import parse_numbers

RISK_GROUPS = ("low risk", "high risk")
"""A risk is relative to the median of its model's training set, so the two meet at 0."""
MIN_EVENTS = 5


def survival_label(time: float, has_event: bool) -> str:
    return f"{time:.12g}" + ("" if has_event else "+")


class Survival(Task):
    name, default_head, control_head = "survival", "cox", "cox"
    headline = compared = by_subgroup = ("cindex",)
    stratified_by = "event"
    chance = 0.5
    answer = "risk"
    within_folds_convention = "pairs within folds"
    likelihood = CoxLikelihood
    has_one_label_per_donor = True

    def __init__(self, labels: list[str]) -> None:
        self.labels, self.outputs = labels, ["risk"]
        times = parse_numbers([own.removesuffix("+") for own in labels], "for survival, the time")
        self._values = np.array([(times[own.removesuffix("+")], own[-1] != "+") for own in labels])
        self._is_censored = True

    @classmethod
    def of(cls, samples: pd.DataFrame, positive: str | None = None) -> Self:
        task = cls(sorted(samples.label.unique()))
        events = task.values(task.targets(samples[samples.part == INTERNAL]))[:, 1]
        if events.sum() < MIN_EVENTS:
            raise HistodapError(
                f"{events.sum():.0f} of {len(events):,} have an event, and a study needs "
                f"{MIN_EVENTS}"
            )
        task._is_censored = (events == 0).sum() >= MIN_EVENTS
        return task

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return {"cindex": Concordance()}

    def values(self, targets: Array) -> Array:
        """(..., 2): the time, and 1 for an event."""
        return np.asarray(self._values[targets])

    @cached_property
    def stratum_names(self) -> list[str]:
        times, events = self._values.T
        if self._is_censored:
            return ["event" if own else "censored" for own in events]
        return ["earlier half" if own else "later half" for own in times <= np.median(times)]

    def truth_columns(self, targets: Array) -> dict[str, Array]:
        times, events = self.values(targets).T
        return super().truth_columns(targets) | {"time": times, "event": events.astype(int)}

    @staticmethod
    def prediction_columns(outputs: Sequence[Any], calls: Array, scores: Array) -> dict[str, Array]:
        risks = scores[:, 0].astype(float)
        return {"predicted": np.array(RISK_GROUPS)[(risks > 0).astype(int)], "risk": risks}


def count_events(outcome: Outcome) -> int:
    return int(outcome.truth[:, 1].sum())
