"""The dap stage: runs the analysis, and stores its record and final model."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histodap.dap.adapter import FeatureTransformer, apply_adapter
from histodap.dap.cache import DiskCache, open_cache
from histodap.dap.engine import Final, run_analysis, run_sweep
from histodap.dap.record import write_record
from histodap.datasets.identity import require_unseen
from histodap.datasets.selection import require_one_label_per_donor
from histodap.errors import HistodapError
from histodap.features.feature_settings import first_difference
from histodap.features.inputs import Inputs
from histodap.features.store import FeatureStore, made_with
from histodap.heads import HEADS
from histodap.heads.training import Weights
from histodap.inference.saved_model import ModelCard, SavedModel
from histodap.inference.tissue_selection import describe_tissue_selection
from histodap.samples import COLUMNS, OPTIONAL_COLUMNS, Cohort
from histodap.spec.experiment import AnyExperiment, Experiment, Sweep
from histodap.spec.library import Library
from histodap.spec.uses import settle
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import Analysis, Predictions
from histodap.stats.ranking import borda
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import digest
from histodap.storage.parquet import read_table, write_table
from histodap.storage.versions import get_software_digest

PROFILED_FEATURES = 3
SEEN_FILES = "training_files.parquet"
_SAMPLE_COLUMNS = [*COLUMNS, *OPTIONAL_COLUMNS, "dataset", "file", "x", "y", "extent"]
_PART_OF_A_FOLD = {"heads", *HEADS, "repeats", "fractions", "controls", "sizes", "replicates"}
_PART_OF_A_FOLD |= {"subgroups", "positive", "margin"}
"""Settings that each cached fold holds its own share of, so that changing one keeps the rest."""


def analyse(capsule: Capsule, name: str, experiment: AnyExperiment, inputs: Inputs) -> None:
    if isinstance(experiment, Sweep):
        _sweep(capsule, name, experiment, inputs)
    else:
        _analysis(capsule, name, experiment, inputs)


def _analysis(capsule: Capsule, name: str, experiment: Experiment, inputs: Inputs) -> None:
    require_one_label_per_donor(inputs.rows, experiment)
    use, learned, target = inputs.uses[0], {}, capsule.analysis(name)
    experiment, adapters = settle(experiment, inputs.unit, use), list[object]()
    labels = {label if len(inputs.stores) > 1 else "": label for label in inputs.stores}
    cohorts = _cohorts(inputs, labels)
    if experiment.adapter != "off":
        adapters.append(experiment.fch.model_dump())
    if source := experiment.encoders[0].adapter_from:
        require_unseen(read_table(capsule.analysis(source) / SEEN_FILES), inputs.tiles, source)
        saved = SavedModel.open(capsule.analysis(source) / "model")
        learned["transferred"] = _transferred(saved, inputs.stores[inputs.first_encoder][0])
        cohorts = {"": _through(learned["transferred"], cohorts[""])}
        adapters.append(saved.checksums())
    transformer = _finetuner(capsule, experiment, inputs)
    cache = _cache(capsule, name, experiment, inputs, adapters)
    predictions, final = run_analysis(cohorts, experiment, None, transformer, cache)
    store = inputs.stores[labels[final.encoder]][0]
    if final.learned:
        learned["finetuned" if transformer else "adapter"] = final.learned
    _write_record(target / "record", predictions, inputs)
    write_table(target / "record" / "profiles.parquet", _profiles(predictions, final))
    seen = inputs.of(use)[["file", "slide", "donor", "sha256"]].drop_duplicates()
    write_table(target / SEEN_FILES, seen.astype("str"))
    card = ModelCard(
        classes=predictions.classes,
        heads=list(final.models),
        encoder=experiment.encoders[predictions.encoders.index(final.encoder)],
        made_by=store.facts["encoder"],
        width=store.facts["width"],
        tiling=use.tiling,
        scale=inputs.scale_of(use) if inputs.is_from_images else None,
        pool=use.pool,
        unit=inputs.unit,
        positive=predictions.task.positive,
        learned=list(learned),
        seed=experiment.seed,
        task=predictions.task.name,
        tissue_selection=describe_tissue_selection(
            Library(capsule).dataset(use.dataset).source.model_dump(), store.catalog.files()
        ),
    )
    SavedModel(target / "model", card).save(final.models, learned)


def _sweep(capsule: Capsule, name: str, sweep: Sweep, inputs: Inputs) -> None:
    labels = {
        label if inputs.is_from_images else own[0].facts["encoder"]["name"]: label
        for label, own in inputs.stores.items()
    }
    predictions = run_sweep(
        _cohorts(inputs, labels), sweep, _cache(capsule, name, sweep, inputs, [])
    )
    _write_record(capsule.analysis(name) / "record", predictions, inputs)


def _cohorts(inputs: Inputs, labels: Mapping[str, str]) -> dict[str, Cohort]:
    if not inputs.is_from_images and len(inputs.stores) > 1:
        raise HistodapError("feature files come from one encoder, so only one can be listed")
    return {name: inputs.cohort(label) for name, label in labels.items()}


def _write_record(folder: Path, predictions: Predictions[Any], inputs: Inputs) -> None:
    write_record(folder, predictions, inputs.rows.filter(_SAMPLE_COLUMNS))
    if inputs.unit != "tile":
        members = inputs.tiles[["dataset", "file", "slide"]].assign(row=inputs.row_of_tile)
        members = members.drop_duplicates(ignore_index=True)
        members["tile"] = inputs.rows.tile.to_numpy()[members.pop("row")]
        write_table(folder / "members.parquet", members)


def _cache(
    capsule: Capsule, name: str, experiment: AnyExperiment, inputs: Inputs, adapters: list[object]
) -> DiskCache:
    state = [
        get_software_digest(),
        experiment.model_dump(mode="json", exclude=_PART_OF_A_FOLD),
        [store.facts["shards"] for own in inputs.stores.values() for store in own],
        [use.model_dump() for use in inputs.uses],
        inputs.rows.filter(["tile", "donor", "covariates"]).to_json(),
        hashlib.sha256(inputs.row_of_tile.tobytes()).hexdigest(),
        adapters,
    ]
    return open_cache(capsule.scratch / "folds" / name, digest(state))


def _transferred(source: SavedModel, features: FeatureStore) -> Weights:
    if first_difference(features.made_with, made_with(source.card.made_by, source.card.width)):
        raise HistodapError(
            "`adapter_from`: that Adapter was trained on another encoder's features"
        )
    return source.tensors("adapter")


def _through(adapter: Weights, cohort: Cohort) -> Cohort:
    everyone = np.arange(len(cohort.samples))
    return replace(
        cohort,
        features=np.stack([apply_adapter(adapter, layer, everyone) for layer in cohort.features]),
    )


def _finetuner(
    capsule: Capsule, experiment: Experiment, inputs: Inputs
) -> FeatureTransformer | None:
    if experiment.finetune is None:
        return None
    if not inputs.has_pixels:
        raise HistodapError(
            "`finetune` needs images, and cannot go with feature files or `pool: slide`"
        )
    from histodap.features.finetune import Finetuner

    count = len(inputs.rows)
    return Finetuner.prepare(
        experiment.encoders[0], capsule, experiment.finetune, count, inputs.images(range(count))
    )


def _profiles(predictions: Analysis, final: Final) -> pd.DataFrame:
    """Quantiles of the top features in each class."""
    rows, top = (
        predictions.evaluations[CROSS_VALIDATION].rows,
        borda(predictions.rankings)[:PROFILED_FEATURES],
    )
    values = pd.DataFrame(final.features[rows[:, None], top], columns=top)
    long = values.assign(
        label=predictions.task.grouped(predictions.samples).label.to_numpy()[rows]
    ).melt("label", var_name="feature")
    quantiles = long.groupby(["feature", "label"], sort=False).value.quantile(
        [0.05, 0.25, 0.5, 0.75, 0.95]
    )
    return (
        quantiles.unstack(sort=False)
        .set_axis(["q05", "q25", "q50", "q75", "q95"], axis=1)
        .reset_index()
    )
