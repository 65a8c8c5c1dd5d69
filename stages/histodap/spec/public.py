"""Resolved specs as a report states them: whole, but without this machine's folders."""

from pathlib import PureWindowsPath
from typing import Any

from histodap.spec.dataset import SOURCE_PATHS, Dataset
from histodap.spec.experiment import AnyExperiment


def _without_folders(settings: dict[str, Any], key: str) -> None:
    path = PureWindowsPath(settings.get(key) or "")  # which understands both separators
    if path.anchor or path.parts[:1] == ("~",) or ".." in path.parts:
        settings[key] = path.name


def encoders_in(experiment: dict[str, Any]) -> list[dict[str, Any]]:
    given = experiment.get("encoders") or experiment["encoder"]
    return given if isinstance(given, list) else [given]


def public_dataset(dataset: Dataset) -> dict[str, Any]:
    settings = dataset.model_dump(mode="json", exclude={"extends"})
    for key in SOURCE_PATHS:
        _without_folders(settings["source"], key)
    return settings


def public_experiment(experiment: AnyExperiment) -> dict[str, Any]:
    settings = experiment.model_dump(mode="json", exclude={"extends"})
    for encoder in encoders_in(settings):
        _without_folders(encoder, "weights")
    return settings
