"""The figures of one run of the Data Analysis Plan."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from histodap.heads import HEADS
from histodap.report import curves, task_figures
from histodap.report.pages import TEST_SETS
from histodap.report.style import (
    COLOURS,
    GREY,
    Drawings,
    errors,
    marker_styles,
    panels,
    render,
    short,
)
from histodap.samples import INTERNAL
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import Analysis
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.tables import Tables
from histodap.tasks.base import TITLES

HEAD_NAMES = {name: head.title for name, head in HEADS.items()}


def head_title(name: str) -> str:
    """For a row of a table: a head, which may be on one of several encoders."""
    head, _, encoder = name.partition("@")
    return HEAD_NAMES.get(head, head) + (f" on {encoder}" if encoder else "")


def draw_all(
    record: Analysis, tables: Tables, best: str, points: pd.DataFrame, profiles: pd.DataFrame
) -> dict[str, str]:
    return render(
        {
            "agreement": partial(agreement, tables["results"], record),
            **_OWN_FIGURES[record.task.name](record, tables, best),
            "curve": partial(curve, tables, record.task.main),
            "leakage": partial(leakage, tables, record),
            "umap": partial(umap, points, record),
            "top_features": partial(top_features, profiles),
        }
    )


def _of_classification(record: Analysis, tables: Tables, best: str) -> Drawings:
    return {
        "discrimination": partial(curves.discrimination, record),
        "calibration": partial(curves.calibration, tables),
        "confusion": partial(confusion_of_head, tables["confusion"], record, best),
    }


def _of_regression(record: Analysis, tables: Tables, best: str) -> Drawings:
    return {"predicted": partial(task_figures.predicted_against_observed, _outcomes(record))}


def _of_survival(record: Analysis, tables: Tables, best: str) -> Drawings:
    return {"kaplan_meier": partial(task_figures.survival_curves, _outcomes(record))}


_OWN_FIGURES = {
    "classification": _of_classification,
    "regression": _of_regression,
    "survival": _of_survival,
}


def _outcomes(record: Analysis) -> task_figures.Outcomes:
    best = best_first(record)[0]
    return {name: Scorer(record, name).outcomes(best) for name in record.scored_partitions}


def _side_by_side(rows: pd.DataFrame, series: dict[str, str], metric: str) -> Figure:
    """For each head, one interval per series, which maps a column to its legend."""
    figure, [axes] = panels(1, 6.4, 1.15 + 0.42 * len(rows))
    for at, (column, name) in enumerate(series.items()):
        places = np.arange(len(rows)) + 0.26 * (at - (len(series) - 1) / 2)
        axes.errorbar(
            rows[column],
            places,
            xerr=errors(rows, column),
            fmt="os"[at],
            color=COLOURS[at],
            capsize=2,
            label=name,
        )
    axes.set_yticks(range(len(rows)), [short(head_title(head)) for head in rows.index])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"{TITLES[metric]} with its 95% interval")
    axes.set_xlim(min(0, axes.get_xlim()[0]), 1.01)
    axes.grid(axis="x", color="#e5e5e5")
    if series:
        figure.legend(loc="outside upper center", ncols=2)
    return figure


def agreement(results: pd.DataFrame, record: Analysis) -> Figure:
    test_set = TEST_SETS[record.externals.get(record.external or "")].capitalize()
    main = record.task.main
    series = {f"{main}_internal": "Internal (cross-validation)", f"{main}_external": test_set}
    return _side_by_side(
        results, {c: name for c, name in series.items() if results[c].notna().any()}, main
    )


def leakage_names(record: Analysis) -> tuple[str, str]:
    """What to call the split that keeps donors apart, and the suspect one."""
    if record.other_level == "tile":
        return f"by {record.level}", "by tile"
    return (
        f"by {record.other_level}",
        "as given" if record.has_given_folds else f"by {record.level}",
    )


def leakage(tables: Tables, record: Analysis) -> Figure | None:
    if "leakage" not in tables:
        return None
    (grouped, suspect), main = leakage_names(record), record.task.main
    return _side_by_side(
        tables["leakage"],
        {f"{main}_grouped": f"Split {grouped}", f"{main}_suspect": f"Split {suspect}"},
        main,
    )


def curve(tables: Tables, metric: str) -> Figure | None:
    if len(tables["curve"]) == len(tables["results"]):
        return None
    figure, [axes] = panels(1, 6.4, 3)
    styles = marker_styles(list(tables["results"].index))
    for head, rows in tables["curve"].reset_index().groupby("head", sort=False):
        axes.plot(rows.n_features, rows[metric], label=head_title(head), **styles[head])
    if "random_ranking" in tables:
        shuffled = tables["random_ranking"].reset_index()
        head = shuffled["head"].iloc[0]
        name = f"{head_title(head)}, random ranking"
        axes.plot(
            shuffled.n_features,
            shuffled.mcc_random,
            "--",
            mfc="white",
            label=name,
            **styles[head],
        )
        for (unit, row), line in zip(tables["random_labels"].iterrows(), ("-.", ":"), strict=False):
            axes.axhline(
                row.mcc, color=GREY, linestyle=line, label=f"Labels shuffled between {unit}"
            )
    axes.set_xticks(rows.n_features[:: max(1, len(rows) // 6)])
    axes.set(
        xlabel="Features, best first",
        ylabel=f"Internal {TITLES[metric]}",
        ylim=(min(-0.05, axes.get_ylim()[0]), 1.02),
    )
    figure.legend(loc="outside right upper")
    return figure


def confusion_of_head(table: pd.DataFrame, record: Analysis, head: str) -> Figure:
    return confusion(table.loc[record.external or CROSS_VALIDATION].loc[head], record.classes)


def confusion(cells: pd.DataFrame, classes: list[str]) -> Figure:
    """`cells` has counts by (label, predicted). Shading is each row's share."""
    counts = (
        cells["count"]
        .unstack(fill_value=0)
        .reindex(index=classes, columns=classes, fill_value=0)
        .to_numpy()
    )
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    names = list(map(short, classes))
    margin = 0.065 * max(map(len, names))
    side = min(8.0, 1.2 + 0.42 * len(classes))
    figure, [axes] = panels(1, side + margin + 1.2, side + 0.75 * margin + 0.4)
    edges = np.arange(len(classes) + 1) - 0.5
    mesh = axes.pcolormesh(
        edges,
        edges,
        np.ma.masked_equal(shares, 0),
        cmap="Blues",
        vmin=0,
        vmax=1,
        rasterized=len(classes) > 60,
    )
    for row, column in np.argwhere(counts >= 0.5) if len(classes) <= 40 else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        size = 8 if len(classes) <= 12 else 6.5
        axes.text(
            column,
            row,
            f"{counts[row, column]:.0f}",
            ha="center",
            va="center",
            color=colour,
            size=size,
        )
    axes.set_xticks(range(len(classes)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(classes)), names)
    axes.set(xlabel="Predicted", ylabel="True", aspect="equal", ylim=(edges[-1], edges[0]))
    bar = figure.colorbar(mesh, shrink=0.7, label="Share of the true class")
    if bar.solids:
        bar.solids.set(rasterized=False, edgecolor="face")
    return figure


