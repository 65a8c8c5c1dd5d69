"""The finding on synthetic learning curves with a planted accuracy at each size."""

import numpy as np
import pytest

from histodap.stats.plateau import find_plateau
from histodap.tasks.base import Outcome
from histodap.tasks.classification import Classification

ACCURACY = Classification(["a", "b"]).metrics["acc"]


def draw_curve(accuracies, donor_count, donor_spread):
    """62% of the tiles are of one class. Each size suits each donor more or less well."""
    rng = np.random.default_rng(0)
    donors = np.arange(donor_count).repeat(50)
    truth = (np.arange(len(donors)) % 50 < 31).astype(int)
    curve = {}
    for size, accuracy in zip((10, 30, 100), accuracies, strict=True):
        effects = rng.normal(0, donor_spread, donor_count)
        chances = (accuracy + effects - effects.mean())[donors]
        is_right = rng.random((8, len(truth))) < chances
        curve[size] = [Outcome(truth, np.where(row, truth, 1 - truth), donors) for row in is_right]
    return curve


@pytest.mark.parametrize(
    ("accuracies", "donor_count", "donor_spread", "finding", "size"),
    [
        ((0.7, 0.85, 0.85), 100, 0.01, "levels off", 30),
        ((0.7, 0.8, 0.9), 100, 0.01, "still rising", 100),
        ((0.7, 0.9, 0.8), 100, 0.01, "falls again", 100),
        ((0.6, 0.65, 0.62), 10, 0.1, "at chance", 100),
        ((0.75, 0.83, 0.8), 10, 0.1, "unclear", 100),
    ],
)
def test_a_finding_needs_evidence(accuracies, donor_count, donor_spread, finding, size):
    row = find_plateau(draw_curve(accuracies, donor_count, donor_spread), ACCURACY, 0.02, True)
    assert (row["finding"], row["size"], row["acc_commonest"]) == (finding, size, 0.62)


def test_a_test_set_without_ids_gets_no_finding():
    curve = draw_curve((0.7, 0.85, 0.85), 100, 0.01)
    assert find_plateau(curve, ACCURACY, 0.02, False)["finding"] == "not checked"
