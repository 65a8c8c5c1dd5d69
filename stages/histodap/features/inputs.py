"""Joins the features of an experiment's datasets into one cohort."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image

from histodap.compute.arrays import Array
from histodap.datasets.selection import choose_unit, pool, roles_of, select
from histodap.errors import HistodapError
from histodap.features.feature_settings import first_difference
from histodap.features.store import FeatureStore, StoredBags
from histodap.samples import COLUMNS, OPTIONAL_COLUMNS, Cohort
from histodap.spec.analysis import Unit
from histodap.spec.uses import Use
from histodap.tiles import scale
from histodap.tiles.store import TileSet


@dataclass(frozen=True)
class Inputs:
    uses: Sequence[Use]
    stores: Mapping[str, Sequence[FeatureStore]]
    """For each encoder, a store for each use."""
    tiles: pd.DataFrame
    """The cohort's columns, with the index's and `dataset`."""
    unit: Unit
    rows: pd.DataFrame
    """The samples: those tiles, or their slides or donors."""
    row_of_tile: Array

    @classmethod
    def read(cls, uses: Sequence[Use], stores: Mapping[str, Sequence[FeatureStore]]) -> Self:
        first = next(iter(stores.values()))
        tiles = select(uses, [store.compact_index() for store in first])
        unit = choose_unit(tiles, uses[0], first[0].catalog.content == "tiles")
        return cls(uses, stores, tiles, unit, *pool(tiles, unit))

    @property
    def first_encoder(self) -> str:
        return next(iter(self.stores))

    @property
    def tile_sets(self) -> dict[str, TileSet]:
        """By dataset. Those of feature files have an index, and no images."""
        pairs = zip(self.uses, self.stores[self.first_encoder], strict=True)
        return {use.dataset: TileSet(store.catalog.folder) for use, store in pairs}

    @property
    def is_from_images(self) -> bool:
        return all(tiles.content != "features" for tiles in self.tile_sets.values())

    @property
    def has_pixels(self) -> bool:
        """Whether each sample is one image."""
        return self.unit == "tile" and all(own.has_pixels for own in self.tile_sets.values())

    def of(self, use: Use) -> pd.DataFrame:
        return self.tiles[self.tiles.dataset == use.dataset]

    def images(self, rows: Sequence[int] | Array) -> Iterator[tuple[int, Image.Image]]:
        """Each of these tiles with its image, in the order that is quickest to read."""
        for dataset, own in self.tiles.iloc[rows].groupby("dataset"):
            yield from self.tile_sets[dataset].images(own)

    def scale_of(self, use: Use) -> scale.TileScale:
        tiles, own = self.tile_sets[use.dataset], self.of(use)
        if tiles.content == "slides":
            return scale.scale_of_slides(use)
        spread = own.iloc[:: len(own) // scale.TILES_TO_MEASURE + 1]
        images = (image for _, image in tiles.images(spread))
        return scale.scale_of_tiles(use, images, tiles.files().mpp)

    def features(self, encoder: str, rows: Array | None = None, layers: int = 1) -> Array:
        """(layers, rows, width) for these samples, or all. Only training tiles have views."""
        stores, rows = self.stores[encoder], np.arange(len(self.rows)) if rows is None else rows
        features = np.zeros((layers, len(rows), stores[0].facts["width"]), np.float32)
        places = pd.Index(rows).get_indexer(self.row_of_tile)
        for use, store in zip(self.uses, stores, strict=True):
            tiles = self.tiles[(self.tiles.dataset == use.dataset) & (places >= 0)]
            store.fill(features, tiles, places[tiles.index])
        return features

    def bags(self, encoder: str) -> StoredBags:
        pieces: list[list[tuple[Path, Array]]] = [[] for _ in range(len(self.rows))]
        for use, store in zip(self.uses, self.stores[encoder], strict=True):
            tiles = self.of(use)
            for sample, shard, rows in store.pieces(tiles, self.row_of_tile[tiles.index]):
                pieces[sample].append((shard, rows))
        return StoredBags(pieces)

    def _acquisition(self) -> pd.DataFrame | None:
        catalog, tiles = self.stores[self.first_encoder][0].catalog, self.of(self.uses[0])
        if catalog.content == "tiles" and self.unit == "tile":
            return None
        files = catalog.files().set_index("name")
        profile_columns = list(files.filter(["icc_profile"]))
        files = files.reindex(
            columns=["scanner", "scanned_mpp", "mpp", "pen_share", *profile_columns]
        )
        slides = tiles.groupby("file", sort=False)
        first = slides.head(1)
        facts = files.loc[first.file]
        return pd.DataFrame(
            {
                "tile": self.rows.tile.to_numpy()[self.row_of_tile[first.index]],
                "tiles": slides.size().to_numpy(),
                "scanner": facts.scanner.astype("str").to_numpy(),
                "mpp": facts.scanned_mpp.astype(float).fillna(facts.mpp.astype(float)).to_numpy(),
                "pen_share": facts.pen_share.to_numpy(float),
                **{column: facts[column].to_numpy() for column in profile_columns},
            }
        )

    def _require_one_color_conversion(self) -> None:
        slide_uses = [use for use in self.uses if self.tile_sets[use.dataset].content == "slides"]
        converted = [use.dataset for use in slide_uses if use.tiling.apply_icc]
        unconverted = [use.dataset for use in slide_uses if not use.tiling.apply_icc]
        if converted and unconverted:
            raise HistodapError(
                f"`tiles.apply_icc` is true for {converted[0]!r} and false for "
                f"{unconverted[0]!r}; give an experiment's datasets the same value"
            )

    def cohort(self, encoder: str) -> Cohort:
        own, *others = self.stores[encoder]
        for use, theirs in zip(self.uses[1:], others, strict=True):
            if difference := first_difference(theirs.made_with, own.made_with):
                raise HistodapError(
                    f"the datasets' features differ: in {use.dataset!r}, {difference} "
                    f"in {self.uses[0].dataset!r}"
                )
        features = self.features(encoder, layers=1 + own.facts["views"])
        samples = self.rows.filter([*COLUMNS, *OPTIONAL_COLUMNS])
        bags = None if self.unit == "tile" else self.bags(encoder)
        cohort = Cohort(
            samples, features, roles_of(self.uses), bags=bags, acquisition=self._acquisition()
        )
        if not self.is_from_images or encoder != self.first_encoder:
            return cohort
        self._require_one_color_conversion()
        scale.require_one_scale({use.dataset: self.scale_of(use) for use in self.uses})
        found = (self.tile_sets[use.dataset].fingerprints(self.of(use)) for use in self.uses)
        tiles, fingerprints = map(np.concatenate, zip(*found, strict=True))
        return replace(
            cohort, fingerprints=fingerprints, fingerprint_samples=self.row_of_tile[tiles]
        )