def umap(points: pd.DataFrame, record: Analysis) -> Figure | None:
    if points.empty:
        return None
    points = points.merge(record.task.grouped(record.samples)[["tile", "label", "part"]], on="tile")
    labels = sorted(set(record.task.stratum_names))
    many = len(labels) > 12
    figure, [axes] = panels(1, 8.5 if many else 6.4, 5.6 if many else 4)
    for number, (label, look) in enumerate(marker_styles(labels).items(), 1):
        own, name = points[points.label == label], short(label)
        if many and len(own):  # colours repeat, so each class is also numbered where it lies
            name = f"{number}  {name}"
            halo = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.75}
            axes.text(
                own.x.median(), own.y.median(), str(number), ha="center", va="center", bbox=halo
            )
        inside, outside = own[own.part == INTERNAL], own[own.part != INTERNAL]
        axes.plot(
            inside.x,
            inside.y,
            linestyle="",
            markersize=3,
            mew=0,
            alpha=0.75,
            label=name,
            **look,
        )
        axes.plot(outside.x, outside.y, linestyle="", markersize=3.5, mfc="none", mew=0.6, **look)
    axes.set(xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])
    figure.legend(
        loc="outside right upper",
        markerscale=2,
        ncols=1 + len(labels) // 32,
        labelspacing=0.3,
    )
    return figure


def top_features(profiles: pd.DataFrame) -> Figure:
    features = profiles.groupby("feature", sort=False)
    figure, axes = panels(len(features), 7.4, 1 + 0.2 * profiles.label.nunique(), sharey=True)
    for own, (feature, rows) in zip(axes, features, strict=True):
        _boxes(own, rows.sort_values("label"))
        own.set(title=f"Feature {feature}", xlabel="Value")
    return figure


def _boxes(axes: Axes, rows: pd.DataFrame) -> None:
    places = np.arange(len(rows))
    axes.hlines(places, rows.q05, rows.q95, COLOURS[0], linewidth=0.8)
    axes.hlines(places, rows.q25, rows.q75, COLOURS[0], linewidth=5)
    axes.plot(rows.q50, places, "|", color="black", markersize=8)
    axes.set_yticks(places, list(map(short, rows.label)))
    axes.set_ylim(len(rows) - 0.5, -0.5)
