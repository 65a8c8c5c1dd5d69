"""What published splits, and the folds of predictions, show of overlap."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from histodap.audit.published.id_keys import is_numbered_tile
from histodap.audit.published.parsing import Published
from histodap.audit.published.people import People
from histodap.audit.published.scores import Scored, get_patient_keys
from histodap.audit.published.tables import each
from histodap.datasets.ids import id_key
from histodap.datasets.split_files import PublishedSplits, in_natural_order, tested_subset
from histodap.errors import format_list
from histodap.stats.tables import Row

_MAX_RETESTED_SHARE = 0.2
"""With more ids than this in several folds, the folds are resamples and not a partition."""


class Check(NamedTuple):
    name: str
    verdict: str
    """`pass`, `fail`, `notice` or `not checked`; for a claim, `reproduced` or `differs`."""
    sentence: str


def split_rows(published: PublishedSplits, people: People) -> pd.DataFrame:
    """A row per split and id, whose `side` is `train`, `val` or `test`."""
    rows = pd.DataFrame(
        [
            (name, "test" if subset == tested_subset(split) else subset, own)
            for name, split in published.splits.items()
            for subset, ids in split.items()
            for own in ids
        ],
        columns=["fold", "side", "id"],
    )
    return people.complete(rows)


def on_both_sides(splits: pd.DataFrame, column: str, side: str = "train") -> pd.DataFrame:
    """The `fold` and `column` of all that are both tested and on that side."""
    known = splits.dropna(subset=column)
    ours, theirs = (
        known.loc[known.side == own, ["fold", column]].drop_duplicates() for own in ("test", side)
    )
    return ours.merge(theirs)


def fold_rows(splits: pd.DataFrame) -> Iterator[Row]:
    for fold, rows in splits.groupby("fold", sort=False):
        row: Row = {"fold": fold} | {
            side: int((rows.side == side).sum()) for side in ("train", "val", "test")
        }
        for name, side in (("shared", "train"), ("shared_with_val", "val")):
            donors = sorted(on_both_sides(rows, "donor", side).donor)
            row |= {
                name: len(donors) if rows.donor.notna().any() else None,
                f"{name}_ids": " ".join(donors),
            }
        yield row


def balance_rows(splits: pd.DataFrame) -> Iterator[Row]:
    if "label" in splits and splits.label.nunique() <= 30:
        for (fold, side, label), count in (
            splits.groupby(["fold", "side", "label"], sort=False).size().items()
        ):
            yield {"fold": fold, "side": side, "label": label, "count": count}


def split_checks(splits: pd.DataFrame, unknown_reason: str) -> Iterator[Check]:
    n_folds, tested = splits.fold.nunique(), splits[splits.side == "test"]
    yield _shared_patients(splits, unknown_reason)
    yield _check_shared_ids(splits)
    if splits.site.isna().all():
        yield Check("shared_sites", "not checked", "Sites are unknown.")
    elif count := on_both_sides(splits, "site").site.nunique():
        sentence = f"{count} of {tested.site.nunique()} tested sites are also trained on"
        yield Check(
            "shared_sites", "notice", f"{sentence}, so the score may not hold at a new site."
        )
    else:
        yield Check("shared_sites", "pass", "No tested site is also trained on.")
    if n_folds > 1:
        yield overlap_check(tested)
        never, count = splits.key.nunique() - tested.key.nunique(), splits.key.nunique()
        sentence = f"{never:,} of {count:,} ids are never tested."
        yield Check("never_tested", "notice" if never else "pass", sentence)
    yield _balance(splits)


def _select_shared_rows(splits: pd.DataFrame, column: str) -> pd.DataFrame:
    shared = pd.concat([on_both_sides(splits, column, side) for side in ("train", "val")])
    return splits[splits[column].isin(shared[column])]


def _check_shared_ids(splits: pd.DataFrame) -> Check:
    name = "shared_ids"
    if len(shared := _select_shared_rows(splits, "key")):
        listed = format_list(shared.id.unique())
        sentence = f"{shared.key.nunique():,} ids are on both sides of a split: {listed}."
        return Check(name, "fail", sentence)
    # Equal file names in two directories may be one slide, unless their patients are known.
    names = each(splits.id, lambda text: None if is_numbered_tile(text) else id_key(text))
    shared = _select_shared_rows(splits.assign(file_name=names), "file_name")
    if len(shared := shared[shared.donor.isna()]):
        return Check(
            name,
            "not checked",
            f"{shared.file_name.nunique():,} file names are on both sides of a split, in different "
            f"directories: {format_list(shared.sort_values('file_name').id.unique(), 4)}.",
        )
    return Check(name, "pass", "No id is on both sides of a split.")


def _shared_patients(splits: pd.DataFrame, unknown_reason: str) -> Check:
    name, unknown = "shared_donors", splits.key[splits.donor.isna()].nunique()
    shared, tuned = (on_both_sides(splits, "donor", side) for side in ("train", "val"))
    found = []
    for rows, side in ((shared, "training"), (tuned, "validation")):
        if len(sizes := rows.groupby("fold").size()):
            counts = f"{sizes.min()}" + f" to {sizes.max()}" * int(sizes.max() > sizes.min())
            names = rows.sort_values(["fold", "donor"]).donor.unique()
            found.append(
                f"In {len(sizes)} of {splits.fold.nunique()} splits, {counts} patients are in both "
                f"{side} and test: {format_list(names, 12 if side == 'training' else 3)}."
            )
    if found:
        return Check(name, "fail", " ".join(found))
    if unknown == splits.key.nunique():
        return Check(name, "not checked", unknown_reason)
    if unknown:
        return Check(
            name, "not checked", f"{unknown:,} ids have no patient; no other is on both sides."
        )
    return Check(
        name, "pass", f"None of {splits.donor.nunique():,} patients is on both sides of a split."
    )


def overlap_check(tested: pd.DataFrame) -> Check:
    folds = tested.groupby("key").fold.nunique()
    if not (again := (folds > 1).sum()):
        return Check("test_overlap", "pass", "No id is tested in more than one fold.")
    sentence = f"{again:,} of {len(folds):,} tested ids are tested in several folds"
    if again <= 5:
        sentence += f" ({format_list(tested.id[tested.key.isin(folds.index[folds > 1])].unique())})"
    return Check("test_overlap", "notice", f"{sentence}, so the folds' scores are not independent.")


def _balance(splits: pd.DataFrame) -> Check:
    name = "class_balance"
    if "label" not in splits or not 1 < splits.label.nunique() <= 30:
        return Check(name, "not checked", "The splits' classes are unknown; `--table` gives them.")
    shares = (
        splits.groupby(["side", "fold"]).label.value_counts(normalize=True).unstack(fill_value=0)
    )
    if not {"train", "test"} <= set(shares.index.unique("side")):
        return Check(name, "not checked", "One side has no id whose class is known.")
    gap = (shares.loc["test"] - shares.loc["train"]).abs().max(axis=None)
    is_lacking = bool((shares.loc[["train", "test"]] == 0).any(axis=None))
    sentence = f"A class's share differs by up to {100 * gap:.0f} points between training and test"
    sentence += ", and some side lacks a class." if is_lacking else "."
    return Check(name, "notice" if gap > 0.1 or is_lacking else "pass", sentence)


def with_split_names(rows: pd.DataFrame, splits: pd.DataFrame) -> pd.Series | None:
    """The split that each prediction was made in, or None if that cannot be told."""
    ours, theirs = (sorted(own.fold.unique(), key=in_natural_order) for own in (rows, splits))
    if set(ours) <= set(theirs):
        return rows.fold
    if len(ours) == len(theirs):  # numbered from 0 in one, and from 1 in the other
        return rows.fold.map(dict(zip(ours, theirs, strict=True)))
    tested = splits[splits.side == "test"]
    if ours == [""] and tested.key.is_unique:
        level = _level(rows, splits)
        return keys_at(rows, level).map(tested.set_index("key").fold)
    return None


def keys_at(rows: pd.DataFrame, level: str) -> pd.Series:
    return each(rows.donor, id_key) if level == "donor" else rows[level]


def _level(rows: pd.DataFrame, splits: pd.DataFrame) -> str:
    """The column of the predictions that the splits' ids are of."""
    levels = [own for own in ("key", "slide_key", "donor") if own in rows]
    return max(levels, key=lambda own: keys_at(rows, own).isin(splits.key).sum())


