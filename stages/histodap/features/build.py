"""Encodes a tile set into the feature store, keeping every shard that would come out the same."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from histodap.compute.arrays import Array, rng_for
from histodap.compute.device import current_device, device_name
from histodap.compute.parallel import on_one_core
from histodap.datasets.catalog import outcome_of
from histodap.datasets.manifest import ListedFile
from histodap.errors import HistodapError
from histodap.features.backends import RESIZING_TOLERANCE, TOLERANCE
from histodap.features.encoding import Encoded, TileReader, encode_tiles, inputs_digest
from histodap.features.extract import Extractor
from histodap.features.store import FeatureStore
from histodap.features.weights import get_fallback_epsilon, get_hub_commit
from histodap.spec.encoder import Augmentation
from histodap.storage.checksums import digest
from histodap.storage.files import display_path
from histodap.storage.shards import Job, ShardFolder, content_of
from histodap.storage.tensors import as_tensor, from_tensor, map_tensor, read_tensors, write_tensors
from histodap.storage.versions import get_algorithm_id
from histodap.tiles.store import TileSet, read_outcomes, tile_readers

_TILES_TO_COMPARE = 4
_SPOT_CHECK_TILES_PER_SHARD = 2
_SPOT_CHECK_TOLERANCE_FACTOR = 3
"""Rounding moves the features of tissue further than those of the smooth probe image."""


class _Source(NamedTuple):
    shard: Path
    slide: ListedFile | None
    """Where a whole slide's pixels are."""


@dataclass(frozen=True)
class FeatureBuilder:
    tiles: TileSet
    slides: Sequence[ListedFile]
    """Needed only for a tile set without pixels."""
    extractor: Extractor
    augment: Augmentation
    target: FeatureStore
    checksum_cache: Path

    def build(self) -> None:
        target = self.target
        (target.folder / "index.parquet").unlink(missing_ok=True)  # of feature files, earlier
        encoder = self.extractor.encoder
        backend = on_one_core(Extractor.backend, self.extractor)
        described: dict[str, Any] = {
            "name": encoder.name,
            "sha256": self.extractor.sha256,
            "precision": encoder.precision,
            "preprocessing": asdict(backend.preprocessing),
        }
        described |= encoder.model_dump(include={"pooling", "gpu_precision"}, exclude_none=True)
        if commit := get_hub_commit(encoder, self.extractor.weights):
            described["revision"] = commit
        if epsilon := get_fallback_epsilon(encoder, self.extractor.weights):
            described["layer_norm_eps"] = epsilon
        jobs = self._create_jobs()
        maker = _ShardMaker(self.extractor, self.augment)
        earlier = [(job.source, target.shards / job.earlier) for job in jobs if job.earlier]
        on_one_core(maker.prepare, earlier)
        paths = self._create_shard_folder(maker).build(jobs, "Encoding")
        _, layers, width = map_tensor(paths[0], "features").shape
        notes = list(map(_notes, paths))
        target.write_facts(
            {"encoder": described, "width": width, "views": layers - 1},
            shards={
                job.source.shard.name: path.name for job, path in zip(jobs, paths, strict=True)
            },
            devices=sorted({note.get("device", "not recorded") for note in notes}),
            unreadable=[tile for note in notes for tile in note.get("unreadable", ())],
        )

    def spot_check(self) -> bool:
        maker = _ShardMaker(self.extractor, self.augment)
        return self._create_shard_folder(maker).spot_check(self._create_jobs())

    def _create_jobs(self) -> list[Job[_Source]]:
        encoder = self.extractor.encoder
        choices = encoder.model_dump(exclude={"weights", "sha256"}, exclude_defaults=True)
        if epsilon := get_fallback_epsilon(encoder, self.extractor.weights):
            choices["layer_norm_eps"] = epsilon
        settings = digest([self.extractor.sha256, encoder.name, choices, self.augment.model_dump()])
        algorithm_id = get_algorithm_id("encoded shard")
        earlier = _earlier_shards(self.target, self.extractor)
        slides_by_name = {slide.name: slide for slide in self.slides}
        jobs = []
        for name, rows in self.tiles.index().groupby("shard", sort=False):
            slide = slides_by_name.get(rows.file.iloc[0])
            source = _Source(self.tiles.shards / name, slide)
            key = digest([settings, list(rows.tile)])
            stamp = digest([algorithm_id, content_of(name), slide and slide.sha256])
            jobs.append(Job(source, key, stamp, earlier.get(content_of(name))))
        return jobs

    def _create_shard_folder(self, maker: "_ShardMaker") -> ShardFolder[_Source]:
        return ShardFolder(
            self.target.shards,
            ".safetensors",
            self.checksum_cache,
            write=maker.write,
            is_reproduced=maker.is_reproduced,
            is_same=maker.is_same,
            is_final=_is_whole,
        )


