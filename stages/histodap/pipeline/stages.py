"""The kinds of stage, each with its settings. A stage imports what it needs when it runs."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from histodap.compute.environment import describe_environment
from histodap.compute.parallel import shared_folder
from histodap.datasets.sources import DataSource
from histodap.pipeline.dvc_cache import DvcCache
from histodap.spec.dataset import Dataset, Pool, Tiling
from histodap.spec.encoder import Augmentation, Encoder
from histodap.spec.experiment import AnyExperiment
from histodap.spec.library import Library
from histodap.spec.uses import Use
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from histodap.storage.files import read_json, write_json, write_text
from histodap.storage.shards import ShardBuilder
from histodap.validation import Spec

if TYPE_CHECKING:
    from histodap.datasets.manifest import Manifest
    from histodap.features.inputs import Inputs


class StageSettings(Spec):
    kind: ClassVar[str]

    def run(self, capsule: Capsule) -> None:
        raise NotImplementedError

    def shards(self, capsule: Capsule) -> set[Path]:
        """Those that the stage has stored so far."""
        return set()


class Download(StageSettings):
    kind = "download"
    dataset: str
    spec: Dataset
    """With only those keys that decide which files there are."""

    def source(self, capsule: Capsule) -> DataSource:
        link = Library(capsule).links.get(self.dataset)
        return DataSource(capsule, self.dataset, self.spec, link)

    def run(self, capsule: Capsule) -> None:
        from histodap.datasets.build import build_manifest

        build_manifest(self.source(capsule))


class ReadsFiles(StageSettings):
    download: Download
    tiling: Tiling
    skip_unusable: bool

    def manifest(self, capsule: Capsule) -> "Manifest":
        from histodap.datasets.manifest import Manifest

        return Manifest.read(capsule.manifest(self.download.dataset))


type RootFinder = Callable[[ReadsFiles], Path]
"""Returns the directory that holds the files of a manifest."""


def _restore_files(capsule: Capsule, files: ReadsFiles) -> Path:
    from histodap.datasets.build import locate

    return locate(files.download.source(capsule), files.manifest(capsule))


class ShardedStage(StageSettings):
    """A stage whose shards are expensive. Its run and its spot check use the same builder."""

    def get_shard_directory(self, capsule: Capsule) -> Path:
        raise NotImplementedError

    def create_builder(self, capsule: Capsule, find_root: RootFinder) -> ShardBuilder | None:
        """None if the stage has no shards to produce."""
        raise NotImplementedError

    def shards(self, capsule: Capsule) -> set[Path]:
        return set(self.get_shard_directory(capsule).glob("*"))

    def run(self, capsule: Capsule) -> None:
        if builder := self.create_builder(capsule, partial(_restore_files, capsule)):
            builder.build()
        else:  # DVC requires an output, and a spec without `content` could not foresee this
            readme = self.get_shard_directory(capsule).with_name("README")
            write_text(readme, "The files are features, so there are no tiles.\n")


class Tiles(ReadsFiles, ShardedStage):
    kind = "tiles"
    folder: str

    def get_shard_directory(self, capsule: Capsule) -> Path:
        return capsule.tiles(self.folder) / "shards"

    def create_builder(self, capsule: Capsule, find_root: RootFinder) -> ShardBuilder | None:
        from histodap.tiles.build import TileBuilder
        from histodap.tiles.store import TileSet

        manifest = self.manifest(capsule)
        if manifest.content == "features":
            return None
        target = TileSet(capsule.tiles(self.folder))
        return TileBuilder(
            manifest,
            find_root(self),
            self.tiling,
            self.skip_unusable,
            target,
            capsule.checksum_cache,
        )


class FeatureFiles(ReadsFiles):
    pool: Pool


class Features(ShardedStage):
    kind = "features"
    folder: str
    encoder: Encoder | None = None
    """None where the files are known to be features."""
    augment: Augmentation = Augmentation()
    files: FeatureFiles | None = None
    """None where the features are known to come from stored tiles alone."""

    def get_shard_directory(self, capsule: Capsule) -> Path:
        return capsule.features(self.folder) / "shards"

    def create_builder(self, capsule: Capsule, find_root: RootFinder) -> ShardBuilder:
        from histodap.features.store import FeatureStore

        target = FeatureStore(capsule.features(self.folder))
        cache = capsule.checksum_cache
        if self.files and (manifest := self.files.manifest(capsule)).content == "features":
            from histodap.features.importing import ImportBuilder, Importer

            importer = Importer(self.files.tiling, self.files.pool)
            root = find_root(self.files)
            return ImportBuilder(importer, manifest, root, self.files.skip_unusable, target, cache)
        from histodap.features.build import FeatureBuilder
        from histodap.features.extract import Extractor
        from histodap.features.weights import find_weights
        from histodap.tiles.store import TileSet

        assert self.encoder is not None
        tiles = TileSet(target.tile_directory)
        slides = []
        if self.files and not tiles.has_pixels:
            slides = manifest.to_read(find_root(self.files))
        extractor = Extractor(self.encoder, *find_weights(self.encoder, capsule))
        return FeatureBuilder(tiles, slides, extractor, self.augment, target, cache)


class ReadsFeatures(StageSettings):
    experiment: str
    uses: list[Use]
    features: dict[str, list[str]]
    """For each encoder, a folder under data/features for each use."""

    def inputs(self, capsule: Capsule) -> "Inputs":
        from histodap.features.inputs import Inputs
        from histodap.features.store import FeatureStore

        stores = {
            encoder: [FeatureStore(capsule.features(folder)) for folder in folders]
            for encoder, folders in self.features.items()
        }
        return Inputs.read(self.uses, stores)


class Umap(ReadsFeatures):
    kind = "umap"

    def run(self, capsule: Capsule) -> None:
        from histodap.report.embedding import build_embedding

        build_embedding(capsule.embedding(self.experiment), self.inputs(capsule))


class Analysis(ReadsFeatures):
    kind = "dap"
    spec: Annotated[AnyExperiment, Field(discriminator="kind")]

    def run(self, capsule: Capsule) -> None:
        from histodap.pipeline.analysis import analyse

        analyse(capsule, self.experiment, self.spec, self.inputs(capsule))


class Report(ReadsFeatures):
    kind = "report"
    spec: dict[str, Any]
    datasets: dict[str, dict[str, Any]]
    """These two as provenance states them, without this machine's folders."""
    stages: dict[str, dict[str, str]] = {}
    """The kind and the code of this stage and of all that it builds on."""

    def run(self, capsule: Capsule) -> None:
        from histodap.report.build import build_report

        described = self.model_dump(include={"spec", "datasets", "stages"})
        build_report(capsule, self.experiment, described, self.inputs(capsule))


