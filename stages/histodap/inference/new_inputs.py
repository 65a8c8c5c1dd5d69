"""Takes new tiles, slides or feature files through the stages that the training data took."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from histodap.datasets.catalog import UnusableFilesError
from histodap.datasets.donors import patient_in
from histodap.datasets.folders import readable_files
from histodap.datasets.listing import Entry, Listing, kind_of, make_listing
from histodap.datasets.manifest import Manifest
from histodap.datasets.table import read_donors
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.features.feature_settings import first_difference
from histodap.features.importing import ImportBuilder, Importer
from histodap.features.inputs import Inputs
from histodap.features.store import FeatureStore, made_with
from histodap.features.weights import find_weights
from histodap.inference.saved_model import SavedModel
from histodap.inference.tissue_selection import TissueOptions, TissueSelection, select_tissue
from histodap.spec.analysis import Unit
from histodap.spec.dataset import Content, Tiling
from histodap.spec.encoder import Augmentation
from histodap.spec.uses import Use
from histodap.storage.capsule import Capsule
from histodap.storage.files import display_path

ENCODER = "features"
_FILES_AT_A_TIME: dict[Content, int] = {"slides": 64, "tiles": 8192, "features": 256}
"""Their tiles and features pass through a temporary folder."""


class UnlikeTrainingError(Exception):
    """The files are sound, but not what the model learned from."""


@dataclass(frozen=True)
class NewInputs:
    saved: SavedModel
    capsule: Capsule
    paths: Sequence[Path]
    mpp: float | None = None
    donors: Path | None = None
    """A table that gives each file's patient."""
    tissue: TissueOptions = field(default_factory=TissueOptions)

    def map[Found](self, use: Callable[[Manifest, Inputs], Found]) -> list[Found]:
        """What `use` makes of each batch of files. A patient's files are in one batch."""
        found, problems = [], []
        for manifest in self._manifests():
            try:
                with self._encoded(manifest) as inputs:
                    found.append(use(manifest, inputs))
            except UnusableFilesError as error:
                problems += error.problems
            except UnlikeTrainingError as error:
                problems.append(f"{format_list(manifest.files.path, 3)}: {error}")
        raise_if_any("These inputs cannot be labelled", problems)
        return found

    def _manifests(self) -> Iterator[Manifest]:
        for listing in self.listings:
            for files in _batches(listing.entries, _FILES_AT_A_TIME[listing.content]):
                batch = replace(listing, entries=files)
                yield Manifest.of(batch, batch.checksums(self.capsule.checksum_cache))

    @cached_property
    def listings(self) -> list[Listing]:
        """One for each kind of content among the inputs."""
        by_content: dict[Content, dict[Path, Path]] = defaultdict(dict)
        for given in self.paths:
            found = [given / own for own in readable_files(given)[0]] if given.is_dir() else [given]
            if not found:
                raise HistodapError(
                    f"{display_path(given)} holds no slides, tiles or feature files"
                )
            for path in found:
                by_content[kind_of(path, self.mpp) or "tiles"].setdefault(path.resolve(), path)
        listings = []
        for content, own in by_content.items():
            paths = list(own.values())
            donors = (
                read_donors(self.donors, paths)
                if self.donors
                else [patient_in(path.name) for path in paths]
            )
            entries = [
                Entry(display_path(path), "unknown", path.name, donor=donor, mpp=self.mpp)
                for path, donor in zip(paths, donors, strict=True)
            ]
            entries = self._select_tissue(entries, content)
            listings.append(make_listing(Path.cwd(), entries, content, "the inputs"))
        return listings

    def _select_tissue(self, entries: list[Entry], content: Content) -> list[Entry]:
        card = self.saved.card
        if content == "slides":
            training = card.tissue_selection or TissueSelection()
            return select_tissue(entries, self.tissue, training, card.is_pooled)
        if self.tissue.regions or self.tissue.masks:
            paths = format_list((entry.path for entry in entries), 3)
            raise HistodapError(f"`--regions` and `--masks` are for slides; {paths}: {content}")
        return entries

    @contextmanager
    def _encoded(self, manifest: Manifest) -> Iterator[Inputs]:
        card, tiling = self.saved.card, _tiling_for(manifest.content, self.saved)
        unit: Unit = "slide" if card.is_pooled else "tile"
        use = Use(dataset="inputs", tiling=tiling, pool=card.pool, unit=unit)
        with TemporaryDirectory(prefix="predict-", dir=self.capsule.scratch) as folder:
            scratch = Capsule(Path(folder))
            store, cache = FeatureStore(scratch.features("inputs/features")), scratch.checksum_cache
            if manifest.content == "features":
                importer = Importer(tiling, card.pool, self.mpp)
                ImportBuilder(importer, manifest, Path.cwd(), False, store, cache).build()
            else:
                from histodap.features.build import FeatureBuilder
                from histodap.features.extract import Extractor
                from histodap.features.preprocessing import Preprocessing
                from histodap.tiles.build import TileBuilder
                from histodap.tiles.store import TileSet

                tiles, slides = TileSet(scratch.tiles("inputs")), manifest.to_read(Path.cwd())
                TileBuilder(manifest, Path.cwd(), tiling, False, tiles, cache).build()
                as_trained = {
                    key: card.made_by.get(key) for key in ("sha256", "pooling", "gpu_precision")
                }
                encoder = card.encoder.model_copy(update=as_trained)
                preprocessing = Preprocessing(**card.made_by["preprocessing"])
                weights = find_weights(encoder, self.capsule)
                extractor = Extractor(encoder, *weights, self.saved.finetuned, preprocessing)
                slides = [] if tiles.has_pixels else slides
                FeatureBuilder(tiles, slides, extractor, Augmentation(), store, cache).build()
            inputs = Inputs.read([use], {ENCODER: [store]})
            if difference := first_difference(store.made_with, made_with(card.made_by, card.width)):
                raise UnlikeTrainingError(f"{difference} in training")
            if card.scale and not card.scale.fits(found := inputs.scale_of(use)):
                raise UnlikeTrainingError(
                    f"it is {found}, and the model's tiles are {card.scale}; "
                    "`--mpp` states its scale"
                )
            yield inputs


def _batches(entries: Sequence[Entry], size: int) -> Iterator[list[Entry]]:
    def patient(entry: Entry) -> str:
        return entry.donor or entry.path

    batch: list[Entry] = []
    for _, own in groupby(sorted(entries, key=patient), patient):
        if len(batch) >= size:
            yield batch
            batch = []
        batch += own
    yield batch


def _tiling_for(content: Content, saved: SavedModel) -> Tiling:
    card = saved.card
    if (content == "features") != bool(card.made_by.get("imported")):
        trained_on = "images" if content == "features" else "feature files"
        raise UnlikeTrainingError(f"the model was trained on {trained_on}")
    if content == "tiles" and card.is_pooled:
        raise UnlikeTrainingError("the model takes a whole slide's mean, and this is one tile")
    if content != "slides":
        return card.tiling
    if card.scale is None or card.scale.mpp is None:
        raise UnlikeTrainingError(
            "the model learned from ready-made tiles of unknown µm/px, so a slide cannot be "
            "cut like them; state `tile_mpp` in their dataset spec, and run again"
        )
    return card.tiling.model_copy(update={"size": card.scale.pixels, "mpp": card.scale.mpp})