def _earlier_shards(target: FeatureStore, extractor: Extractor) -> dict[str, str]:
    """The last run's shards by the checksum of their tiles, if it had these weights."""
    with suppress(HistodapError):
        facts = FeatureStore(target.folder).facts
        # The probe's tolerance is too wide to tell two epsilons apart.
        if facts["encoder"].get("layer_norm_eps") != get_fallback_epsilon(
            extractor.encoder, extractor.weights
        ):
            return {}
        if facts["encoder"].get("sha256") == extractor.sha256:
            return {content_of(tiles): own for tiles, own in facts["shards"].items()}
    return {}


def _notes(shard: Path) -> dict[str, Any]:
    """The device, the digest of the network's inputs, and unreadable tiles. Version 1 has none."""
    stored = read_tensors(shard, skip=["features", "probe"])
    return dict(from_tensor(stored["notes"])) if "notes" in stored else {}


def _is_whole(shard: Path) -> bool:
    return not _notes(shard).get("unreadable")


@dataclass
class _ShardMaker:
    """Features stay the same while the network gets the same pixels, and answers a probe alike."""

    extractor: Extractor
    augment: Augmentation
    probe: Array = field(init=False)
    confirmed: set[tuple[_Source, Path]] = field(default_factory=set)
    """Version 1's shards that are still right."""

    def prepare(self, earlier: list[tuple[_Source, Path]]) -> None:
        """Version 1 stored no probe, so the first tile of a few of its shards stands in."""
        noise = rng_for(0, "probe").integers(256, size=(16, 16, 3), dtype=np.uint8)
        image = Image.fromarray(noise).resize((256, 256), Image.Resampling.BICUBIC)
        self.probe, unproven = self.encode([("probe", lambda: image)]).features[0, 0], []
        for source, shard in earlier:
            with suppress(HistodapError):  # one that is missing or damaged is made again anyway
                unproven += [] if _notes(shard) else [(source, shard)]
        for source, shard in unproven[:: len(unproven) // _TILES_TO_COMPARE + 1]:
            with tile_readers(*source) as tiles:
                fresh = self.encode(islice(tiles, 1)).features[0]
            if not self._is_close(map_tensor(shard, "features")[0], fresh):
                return
        self.confirmed = set(unproven)

    def encode(self, tiles: Iterable[TileReader]) -> Encoded:
        return encode_tiles(self.extractor, self.augment, tiles)

    def write(self, source: _Source, target: Path) -> None:
        def encode(_: object) -> dict[str, Any]:
            with tile_readers(*source) as tiles:
                features, inputs, unreadable = self.encode(tiles)
            backend, device = self.extractor.backend(), device_name(current_device())
            notes: dict[str, Any] = {"inputs": inputs, "unreadable": unreadable, "device": device}
            notes |= {"is_resized": False} if backend.resizes else {}
            if damaged := len(unreadable):
                from histodap.tiles.cutting import require_mostly_readable

                [cut] = read_outcomes(source.shard).values()
                require_mostly_readable(
                    damaged, len(features) - damaged, cut.facts["max_unreadable"]
                )
            tensors = {"features": features, "probe": self.probe, "notes": as_tensor(notes)}
            write_tensors(target, tensors)
            return {"unreadable": damaged}

        if source.slide is None:
            encode(None)
        elif problem := outcome_of(source.slide, encode).problem:
            raise HistodapError(
                f"{display_path(source.slide.path)}: {problem}. Remove it from the dataset, or "
                "raise `tiles.max_unreadable`"
            )

    def is_reproduced(self, source: _Source, shard: Path) -> bool:
        """Encodes the shard's first tiles, with their views."""
        with tile_readers(*source) as tiles:
            recomputed = self.encode(islice(tiles, _SPOT_CHECK_TILES_PER_SHARD)).features
        stored = map_tensor(shard, "features")[:_SPOT_CHECK_TILES_PER_SHARD]
        is_resized = _notes(shard).get("is_resized", True)
        return self._is_close(stored, recomputed, is_resized, _SPOT_CHECK_TOLERANCE_FACTOR)

    def is_same(self, source: _Source, shard: Path) -> bool:
        if not (notes := _notes(shard)):
            return (source, shard) in self.confirmed
        is_resized = notes.get("is_resized", True)
        if not self._is_close(map_tensor(shard, "probe"), self.probe, is_resized):
            return False
        with tile_readers(*source) as tiles:
            return bool(
                inputs_digest(self.extractor, self.augment, tiles, is_resized) == notes["inputs"]
            )

    def _is_close(
        self, stored: Array, fresh: Array, is_resized: bool = True, tolerance_factor: float = 1
    ) -> bool:
        backend = self.extractor.backend()
        share = TOLERANCE[backend.precision]
        if is_resized == backend.resizes:  # one was made on a CPU, and the other on a GPU
            share = max(
                RESIZING_TOLERANCE,
                TOLERANCE[self.extractor.encoder.gpu_precision or backend.precision],
            )
        limit = tolerance_factor * share * np.linalg.norm(fresh)
        return stored.shape == fresh.shape and bool(np.linalg.norm(stored - fresh) <= limit)
