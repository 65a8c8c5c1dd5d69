"""How often do the 95% intervals cover the truth, and how often is `disagrees` a false alarm?

    python benchmarks/calibration.py [--cohorts 1000] [--seed 2027] [--no-check]

All cohorts are synthetic. Splits, intervals and verdicts are histodap's own; the head is a ridge
classifier, so that fourteen designs take minutes. Exits with 1 if a design misses its mark.
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from cohorts import DESIGNS, run_study
from histodap.stats import intervals

MARGIN, NEW_DONORS = 0.1, 5000
COVERAGE, FALSE_ALARMS = (90, 98), 7


def shift_for(population, drop, rng):
    """The extra donor variance that costs a final model `drop` of MCC."""
    model = population.fit(*population.draw(population.donors * 4 // 5, rng)[:2])
    scores = {
        shift: population.score(model, population.draw(1500, rng, shift))
        for shift in (0, *np.geomspace(0.1, 12, 24))
    }
    return min(scores, key=lambda shift: abs(scores[0] - scores[shift] - drop))


def judge(study, mcc, rng):
    inside = intervals.interval(intervals.jackknife(mcc, study.internal), cross_validated=True)
    published = intervals.studentized_bootstrap(study.by_fold, rng)
    row = {
        "internal": inside.low <= study.truth <= inside.high,
        "paper": published.low <= study.truth <= published.high,
    }
    if study.external is None:
        return row
    outside, shifted = (
        intervals.interval(intervals.jackknife(mcc, [own]))
        for own in (study.external, study.shifted)
    )
    return row | {
        "external": outside.low <= study.truth <= outside.high,
        "false alarm": intervals.agreement(intervals.difference(inside, outside), MARGIN)
        == "disagrees",
        "paper's false alarm": intervals.naive_agreement(published, outside.value) == "disagrees",
        "power": intervals.agreement(intervals.difference(inside, shifted), MARGIN) == "disagrees",
    }


def measure(number, population, cohorts, seed):
    population, rng = population.tuned(), np.random.default_rng([seed, number])
    shift, fresh = shift_for(population, 0.25, rng), population.draw(NEW_DONORS, rng)
    rates = pd.DataFrame(
        judge(run_study(population, fresh, shift, rng), population.metric, rng)
        for _ in range(cohorts)
    )
    return {
        "donors": population.donors,
        "classes": population.classes,
        "MCC": population.mcc,
        "tiles": "unequal" if population.unequal else "equal",
        "effects": "heavy" if population.heavy_tailed else "normal",
        "per donor": "many" if population.mixed else "one",
        **(100 * rates.mean()).round(1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--check", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    jobs = (
        delayed(measure)(*design, options.cohorts, options.seed) for design in enumerate(DESIGNS)
    )
    table = pd.DataFrame(Parallel(-1)(jobs))
    print(table.to_markdown(index=False).replace("nan", "  –"))
    judged = table[table.donors >= 40]
    covered = judged.internal.between(*COVERAGE) & judged.external.between(*COVERAGE)
    missed = judged[~covered | (judged["false alarm"] > FALSE_ALARMS)]
    print(f"\n{len(missed)} of {len(judged)} designs with 40 donors or more miss a mark")
    return int(options.check and len(missed) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
