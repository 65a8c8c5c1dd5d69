"""Finds and loads the specs of a capsule."""

import re
from functools import cached_property
from pathlib import Path

from histodap.errors import HistodapError, suggest
from histodap.spec.dataset import Dataset
from histodap.spec.document import Document
from histodap.spec.experiment import AnyExperiment, Links, Params, parse_experiment
from histodap.storage.capsule import Capsule
from histodap.storage.files import display_path
from histodap.validation import NAME_PATTERN

MAX_EXTENDS = 20


class Library:
    def __init__(self, capsule: Capsule) -> None:
        self.capsule = capsule
        self._documents: dict[Path, Document] = {}

    def files(self, kind: str) -> dict[str, Path]:
        """The specs of one kind by name. Subfolders only tidy them; they are not part of a name."""
        found: dict[str, Path] = {}
        for path in sorted(self.capsule.specs(kind).rglob("*")):
            if path.suffix.lower() not in (".yaml", ".yml") or path.name.startswith("."):
                continue
            if not re.match(NAME_PATTERN, path.stem):
                raise HistodapError(
                    f"{display_path(path)}: name it with letters, digits, - and _ only"
                )
            if found.setdefault(path.stem, path) != path:
                raise HistodapError(
                    f"{display_path(path)} has the same name as {display_path(found[path.stem])}"
                )
        return found

    def document(self, kind: str, name: str, asked_at: str = "", depth: int = 0) -> Document:
        files = self.files(kind)
        if name not in files:
            prefix = f"{asked_at}: " if asked_at else ""
            raise HistodapError(f"{prefix}no spec {name!r} in specs/{kind}; {suggest(name, files)}")
        if files[name] not in self._documents:
            self._documents[files[name]] = Document.read(files[name])
        document = self._documents[files[name]]
        if not isinstance(base := document.data.get("extends"), str):
            return document
        place = document.place("extends")
        if depth >= MAX_EXTENDS:
            raise HistodapError(f"{place}: `extends` loops, or is over {MAX_EXTENDS} levels deep")
        return document.over(self.document(kind, base, place, depth + 1))

    def dataset(self, name: str, asked_at: str = "") -> Dataset:
        return self.document("datasets", name, asked_at).validated(Dataset.model_validate)

    def experiment(self, name: str, asked_at: str = "") -> AnyExperiment:
        document = self.document("experiments", name, asked_at)
        experiment = document.validated(parse_experiment)
        self.dataset(experiment.dataset, document.place("dataset"))
        for at, external in enumerate(experiment.external):
            self.dataset(external.dataset, document.place("external", at, "dataset"))
        return experiment

    def active(self) -> tuple[str, ...]:
        document = Document.read(self.capsule.params)
        names = document.validated(Params.model_validate).experiments
        for at, name in enumerate(names):
            self.document("experiments", name, document.place("experiments", at))
        return names

    @cached_property
    def links(self) -> dict[str, Path]:
        if not self.capsule.links.exists():
            return {}
        folders = Document.read(self.capsule.links).validated(Links.model_validate).folders
        return {name: self.capsule.root / folder for name, folder in folders.items()}
