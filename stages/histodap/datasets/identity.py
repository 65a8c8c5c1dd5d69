"""Decides whether an id that two datasets share means the same patient or slide."""

import re
from collections import defaultdict

import pandas as pd

from histodap.errors import HistodapError, format_list

_COUNTER = re.compile(
    r"(|[a-z]{1,3}|patient|case|subject|donor|slide|sample|image|scan|specimen)[-_ #]?(\d{1,4})",
    re.IGNORECASE,
)
_FIRST_NUMBERS, _SPARSEST = 5, 0.2


def with_own_ids(
    trained: pd.DataFrame, tested: pd.DataFrame, dataset: str, same_ids: bool | None
) -> pd.DataFrame:
    """`tested`, with `dataset/` before ids that only coincide with those of `trained`.

    Both have the columns `donor`, `slide` and `sha256`. A file that both hold is never renamed.
    """
    if same_ids:
        return tested
    copied = tested.sha256.isin(trained.sha256.dropna())
    has_donors = trained.donor.notna().all() and tested.donor.notna().all()
    renamed = {}
    for level in ("donor", "slide"):
        shared = tested[level].isin(trained[level].dropna())
        if not shared.any() or (shared & copied).any():
            continue
        # A slide that is shared shows as a shared donor, where there are donors.
        is_settled = same_ids is False or (level == "slide" and has_donors)
        if is_settled or _count_alike(trained[level], tested[level], tested[level][shared]):
            renamed[level] = f"{dataset}/" + tested[level]
    return tested.assign(**renamed)


def require_unseen(trained: pd.DataFrame, tiles: pd.DataFrame, source: str) -> None:
    """Refuse an Adapter whose experiment, `source`, learned from any of these patients."""
    for dataset, own in tiles.groupby("dataset"):
        ids = {level: own[level].str.removeprefix(f"{dataset}/") for level in ("donor", "slide")}
        own = with_own_ids(trained, own.assign(**ids), dataset, None)
        for column, name in (("donor", "donor"), ("slide", "slide"), ("sha256", "file")):
            if (shared := own[column].isin(trained[column].dropna())).any():
                raise HistodapError(
                    f"`adapter_from`: the Adapter of {source!r} has seen the labels of {name}s in "
                    f"{dataset!r}: {format_list(own[name][shared].unique())}. Use `adapter: "
                    f"per-fold`"
                )


def _count_alike(first: pd.Series, second: pd.Series, shared: pd.Series) -> bool:
    """Whether the shared ids are plain numbers that both sides count up from the same start."""
    matches = [_COUNTER.fullmatch(own) for own in shared.unique()]
    if not all(matches):
        return False
    sides = [(_counters(ids), ids.nunique()) for ids in (first, second)]
    for prefix in {match[1].lower() for match in matches if match}:
        starts = [min(counters[prefix]) for counters, _ in sides]
        if abs(starts[0] - starts[1]) > _FIRST_NUMBERS or min(starts) % 100 > _FIRST_NUMBERS:
            return False
        for counters, count in sides:
            run = counters[prefix]
            is_dense = len(run) >= _SPARSEST * (max(run) - min(run) + 1)
            if not is_dense or 2 * len(run) < count:
                return False
    return True


def _counters(ids: pd.Series) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for own in ids.dropna().unique():
        if match := _COUNTER.fullmatch(own):
            numbers[match[1].lower()].add(int(match[2]))
    return numbers
