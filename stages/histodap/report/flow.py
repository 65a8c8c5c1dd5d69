"""The participant flow: from the files that were listed to those that were analysed."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from histodap.datasets.normalize import normalize_name


class Step(NamedTuple):
    dataset: str
    text: str
    files: int
    donors: int
    """For an exclusion, those who have no file left."""


def participant_flow(files: pd.DataFrame, provenance: Mapping[str, Any]) -> Iterator[Step]:
    spec = provenance["spec"]
    for use in (spec, *spec["external"]):
        name = use["dataset"]
        left = files[files.dataset == name]
        unseen = provenance.get("without_slides", {}).get(name, 0)
        yield Step(name, "Listed", len(left), left.donor.nunique() + unseen)
        if unseen:
            yield Step(name, "Left out: in the clinical table, with no file", 0, unseen)
        reasons = left.problem
        if use["labels"]:
            is_mapped = left.label.map(normalize_name).isin([*map(normalize_name, use["labels"])])
            reasons = reasons.fillna(("the label " + left.label + " is not studied")[~is_mapped])
        for reason, own in left.groupby(reasons):
            before, left = left.donor.nunique(), left.drop(own.index)
            yield Step(name, f"Left out: {reason}", len(own), before - left.donor.nunique())
        yield Step(name, "Analysed", len(left), left.donor.nunique())
