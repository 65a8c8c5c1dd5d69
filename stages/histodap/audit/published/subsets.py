"""Finds which rows of a table of predictions are for training, validation or testing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from histodap.datasets.columns import heading_key
from histodap.datasets.given_splits import FALSE, TRUE
from histodap.datasets.ids import whole_number
from histodap.errors import HistodapError, format_list
from histodap.samples import INTERNAL

_WORDS = (
    r"(?P<train>train(?:ing|val)?|trn|development|discovery|derivation)"
    r"|(?P<val>val(?:id|idation)?|dev|tun(?:e|ing))"
    r"|(?P<test>test(?:ing)?|(?:hold|held)[-_ ]?out|external)"
)
SUBSET_WORD = re.compile(rf"(?<![a-z])(?:{_WORDS})(?:set)?(?![a-z])", re.I)
_SUBSET_NAME = re.compile(
    rf"(?:(?:(?:fold|split|cv)?[-_ ]?\d+|internal|external|train)[-_ ])?(?:{_WORDS})"
    r"(?:[-_ ]?(?:set|cohort|data))?(?:[-_ ]?(?:fold)?[-_ ]?\d+)?",
    re.I,
)
_FLAG_HEADING = re.compile(rf"(?P<prefix>is|in)?(?:{_WORDS})(?:set)?")
_QUOTING_ORDER = ("test", None, "val", "train")
_MAX_PARTITION_COUNT = 20
_FOLDS_PARTITION = "folds"


@dataclass(frozen=True)
class SubsetColumn:
    """Each row's partition, and its fold if the same cells state it."""

    indices: list[int]
    partitions: list[str]
    folds: list[str] | None = None


def get_subset(text: str) -> str | None:
    """`train`, `val` or `test`; None if `text` names none, or both training and test."""
    subsets = {match.lastgroup for match in SUBSET_WORD.finditer(text)}
    if {"train", "test"} <= subsets:
        return None
    return next((subset for subset in ("train", "test", "val") if subset in subsets), None)


def is_subset_name(text: str) -> bool:
    """Whether all of `text` is a name such as `train`, `Test set` or `fold0_val`."""
    return bool(_SUBSET_NAME.fullmatch(text))


def find_training_partitions(partitions: Collection[str]) -> set[str]:
    """histodap's own predictions have no training rows, whatever a dataset is named."""
    if INTERNAL in partitions:
        return set()
    return {name for name in partitions if get_subset(name) == "train"}


def sort_partitions(partitions: Collection[str]) -> list[str]:
    """The partition to quote comes first."""
    if INTERNAL in partitions:
        return sorted(partitions, key=lambda name: (name == INTERNAL, get_subset(name) == "val"))
    return sorted(partitions, key=lambda name: _QUOTING_ORDER.index(get_subset(name)))


def find_subset_column(
    header: Sequence[str], columns: Mapping[int, list[str]], fold_indices: Collection[int]
) -> SubsetColumn | None:
    """Judges `columns`, the cells of each candidate by index, by content and not by heading."""
    candidates = [
        parse_subset_column(index, cells, index in fold_indices)
        for index, cells in columns.items()
        if _has_subset_names(cells, index in fold_indices)
    ]
    if flags := parse_flag_columns(header, columns):
        candidates.append(flags)
    if not candidates:
        return None
    indices = [index for candidate in candidates for index in candidate.indices]
    if len({_mark_training_rows(candidate) for candidate in candidates}) > 1:
        raise HistodapError(
            f"{format_list(repr(header[index]) for index in indices)} could each separate "
            "training from test rows; use `--subset COLUMN` or `--subset none`"
        )
    return max(candidates, key=lambda candidate: candidate.folds is not None)


def _mark_training_rows(column: SubsetColumn) -> tuple[bool, ...]:
    training = find_training_partitions(set(column.partitions))
    return tuple(name in training for name in column.partitions)


def _has_subset_names(cells: list[str], is_fold_column: bool) -> bool:
    subsets = {get_subset(value) for value in set(cells) if is_subset_name(value)}
    return "train" in subsets or len(subsets) >= (1 if is_fold_column else 2)


def parse_subset_column(index: int, cells: list[str], is_fold_column: bool) -> SubsetColumn:
    subsets = {value: get_subset(value) for value in dict.fromkeys(cells) if value}
    if is_fold_column and sum(bool(re.search(r"\d", value)) for value in subsets) > 1:
        # Values such as `train_0`, or fold numbers beside `test`.
        partitions = [cell and (subsets[cell] or _FOLDS_PARTITION) for cell in cells]
        return SubsetColumn([index], partitions, cells)
    if len(subsets) > _MAX_PARTITION_COUNT:
        return SubsetColumn([index], [cell and (subsets[cell] or cell) for cell in cells])
    keys = {value: heading_key(unicodedata.normalize("NFKC", value)) for value in subsets}
    spellings: dict[str, str] = {}
    for value, _ in Counter(filter(None, cells)).most_common():
        spellings.setdefault(keys[value], value)
    return SubsetColumn([index], [cell and spellings[keys[cell]] for cell in cells])


def parse_flag_columns(
    header: Sequence[str], columns: Mapping[int, list[str]]
) -> SubsetColumn | None:
    """Boolean columns such as `is_train`, or `train` and `test`."""
    indices: dict[str, int] = {}
    flags: dict[str, list[bool]] = {}
    is_unambiguous = False
    for index, cells in columns.items():
        if not (match := _FLAG_HEADING.fullmatch(heading_key(header[index]))):
            continue
        values = [whole_number(cell).casefold() for cell in cells]
        if set(values) <= TRUE | FALSE and len({value in TRUE for value in values}) == 2:
            subset = str(match.lastgroup)
            indices[subset] = index
            flags[subset] = [value in TRUE for value in values]
            # Alone, a column named `test` may be an assay's result.
            is_unambiguous |= subset == "train" or bool(match["prefix"])
    if not is_unambiguous:
        return None
    default = "train" if "train" not in flags else "" if "test" in flags else "test"
    partitions = [
        next((subset for subset, is_set in zip(flags, row, strict=True) if is_set), default)
        for row in zip(*flags.values(), strict=True)
    ]
    return SubsetColumn(list(indices.values()), partitions)
