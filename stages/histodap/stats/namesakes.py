"""Tests whether ids that two cohorts happen to share are the same patients after all."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from histodap.compute.arrays import Array
from histodap.samples import INTERNAL

Namesakes = dict[str, dict[str, float]]
"""By external part: `count` namesakes, how many are `nearest` each other, and the `p` of that."""


def compare_namesakes(samples: pd.DataFrame, features: Array, parts: Iterable[str]) -> Namesakes:
    """An external id `PART/1` is a namesake of the internal `1`."""
    found = {}
    for part in parts:
        own, theirs = samples[samples.part == INTERNAL], samples[samples.part == part]
        level = "donor" if own.donor.notna().all() and theirs.donor.notna().all() else "slide"
        renamed = theirs[level].str.startswith(f"{part}/")
        theirs = theirs.assign(**{level: theirs[level].str.removeprefix(f"{part}/")})[renamed]
        if theirs[level].isin(own[level].dropna()).any():
            found[part] = _resemblance(
                _means(own, level, features), _means(theirs, level, features)
            )
    return found


def _means(rows: pd.DataFrame, level: str, features: Array) -> pd.DataFrame:
    """Each patient's mean features, less their class's, which also removes the cohort's stain."""
    means = {
        key: features[rows.index[at]].mean(axis=0)
        for key, at in rows.groupby([level, "label"]).indices.items()
    }
    table = pd.DataFrame(list(means.values()), pd.MultiIndex.from_tuples(means))
    return (table - table.groupby(level=1).transform("mean")).groupby(level=0).mean()


def _resemblance(own: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, float]:
    theirs = theirs[theirs.index.isin(own.index)]
    spread = own.to_numpy().std(axis=0) + 1e-12
    known, asked = own.to_numpy() / spread, theirs.to_numpy() / spread
    similarity = asked @ known.T / (np.linalg.norm(known, axis=1) + 1e-12)
    nearest = int((own.index[similarity.argmax(axis=1)] == theirs.index).sum())
    p = float(bdtrc(nearest - 1, len(theirs), 1 / len(own))) if nearest else 1.0
    return {"count": len(theirs), "nearest": nearest, "p": p}
