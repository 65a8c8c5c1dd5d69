import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from histodap.stats import intervals
from histodap.stats.intervals import Estimate
from histodap.tasks import metrics
from histodap.tasks.base import Outcome
from histodap.tasks.classification import Auroc, CountMetric, RankMetric


def spread_of(truth, predicted, donors):
    return intervals.jackknife(CountMetric(metrics.mcc, 3), [Outcome(truth, predicted, donors)])


def test_the_jackknife_matches_leaving_each_donor_out():
    rng = np.random.default_rng(0)
    truth, donors = rng.integers(3, size=300), np.arange(300) % 12
    predicted = np.where(rng.random(300) < 0.7, truth, 0)
    expected = [matthews_corrcoef(truth[donors != d], predicted[donors != d]) for d in range(12)]
    assert spread_of(truth, predicted, donors).without == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(30))
def test_auroc_without_each_donor_is_as_if_computed_anew(seed):
    """With ties, donors of several classes or of no sample, and classes of one donor."""
    rng = np.random.default_rng(seed)
    count, classes, n_donors = rng.integers([4, 2, 2], [60, 5, 20])
    truth, donors = rng.integers(classes, size=count), rng.integers(n_donors, size=count)
    truth[:2] = 0, 1
    outcome = Outcome(truth, truth, donors, rng.random((count, classes)).round(1 + seed % 3))
    found = Auroc().leave_one_out(outcome, n_donors)
    assert found == pytest.approx(RankMetric(metrics.auroc, None).leave_one_out(outcome, n_donors))
    rest = outcome.take(donors != donors[-1])
    if len(labels := np.unique(rest.truth)) > 1:
        expected = [roc_auc_score(rest.truth == own, rest.scores[:, own]) for own in labels]
        assert found[donors[-1]] == pytest.approx(np.mean(expected))


def test_copies_of_tiles_do_not_narrow_an_interval_but_donors_do():
    rng = np.random.default_rng(0)
    truth, donors = rng.integers(3, size=200), np.arange(200) % 10
    predicted = np.where(rng.random(200) < 0.7, truth, 0)
    first = intervals.interval(spread_of(truth, predicted, donors))
    copied = [np.tile(own, 9) for own in (truth, predicted, donors)]
    assert vars(intervals.interval(spread_of(*copied))) == pytest.approx(vars(first))
    more = intervals.interval(spread_of(*copied[:2], copied[2] + np.arange(1800) // 200 * 10))
    assert more.high - more.low < (first.high - first.low) / 2.5


def test_a_perfect_score_has_an_interval_that_narrows_with_donors():
    truth = np.arange(600) % 3
    few, many = (
        intervals.interval(spread_of(truth, truth, np.arange(600) % count)) for count in (8, 100)
    )
    assert few.low < 0.8 < many.low < 0.99 and few.high == many.high == 1


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (-0.05, 0.09, "agrees"),
        (0.01, 0.09, "agrees"),
        (0.01, 0.2, "disagrees"),
        (-0.3, -0.02, "disagrees"),
        (-0.02, 0.2, "inconclusive"),
    ],
)
def test_agreement(low, high, verdict):
    assert intervals.agreement(Estimate((low + high) / 2, low, high), 0.1) == verdict


def test_the_studentized_bootstrap_is_near_students_interval_on_normal_scores():
    scores = np.random.default_rng(0).normal(0.8, 0.05, 50)
    found = intervals.studentized_bootstrap(scores, np.random.default_rng(1))
    assert (found.low, found.high) == pytest.approx(
        stats.t.interval(0.95, 49, scores.mean(), stats.sem(scores)), abs=0.002
    )
