"""Figures 2 to 4 of Holland's study."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from histodap.report.style import GREY, marker_styles, panels, render, short
from histodap.stats.predictions import Sweep
from histodap.stats.sweep_statistics import INTERNAL_TEST
from histodap.stats.tables import Tables


def draw_all(record: Sweep, tables: Tables) -> dict[str, str]:
    results = tables["results"].reset_index()
    return render(
        {
            "internal": partial(
                by_size, results[results.part == INTERNAL_TEST], record, "Internal"
            ),
            "external": partial(
                by_size, results[results.part == record.external], record, "External"
            ),
            "correlation": partial(correlation, tables, record),
        }
    )


def by_size(results: pd.DataFrame, record: Sweep, side: str) -> Figure:
    figure, [axes] = panels(1, 6.6, 3)
    for encoder, look in marker_styles(record.encoders).items():
        rows = results[results.encoder == encoder]
        axes.errorbar(
            rows["size"], 100 * rows.acc, 100 * rows.acc_se, capsize=2, label=short(encoder), **look
        )
        if rows.acc_low.notna().all():
            axes.fill_between(
                rows["size"],
                100 * rows.acc_low,
                100 * rows.acc_high,
                color=look["color"],
                alpha=0.1,
                lw=0,
            )
    axes.set(
        xscale="log",
        xlabel=f"{record.settings.vary.capitalize()} in the subset",
        ylabel=f"{side} accuracy (%)",
    )
    axes.set_xticks(rows["size"], list(map(str, rows["size"])))
    axes.minorticks_off()
    axes.set_ylim(top=101)
    figure.legend(loc="outside upper center", ncols=min(3, len(record.encoders)))
    return figure


def correlation(tables: Tables, record: Sweep) -> Figure:
    accuracy = 100 * tables["models"].acc.unstack("part")
    figure, axes = panels(
        len(record.encoders),
        min(7.4, 1 + 2.6 * len(record.encoders)),
        2.8,
        sharex=True,
        sharey=True,
    )
    for own, (encoder, look) in zip(axes, marker_styles(record.encoders).items(), strict=True):
        inside, outside = (
            accuracy.loc[encoder, INTERNAL_TEST],
            accuracy.loc[encoder, record.external],
        )
        own.plot(inside, outside, linestyle="", alpha=0.5, markersize=4, mew=0, **look)
        r2 = tables["correlation"].r2[encoder]
        if np.isfinite(r2):
            ends = [inside.min(), inside.max()]
            own.plot(ends, np.polyval(np.polyfit(inside, outside, 1), ends), color=GREY)
        title = f"{short(encoder)}\nr² = {r2:.2f}" if np.isfinite(r2) else short(encoder)
        own.set(title=title, xlabel="Internal accuracy (%)")
    axes[0].set_ylabel("External accuracy (%)")
    return figure
