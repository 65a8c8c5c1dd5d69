"""The published tests of a sample-size study. They treat replicates as independent."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multicomp import pairwise_tukeyhsd

from histodap.stats.tables import Row

INTERNAL_TEST = "internal test"
_EFFECTS = {"C(size)": "size", "C(encoder)": "encoder", "C(size):C(encoder)": "interaction"}


def _varies_within_cells(models: pd.DataFrame, measure: str) -> bool:
    spread = models.groupby(["encoder", "size"])[measure].std().max()
    return bool(spread > 1e-12 and models[measure].notna().all())


def anova(models: pd.DataFrame, measures: Sequence[str]) -> Iterator[Row]:
    """Two-way with interaction; one-way for a single encoder."""
    terms = "C(size) * C(encoder)" if models.encoder.nunique() > 1 else "C(size)"
    for part, rows in models.groupby("part"):
        for measure in (measure for measure in measures if _varies_within_cells(rows, measure)):
            table = anova_lm(
                ols(f"{measure} ~ {terms}", rows.astype({"encoder": object})).fit(), typ=2
            )
            for term, row in table.drop("Residual").iterrows():
                yield {
                    "part": part,
                    "measure": measure,
                    "effect": _EFFECTS[term],
                    "df": int(row.df),
                    "f": row.F,
                    "p": row["PR(>F)"],
                }


def tukey(models: pd.DataFrame) -> Iterator[Row]:
    """Accuracy between cells that share a size or an encoder, adjusted for all pairs of cells."""
    for part, rows in models.groupby("part"):
        if not _varies_within_cells(rows, "acc"):
            continue
        grouped = rows.groupby(["encoder", "size"])
        result = pairwise_tukeyhsd(rows.acc.to_numpy(), grouped.ngroup().to_numpy())
        outcomes = zip(
            combinations(grouped.groups, 2),
            result.meandiffs,
            result.confint,
            result.pvalues,
            strict=True,
        )
        for (first, second), gain, (low, high), p in outcomes:
            if first[0] == second[0] or first[1] == second[1]:
                names = {"first": "{} at {}".format(*first), "second": "{} at {}".format(*second)}
                yield {
                    "part": part,
                    **names,
                    "gain": gain,
                    "gain_low": low,
                    "gain_high": high,
                    "p": p,
                }


def correlation(models: pd.DataFrame, external: str) -> Iterator[Row]:
    """r² between each model's internal and external accuracy."""
    paired = models.pivot(index=["encoder", "size", "replicate"], columns="part", values="acc")
    for encoder, rows in [("all", paired), *paired.groupby("encoder")]:
        inside, outside = rows[INTERNAL_TEST], rows[external]
        r = inside.corr(outside) if np.ptp(inside) and np.ptp(outside) else np.nan
        yield {"encoder": encoder, "models": len(rows), "r": r, "r2": r**2}
