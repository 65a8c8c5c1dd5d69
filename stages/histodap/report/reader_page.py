"""Stores one scored answer sheet: its tables and a page."""

from functools import partial
from pathlib import Path

from histodap.report.figures import confusion
from histodap.report.pages import Numbers, render_page
from histodap.report.style import render
from histodap.stats.tables import Tables
from histodap.storage.files import write_text
from histodap.storage.sheets import write_frame


def write_comparison(folder: Path, name: str, tables: Tables, classes: list[str]) -> Path:
    for title, table in tables.items():
        write_frame(folder / f"{title}.csv", table.reset_index())
    cells = tables["confusion"]
    figures = render(
        {who: partial(confusion, cells.loc[who], classes) for who in cells.index.unique("who")}
    )
    page = folder / "comparison.html"
    write_text(
        page, render_page("reader.html", {"name": name, "n": Numbers(tables), "figures": figures})
    )
    return page
