"""Labels new tiles, slides and patients."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, encode_sorted
from histodap.dap.final_model import FinalModel
from histodap.datasets.manifest import Manifest
from histodap.datasets.selection import pool
from histodap.features.inputs import Inputs
from histodap.inference.new_inputs import ENCODER, NewInputs
from histodap.stats.voting import mean_scores


def predict(new: NewInputs, head: str | None) -> pd.DataFrame:
    """A row per sample: its file, place, class and scores, and its file's or patient's call."""
    return pd.concat(new.map(partial(_calls, new.saved.model(head))), ignore_index=True)


def _calls(model: FinalModel, manifest: Manifest, inputs: Inputs) -> pd.DataFrame:
    rows = inputs.rows.assign(path=inputs.rows.file.map(manifest.files.set_index("name").path))
    classes, (labels, scores) = np.array(model.classes, object), _classify(model, inputs)
    if not model.is_pooled:
        files = encode_sorted(rows.path)
        votes = classes[mean_scores(scores, files).argmax(axis=1)[files]]
        rows = rows[["path", "tile", "x", "y"]].assign(predicted=classes[labels], file_vote=votes)
        return rows.assign(
            **{
                f"score {name}": own.astype(float)
                for name, own in zip(classes, scores.T, strict=True)
            }
        )
    rows = rows[["path", "slide", "donor"]].assign(**model.columns(labels, scores))
    if rows.donor.dropna().duplicated().any():
        # A slide whose patient is unknown stands alone.
        tiles = inputs.tiles.assign(donor=inputs.tiles.donor.fillna(inputs.tiles.slide))
        patients, row_of_tile = pool(tiles, "donor")
        together = replace(inputs, unit="donor", rows=patients, row_of_tile=row_of_tile)
        own = row_of_tile[np.unique(inputs.row_of_tile, return_index=True)[1]]
        labels, scores = (values[own] for values in _classify(model, together))
    return rows.assign(
        **{f"donor_{name}": own for name, own in model.columns(labels, scores).items()}
    )


def _classify(model: FinalModel, inputs: Inputs) -> tuple[Array, Array]:
    bags = inputs.bags(ENCODER) if model.fitted.head.takes_bags else None
    return model.classify_means(inputs.features(ENCODER)[0], bags)
