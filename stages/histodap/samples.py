"""What an analysis is run on: a table of samples and their features."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, Bags, encode_sorted, pair_codes

# The partitions in a cohort's column `part`. Any other is an external dataset's name.
INTERNAL, HELD_OUT, GIVEN_TEST = "cross validation", "held out", "given test"
COLUMNS = ["tile", "slide", "donor", "site", "label", "part", "split", "fold"]
OPTIONAL_COLUMNS = ["covariates", "n_slides", "n_tiles"]
"""The patient's other columns as JSON, and how much a pooled sample stands for."""
Level = Literal["site", "donor", "slide", "tile"]
Role = Literal["held out", "given test", "external", "off target"]
_IN_TURN = "in turn: "
_FINER: dict[Level, Level] = {"site": "donor", "donor": "slide", "slide": "tile"}


@dataclass(frozen=True)
class Cohort:
    samples: pd.DataFrame
    """A row per tile or pooled unit, with COLUMNS as text. Without ids, `order` ranks them."""
    features: Array
    """(1 + views, samples, width) float32. Layer 0 is the plain tile, the only one ever scored."""
    externals: Mapping[str, Role] = field(default_factory=dict)
    fingerprints: Array | None = None
    """Of tiles, even where a sample is the mean of several."""
    fingerprint_samples: Array | None = None
    """The sample that each belongs to."""
    bags: Bags | None = None
    """Each pooled sample's tiles."""
    acquisition: pd.DataFrame | None = None
    """A row per slide: its sample's `tile`, and its `tiles`, `scanner`, `mpp` and `pen_share`."""


def sample_table(columns: Mapping[str, object]) -> pd.DataFrame:
    return pd.DataFrame(columns).reindex(columns=COLUMNS).astype("str").reset_index(drop=True)


def repeated_fold(sides: Sequence[str]) -> str:
    """The `fold` of a sample in splits that are no partition: its side in each, or nothing."""
    return _IN_TURN + "/".join(sides)


def repeated_sides(folds: pd.Series) -> Array | None:
    """(samples, splits) from such folds, or None for plain ones."""
    codes, distinct = pd.factorize(folds)
    if not len(distinct) or not distinct.str.startswith(_IN_TURN).all():
        return None
    return np.asarray(np.array([own.removeprefix(_IN_TURN).split("/") for own in distinct])[codes])


def available_level(samples: pd.DataFrame, level: Level) -> Level:
    """`level`, or the next finer one that the samples have ids for."""
    return level if samples[level].notna().all() else available_level(samples, _FINER[level])


def group_codes(samples: pd.DataFrame, level: Level) -> Array:
    column: str = available_level(samples, level)
    if column == "tile" and "order" in samples:
        column = "order"
    return np.asarray(pd.factorize(samples[column], sort=True)[0])


def block_codes(samples: pd.DataFrame, level: Level) -> Array:
    """A block is the tiles of one class in one slide or donor."""
    return pair_codes(group_codes(samples, level), encode_sorted(samples.label))


def covariate(samples: pd.DataFrame, name: str) -> pd.Series:
    """As numbers if every value is one, and else as text. NaN where it is missing.

    `datasets.covariates` has validated the stored text, so that a comma is a decimal point.
    """
    stored = samples.get("covariates", pd.Series(None, samples.index, "str"))
    parsed = {text: json.loads(text).get(name) for text in stored.dropna().unique()}
    texts = stored.map(parsed).astype("str")
    numbers = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)
    return numbers if np.isfinite(numbers).sum() == texts.count() else texts
