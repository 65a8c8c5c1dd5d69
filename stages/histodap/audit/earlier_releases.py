"""Which tables of an earlier release's report were computed by a method that has changed."""

from typing import Any

from histodap.spec.analysis import SweepSettings
from histodap.stats.predictions import RECORD_VERSION, Predictions

RELEASE_BY_RECORD_VERSION = {1: "0.1.0", 2: "0.2.0", 3: "0.2.0"}
"""The release that can verify every table of such a record."""
_CHANGED_IN_VERSION_4 = {
    "always_commonest",
    "always_mean",
    "baseline",
    "characteristics",
    "checks",
    "hazards",
    "pairs",
    "plateau",
    "sites",
    "subgroups",
}
_TABLES_OF_MAIN_METRIC = {"results", "curve", "external", "leakage", "random_labels"}
_TABLES_OF_MAIN_METRIC |= {"intervals", "random_ranking", "slides"}


def list_changed_tables(record: Predictions[Any]) -> set[str]:
    """Empty for a record of this release."""
    if record.version == RECORD_VERSION:
        return set()
    changed = set(_CHANGED_IN_VERSION_4)
    if record.scores_as_published:
        return changed
    # Pearson's r, and scores over folds by site, were pooled over the folds.
    if record.task.main == "pearson" or record.split == "site":
        changed |= _TABLES_OF_MAIN_METRIC
    # A test set of one class had a specificity of 0.
    if (record.samples.groupby("part").label.nunique() == 1).any():
        changed |= {
            "results",
            "models" if isinstance(record.settings, SweepSettings) else "external",
        }
    return changed
