"""The index across experiments, laid out like DAPPER's Tables 4 and 5 and Figures 3 and 5."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from histodap.report.figures import HEAD_NAMES, head_title
from histodap.report.folder import ReportFolder, quoted_head
from histodap.report.pages import TEST_SETS, Numbers, formatted, render_page
from histodap.report.style import COLOURS, GREY, errors, marker_styles, panels, render, short
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.tables import Tables
from histodap.storage.capsule import Capsule
from histodap.storage.files import write_json, write_text
from histodap.storage.sheets import csv_text
from histodap.storage.versions import get_package_digest

INDEX_FACTS = "_index/index.json"
_FACTS = ["test_set", "task", "encoder", "unit", "n_internal", "n_test", "failed_checks"]
_CLASSES_NAMED = 4
_MEASURES = dict.fromkeys(("mcc", "acc", "auroc"), "mcc") | {
    own: own for own in ("cindex", "pearson", "r2", "mae")
}
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "_%&$#{}"}
    | {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "−": "$-$", "–": "--"}
)


def build_index(capsule: Capsule, outdated: Mapping[str, str]) -> None:
    """`outdated` gives, for each report that is not current, the reason."""
    figures = draw_figures(capsule, outdated)
    for title in _FIGURES.keys() - figures.keys():
        (capsule.reports / "_index" / f"{title}.svg").unlink(missing_ok=True)
    texts = text_files(capsule, outdated, figures)
    texts |= {f"_index/{title}.svg": svg for title, svg in figures.items()}
    for name, text in texts.items():
        write_text(capsule.reports / name, text)
    facts = {"outdated": outdated, "code": get_package_digest()}
    write_json(capsule.reports / INDEX_FACTS, facts | {"matplotlib": matplotlib.__version__})


def _current(capsule: Capsule, outdated: Mapping[str, str]) -> dict[str, ReportFolder]:
    return {
        name: folder
        for name, folder in ReportFolder.all_in(capsule).items()
        if folder.provenance_file.exists() and name not in outdated
    }


def _plans(folders: Mapping[str, ReportFolder]) -> dict[str, Tables]:
    return {
        name: {table: folder.table(table) for table in ("results", "checks", "stability", "cohort")}
        for name, folder in folders.items()
        if folder.provenance["spec"]["kind"] == "dap"
    }


def draw_figures(capsule: Capsule, outdated: Mapping[str, str]) -> dict[str, str]:
    plans = _plans(_current(capsule, outdated))
    return render({title: partial(draw, plans) for title, draw in _FIGURES.items()})


def text_files(
    capsule: Capsule, outdated: Mapping[str, str], figures: Mapping[str, str]
) -> dict[str, str]:
    """The page and its exports, by their paths below reports/."""
    folders = _current(capsule, outdated)
    plans = _plans(folders)
    test_sets = {name: TEST_SETS[folders[name].test_set] for name in plans}
    heads = list(dict.fromkeys(head for own in plans.values() for head in own["results"].index))
    heads.sort(key=lambda head: list(HEAD_NAMES).index(head.partition("@")[0]))
    facts, texts = {name: _facts(folders[name], plans[name]) for name in plans}, {}
    for measure, having in _by_measure(plans).items():
        columns = [
            f"{measure}_{side}{end}"
            for side in ("internal", "external")
            for end in ("", "_low", "_high")
        ]
        scores = {
            name: own["results"].reindex(columns=columns).astype(float)
            for name, own in plans.items()
            if name in having
        }
        flat = [
            [name, head, *row, *facts[name].values()]
            for name, own in scores.items()
            for head, *row in own.itertuples()
        ]
        grid = _grid(scores, heads, facts)
        texts[f"_index/{measure}.csv"] = csv_text(["experiment", "head", *columns, *_FACTS], flat)
        texts[f"_index/{measure}.md"] = _markdown(grid)
        texts[f"_index/{measure}.tex"] = _latex(grid)
    context = {
        "plans": {name: Numbers(tables, f"{name}/") for name, tables in plans.items()},
        "best": {name: quoted_head(tables["results"]) for name, tables in plans.items()},
        "specs": {name: folder.provenance["spec"] for name, folder in folders.items()},
        "measures": _by_measure(plans),
        "test_sets": test_sets,
        "outdated": outdated,
        "figures": figures,
        "title_of": head_title,
        "used_heads": heads,
    }
    return texts | {"index.html": render_page("index.html", context)}


def _by_measure(plans: Mapping[str, Tables]) -> dict[str, list[str]]:
    """The experiments that have each measure. Version 1 lacks AUROC."""
    found = {
        measure: [name for name, own in plans.items() if f"{like}_internal" in own["results"]]
        for measure, like in _MEASURES.items()
    }
    return {
        measure: names for measure, names in found.items() if names or _MEASURES[measure] == "mcc"
    }


def _facts(folder: ReportFolder, tables: Tables) -> dict[str, object]:
    """What a score is of, so that an exported row stands by itself."""
    results, provenance = tables["results"], folder.provenance
    unit = results.unit.iloc[0] if "unit" in results else provenance["spec"]["unit"]
    counts = tables["cohort"][f"{unit}s"]
    labels, sizes = counts[CROSS_VALIDATION].index, counts.groupby("part", sort=False).sum()
    classes = " / ".join(labels) if len(labels) <= _CLASSES_NAMED else f"{len(labels)} classes"
    values = [
        TEST_SETS[folder.test_set],
        classes
        if provenance["spec"].get("task") in (None, "classification")
        else provenance["spec"]["task"],
        ", ".join(own["name"] for own in provenance["encoders"]),
        unit,
        int(sizes[CROSS_VALIDATION]),
        int(sizes[folder.test_partition]) if folder.test_partition else "",
        int((tables["checks"].verdict == "fail").sum()),
    ]
    return dict(zip(_FACTS, values, strict=True))


def _grid(
    scores: Mapping[str, pd.DataFrame], heads: list[str], facts: Mapping[str, Mapping[str, object]]
) -> list[list[str]]:
    sides = [f"{head_title(head)}, {side}" for head in heads for side in ("internal", "test")]
    grid = [["Experiment", *sides, *(name.replace("_", " ").capitalize() for name in _FACTS)]]
    for name, own in scores.items():
        row = [name]
        for head, values in own.reindex(heads).iterrows():
            texts = [formatted(value, column) for column, value in values.items()]
            for value, low, high in (texts[:3], texts[3:]):
                cell = value if low == "–" else f"{value} ({low}, {high})"
                row.append(cell if head in own.index else "")
        grid.append([*row, *map(str, facts[name].values())])
    return grid


def _markdown(grid: list[list[str]]) -> str:
    header, *rows = ([re.sub(r"([\\`*_|<>\[\]])", r"\\\1", cell) for cell in row] for row in grid)
    rows = [header, [":--", *["--:"] * (len(header) - 1)], *rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(grid: list[list[str]]) -> str:
    header, *rows = (" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in grid)
    begin = r"\begin{tabular}{l" + "r" * (len(grid[0]) - 1) + "}"
    return "\n".join([begin, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def _agreement(plans: Mapping[str, Tables]) -> Figure | None:
    tested = {
        name: scores
        for name, own in plans.items()
        if (scores := own["results"].filter(regex="^mcc_(in|ex)").dropna().astype(float)).size
    }
    if not tested:
        return None
    results = pd.concat(tested, names=["experiment"]).reset_index()
    by_head, styles = results.groupby("head", sort=False), marker_styles(list(tested))
    figure, axes = panels(len(by_head), 2 + 2.1 * len(by_head), 2.7, sharex=True, sharey=True)
    lowest = max(-1, min(results.mcc_internal_low.min(), results.mcc_external_low.min()) - 0.05)
    handles: dict[str, Any] = {}
    for own, (head, rows) in zip(axes, by_head, strict=True):
        own.plot([lowest, 1], [lowest, 1], color=GREY, linewidth=0.8)
        for name, row in rows.groupby("experiment"):
            bars = errors(row, "mcc_external"), errors(row, "mcc_internal")
            handles[name] = own.errorbar(
                row.mcc_internal, row.mcc_external, *bars, elinewidth=0.8, **styles[name]
            )
        own.set(title=short(head_title(head)), xlabel="Internal MCC", aspect="equal")
    axes[0].set_ylabel("MCC on the test set")
    figure.legend([*handles.values()], [*map(short, handles)], loc="outside right upper")
    return figure


def _stability(plans: Mapping[str, Tables]) -> Figure | None:
    if not plans:
        return None
    figure, [axes] = panels(1, 6.4, 0.9 + 0.28 * len(plans))
    for at, tables in enumerate(plans.values()):
        values = tables["stability"].canberra
        axes.plot(
            values,
            [at] * len(values),
            "o-",
            color=COLOURS[0],
            mfc="white",
            markersize=4,
            linewidth=0.8,
        )
        axes.plot(np.median(values), at, "|", color="black", markersize=12)
    axes.set_yticks(range(len(plans)), list(map(short, plans)))
    axes.set(xlabel="Canberra indicator, with its median", ylim=(len(plans) - 0.5, -0.5))
    axes.set_xlim(left=0)
    return figure


_FIGURES = {"agreement": _agreement, "stability": _stability}
