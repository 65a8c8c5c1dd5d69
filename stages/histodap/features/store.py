"""The feature store: memory-mapped shards of (tiles, 1 + views, width), and how they were made."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from histodap.compute.arrays import Array
from histodap.datasets.catalog import Catalog
from histodap.errors import HistodapError, format_list
from histodap.spec.encoder import recipe_of
from histodap.storage.files import read_json, reading, write_json
from histodap.storage.tensors import map_tensor

UNNAMED_ENCODER = "features from files"
_FACTS_OF_A_FILE = ["sha256", "covariates"]
BagLevel = Literal["slide", "donor"]


@dataclass(frozen=True)
class FeatureStore:
    """One dataset's features under one encoder, by the id of a tile, slide or donor.

    Attributes
    ----------
    index : DataFrame
        A row per tile: `tile`, `slide`, `donor`, `site`, `label`, `x`, `y` and more.
    made_with : dict
        The width, the encoder, and what else must match wherever these features meet a model.
    """

    folder: Path

    def rows(self, tiles: Sequence[str] | None = None) -> Array:
        """The features of these tiles, or of all in `index`, of shape (tiles, width)."""
        return self._means("tile", self.index.tile if tiles is None else tiles)

    def bag(self, name: str, level: BagLevel = "slide") -> Array:
        """The features of every tile of one slide or donor, of shape (tiles, width)."""
        return self.rows(self._tiles_of(level, [name]).tile)

    def pooled(self, names: Sequence[str], level: BagLevel = "slide") -> Array:
        """The mean of each slide's or donor's bag, of shape (names, width)."""
        return self._means(level, names)

    @property
    def facts_file(self) -> Path:
        return self.folder / "features.json"

    @property
    def shards(self) -> Path:
        return self.folder / "shards"

    @cached_property
    def facts(self) -> dict[str, Any]:
        return read_json(self.facts_file)

    @property
    def made_with(self) -> dict[str, Any]:
        return made_with(self.facts["encoder"], self.facts["width"])

    @property
    def tile_directory(self) -> Path:
        """The tile set that an encoder reads for this store."""
        dataset_directory = self.folder.parent
        return dataset_directory.parents[1] / "tiles" / dataset_directory.name

    @property
    def catalog(self) -> Catalog:
        """Its own for feature files, and otherwise that of the tiles that it was made from."""
        imported = Catalog(self.folder)
        return imported if imported.index_file.exists() else Catalog(self.tile_directory)

    @cached_property
    def index(self) -> pd.DataFrame:
        return self.compact_index().astype(dict.fromkeys(("shard", *_FACTS_OF_A_FILE), "str"))

    def compact_index(self) -> pd.DataFrame:
        """Read anew, with the long texts that millions of tiles repeat as categories."""
        index, files = self.catalog.index(["shard"]), self.catalog.files().set_index("name")
        index = index[~index.tile.isin(self.facts.get("unreadable", ()))].reset_index(drop=True)
        index["shard"] = index.shard.cat.reorder_categories(sorted(index.shard.cat.categories))
        facts = files.reindex(columns=_FACTS_OF_A_FILE).astype("str").astype("category")
        return index.join(facts, on="file")

    def write_facts(
        self,
        made_with: Mapping[str, Any],
        shards: Mapping[str, str],
        devices: Sequence[str] = (),
        unreadable: Sequence[str] = (),
    ) -> None:
        """`made_with` has `encoder`, `width` and `views`; `shards` maps the index's to its own."""
        facts = {"devices": devices, "unreadable": unreadable, "shards": shards}
        write_json(self.facts_file, {**made_with, **facts})

    def pieces(self, tiles: pd.DataFrame, bags: Array) -> Iterator[tuple[int, Path, Array]]:
        """For rows of the index with their bags' numbers: each bag, shard, and rows in it."""
        for (bag, shard), rows in tiles.row.groupby([bags, tiles.shard]):
            yield bag, self.shards / self.facts["shards"][shard], np.sort(rows.to_numpy())

    def fill(self, target: Array, tiles: pd.DataFrame, places: Array) -> None:
        """Set `target[:, place]` to the mean of the rows of the index that have that place.

        `target` is (layers, places, width) and zero. A layer that the store lacks stays so.
        """
        counts = np.bincount(places).astype(np.float32)
        for shard, at in tiles.groupby("shard").indices.items():
            with reading(self.facts_file):
                stored = map_tensor(self.shards / self.facts["shards"][shard], "features")
            values = stored[tiles.row.to_numpy()[at], : len(target)].swapaxes(0, 1)
            if counts[places[at]].max() == 1:
                target[: len(values), places[at]] = values
                continue
            for place in np.unique(places[at]):
                total = values[:, places[at] == place].sum(axis=1, dtype=np.float64)
                target[: len(values), place] += total / counts[place]

    def _tiles_of(self, level: str, names: Sequence[str]) -> pd.DataFrame:
        tiles = self.index[self.index[level].isin(names)]
        if unknown := set(names) - set(tiles[level]):
            raise HistodapError(f"there is no {level} {format_list(sorted(map(repr, unknown)))}")
        return tiles

    def _means(self, level: str, names: Sequence[str]) -> Array:
        tiles, (order, distinct) = self._tiles_of(level, names), pd.factorize(pd.Series(names))
        means = np.zeros((1, len(distinct), self.facts["width"]), np.float32)
        self.fill(means, tiles, distinct.get_indexer(tiles[level]))
        return np.asarray(means[0, order])


@dataclass(frozen=True)
class StoredBags:
    """Reads each bag from its shards when it is asked for, so that all need not fit in memory."""

    pieces: list[list[tuple[Path, Array]]]

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, sample: int) -> Array:
        """A whole shard is not copied, and so is read only as far as it is used."""
        mapped = [
            (map_tensor(shard, "features")[:, 0], rows) for shard, rows in self.pieces[sample]
        ]
        parts = [own if len(rows) == len(own) else own[rows] for own, rows in mapped]
        return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts)


def made_with(encoder: Mapping[str, Any], width: int) -> dict[str, Any]:
    """What must be the same wherever features meet one model, as far as it is known."""
    named = {} if encoder["name"] == UNNAMED_ENCODER else {"encoder": encoder["name"]}
    exact = {key: encoder[key] for key in ("sha256", "precision") if key in encoder}
    recipe = recipe_of(encoder["name"])
    if recipe and "layer_norm_eps" in recipe.options and "sha256" in encoder:
        exact["layer_norm_eps"] = encoder.get("layer_norm_eps", "that of a config.json, or 1e-12")
    return {"width": width, **named, **exact, **encoder.get("settings", {})}
