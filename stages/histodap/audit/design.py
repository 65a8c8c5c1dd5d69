"""Derives a record's samples and splits again, from its inputs, its spec and the seed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from histodap.dap.layout import counts_by_head, lay_out
from histodap.dap.record import read_samples
from histodap.datasets.selection import choose_unit, pool, roles_of, select
from histodap.errors import format_list
from histodap.report.build import input_checksums
from histodap.report.folder import ReportFolder, stated_specs
from histodap.samples import HELD_OUT, INTERNAL, OPTIONAL_COLUMNS
from histodap.spec.analysis import Unit
from histodap.spec.dataset import Dataset
from histodap.spec.uses import Use, settle
from histodap.splits.base import CROSS_VALIDATION
from histodap.splits.design import HOLDOUT
from histodap.stats.predictions import (
    BASELINE,
    BY_SITE,
    COMBINED,
    RECORD_VERSION,
    SITE_PERMUTATIONS,
    Analysis,
    Predictions,
)
from histodap.storage.parquet import read_table

Mismatch = tuple[str, str]
"""A file of the record, and what is wrong with it."""
_ANNOTATIONS = ["label", "slide", "donor", "site", "split", "fold"]


def mismatches(folder: ReportFolder, record: Predictions[Any]) -> Iterator[Mismatch]:
    provenance = folder.provenance
    experiment, datasets, uses = stated_specs(provenance)
    if record.version == 1:  # it took equal ids for one patient, and pooled feature files alone
        as_then = {"same_ids": True, "pool": "tile", "unit": "tile"}
        uses = [use.model_copy(update=as_then) for use in uses]
    if folder.is_pseudonymised:  # ids that only coincide already have different pseudonyms
        uses = [use.model_copy(update={"same_ids": True}) for use in uses]
    files, samples = read_table(folder.record / "inputs.parquet"), read_samples(folder.record)
    yield from _in_inputs(files, provenance, datasets, uses)
    usable = files[files.tiles > 0].assign(tile=files.name, file=files.name)
    selected = select(uses, [usable[usable.dataset == use.dataset] for use in uses])
    unit = choose_unit(selected, uses[0], datasets[uses[0].dataset].content == "tiles")
    yield from _in_samples(samples, selected, unit)
    plan = record.settings.model_dump(mode="json")
    stated = settle(experiment, unit, uses[0]).model_dump(
        mode="json", include={*provenance["spec"]}
    )
    if keys := [key for key in plan if stated.get(key, plan[key]) != plan[key]]:
        yield "record.json", f"its {format_list(keys)} is not the spec's"
    part = samples.dataset.where(samples.dataset != uses[0].dataset, INTERNAL)
    unsplit = record.samples.assign(part=part)
    settings = record.settings
    if record.version < RECORD_VERSION and HELD_OUT in record.externals and "holdout" in plan:
        # A hold-out was the default for every unit.
        settings = settings.model_copy(update={"holdout": settings.holdout or HOLDOUT})
    expected = lay_out(unsplit, roles_of(uses), settings, record.version)
    if record.version < RECORD_VERSION:
        # Fewer cohorts were split by site, and none had its sites permuted.
        for name in {BY_SITE, SITE_PERMUTATIONS} - record.evaluations.keys():
            expected.evaluations.pop(name, None)
    yield from _in_evaluations(record, expected)
    if (
        list(record.baselines) != sorted(provenance["spec"].get("compare_with", ()))
        and record.version > 1
    ):
        yield "baselines", "they are not the spec's `compare_with`"
    if len(record.encoders) != len(provenance["encoders"]):
        yield "predictions.parquet", "its encoders are not the spec's"
    elif CROSS_VALIDATION in record.evaluations:
        widths = [own["width"] for own in provenance["encoders"]]
        is_ranked_whole = len(widths) == 1 and record.rankings.size  # also behind an Adapter
        yield from _in_models(record, record.rankings.shape[1:] if is_ranked_whole else widths)


def _in_inputs(
    files: pd.DataFrame,
    provenance: Mapping[str, Any],
    datasets: Mapping[str, Dataset],
    uses: list[Use],
) -> Iterator[Mismatch]:
    if input_checksums(files) != provenance["inputs"]:
        yield "inputs.parquet", "its files are not those that provenance.json sums up"
    for use in uses:
        dataset, own = datasets[use.dataset], files[files.dataset == use.dataset]
        most = 1 if dataset.content == "tiles" else use.tiling.per_slide or np.inf
        # Rows without a label or donor are left out unread, so they have no checksum.
        may_lack_tiles = own.problem.notna() & (own.sha256.isna() | dataset.skip_unusable)
        if wrong := format_list(own.name[(own.tiles > most) | ((own.tiles < 1) & ~may_lack_tiles)]):
            yield "inputs.parquet", f"the spec does not allow the tile counts of {wrong}"


def _in_samples(samples: pd.DataFrame, files: pd.DataFrame, unit: Unit) -> Iterator[Mismatch]:
    expected = files
    if unit != "tile":
        expected, rows = pool(files, unit)
        expected = expected.assign(tiles=1, n_tiles=files.tiles.groupby(rows).sum())
    key = ["dataset", "file", *_ANNOTATIONS, *samples.columns.intersection(OPTIONAL_COLUMNS)]
    found = samples.groupby(key, dropna=False).size().reset_index(name="tiles")
    both = pd.concat([found, expected.reindex(columns=found.columns)])
    if len(unmatched := both.drop_duplicates(keep=False)):
        names = format_list(unmatched.file.unique())
        yield "samples.parquet", f"its tiles, ids or labels are not the inputs' for {names}"
    if unit == "tile" and not samples.groupby("dataset").tile.is_monotonic_increasing.all():
        yield "samples.parquet", "its tiles are out of order"
    if samples.tile.duplicated().any():
        yield "samples.parquet", "it lists a tile twice"


def _in_evaluations(record: Predictions[Any], expected: Predictions[Any]) -> Iterator[Mismatch]:
    if not expected.samples.part.equals(record.samples.part):
        yield "samples.parquet", "its test set is not the one that the seed gives"
    facts = ["split", "level", "externals", "other_level"] + (
        ["notes"] if record.version == RECORD_VERSION else []
    )
    if wrong := [fact for fact in facts if getattr(record, fact) != getattr(expected, fact)]:
        yield "record.json", f"its {format_list(wrong)} does not follow from the spec"
    for name in sorted(expected.evaluations.keys() | record.evaluations.keys()):
        found, wanted = record.evaluations.get(name), expected.evaluations.get(name)
        if not (found and wanted) or not all(
            np.array_equal(getattr(found, own), getattr(wanted, own))
            for own in ("rows", "folds", "truth")
        ):
            yield "splits.parquet", f"{name} is not what the samples and the seed give"
        elif any(
            own.shape != found.folds.shape or (own[found.folds >= 0] < 0).any()
            for own in found.predicted.values()
        ):
            yield "predictions.parquet", f"{name} lacks some predictions"


def _in_models(record: Analysis, widths: Sequence[int]) -> Iterator[Mismatch]:
    heads, wanted = record.settings.named_heads(), set()
    for encoder, width in zip(record.encoders, widths, strict=True):
        for head, counts in counts_by_head(heads, record.settings, width).items():
            wanted |= {(head, count, encoder) for count in counts}
    found = record.evaluations[CROSS_VALIDATION].predicted
    if {model for model in found if model.head not in (BASELINE, COMBINED)} != wanted:
        yield "predictions.parquet", "its heads and feature counts are not the spec's"
