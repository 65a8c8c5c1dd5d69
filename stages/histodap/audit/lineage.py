"""Traces an experiment, a number or a tile back to its sources, and a slide or donor forwards."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from histodap.errors import HistodapError, suggest
from histodap.report.folder import ReportFolder, address, cells
from histodap.report.tables import prediction_table, rows_from
from histodap.samples import INTERNAL
from histodap.stats.predictions import CONTROLS, UNUSED, ModelKey, Predictions
from histodap.stats.tables import Linked
from histodap.storage.capsule import Capsule

Node = dict[str, Any]
_LEVELS = ("tile", "slide", "donor", "file")
_FILE_FACTS = ["name", "slide", "donor", "label", "sha256", "bytes", "origin", "scanned_mpp"]


def trace(capsule: Capsule, target: str) -> Node:
    """`target` is an experiment, a number's address, or an id such as `D001` or `donor:D001`."""
    folders = ReportFolder.all_in(capsule)
    name, _, place = target.partition("/")
    if name in folders and not place:
        predictions = folders[name].read_record()
        return _backwards(folders[name], predictions, _main_evaluations(predictions))
    level, _, rest = target.partition(":")
    levels, wanted = ([level], rest) if level in _LEVELS else (list(_LEVELS), target)
    if name in folders and place.partition("/")[0] in folders[name].provenance["tables"]:
        return _number(folders[name], place)
    samples = {name: _samples_by_file(folder) for name, folder in folders.items()}
    for level in levels:
        ids = {name: _restore_id(folder, level, wanted) for name, folder in folders.items()}
        found = {name: own[_has_id(own, level, ids[name])] for name, own in samples.items()}
        if uses := [_use(folders[name], rows, level) for name, rows in found.items() if len(rows)]:
            return {level: wanted, "used_by": uses}
    raise HistodapError(
        f"no report has an experiment, number, tile, slide or donor {target!r}; "
        f"the reports are: {', '.join(folders) or 'none'}"
    )


def _samples_by_file(folder: ReportFolder) -> pd.DataFrame:
    """The samples, under their own numbers. A pooled one has a row for each of its files."""
    samples = folder.read_record_table("samples")
    if not (folder.record / "members.parquet").exists():
        return samples
    files = folder.read_record_table("members").set_index("tile")[["file", "slide"]]
    return samples.drop(columns=files.columns).join(files, on="tile")


def _restore_id(folder: ReportFolder, level: str, target: str) -> str:
    """`target` may be a pseudonym from the report."""
    return str(folder.restore_ids(pd.DataFrame({level: [target]}))[level][0])


def _has_id(samples: pd.DataFrame, level: str, wanted: str) -> pd.Series:
    """An external id may have its dataset in front, which the user need not know."""
    return (samples[level] == wanted) | (samples[level] == samples.dataset + "/" + wanted)


def _main_evaluations(predictions: Predictions[Any]) -> list[str]:
    return [name for name in predictions.evaluations if name not in CONTROLS]


def _number(folder: ReportFolder, place: str) -> Node:
    table, column = place.partition("/")[0], place.rpartition("/")[2]
    values = dict(cells({table: folder.table(table)}))
    if place not in values:
        hint = suggest(place, list(values)[:500])
        raise HistodapError(f"{folder.name} has no number {place!r}; {hint[:400]}")
    predictions = folder.read_record()
    keys, rows = rows_from(predictions)[table]
    link = Linked(None, _main_evaluations(predictions), None)  # of a number that draws on them all
    for row in rows:
        key = tuple(own.value if isinstance(own := row[name], Linked) else own for name in keys)
        if address(table, key, column) == place and isinstance(row.get(column), Linked):
            link = row[column]
    source: Node = {"file": "record/predictions.parquet", "trials": list(link.evaluations)}
    if link.model:
        source |= {name: value for name, value in link.model._asdict().items() if value}
    node = {"number": f"{folder.name}/{place}", "value": values[place], "computed_from": source}
    return node | _backwards(folder, predictions, link.evaluations)


