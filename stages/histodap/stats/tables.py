"""Result tables. An index names each row, so every number has an address, and a recorded source."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from histodap.samples import INTERNAL
from histodap.stats.intervals import Estimate
from histodap.stats.predictions import ModelKey

type Tables = dict[str, pd.DataFrame]
type Row = dict[str, Any]
type Rows = Mapping[str, tuple[list[str], Iterable[Row]]]
"""For each table, its key columns and its rows."""


class Linked(NamedTuple):
    """A number with the predictions that it was computed from."""

    value: Any
    evaluations: Sequence[str]
    model: ModelKey | None


def linked(values: Row, evaluations: Sequence[str], model: ModelKey | None = None) -> Row:
    return {column: Linked(value, evaluations, model) for column, value in values.items()}


def make_tables(tables: Rows) -> Tables:
    """A table without rows is left out."""
    made = {}
    for name, (keys, rows) in tables.items():
        plain = ({k: v.value if isinstance(v, Linked) else v for k, v in r.items()} for r in rows)
        if len(frame := pd.DataFrame(plain)):
            made[name] = frame.set_index(keys)
    return made


def estimate_columns(name: str, estimate: Estimate) -> Row:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def cohort_rows(samples: pd.DataFrame) -> Iterable[Row]:
    for partition in sorted(samples.part.unique(), key=lambda own: (own != INTERNAL, own)):
        for label, rows in samples[samples.part == partition].groupby("label"):
            counts = {f"{level}s": rows[level].nunique() for level in ("donor", "slide", "tile")}
            counts |= {own: int(rows[f"n_{own}"].sum()) for own in counts if f"n_{own}" in rows}
            yield {"part": partition, "label": label, **linked(counts, [partition])}