def against_splits(scored: Scored, splits: pd.DataFrame) -> tuple[Check, pd.Series | None]:
    """Whether a split trains on ids that were predicted; and the rows whose patients it has."""
    name = "predicted_in_training"
    rows = scored.model.listed_rows
    rows = rows[rows.partition == scored.model.rows.partition.iloc[0]]
    folds, keys = with_split_names(rows, splits), keys_at(rows, _level(rows, splits))
    if folds is None or not keys.isin(splits.key).any():
        why = "their folds cannot be matched" if folds is None else "they have no id in common"
        return Check(name, "not checked", f"The predictions and the splits: {why}."), None
    trained = splits[splits.side == "train"]

    def is_trained(values: pd.Series, column: str) -> pd.Series:
        seen = pd.MultiIndex.from_frame(trained[["fold", column]].dropna())
        return pd.Series(pd.MultiIndex.from_arrays([folds, values]).isin(seen), rows.index)

    is_seen, unlisted = is_trained(keys, "key"), (~keys.isin(splits.key) | folds.isna()).sum()
    leaked = is_seen | is_trained(rows.donor, "donor")
    if is_seen.any():
        sentence = (
            f"{is_seen.sum():,} of {len(rows):,} predictions are for ids that their split trains "
            f"on: {format_list(rows.id[is_seen].unique())}. The splits of another study, or folds "
            "numbered otherwise, would give this too."
        )
        return Check(name, "fail", sentence), leaked
    if unlisted:
        sentence = f"{unlisted:,} predictions are for ids in no test set; no other is trained on."
        return Check(name, "not checked", sentence), leaked
    return Check(name, "pass", "No prediction is for an id that its split trains on."), leaked


