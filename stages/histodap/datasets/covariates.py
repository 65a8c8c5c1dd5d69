"""Reads a covariate's cells, from a table or from Python, as the text that samples store."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from histodap.datasets.columns import Columns, find_heading_index
from histodap.datasets.missing import missing_words
from histodap.datasets.normalize import usual_spelling
from histodap.errors import format_list
from histodap.spec.dataset import TableSource
from histodap.storage.sheets import Sheet
from histodap.tasks.numbers import (
    NUMBER,
    is_bounded_number,
    is_measurement,
    is_number,
    parse_covariate,
)


class CovariateColumn(NamedTuple):
    values: list[str | None]
    """Per row: a number that `samples.covariate` can convert, a category, or None if missing."""
    note: str | None
    """How cells were interpreted, unless all are numbers or all are text."""


def read_covariate(cells: Sequence[str], name: str, source: TableSource) -> CovariateColumn:
    missing = missing_words(cells, "covariate", source)
    spellings = usual_spelling(cell for cell in cells if cell not in missing)
    texts = sorted(set(spellings.values()))
    replacements: dict[str, str] = {}
    note = None
    if name in source.categorical:
        # The prefix keeps a code from being read as a number later.
        replacements = {text: f"{name} {text}" for text in texts if is_measurement([text], 0)}
    elif numbers := parse_covariate(texts, name):
        # Plain numbers keep their text, on which the stored fingerprints depend.
        if any(not NUMBER.fullmatch(text) or "−" in text for text in texts):
            replacements = {text: repr(number) for text, number in numbers.items()}
        bounds = [text for text in texts if not is_number(text.rstrip("% "))]
        if bounds:
            examples = format_list((f"{text!r} as {numbers[text]:g}" for text in bounds), 8)
            note = f"covariate {name!r} is read as numbers, with {examples}"
    elif any(map(is_bounded_number, texts)):
        examples = format_list(map(repr, texts), 8)
        note = f"covariate {name!r} is read as {len(texts)} categories: {examples}"
    stored = {cell: replacements.get(text, text) for cell, text in spellings.items()}
    return CovariateColumn([stored.get(cell) for cell in cells], note)


def take_covariates(
    sheet: Sheet, columns: Columns, source: TableSource
) -> tuple[list[str | None], list[str]]:
    """Return each row's covariates as JSON, with null for a missing value, and the notes."""
    covariates = {}
    for name in source.covariates:
        index = find_heading_index(sheet.header, name)
        columns.unused.pop(sheet.header[index], None)
        columns.headings[f"covariate {name}"] = sheet.header[index]
        covariates[name] = read_covariate([row[index] for _, row in sheet.rows], name, source)
    records = (
        {name: column.values[row_index] for name, column in covariates.items()}
        for row_index in range(len(sheet.rows))
    )
    notes = [column.note for column in covariates.values() if column.note]
    return [json.dumps(record) if record else None for record in records], notes