class Index(StageSettings):
    kind = "index"
    current: list[str] = []
    """The reports that the stages before it have just brought up to date."""

    def run(self, capsule: Capsule) -> None:
        from histodap.audit.outdated import outdated_reports
        from histodap.report.index import build_index

        build_index(capsule, outdated_reports(Library(capsule), skip=self.current))


_KINDS = {own.kind: own for own in (Download, Tiles, Features, Umap, Analysis, Report, Index)}


def run_stage(capsule: Capsule, name: str) -> None:
    stored, started = read_json(capsule.stage_file(name)), time.monotonic()
    settings = _KINDS[stored["kind"]].model_validate(stored["settings"])
    capsule.scratch.mkdir(parents=True, exist_ok=True)
    token = shared_folder.set(capsule.scratch)
    try:
        settings.run(capsule)
    finally:
        shared_folder.reset(token)
    if shards := settings.shards(capsule):
        DvcCache.open(capsule).link_shards(shards)
    elif isinstance(settings, Index):
        # A `dvc repro` that started with the old `cache.type` has linked every output.
        DvcCache.open(capsule).separate_small_outputs()
    # Kept apart from the hashed outputs, since none of it may cause a rerun.
    facts = describe_environment() | {"seconds": round(time.monotonic() - started, 1)}
    write_json(capsule.environment(name), facts | {"plan": file_digest(capsule.stage_file(name))})
    if isinstance(settings, Report):
        stages = {stage: _environment_of(capsule, stage) for stage in settings.stages}
        write_json(capsule.report(settings.experiment) / "environment.json", {"stages": stages})


def _environment_of(capsule: Capsule, stage: str) -> dict[str, Any] | None:
    """None where the stage's outputs came from elsewhere, such as `dvc pull`."""
    facts = read_json(capsule.environment(stage)) if capsule.environment(stage).exists() else {}
    return facts if facts.pop("plan", None) == file_digest(capsule.stage_file(stage)) else None
