"""Renders HTML. Each number on a page carries its address, so that it can be verified."""

from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from histodap.report.folder import address
from histodap.stats.tables import Tables
from histodap.tasks.base import TITLES

TEST_SETS = {
    "held out": "hold-out",
    "given test": "given test set",
    "external": "external",
    "elsewhere": "external",  # in version 1
    None: "none",
}
"""What to call the set behind the `_external` columns, by its role."""
_PERCENTAGES: tuple[str, ...] = (
    "acc",
    "balanced_acc",
    "best_acc",
    "precision",
    "sensitivity",
    "specificity",
)
_PERCENTAGES += ("gain", "ppv", "npv", "event_free")
_SCORES: tuple[str, ...] = (
    "mcc",
    "over_",
    "auroc",
    "average_precision",
    "agreement_difference",
    "canberra",
    "gap",
)
_SCORES += ("r2", "lowest", "highest", "cindex", "pearson", "hazard_ratio", "coefficient", "ratio")
SMALLEST_PRINTED_P = 0.001


def formatted(value: Any, column: str) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "–"
    if column.startswith(_PERCENTAGES):
        text = f"{100 * value:z.1f}%"
    elif column == "p" and value < SMALLEST_PRINTED_P:
        text = f"<{SMALLEST_PRINTED_P}"
    elif column.startswith(_SCORES) or column in ("p", "r", "low", "high"):
        text = f"{value:z.3f}"
    elif column.startswith("mae"):  # in the label's own unit, so to three digits
        text = f"{value:,.{np.clip(2 - np.floor(np.log10(value or 1)), 0, 30):.0f}f}"
    else:
        text = f"{value:,.0f}" if float(value).is_integer() else f"{value:,.1f}"
    return text.replace("-", "−")


class Numbers:
    """What templates see of the tables."""

    def __init__(self, tables: Tables, prefix: str = "") -> None:
        self.tables, self._prefix = tables, prefix

    def __contains__(self, table: str) -> bool:
        return table in self.tables

    def rows(self, table: str) -> list[tuple[Any, dict[str, Any]]]:
        return list(self.tables[table].to_dict("index").items()) if table in self else []

    def value(self, table: str, key: Any, column: str) -> Any:
        return self.tables[table].at[key, column]

    def __call__(self, table: str, key: Any, column: str) -> Markup:
        place = self._prefix + address(table, key, column)
        text = formatted(self.value(table, key, column), column)
        return Markup('<data value="{0}" title="{0}">{1}</data>').format(place, text)

    def interval(self, table: str, key: Any, column: str) -> Markup:
        return Markup("{} to {}").format(
            *(self(table, key, f"{column}_{end}") for end in ("low", "high"))
        )

    def estimate(self, table: str, key: Any, column: str) -> Markup:
        if pd.isna(self.tables[table].loc[key].get(f"{column}_low")):
            return self(table, key, column)
        return Markup('{} <span class="interval">({})</span>').format(
            self(table, key, column), self.interval(table, key, column)
        )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("histodap.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # As an image, a figure keeps its ids and styles to itself.
    environment.filters["svg_uri"] = lambda svg: "data:image/svg+xml," + quote(svg, " =:/;,()-.'")
    environment.globals["titles"] = TITLES
    environment.filters["heading"] = lambda metric: TITLES[metric][0].upper() + TITLES[metric][1:]
    return environment


def render_page(template: str, context: Mapping[str, Any]) -> str:
    return _environment().get_template(template).render(context) + "\n"
