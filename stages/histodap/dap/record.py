"""Stores predictions as a record: a few compact Parquet tables that any tool can read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.dap.long_tables import Block, Ids, read_long, write_long
from histodap.dap.migration import migrate_facts, migrate_sweep, take_baselines
from histodap.samples import COLUMNS, OPTIONAL_COLUMNS
from histodap.spec.analysis import AnalysisSettings, SweepSettings
from histodap.stats.predictions import Evaluation, ModelKey, Predictions
from histodap.stats.sites import has_tcga_site_codes
from histodap.storage.files import read_versioned_json, reading, write_json
from histodap.storage.parquet import open_table, read_table, write_table

_FACTS = ("split", "level", "externals", "notes", "other_level", "compared_pixels", "namesakes")
_SETTINGS: dict[str, Any] = {"dap": AnalysisSettings, "sweep": SweepSettings}
_MODEL_COLUMNS = ["trial", *ModelKey._fields]


def _ids_of(predictions: Predictions[Any]) -> Ids:
    tiles, task = pd.Index(predictions.samples.tile), predictions.task
    return {
        "tile": tiles,
        "copy": tiles,
        "label": pd.Index(task.labels),
        "predicted": pd.Index(task.outputs),
    }


def _read_numbered(path: Path, ids: Ids) -> pd.DataFrame:
    """A small table, with its ids as row and class numbers."""
    frame = read_table(path)
    for column in ids.keys() & set(frame):
        if ((numbers := ids[column].get_indexer(frame[column].astype("str"))) < 0).any():
            raise ValueError(
                f"{path.name} has the unknown {column} {frame[column].iloc[numbers.argmin()]!r}"
            )
        frame[column] = numbers
    return frame.sort_values("tile", kind="stable")


def write_record(folder: Path, predictions: Predictions[Any], samples: pd.DataFrame) -> None:
    """`samples` may have more columns than the predictions' own, such as tile coordinates."""
    ids = _ids_of(predictions)
    write_table(folder / "samples.parquet", samples.assign(part=predictions.samples.part))
    copies = {
        name: ids[name][predictions.copies[:, at]] for at, name in enumerate(("tile", "copy"))
    }
    write_table(folder / "copies.parquet", pd.DataFrame(copies))
    if predictions.acquisition is not None:
        write_table(folder / "acquisition.parquet", predictions.acquisition)
    for name, blocks in _blocks(predictions).items():
        if blocks:
            write_long(folder / f"{name}.parquet", blocks, ids)
    if predictions.rankings.size:
        places = np.argsort(predictions.rankings, axis=1).T.astype(np.int32)
        feature, fit = np.indices(places.shape).reshape(2, -1)
        rankings = pd.DataFrame({"feature": feature, "fit": fit, "place": places.ravel()})
        write_table(folder / "rankings.parquet", rankings)
    kind = next(name for name, own in _SETTINGS.items() if isinstance(predictions.settings, own))
    settings = predictions.settings.model_dump(mode="json", include={*_SETTINGS[kind].model_fields})
    facts = {name: getattr(predictions, name) for name in (*_FACTS, "encoders")}
    facts["has_tcga_site_codes"] = has_tcga_site_codes(predictions)
    if not predictions.is_copy_search_conclusive:
        facts["is_copy_search_conclusive"] = False
    write_json(folder / "record.json", {"kind": kind, **facts, "plan": settings})


def _blocks(predictions: Predictions[Any]) -> dict[str, list[Block]]:
    tables: dict[str, list[Block]] = {"splits": [], "predictions": [], "scores": []}
    for name, own in predictions.evaluations.items():
        split = {"fold": own.folds.astype(np.int16, copy=False), "label": own.truth}
        tables["splits"].append(Block({"trial": name}, own.rows, split))
        for model, predicted in own.predicted.items():
            key = dict(zip(_MODEL_COLUMNS, (name, *model), strict=True))
            tables["predictions"].append(Block(key, own.rows, {"predicted": predicted}))
            if model in own.scores:
                columns = enumerate(_score_columns(predictions))
                scores = {column: own.scores[model][..., at] for at, column in columns}
                tables["scores"].append(Block(key, own.rows, scores))
    return tables


