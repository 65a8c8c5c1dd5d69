"""`histodap.evaluate`: the pipeline's engine, for arrays that you already have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histodap.compute.arrays import Array
from histodap.compute.parallel import using_workers
from histodap.dap.engine import run_analysis
from histodap.dap.final_model import FinalModel
from histodap.datasets.arrays import cohort_of, read_covariates
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError
from histodap.heads.base import Head
from histodap.heads.estimator import Estimator
from histodap.spec.analysis import AnalysisSettings, Split, Unit
from histodap.stats.predictions import Analysis
from histodap.stats.summary import analysis_rows
from histodap.stats.tables import Tables, make_tables
from histodap.storage.sheets import cell_text
from histodap.tasks.classification import Classification
from histodap.tasks.registry import TASKS
from histodap.validation import validate_arguments


@dataclass(frozen=True, repr=False)
class Result:
    """What `evaluate` found.

    Attributes
    ----------
    table : DataFrame
        A row per head, with the columns of results.csv.
    checks : dict of str to str
        Each check's verdict: "pass", "fail", "notice" or "not checked".
    tables : dict of str to DataFrame
        Every table of a report, by name.
    models : dict of str to FinalModel
        Each head fitted on all internal samples, the one that was best in cross-validation first.
    record : Predictions
        Every split and prediction.
    """

    tables: Tables
    models: dict[str, FinalModel]
    record: Analysis

    @property
    def table(self) -> pd.DataFrame:
        return self.tables["results"].reset_index()

    @property
    def checks(self) -> dict[str, str]:
        return dict(self.tables["checks"].verdict)

    def predict(self, X: ArrayLike) -> Array:
        """Label new samples with the head that was best in cross-validation.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), or a list of bags

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels as they were given in `y`; or values, or risks.
        """
        return next(iter(self.models.values())).predict(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """Calibrated probabilities of shape (n_samples, n_classes), per donor or slide.

        The columns are the sorted labels.
        """
        return next(iter(self.models.values())).predict_proba(X)

    def __repr__(self) -> str:
        lines = [f"{c.verdict}: {c.sentence}" for c in self.tables["checks"].itertuples()]
        printed = self.table.iloc[:, :12].round(3).to_string(index=False)
        return "\n".join([printed, *lines, *self.record.notes])


def evaluate(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    task: Literal["classification", "regression", "survival"] | None = None,
    heads: Sequence[Any] | Mapping[str, Any] | None = None,
    split: Split | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    fractions: Sequence[float] | None = None,
    external: Sequence[ArrayLike | None] | None = None,
    controls: bool | None = None,
    seed: int | None = None,
    unit: Unit | None = None,
    protocol: Literal["default", "paper"] | None = None,
    adapter: bool | Literal["off", "per-fold", "once"] | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    covariates: pd.DataFrame | Mapping[str, ArrayLike] | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
) -> Result:
    """Run the Data Analysis Plan on features that are in memory.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or list of arrays of (n_tiles, n_features)
        A row per tile, or a bag of tiles per slide. Bags, and rows that are each another donor's,
        are learned and scored per donor or slide, with calibrated probabilities.
    y : array-like of shape (n_samples,)
        Labels. Those that differ only in case or spacing are one class. For regression, numbers.
        For survival, a dict or table of "time" and either "event" or "censored".
    groups : array-like of shape (n_samples,), optional
        Each sample's donor; or its slide or site, where `split` or `unit` names that and `columns`
        does not give it.
    task : {"classification", "regression", "survival"}, optional
    heads : list or dict of str or scikit-learn estimators, optional
        By default "svm" per tile, and otherwise "logistic", "ridge" or "cox".
        An estimator gets standardised, ranked features, and is otherwise used as it is, so set its
        own `class_weight`. It is named after its class, or by its key in a dict.
    split, repeats, folds, fractions, controls, seed, unit, protocol, adapter : optional
        As in an experiment spec, and with its defaults.
    external : tuple of (X, y, groups), optional
        Another cohort, with its `covariates` as a fourth item if there are any. An id in both is
        one donor. Without it, a study per tile holds out some groups.
    columns : dict of str to array-like of shape (n_samples,), optional
        Any of "donor", "slide" and "site", and a "split" or "fold" to audit.
    covariates : DataFrame or dict of array-like, with n_samples rows, optional
        Columns such as age and stage, matched to `X` by position. ``tables["added_value"]`` then
        tests whether the image adds to all of them, or to those in ``settings["baseline"]``.
    settings : dict, optional
        The spec's other keys, such as ``{"rf": {"trees": 100}}``.
    workers : int, optional
        Cores to use; by default all. It changes no result.

    Returns
    -------
    Result

    Raises
    ------
    HistodapError
        If the input or the study cannot work.

    Examples
    --------
    >>> result = histodap.evaluate(X, y, patients, heads=["svm", KNeighborsClassifier()])
    >>> result.table[["head", "mcc_internal", "mcc_external"]]
    >>> result.predict(X_new)
    """
    given: dict[str, Any] = {"split": split, "repeats": repeats, "folds": folds, "seed": seed}
    given |= {"controls": controls, "unit": unit, "protocol": protocol, "adapter": adapter}
    given |= {"fractions": fractions, "heads": heads, "task": task}
    chosen = {**(settings or {}), **{key: own for key, own in given.items() if own is not None}}
    covariate_table = None if covariates is None else read_covariates(covariates, "covariates")
    if covariate_table is not None:
        chosen.setdefault("baseline", list(covariate_table))
    analysis, named_heads = _settings(chosen)
    cohort, unit = cohort_of(
        (X, y, groups), external, dict(columns or {}), analysis, covariate_table
    )
    if analysis.heads is None and unit == "tile":
        analysis = analysis.model_copy(update={"heads": ("svm",)})
    with using_workers(workers):
        predictions, final = run_analysis({"": cohort}, analysis.settled(unit), named_heads)
    as_given = {normalize_name(cell_text(own)): own for own in np.ravel(np.asarray(y)).tolist()}
    classes = [as_given.get(normalize_name(own), own) for own in predictions.classes]
    width, adapters = cohort.features.shape[2], [final.learned] if final.learned else []
    models = {
        head: _sort_numeric_classes(
            FinalModel(classes, width, adapters, own, predictions.task.name)
        )
        for head, own in final.models.items()
    }
    return Result(make_tables(analysis_rows(predictions)), models, predictions)


def _sort_numeric_classes(model: FinalModel) -> FinalModel:
    """The engine sorts labels as text, which puts 10 before 2."""
    if not all(isinstance(label, int | float) for label in model.classes):
        return model
    ranks = np.argsort(np.argsort(model.classes))
    fitted = replace(model.fitted, classes=ranks[model.fitted.classes])
    return replace(model, classes=sorted(model.classes), fitted=fitted)


def _settings(chosen: dict[str, Any]) -> tuple[AnalysisSettings, dict[str, Head]]:
    heads = chosen.get("heads")
    if heads is None:
        settings = validate_arguments(AnalysisSettings, chosen)
        return settings, settings.named_heads()
    if not isinstance(heads, Mapping):
        listed = [heads] if isinstance(heads, str) or hasattr(heads, "fit") else list(heads)
        heads = {own if isinstance(own, str) else type(own).__name__: own for own in listed}
        if len(heads) < len(listed):
            raise HistodapError("heads: two have the same name; pass a dict that names each")
    built_in = [own for own in heads.values() if not hasattr(own, "fit")]
    checked = built_in or [TASKS.get(chosen.get("task", ""), Classification).default_head] * bool(
        heads
    )
    settings = validate_arguments(AnalysisSettings, chosen | {"heads": checked})
    named = {
        name: Estimator(estimator=own) if hasattr(own, "fit") else getattr(settings, own)
        for name, own in heads.items()
    }
    for name in (name for name, own in named.items() if settings.task_type.name not in own.tasks):
        raise HistodapError(f"heads: {name} cannot be used for {settings.task}")
    return settings.model_copy(update={"heads": tuple(named)}), named
