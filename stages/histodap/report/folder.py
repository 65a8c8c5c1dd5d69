"""A report folder, which stands alone: its record, tables, page and provenance."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from histodap.dap.record import read_record
from histodap.errors import HistodapError, suggest
from histodap.report.pseudonyms import KEY_FILE, Pseudonyms
from histodap.spec.dataset import Dataset
from histodap.spec.experiment import AnyExperiment, parse_experiment
from histodap.spec.uses import Use, uses_of
from histodap.stats.predictions import Predictions
from histodap.stats.tables import Tables
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from histodap.storage.files import read_json, reading
from histodap.storage.parquet import read_table
from histodap.storage.sheets import unescaped

Value = float | str | None
PREDICTIONS_FILE = "predictions.csv"


def address(table: str, key: object, column: str) -> str:
    """Names one cell, as in `results/svm/mcc_external`. Several keys are joined by colons."""
    parts = key if isinstance(key, tuple) else (key,)
    return f"{table}/{':'.join(map(str, parts))}/{column}"


def table_name(table: str) -> str:
    return "results.csv" if table == "results" else f"tables/{table}.csv"


def quoted_head(results: pd.DataFrame) -> str:
    """The head that was best internally. Version 1 does not mark it."""
    return str(results["quoted" if "quoted" in results else "mcc_internal"].idxmax())


def stated_specs(
    provenance: Mapping[str, Any],
) -> tuple[AnyExperiment, dict[str, Dataset], list[Use]]:
    datasets = {name: Dataset.model_validate(own) for name, own in provenance["datasets"].items()}
    experiment = parse_experiment(provenance["spec"])
    return experiment, datasets, uses_of(experiment, datasets)


def cells(tables: Tables) -> Iterator[tuple[str, Value]]:
    for name, table in tables.items():
        for column, values in table.items():
            for key, value in values.items():
                plain = (
                    value if isinstance(value, str) else None if pd.isna(value) else float(value)
                )
                yield address(name, key, column), plain


def _parsed(text: str) -> Value:
    if text in ("True", "False"):
        return float(text == "True")
    try:
        return float(text)
    except ValueError:
        return text or None


@dataclass(frozen=True)
class ReportFolder:
    path: Path

    @classmethod
    def all_in(cls, capsule: Capsule) -> dict[str, Self]:
        """Also those that have lost their provenance, so that verification can say so."""
        marks = ("provenance.json", "results.csv", "report.html")
        folders = sorted(capsule.reports.iterdir()) if capsule.reports.is_dir() else []
        return {f.name: cls(f) for f in folders if any((f / mark).exists() for mark in marks)}

    @classmethod
    def named(cls, capsule: Capsule, name: str) -> Self:
        if name not in (found := cls.all_in(capsule)):
            raise HistodapError(f"there is no report {name!r}; {suggest(name, found)}")
        return found[name]

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def record(self) -> Path:
        return self.path / "record"

    @property
    def provenance_file(self) -> Path:
        return self.path / "provenance.json"

    @cached_property
    def provenance(self) -> dict[str, Any]:
        return read_json(self.provenance_file)

    @property
    def local_outputs(self) -> dict[str, str]:
        """The checksums of the files that hold private identifiers, and stay on this machine."""
        return dict(self.provenance.get("local_outputs", {}))

    @property
    def is_pseudonymised(self) -> bool:
        return self.provenance.get("identifiers") == "pseudonyms"

    @cached_property
    def pseudonyms(self) -> Pseudonyms | None:
        """None without this report's own key. After a checkout, the file may be another run's."""
        path = self.path / KEY_FILE
        is_valid = path.is_file() and file_digest(path) == self.local_outputs.get(KEY_FILE)
        return Pseudonyms.read(path) if is_valid else None

    def require_real_ids(self) -> None:
        if self.is_pseudonymised and not self.pseudonyms:
            raise HistodapError(
                f"the report {self.name!r} has pseudonyms, and its {KEY_FILE} is missing or of "
                "another run; `histodap run` writes it"
            )

    def restore_ids(self, frame: pd.DataFrame) -> pd.DataFrame:
        """`frame` with real ids, if the key is here."""
        return self.pseudonyms.restore(frame) if self.pseudonyms else frame

    def read_record_table(self, name: str) -> pd.DataFrame:
        """One of the record's tables, with real ids if the key is here."""
        return self.restore_ids(read_table(self.record / f"{name}.parquet"))

    def read_record(self) -> Predictions[Any]:
        """The record, with real ids if the key is here."""
        record = read_record(self.record)
        for predictions in (record, *record.baselines.values()):
            predictions.samples = self.restore_ids(predictions.samples)
            if predictions.acquisition is not None:
                predictions.acquisition = self.restore_ids(predictions.acquisition)
        return record

    @cached_property
    def _roles(self) -> dict[str, str]:
        return dict(read_json(self.record / "record.json")["externals"])

    @property
    def test_partition(self) -> str | None:
        """The set behind the `_external` columns."""
        return next((name for name, role in self._roles.items() if role != "off target"), None)

    @property
    def test_set(self) -> str | None:
        """That set's role."""
        return self._roles.get(self.test_partition or "")

    @cached_property
    def environments(self) -> dict[str, dict[str, Any]]:
        """What each stage ran on, as far as that is known."""
        path = self.path / "environment.json"
        stages = read_json(path)["stages"] if path.exists() else {}
        return {name: own for name, own in stages.items() if own}

    def require_final_model(self) -> None:
        if self.provenance["spec"]["kind"] == "sweep":
            raise HistodapError(f"{self.name} is a sweep, which has no single final model")

    def libraries(self, stage: str) -> dict[str, str]:
        return dict(self.environments.get(stage, {}).get("libraries", {}))

    def table_file(self, name: str) -> Path:
        return self.path / table_name(name)

    def table(self, name: str) -> pd.DataFrame:
        """A stored table, with its keys as text. Empty if the report has no such table."""
        layouts: Mapping[str, list[str]] = self.provenance["tables"]
        if name not in layouts:
            return pd.DataFrame()
        with (
            reading(self.table_file(name)),
            self.table_file(name).open(encoding="utf-8", newline="") as file,
        ):
            header, *rows = csv.reader(file)
            keys = len(layouts[name])
            parsed = [[*map(unescaped, row[:keys]), *map(_parsed, row[keys:])] for row in rows]
            return pd.DataFrame(parsed, columns=header).set_index(layouts[name])

    def tables(self) -> Tables:
        return {name: self.table(name) for name in self.provenance["tables"]}