def _backwards(folder: ReportFolder, predictions: Predictions[Any], used: Sequence[str]) -> Node:
    samples = folder.read_record_table("samples")
    evaluations = {name: own for name, own in predictions.evaluations.items() if name in used}
    is_used = samples.part.isin([INTERNAL, *used]).to_numpy(copy=True)
    for evaluation in evaluations.values():
        is_used[evaluation.rows] = True
    ids = samples[predictions.level].fillna(samples.slide).fillna(samples.tile)
    splits = {
        f"{partition}, {predictions.level}s": sorted(set(own))
        for partition, own in ids[is_used].groupby(samples.part)
    }
    for name, evaluation in evaluations.items():
        for repeat, fold, trained, tested in evaluation.splits():
            where = f"{name}, repeat {repeat}"
            if name not in set(samples.part) - {INTERNAL}:
                splits[f"{where}, tested in fold {fold}"] = sorted({*ids[evaluation.rows[tested]]})
            if trained.any() and (evaluation.folds == UNUSED).any():
                splits[f"{where}, trained on"] = sorted({*ids[evaluation.rows[trained]]})
    datasets = _datasets(folder, _samples_by_file(folder).loc[samples.index[is_used]])
    return {"experiment": folder.name, "splits": splits, "datasets": datasets, **_made_with(folder)}


def _made_with(folder: ReportFolder) -> Node:
    provenance = folder.provenance
    return {
        "encoders": provenance["encoders"],
        "spec": provenance["spec"],
        "histodap": provenance["histodap"],
        "stages": {
            name: {"code": own["code"], **folder.environments.get(name, {})}
            for name, own in provenance["stages"].items()
        },
    }


def _records(frame: pd.DataFrame) -> list[Node]:
    rows = json.loads(frame.to_json(orient="records"))
    return [{key: value for key, value in row.items() if value is not None} for row in rows]


def _datasets(folder: ReportFolder, samples: pd.DataFrame) -> Node:
    files, node = folder.read_record_table("inputs"), {}
    for dataset, rows in samples.groupby("dataset", sort=False):
        tiles: dict[str, list[Node]] = {}
        for tile in _records(rows[["file", "tile", "x", "y", "extent", "part"]]):
            tiles.setdefault(tile.pop("file"), []).append(tile)
        own = files[(files.dataset == dataset) & files.name.isin(tiles)]
        listed = [file | {"tiles": tiles[file["name"]]} for file in _records(own[_FILE_FACTS])]
        node[dataset] = {"spec": folder.provenance["datasets"][dataset], "files": listed}
    return node


def _use(folder: ReportFolder, rows: pd.DataFrame, level: str) -> Node:
    predictions = folder.read_record()
    results = cells(
        {"results": folder.table("results").filter(regex=f"^{predictions.task.main}_..ternal$")}
    )
    node: Node = {"experiment": folder.name, "parts": sorted(set(rows.part)), "tiles": len(rows)}
    if folder.pseudonyms:
        node["id"] = rows[level].iloc[0]
    node["results"] = {place: value for place, value in results if value is not None}
    node["datasets"], node["tested_in_fold"] = _datasets(folder, rows), {}
    for name in sorted(set(_main_evaluations(predictions)) - predictions.externals.keys()):
        evaluation = predictions.evaluations[name]
        for repeat, folds in enumerate(evaluation.folds[:, np.isin(evaluation.rows, rows.index)]):
            if tested := sorted(set(folds[folds >= 0].tolist())):
                where = "" if name == INTERNAL else f"{name}, "
                node["tested_in_fold"][f"{where}repeat {repeat}"] = tested
    if level != "tile":
        return node
    is_sweep = folder.provenance["spec"]["kind"] == "sweep"
    made = prediction_table(predictions, only=rows.index.to_numpy())
    node["predicted"] = {
        encoder if is_sweep else ModelKey(head, 0, encoder).name: own.value_counts().to_dict()
        for (encoder, head), own in made.groupby(["encoder", "head"]).predicted
    }
    return node | _made_with(folder)
