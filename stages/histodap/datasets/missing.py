"""Tells a missing value from a class or an id."""

import re
from collections.abc import Collection, Iterable

from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError
from histodap.spec.dataset import TableSource
from histodap.tasks.numbers import is_bounded_number, is_measurement, is_number

_MISSING = re.compile(
    r"[\[(<]?(n/a|nan|null|unknown|unk|missing|no data|discrepancy"
    r"|not[ _](available|applicable|reported|evaluated|known|specified|performed|done))[\])>]?"
    r"|<na>|#(n/a|n/v|nv|null!|ref!|value!|name\?|num!|div/0!)|'?--+|\?+|"
)
# `NA` can be a class or a site's code, `none` a grade, and `-` a negative stain.
_EITHER = re.compile(r"n\.?a\.?|n\.?d\.?|none|[-–—.]|-99+")


def is_placeholder(text: str) -> bool:
    return bool(_MISSING.fullmatch(normalize_name(text)))


def words_among_numbers(columns: Iterable[Collection[str]], fewest: int = 3) -> set[str]:
    """Such as `NA` in a column of ages, which shows what the table means by it."""
    found = set()
    for cells in columns:
        words = {cell for cell in set(cells) if not is_number(cell)}
        unclear = {word for word in words if _EITHER.fullmatch(normalize_name(word))}
        if len(set(cells) - words) >= fewest and all(map(is_placeholder, words - unclear)):
            found |= {word for word in unclear if word[0].isalpha() and word.lower() != "none"}
    return found


def find_missing_cells(rows: Iterable[Iterable[str]], source: TableSource) -> set[str]:
    """Return the cells that are missing values in any column. An ambiguous word is not one."""
    columns = [set(column) for column in zip(*rows, strict=True)]
    missing = set(map(normalize_name, [*source.missing, *words_among_numbers(columns)]))
    not_missing = set(map(normalize_name, source.not_missing))
    words = {cell: normalize_name(cell) for cell in set().union(*columns)}
    return {
        cell
        for cell, word in words.items()
        if word not in not_missing and (word in missing or is_placeholder(word))
    }


def _are_numbers(cells: Collection[str]) -> bool:
    if all(map(is_number, cells)):
        return True
    # `-` among the stain scores `1+` and `2+` is a category.
    return is_measurement(cells) and all(map(is_bounded_number, cells))


def missing_words(cells: Collection[str], role: str, source: TableSource) -> set[str]:
    """Those of a column's values that stand for a missing one."""
    stated, real = (
        set(map(normalize_name, source.missing)),
        set(map(normalize_name, source.not_missing)),
    )
    words = {cell: normalize_name(cell) for cell in set(cells) if normalize_name(cell) not in real}
    missing = {cell for cell, word in words.items() if word in stated or is_placeholder(word)}
    unclear = sorted(cell for cell in words.keys() - missing if _EITHER.fullmatch(words[cell]))
    if role == "covariate":  # among numbers, such a word can only be missing
        is_numeric = _are_numbers({*cells} - missing - {*unclear})
        return missing | {cell for cell in unclear if is_numeric or words[cell] == "na"}
    # A study has two classes, so the second one is a class whatever it is called.
    is_needed = role == "label" and len({*map(normalize_name, {*cells} - missing - {*unclear})}) < 2
    if unclear and role != "site" and not is_needed:
        word = unclear[0]
        raise HistodapError(
            f"{word!r} could be a {role} or a missing value. Say which with "
            f"`init --missing={word}` or `--not-missing={word}`, or list it under `missing` or "
            "`not_missing` in the dataset's source"
        )
    return missing
