"""Do the intervals of survival and regression cover the truth?

    python benchmarks/outcome_calibration.py [--cohorts 200] [--seed 2029] [--only WORD]

Each synthetic cohort goes through `histodap.evaluate`, with 3 repeats. The truth is its final
model's score on 4,000 other patients, by lifelines or scikit-learn.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from lifelines.utils import concordance_index
from scipy.optimize import brentq
from sklearn.metrics import mean_absolute_error, r2_score

import histodap

POPULATION = 4000


@dataclass(frozen=True)
class Design:
    task: str
    donors: int
    signal: float
    """The true score's spread, in log hazard or in units of the noise."""
    censored: float = 0.0
    external: int = 0
    width: int = 24

    def population(self, rng):
        count = POPULATION + self.donors + self.external
        features = rng.normal(size=(count, self.width)) + 0.5 * rng.normal(size=(count, 1))
        truth = self.signal * (features[:, :2].sum(axis=1) - features[:, 2:4].sum(axis=1)) / 2
        if self.task == "regression":
            return features, pd.Series(truth + rng.standard_t(6, count))
        times, ends = rng.exponential(np.exp(-truth)), rng.random(count)
        longest = brentq(lambda own: (own * ends < times).mean() - self.censored, 1e-6, 1e6)
        follow_up = np.minimum(times, longest * ends)
        return features, pd.DataFrame({"time": follow_up, "event": times <= longest * ends})

    def judge(self, seed):
        rng = np.random.default_rng(seed)
        features, y = self.population(rng)
        own, tested, rest = np.split(np.arange(len(y)), [self.donors, self.donors + self.external])
        result = histodap.evaluate(
            features[own],
            y.iloc[own],
            own,
            task=self.task,
            external=(features[tested], y.iloc[tested], tested) if self.external else None,
            repeats=3,
            controls=False,
            seed=int(rng.integers(2**31)),
            workers=1,
        )
        found, y = result.predict(features[rest]), y.iloc[rest]
        if self.task == "survival":
            truth = {"cindex": concordance_index(y.time, -found, y.event)}
        else:
            truth = {"pearson": np.corrcoef(y, found)[0, 1], "r2": r2_score(y, found)}
            truth["mae"] = mean_absolute_error(y, found)
        quoted = result.table.iloc[0]
        side = quoted.quoted_score
        row = {
            name: quoted[f"{name}_{side}_low"] <= value <= quoted[f"{name}_{side}_high"]
            for name, value in truth.items()
        }
        return row | (
            {"false alarm": quoted.agreement == "disagrees"} if side == "external" else {}
        )


DESIGNS = [
    Design("survival", 120, 0.7, 0.3),
    Design("survival", 200, 0.7, 0.8),
    Design("survival", 100, 1.0, 0.3, external=80),
    Design("survival", 180, 1.0, 0.8, external=150),
    Design("survival", 100, 0.0, 0.5),
    Design("regression", 100, 1.0),
    Design("regression", 200, 0.5),
    Design("regression", 100, 1.0, external=80),
    Design("regression", 80, 0.0),
]


def main(designs):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2029)
    parser.add_argument("--only", default="", help="Run the designs that have this in their name.")
    options = parser.parse_args()
    for number, design in enumerate(designs):
        if options.only in str(design):
            seeds = ([options.seed, number, at] for at in range(options.cohorts))
            rows = pd.DataFrame(Parallel(-1)(delayed(design.judge)(seed) for seed in seeds))
            print(design, (100 * rows.astype(float).mean()).round(1).to_dict(), flush=True)


if __name__ == "__main__":
    main(DESIGNS)
