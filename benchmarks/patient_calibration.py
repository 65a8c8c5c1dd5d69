"""Does the interval that the whole default plan quotes for patients cover the truth?

    python benchmarks/patient_calibration.py [--cohorts 200] [--seed 2028] [--only WORD]

Each cohort goes through `histodap.evaluate`. The truth is its final model's score on the patients
that were not drawn: of a TCGA cohort (under HISTODAP_DATA), or of a synthetic population.
"""

import argparse
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import matthews_corrcoef, roc_auc_score

import histodap
import tcga

POPULATION, WIDTH = 4000, 32


@dataclass(frozen=True)
class Design:
    source: str
    """`lung`, `colorectal`, or `synthetic`."""
    donors: int
    prevalence: float
    separation: float = 0.0
    """Of synthetic classes, in standard deviations."""
    external: int = 0
    options: dict = field(default_factory=dict)

    def population(self, rng):
        if self.source != "synthetic":
            return tcga.patients(self.source)
        labels = (rng.random(POPULATION) < self.prevalence).astype(int)
        features = rng.normal(size=(POPULATION, WIDTH))
        features[:, :4] += labels[:, None] * self.separation / 2
        return features.astype(np.float32), labels

    def draw(self, labels, count, among, rng):
        """`count` of the patients `among`, or as many as there are, at this prevalence."""
        positives, negatives = (rng.permutation(among[labels[among] == own]) for own in (1, 0))
        count = int(min(count, len(positives) / self.prevalence))
        count = int(min(count, len(negatives) / (1 - self.prevalence)))
        wanted = round(count * self.prevalence)
        return np.concatenate([positives[:wanted], negatives[: count - wanted]])

    def study(self, seed):
        """The result of one cohort, and the truth."""
        rng = np.random.default_rng(seed)
        features, labels = self.population(rng)
        everyone = np.arange(len(labels))
        drawn = self.draw(labels, self.donors + self.external, everyone, rng)
        tested = self.draw(labels, self.external, drawn, rng)
        own = np.setdiff1d(drawn, tested)
        rest = self.draw(labels, len(labels), np.setdiff1d(everyone, drawn), rng)
        result = histodap.evaluate(
            features[own],
            labels[own],
            own,
            external=(features[tested], labels[tested], tested) if self.external else None,
            controls=False,
            seed=int(rng.integers(2**31)),
            workers=1,
            **self.options,
        )
        truth = {
            "mcc": matthews_corrcoef(labels[rest], result.predict(features[rest])),
            "auroc": roc_auc_score(labels[rest], result.predict_proba(features[rest])[:, 1]),
        }
        return result, truth

    def judge(self, seed):
        result, truth = self.study(seed)
        quoted = result.table[result.table.quoted].iloc[0]
        side = quoted.quoted_score
        row = {
            name: quoted[f"{name}_{side}_low"] <= value <= quoted[f"{name}_{side}_high"]
            for name, value in truth.items()
            if pd.notna(quoted[f"{name}_{side}"])
        }
        if side == "external":
            row["false alarm"] = quoted.agreement == "disagrees"
        if self.source == "synthetic" and not self.separation:
            row["MCC above 0"] = quoted.mcc_internal_low > 0
            row["AUROC above 0.5"] = quoted.auroc_internal_low > 0.5
        return row

    def __str__(self):
        source = self.source + (f", d = {self.separation:g}" if self.source == "synthetic" else "")
        more = [f"{self.external} external"] * bool(self.external)
        more += ["choice of head"] * bool(self.options)
        return ", ".join([source, str(self.donors), f"{self.prevalence:.0%} positive", *more])


DESIGNS = [
    Design("colorectal", 100, 0.17),
    Design("lung", 100, 0.17),
    Design("lung", 60, 0.5, external=60),
    Design("lung", 80, 0.25, options={"heads": ["logistic", "svm"], "repeats": 3}),
    Design("synthetic", 120, 0.1, 2.0),
    Design("synthetic", 250, 0.5, 1.2),
    Design("synthetic", 20, 0.5),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2028)
    parser.add_argument("--only", default="", help="Run the designs that have this in their name.")
    options, rates = parser.parse_args(), {}
    for number, design in enumerate(DESIGNS):
        if options.only in str(design):
            seeds = ([options.seed, number, at] for at in range(options.cohorts))
            rows = Parallel(-1)(delayed(design.judge)(seed) for seed in seeds)
            rates[str(design)] = (100 * pd.DataFrame(rows).astype(float).mean()).round(1)
            print(design, rates[str(design)].to_dict(), flush=True)
    print(pd.DataFrame(rates).T.to_markdown().replace("nan", "  –"))


if __name__ == "__main__":
    main()
