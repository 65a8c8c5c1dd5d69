"""`histodap.load`: a finished experiment, for a notebook."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from histodap.audit.outdated import warn_if_outdated
from histodap.compute.arrays import Array
from histodap.dap.final_model import FinalModel
from histodap.errors import HistodapError
from histodap.features.inputs import Inputs
from histodap.features.store import FeatureStore
from histodap.pipeline.graph import read_inputs
from histodap.report.folder import ReportFolder
from histodap.report.model import reported_model
from histodap.report.tables import prediction_table, tables_from
from histodap.spec.library import Library
from histodap.stats.tables import Tables
from histodap.storage.capsule import Capsule


@dataclass(frozen=True)
class Study:
    """A finished experiment. Each attribute is read when it is first used.

    Attributes
    ----------
    table : DataFrame
        A row per head, with the columns of results.csv.
    tables : dict of str to DataFrame
        Every table of the report, by name.
    predictions : DataFrame
        A row per sample, head and repeat, in cross-validation and in each test set.
    samples : DataFrame
        A row per sample: its ids, label, partition (`part`), file and coordinates.
    features : ndarray of shape (n_samples, n_features)
        The encoder's features for `samples`. It and what follows need `dvc pull` or a run.
    stores : dict of str to FeatureStore
        By dataset: the stored features, for rows and bags by id.
    model : FinalModel
        The head that was best in cross-validation. Its `predict` takes features.
    """

    capsule: Capsule
    name: str

    @cached_property
    def _folder(self) -> ReportFolder:
        return ReportFolder.named(self.capsule, self.name)

    @cached_property
    def tables(self) -> Tables:
        return tables_from(self._folder.read_record())

    @property
    def table(self) -> pd.DataFrame:
        return self.tables["results"].reset_index()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return prediction_table(self._folder.read_record())

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self._folder.read_record_table("samples")

    @cached_property
    def _inputs(self) -> Inputs:
        self._folder.require_real_ids()
        inputs = read_inputs(self.capsule, self.name)
        weights = [own[0].facts["encoder"].get("sha256") for own in inputs.stores.values()]
        reported = [own.get("sha256") for own in self._folder.provenance["encoders"]]
        if weights != reported or not inputs.rows.tile.equals(self.samples.tile):
            raise HistodapError("the features have changed since the report; run `histodap run`")
        return inputs

    @cached_property
    def features(self) -> Array:
        return np.asarray(self._inputs.features(self._inputs.first_encoder)[0])

    @cached_property
    def stores(self) -> dict[str, FeatureStore]:
        inputs = self._inputs
        return dict(zip(inputs.tile_sets, inputs.stores[inputs.first_encoder], strict=True))

    @cached_property
    def model(self) -> FinalModel:
        saved = reported_model(self.capsule, self.name)
        if saved.finetuned:
            raise HistodapError("a fine-tuned model takes images, not features: `histodap predict`")
        warn_if_outdated(Library(self.capsule), self.name)
        return saved.model()


def load(capsule: str | os.PathLike[str], experiment: str) -> Study:
    """Open a finished experiment.

    Parameters
    ----------
    capsule : str or path
        The capsule's folder, or any folder inside it.
    experiment : str
        The name of one of its reports.

    Returns
    -------
    Study

    Examples
    --------
    >>> study = histodap.load(".", "demo")
    >>> study.model.predict(study.features)
    """
    found = Capsule.around(Path(capsule))
    return Study(found, ReportFolder.named(found, experiment).name)
