"""Checks whether something other than tissue predicts the label."""

from collections.abc import Iterator

import pandas as pd

from histodap.errors import format_list
from histodap.samples import INTERNAL, block_codes
from histodap.stats.association import compute_auroc, compute_kruskal_p, cramers_v
from histodap.stats.predictions import Analysis
from histodap.stats.verdicts import Check

ALPHA = 0.03
"""For all the factors together."""
MIN_AUROC = 0.6
_MIN_CLASS_SIZE = 10
_FACTORS = {
    "tiles": "the number of tiles",
    "scanner": "the scanner",
    "mpp": "µm/px",
    "pen_share": "the share of pen",
    "icc_profile": "the ICC profile",
}
_AGGREGATIONS = {
    "tiles": "sum",
    "scanner": "first",
    "mpp": "first",
    "pen_share": "mean",
    "icc_profile": "first",
}


def check_acquisition(predictions: Analysis) -> Iterator[Check]:
    """Yields nothing for ready-made tiles, which have no slides."""
    if predictions.acquisition is None:
        return
    internal = predictions.task.grouped(predictions.samples[predictions.samples.part == INTERNAL])
    slides = internal.assign(block=block_codes(internal, "donor"))[["tile", "block", "label"]]
    slides = slides.merge(predictions.acquisition, on="tile")
    # A third digit would only tell apart scanners of one make.
    slides = slides.assign(mpp=slides.mpp.map("{:.2g}".format, "ignore"))
    # `icc_profile` is absent if no slide has a profile, and in records of release 0.2.0.
    aggregations = {column: _AGGREGATIONS[column] for column in _FACTORS if column in slides}
    donors = slides.groupby("block").agg({"label": "first"} | aggregations)

    tests = {}
    constant = []
    unknown = []
    for column in aggregations:
        description = _FACTORS[column]
        known = donors.dropna(subset=column)
        if known.label.nunique() < 2:
            unknown.append(description)
        elif known[column].nunique() < 2:
            constant.append(description)
        else:
            is_category = _AGGREGATIONS[column] == "first"
            auroc, p = _test_factor(known[column], known.label, is_category)
            tests[f"{description} (AUROC {auroc:.2f})"] = (auroc, p)
    predictive = [
        text for text, (auroc, p) in tests.items() if auroc >= MIN_AUROC and p < ALPHA / len(tests)
    ]
    if predictive:
        sentence = f"The label is predicted by {format_list(predictive)}, without the tissue."
        yield Check("acquisition", "fail", sentence)
        return
    sentences = [
        f"{opening} {format_list(factors)}."
        for opening, factors in (
            ("The label is not shown to be predicted by", list(tests)),
            ("The same for all:", constant),
            ("Not known:", unknown),
        )
        if factors
    ]
    yield Check("acquisition", "pass" if tests or constant else "not checked", " ".join(sentences))


def _test_factor(values: pd.Series, labels: pd.Series, is_category: bool) -> tuple[float, float]:
    """The highest AUROC of one class against the rest, and the p-value over all classes."""
    sizes = labels.value_counts()
    aurocs = []
    for label in sizes.index[sizes >= min(_MIN_CLASS_SIZE, sizes.iloc[1])]:
        is_positive = labels == label
        scores = is_positive.groupby(values).transform("mean") if is_category else values
        aurocs.append(compute_auroc(scores, is_positive))
    p = cramers_v(values, labels)[1] if is_category else compute_kruskal_p(values, labels)
    return max(aurocs), p
