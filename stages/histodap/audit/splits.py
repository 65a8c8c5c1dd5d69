"""Checks a record's splits for overlap, without trusting the code that drew them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from histodap.errors import format_list
from histodap.samples import HELD_OUT, INTERNAL
from histodap.stats.predictions import CONTROLS, UNUSED, Predictions


def split_violations(predictions: Predictions[Any]) -> Iterator[str]:
    """Overlap that the spec asks for is a failed check in the report, not a violation."""
    level, partitions = predictions.level, predictions.samples.part
    ids = predictions.samples[level].where(partitions.isin([INTERNAL, HELD_OUT])).to_numpy()
    sides = {"the hold-out": (ids, partitions.to_numpy())}
    for name, evaluation in predictions.evaluations.items():
        for repeat, folds in enumerate(evaluation.folds):
            if name not in CONTROLS and not predictions.has_given_folds:
                used = folds != UNUSED
                sides[f"repeat {repeat} of {name}"] = ids[evaluation.rows[used]], folds[used]
    for where, (own, side) in sides.items():
        counts = pd.Series(side).groupby(np.asarray(own)).nunique()
        if (counts > 1).any():
            yield f"{level} {format_list(counts.index[counts > 1])} is on both sides in {where}"
