"""Judges a published number against every convention by which it may have been computed."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from histodap.audit.published.leaks import Check
from histodap.datasets.columns import heading_key
from histodap.errors import HistodapError, suggest
from histodap.tasks.base import TITLES

_OTHER_NAMES = {"auc": "auroc", "rocauc": "auroc", "aucroc": "auroc", "ap": "average_precision"}
_OTHER_NAMES |= {"auprc": "average_precision", "recall": "sensitivity", "precision": "ppv"}
_OTHER_NAMES |= {"bacc": "balanced_acc", "concordance": "cindex", "r": "pearson"}
_CLAIM = re.compile(r"(?:(.+):)?([^:=]+)=\s*([-−]?\d{0,12}[.,]?(\d{0,12}))\s*(%?)")


@dataclass(frozen=True)
class Claim:
    text: str
    model: str | None
    metric: str
    value: float
    digits: int


def parse_claim(text: str) -> Claim:
    if not ((found := _CLAIM.fullmatch(text.strip())) and re.search(r"\d", found[3])):
        raise HistodapError(f"--claim {text!r}: expected METRIC=VALUE, such as auroc=0.93")
    names = {heading_key(own): name for name, title in TITLES.items() for own in (name, title)}
    if not (metric := (_OTHER_NAMES | names).get(heading_key(found[2]))):
        raise HistodapError(f"--claim {text!r}: unknown metric; {suggest(found[2], TITLES)}")
    value = float(found[3].replace(",", ".").replace("−", "-"))
    digits = len(found[3].replace(",", ".").partition(".")[2])
    if found[5] or (value > 1 and metric != "mae"):
        value, digits = value / 100, digits + 2
    return Claim(text.strip(), found[1], metric, value, digits)


def convention_of(row: pd.Series, names_model: bool) -> str:
    unit = "patient" if row.unit == "donor" else row.unit
    where = [row.model] * names_model + [row.partition] * bool(row.partition)
    return ", ".join([*where, f"per {unit}", row.convention])


def judge(claim: Claim, results: pd.DataFrame, training: Collection[tuple[str, str]]) -> Check:
    """`training` has the model and the partition of each set of training rows."""
    name, models = f"claim {claim.text}", list(results.model.unique()) if len(results) else []
    if claim.model is not None and claim.model not in models:
        raise HistodapError(
            f"--claim {claim.text!r}: no such model; {suggest(claim.model, models)}"
        )
    rows = results[(results.metric == claim.metric) & results.value.notna()] if models else results
    if rows.empty or (rows := rows[rows.model == claim.model] if claim.model else rows).empty:
        return Check(name, "not checked", f"The files do not give {TITLES[claim.metric]}.")
    gaps = (rows.value - claim.value).abs()
    is_same = gaps <= 0.5 * 10**-claim.digits + 1e-9
    is_tested = ~pd.MultiIndex.from_frame(rows[["model", "partition"]]).isin(training)
    title = TITLES[claim.metric]

    def describe_rows(selected: pd.DataFrame) -> str:
        return "; ".join(
            f"{row.value:.{claim.digits + 1}f} {convention_of(row, len(models) > 1)}"
            for _, row in selected.head(3).iterrows()
        )

    if len(matching := rows[is_same & is_tested]):
        return Check(
            name, "reproduced", f"To the digits given, {title} is {describe_rows(matching)}."
        )
    if not is_tested.any():
        return Check(name, "not checked", f"Only the training rows give {title}.")
    finding = "No convention gives it."
    if is_same.any():
        finding = f"It matches only the training rows: {describe_rows(rows[is_same])}."
    nearest = describe_rows(rows.loc[[gaps[is_tested].idxmin()]])
    return Check(name, "differs", f"{finding} The nearest {title} is {nearest}.")