def _score_columns(predictions: Predictions[Any]) -> list[str]:
    return [f"score {name}" for name in predictions.classes]


def read_samples(folder: Path) -> pd.DataFrame:
    return read_table(folder / "samples.parquet")


def read_classes(folder: Path) -> list[str]:
    """Without reading the predictions."""
    return _read_design(folder)[0].classes


def _read_design(folder: Path) -> tuple[Predictions[Any], dict[str, Any]]:
    """The record without its evaluations, and the content of record.json."""
    facts, version = read_versioned_json(folder / "record.json")
    samples = read_samples(folder).filter([*COLUMNS, *OPTIONAL_COLUMNS])
    with reading(folder):
        facts = migrate_facts(facts) if version == 1 else facts
        predictions = Predictions(
            _SETTINGS[facts["kind"]].model_validate(facts["plan"]),
            samples,
            encoders=facts["encoders"],
            has_tcga_site_codes=facts.get("has_tcga_site_codes"),
            version=version,
            is_copy_search_conclusive=facts.get("is_copy_search_conclusive", True),
            **{name: facts[name] for name in _FACTS},
        )
    return predictions, facts


def read_record(folder: Path) -> Predictions[Any]:
    predictions, facts = _read_design(folder)
    with reading(folder):
        ids = _ids_of(predictions)
        predictions.copies = _read_numbered(folder / "copies.parquet", ids).to_numpy(int)
        if (folder / "acquisition.parquet").exists():
            predictions.acquisition = read_table(folder / "acquisition.parquet")
        with open_table(folder / "splits.parquet") as file:
            is_old_sweep = "trial" not in file.schema_arrow.names
        if is_old_sweep:
            splits, calls = (
                _read_numbered(folder / f"{own}.parquet", ids) for own in ("splits", "predictions")
            )
            predictions.evaluations = migrate_sweep(splits, calls, predictions.targets)
            return predictions
        types: dict[str, type] = {"fold": np.int16, "label": predictions.targets.dtype.type}
        for key, rows, values in read_long(folder / "splits.parquet", ["trial"], types, ids):
            predictions.evaluations[key["trial"]] = Evaluation(
                rows, values["fold"], values["label"]
            )
        for own, model, arrays in _by_model(
            folder / "predictions.parquet", {"predicted": np.int16}, predictions, ids
        ):
            own.predicted[model] = arrays[0]
        if facts["kind"] == "dap":
            dtype = np.float64 if len(predictions.classes) == 1 else np.float32
            types = dict.fromkeys(_score_columns(predictions), dtype)
            for own, model, arrays in _by_model(folder / "scores.parquet", types, predictions, ids):
                own.scores[model] = np.stack(arrays, axis=2)
            rankings = read_table(folder / "rankings.parquet")
            places = rankings.pivot(index="fit", columns="feature", values="place")
            predictions.rankings = np.argsort(places.to_numpy(), axis=1)
        others = sorted(own.parent for own in folder.glob("baselines/*/record.json"))
        baselines = {own.name: read_record(own) for own in others}
        predictions.baselines = baselines | take_baselines(predictions, facts.get("rivals", ()))
        return predictions


def _by_model(
    path: Path, types: dict[str, type], predictions: Predictions[Any], ids: Ids
) -> Iterator[tuple[Evaluation, ModelKey, list[Array]]]:
    for key, rows, values in read_long(path, _MODEL_COLUMNS, types, ids):
        evaluation = predictions.evaluations[key.pop("trial")]
        if not np.array_equal(rows, evaluation.rows):
            raise ValueError(f"{path.name} is of other samples than splits.parquet")
        yield evaluation, ModelKey(**key), list(values.values())
