"""Reads what version 1 of the record stored differently."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.samples import HELD_OUT
from histodap.splits.base import Split
from histodap.splits.learning_curve import size_name
from histodap.stats.predictions import TRAIN_ONLY, Evaluation, ModelKey, Predictions, evaluations_of


def migrate_facts(facts: dict[str, Any]) -> dict[str, Any]:
    roles = {name: own.replace("elsewhere", "external") for name, own in facts["externals"].items()}
    absent = {"split": facts["level"], "notes": [], "other_level": None, "encoders": [""]}
    settings = facts["plan"] | {"class_weight": "none"}
    return absent | facts | {"plan": settings, "externals": roles, "namesakes": {}}


def migrate_sweep(
    splits: pd.DataFrame, calls: pd.DataFrame, targets: Array
) -> dict[str, Evaluation]:
    """It had tables of its own, keyed by size and replicate."""
    found = []
    for (size, replicate), rows in splits.groupby(["size", "replicate"]):
        tiles, is_trained = rows.tile.to_numpy(), rows.side == "train"
        found.append(Split((size_name(size), replicate, 0), tiles[is_trained], tiles[~is_trained]))
        if len(held := tiles[rows.side == HELD_OUT]):
            found.append(Split((HELD_OUT, replicate, 0), held[:0], held))
    evaluations = evaluations_of(found, targets)
    for (size, encoder), rows in calls.groupby(["size", "encoder"]):
        own = evaluations[size_name(size)]
        predicted = np.full(own.folds.shape, TRAIN_ONLY)
        predicted[rows.replicate, np.searchsorted(own.rows, rows.tile)] = rows.predicted
        own.predicted[ModelKey("logistic", 0, encoder)] = predicted
    return evaluations


def take_baselines(own: Predictions[Any], names: Iterable[str]) -> dict[str, Predictions[Any]]:
    """Other experiments' predictions were among its own evaluations."""
    baselines = {}
    for name in names:
        keys = [key for key in own.evaluations if key.startswith(f"versus {name}: ")]
        theirs = {key.partition(": ")[2]: own.evaluations.pop(key) for key in keys}
        baselines[name] = replace(own, evaluations=theirs)
    return baselines
