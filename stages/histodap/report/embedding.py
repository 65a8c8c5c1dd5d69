"""The UMAP projection of an experiment's features, with the paper's settings."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array, rng_for
from histodap.features.inputs import Inputs
from histodap.storage.parquet import write_table

NEIGHBOURS, MIN_DISTANCE = 40, 0.01
MIN_POINTS, MAX_POINTS = 10, 2000


def project(features: Array) -> Array:
    from sklearn.neighbors import NearestNeighbors
    from umap import UMAP

    # Exact neighbours cost less here than compiling UMAP's approximate search.
    count = min(NEIGHBOURS, len(features) - 1)
    distances, neighbours = NearestNeighbors(n_neighbors=count).fit(features).kneighbors(features)
    reducer = UMAP(
        count,
        min_dist=MIN_DISTANCE,
        random_state=0,
        compatibility_layout=False,  # the older optimiser is compiled anew in every process
        precomputed_knn=(neighbours, distances.astype(np.float32)),
    )
    with warnings.catch_warnings(action="ignore"):  # of threads and transforms, which we do not use
        return np.asarray(reducer.fit_transform(features))


def build_embedding(target: Path, inputs: Inputs) -> None:
    chosen = np.sort(rng_for(0, "umap").permutation(len(inputs.rows))[:MAX_POINTS])
    chosen = chosen if len(chosen) >= MIN_POINTS else chosen[:0]
    rows, features = inputs.rows.iloc[chosen], inputs.features(inputs.first_encoder, chosen)
    points = project(features[0]).round(3) if len(rows) else np.empty((0, 2))
    write_table(target, pd.DataFrame({"tile": rows.tile, "x": points[:, 0], "y": points[:, 1]}))
