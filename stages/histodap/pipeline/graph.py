"""Turns experiments into stages, each with its resolved settings, inputs and outputs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histodap.errors import HistodapError
from histodap.pipeline import stages
from histodap.spec.dataset import Dataset, GtexSource, Tiling
from histodap.spec.encoder import Augmentation, Encoder
from histodap.spec.experiment import AnyExperiment, Sweep, parse_experiment
from histodap.spec.library import Library
from histodap.spec.public import public_dataset, public_experiment
from histodap.spec.uses import Use, cut_for, uses_of
from histodap.storage.capsule import Capsule

if TYPE_CHECKING:
    from histodap.features.inputs import Inputs

from histodap.storage.checksums import digest

_REPORT_FILES = (
    "results.csv",
    "report.html",
    "provenance.json",
    "metrics.json",
    "record",
    "tables",
    "figures",
)
_CONTENT_OF = {"gtex": "slides", "synthetic": "slides", "kimia24": "tiles"}
_ONLY_FOR_THE_REPORT = {"description", "extends", "umap", "compare_with"}


@dataclass
class Stage:
    name: str
    settings: stages.StageSettings
    after: list["Stage"] = field(default_factory=list)
    cached: list[Path] = field(default_factory=list)
    resumable: list[Path] = field(default_factory=list)
    """Cached too, but not deleted before a rerun."""
    in_git: list[Path] = field(default_factory=list)
    """Not deleted either, since users save files of their own among them."""

    @property
    def kind(self) -> str:
        return self.settings.kind

    def upstream(self) -> dict[str, "Stage"]:
        """This stage and all that it builds on."""
        return {n: s for stage in self.after for n, s in stage.upstream().items()} | {
            self.name: self
        }


def encoder_label(encoder: Encoder, augment: Augmentation | None = None) -> str:
    """The name, and a hash of any other choice that changes the features."""
    extras = encoder.model_dump(exclude={"name", "adapter_from", "sha256"}, exclude_defaults=True)
    extras |= augment.model_dump() if augment and augment.views else {}
    slug = re.sub(r"[^A-Za-z0-9_]+", "-", encoder.name).strip("-")[-60:]
    return f"{slug}-{digest(extras)[:6]}" if extras else slug


class Graph:
    def __init__(self, library: Library, names: Iterable[str]) -> None:
        self.library, self.capsule = library, library.capsule
        self.stages: dict[str, Stage] = {}
        self.experiments: dict[str, AnyExperiment] = {}
        for name in names:
            self._gather(name, "", ())
        self.datasets = {
            name: library.dataset(name) for e in self.experiments.values() for name in e.datasets
        }
        self.uses = {name: uses_of(own, self.datasets) for name, own in self.experiments.items()}
        reports = [self._report(name) for name in self.experiments]
        index = [self.capsule.reports / "index.html", self.capsule.reports / "_index"]
        if reports:
            self._add(
                Stage("index", stages.Index(current=list(self.experiments)), reports, in_git=index)
            )

    def _gather(self, name: str, asked_at: str, transfers: tuple[str, ...]) -> None:
        """Also takes in the experiments that this one is compared with or gets its Adapter from."""
        if name in transfers:
            raise HistodapError(f"{asked_at}: `adapter_from` goes round in a circle")
        if name in self.experiments:
            return
        experiment = self.experiments[name] = self.library.experiment(name, asked_at)
        document = self.library.document("experiments", name)
        if source := experiment.encoders[0].adapter_from:
            place = document.place("encoder", "adapter_from")
            self._gather(source, place, (*transfers, name))
            _require_transferable(experiment, self.experiments[source], place)
        for baseline in experiment.compare_with:
            self._gather(baseline, document.place("compare_with"), ())
            if isinstance(self.experiments[baseline], Sweep):
                raise HistodapError(
                    f"{document.place('compare_with')}: a sweep cannot be compared with"
                )

    def _add(self, stage: Stage) -> Stage:
        known = self.stages.setdefault(stage.name, stage)
        if known.settings != stage.settings:
            raise HistodapError(
                f"two different stages would be named {stage.name}; "
                "rename a spec, or pin both encoders alike"
            )
        return known

    def _download(self, name: str) -> tuple[Stage, stages.Download]:
        dataset = self.datasets[name]
        spec = Dataset(
            source=dataset.source,
            content=dataset.content,
            one_slide_per_donor=dataset.one_slide_per_donor,
            # GTEx downloads only the levels that the tiles need.
            tiles=Tiling(mpp=dataset.tiles.mpp)
            if isinstance(dataset.source, GtexSource)
            else Tiling(),
        )
        settings = stages.Download(dataset=name, spec=spec)
        stage = Stage(f"download-{name}", settings, resumable=[self.capsule.manifest(name)])
        return self._add(stage), settings

    def _features(self, use: Use, encoder: Encoder, augment: Augmentation) -> Stage:
        """With the stages before it. Feature files have no tiles stage."""
        dataset, folder = self.datasets[use.dataset], use.dataset
        content = dataset.content or _CONTENT_OF.get(dataset.source.kind)
        ways = [own for uses in self.uses.values() for own in uses if own.dataset == use.dataset]
        if use.tiling.pieces == "largest" and any(way.tiling.pieces == "all" for way in ways):
            folder += "-largest"
        if use.tiling.size != dataset.tiles.size and content in (None, "slides"):
            folder += f"-{use.tiling.size}px" * (len({way.tiling.size for way in ways}) > 1)
        is_whole = use.tiling.per_slide is None and content != "tiles"
        if is_whole and any(way.tiling.per_slide for way in ways):
            folder += "-whole"
        tiling = Tiling() if content == "tiles" else use.tiling
        if content == "features":
            tiling = tiling.model_copy(update={"size": dataset.tiles.size})
        download, listed = self._download(use.dataset)
        reads = {"download": listed, "tiling": tiling, "skip_unusable": dataset.skip_unusable}
        settings: dict[str, Any] = {}
        after, label = [], "imported"
        if content != "features":
            tiles = stages.Tiles.model_validate(reads | {"folder": folder})
            outputs = [self.capsule.tiles(folder)]
            after.append(self._add(Stage(f"tiles-{folder}", tiles, [download], resumable=outputs)))
            label = encoder_label(encoder, augment)
            settings["encoder"] = encoder.model_copy(update={"adapter_from": None})
            settings["augment"] = augment if augment.views else Augmentation()
        if is_whole or content in (None, "features"):
            after.append(download)
            settings["files"] = reads | {"pool": use.pool if content != "slides" else "tile"}
            is_shared = any(way.pool != "slide" for way in ways) and content != "slides"
            label += "-pooled" if use.pool == "slide" and is_shared else ""
        features = stages.Features(folder=f"{folder}/{label}", **settings)
        outputs = [self.capsule.features(features.folder)]
        return self._add(Stage(f"features-{folder}-{label}", features, after, resumable=outputs))

    def _inputs(self, name: str) -> tuple[dict[str, Any], list[Stage]]:
        """Settings that say which features take part, and the stages that make them."""
        experiment, folders, after = self.experiments[name], {}, []
        for encoder in experiment.encoders:
            own = [
                self._features(use, encoder, Augmentation() if use.role else experiment.augment)
                for use in self.uses[name]
            ]
            features = self.capsule.features("")
            folders[encoder_label(encoder)] = [
                stage.resumable[0].relative_to(features).as_posix() for stage in own
            ]
            after += [
                tiles for stage in own for tiles in stage.after if tiles.kind == "tiles"
            ] + own
        return {"experiment": name, "uses": self.uses[name], "features": folders}, after

    def _analysis(self, name: str) -> Stage:
        experiment, (inputs, after) = self.experiments[name], self._inputs(name)
        if source := experiment.encoders[0].adapter_from:
            after.append(self._analysis(source))
        spec = parse_experiment(experiment.model_dump(exclude=_ONLY_FOR_THE_REPORT))
        settings = stages.Analysis(**inputs, spec=spec)
        return self._add(Stage(f"dap-{name}", settings, after, [self.capsule.analysis(name)]))

    def _report(self, name: str) -> Stage:
        experiment, folder = self.experiments[name], self.capsule.report(name)
        inputs, sources = self._inputs(name)
        after = [self._analysis(own) for own in (name, *experiment.compare_with)]
        if experiment.umap:
            outputs = [self.capsule.embedding(name)]
            after.append(self._add(Stage(f"umap-{name}", stages.Umap(**inputs), sources, outputs)))
        datasets = {
            own: public_dataset(cut_for(experiment, self.datasets[own]))
            for own in experiment.datasets
        }
        settings = stages.Report(**inputs, spec=public_experiment(experiment), datasets=datasets)
        stage = Stage(f"report-{name}", settings, [*after, *sources], [folder / "gallery.html"])
        stage.in_git = [folder / file for file in _REPORT_FILES]
        if not isinstance(experiment, Sweep):
            stage.in_git.append(folder / "predictions.csv")
        return self._add(stage)


def read_inputs(capsule: Capsule, name: str) -> "Inputs":
    """An experiment's stored features, where `histodap run` puts them."""
    library = Library(capsule)
    settings = Graph(library, [*library.active(), name]).stages[f"report-{name}"].settings
    assert isinstance(settings, stages.Report)
    return settings.inputs(capsule)


def _require_transferable(experiment: AnyExperiment, source: AnyExperiment, place: str) -> None:
    if (
        isinstance(source, Sweep)
        or source.adapter == "off"
        or len(source.encoders) > 1
        or source.encoders[0].adapter_from
    ):
        raise HistodapError(f"{place}: that experiment trains no Adapter on a plain encoder")
    if encoder_label(source.encoders[0]) != encoder_label(experiment.encoders[0]):
        raise HistodapError(
            f"{place}: that Adapter is for another encoder, {source.encoders[0].name}; "
            "give both the same settings"
        )
    if source.dataset in experiment.datasets:
        raise HistodapError(
            f"{place}: that Adapter has seen the labels of {source.dataset!r}; "
            "use `adapter: per-fold`"
        )
