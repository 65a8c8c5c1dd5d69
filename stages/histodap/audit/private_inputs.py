"""Gives a pseudonymised report's input files their real names, to compare them with today's."""

import pandas as pd

from histodap.report.privacy import WITHHELD_IF_LEFT_OUT
from histodap.report.pseudonyms import Pseudonyms


def restore_inputs(
    stated: pd.DataFrame, current: pd.DataFrame, pseudonyms: Pseudonyms
) -> pd.DataFrame:
    """One dataset's rows of inputs.parquet, with real ids. `current` is indexed by name.

    What the report withholds is taken from `current`, so that it never counts as a change.
    """
    restored = pseudonyms.restore(stated)
    current = current.reindex(restored.name).set_axis(restored.index)
    for level in current.columns.intersection(["slide", "donor"]):
        is_prefixed = restored[level] == restored.dataset + "/" + current[level]
        restored[level] = current[level].where(is_prefixed, restored[level])
    # A file without a checksum was left out unread. If it has one now, it takes part.
    is_unusable = stated.problem.notna() & (stated.sha256.notna() == current.sha256.notna())
    for column in current.columns.intersection(["label", *WITHHELD_IF_LEFT_OUT]):
        is_withheld = is_unusable if column == "label" else ~stated.is_analysed
        restored[column] = current[column].where(is_withheld, restored[column])
    return restored


def match_by_content(stated: pd.DataFrame, current: pd.DataFrame) -> Pseudonyms:
    """The key, as far as the files' checksums give it. A clone has the report but not its key."""

    def number_copies(files: pd.DataFrame) -> pd.DataFrame:
        files = files.sort_values("name").reindex(columns=["name", "slide", "donor", "sha256"])
        return files.assign(copy=files.groupby("sha256").cumcount())

    pairs = number_copies(stated).merge(number_copies(current.reset_index()), on=["sha256", "copy"])
    parts = [
        pd.DataFrame({"kind": kind, "pseudonym": pairs[f"{column}_x"], "id": pairs[f"{column}_y"]})
        for kind, column in (("file", "name"), ("slide", "slide"), ("donor", "donor"))
    ]
    # One to one, so that two patients who were merged, or one who was divided, count as a change.
    key = pd.concat(parts).dropna().drop_duplicates(["kind", "pseudonym"])
    return Pseudonyms(key.drop_duplicates(["kind", "id"]).astype("str"))