def across_folds(model: Published, unknown_reason: str) -> tuple[Check, pd.Series | None]:
    """Without splits, the subsets and folds of predictions still show a patient who is in two."""
    name = "shared_donors"
    rows = model.listed_rows
    patients = get_patient_keys(rows)
    retested_share = (rows.groupby("key").fold.nunique() > 1).mean()
    leaked = _find_rows_in_several_subsets(rows, patients)
    sides = rows.partition + "/" + rows.fold
    if retested_share <= _MAX_RETESTED_SHARE:
        # A patient who is retested with all their slides is not split.
        patient_counts, id_counts = (
            sides.groupby(groups).transform("nunique") for groups in (patients, rows.key)
        )
        leaked |= (patient_counts > id_counts).groupby(patients).transform("any")
    if leaked.any():
        donors = sorted(rows.donor.fillna(rows.slide_key)[leaked].unique())
        return Check(
            name,
            "fail",
            f"{len(donors):,} patients are in several folds or sets: {format_list(donors, 12)}. "
            "If these are one cross-validation, they were on both sides.",
        ), leaked
    if rows.donor.isna().all():
        return Check(name, "not checked", unknown_reason), None
    if not model.training_partitions and (sides.nunique() < 2 or retested_share):
        sentence = "The training sets are unknown; `--splits` gives them."
        return Check(name, "not checked", sentence), None
    if unknown_count := rows.donor.isna().sum():
        sentence = f"{unknown_count:,} rows have no patient; no other is in several folds or sets."
        return Check(name, "not checked", sentence), None
    finding = "in one fold" if rows.fold.nunique() > 1 else "in one subset"
    if retested_share:
        finding = "in one subset of each fold"
    return Check(name, "pass", f"Each of {patients.nunique():,} patients is {finding} only."), None


def _find_rows_in_several_subsets(rows: pd.DataFrame, patients: pd.Series) -> pd.Series:
    """Subsets are compared within a fold. One that has no folds counts in all of them."""
    in_one_fold = rows.partition.groupby([patients, rows.fold]).transform("nunique") > 1
    in_any_fold = rows.partition.groupby(patients).transform("nunique") > 1
    is_fixed = rows.fold.groupby(rows.partition).transform("nunique") == 1
    return in_one_fold | (in_any_fold & is_fixed.groupby(patients).transform("any"))
