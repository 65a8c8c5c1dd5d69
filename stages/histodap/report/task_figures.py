"""The figures of survival and of regression."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from histodap.report.style import COLOURS, GREY, panels, short
from histodap.stats.survival import each_donor_once, kaplan_meier, risk_groups, time_marks
from histodap.tasks.base import Outcome

MOST_POINTS = 2000

Outcomes = Mapping[str, list[Outcome]]
"""Each repeat of each set that was scored."""


def survival_curves(outcomes: Outcomes) -> Figure:
    figure, axes = panels(len(outcomes), 0.6 + 4.2 * len(outcomes) ** 0.7, 3.8, sharey=True)
    for own, (name, repeats) in zip(axes, outcomes.items(), strict=True):
        outcome = each_donor_once(repeats)
        marks = time_marks(outcome.truth[:, 0].max())
        for row, (group, truth) in enumerate(risk_groups(outcome).items()):
            times, shares = kaplan_meier(truth)
            shown, colour = (
                slice(None, None, len(times) // MOST_POINTS + 1),
                COLOURS[group[0] == "h"],
            )
            own.step(
                [0, *times[shown]], [1, *shares[shown]], where="post", color=colour, label=group
            )
            ticks = np.isin(times, truth[truth[:, 1] == 0, 0])[shown]
            own.plot(times[shown][ticks], shares[shown][ticks], "|", color=colour, markersize=4)
            for mark in marks:
                count, place = (truth[:, 0] >= mark).sum(), own.get_xaxis_transform()
                own.text(
                    mark, -0.27 - 0.07 * row, count, color=colour, ha="center", transform=place
                )
        own.set(
            title=short(name),
            xticks=marks,
            ylim=(0, 1.03),
            xlabel="Time, and below it the numbers at risk",
        )
        own.legend(loc="lower left")
    axes[0].set_ylabel("Share without an event")
    return figure


def predicted_against_observed(outcomes: Outcomes) -> Figure:
    figure, axes = panels(len(outcomes), 0.5 + 3.4 * len(outcomes), 3.6, sharex=True, sharey=True)
    for own, (name, repeats) in zip(axes, outcomes.items(), strict=True):
        outcome = repeats[0].take(
            np.arange(0, len(repeats[0].truth), len(repeats[0].truth) // MOST_POINTS + 1)
        )
        assert outcome.scores is not None
        own.plot(outcome.truth, outcome.scores[:, 0], "o", color=COLOURS[0], alpha=0.5, ms=3, mew=0)
        ends = [outcome.truth.min(), outcome.truth.max()]
        own.plot(ends, ends, ":", color=GREY, linewidth=0.8)
        own.set(title=short(name), xlabel="Observed")
    axes[0].set_ylabel("Predicted")
    return figure
