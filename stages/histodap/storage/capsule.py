"""Where things live in a capsule."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from histodap.errors import HistodapError


@dataclass(frozen=True)
class Capsule:
    root: Path

    @classmethod
    def around(cls, start: Path) -> Self:
        for folder in (start.resolve(), *start.resolve().parents):
            if (folder / "params.yaml").is_file() and (folder / "specs").is_dir():
                return cls(folder)
        raise HistodapError(
            f"{start} is not in a capsule (no params.yaml beside specs/); "
            "`histodap init DIR` makes one"
        )

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def links(self) -> Path:
        """This machine's stand-in folders; git ignores the file."""
        return self.root / "local.yaml"

    @property
    def store(self) -> Path:
        """Downloads. Never a DVC output, so that no rerun deletes or copies them."""
        return self.root / "store"

    @property
    def scratch(self) -> Path:
        return self.root / "data" / "local"

    @property
    def checksum_cache(self) -> Path:
        return self.scratch / "checksums.sqlite"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    def specs(self, kind: str) -> Path:
        return self.root / "specs" / kind

    def stage_file(self, stage: str) -> Path:
        return self.root / "data" / "plan" / f"{stage}.json"

    def environment(self, stage: str) -> Path:
        return self.scratch / f"{stage}.json"

    def manifest(self, dataset: str) -> Path:
        return self.root / "data" / "download" / dataset / "manifest.parquet"

    def tiles(self, tile_set: str) -> Path:
        return self.root / "data" / "tiles" / tile_set

    def features(self, feature_set: str) -> Path:
        return self.root / "data" / "features" / feature_set

    def embedding(self, name: str) -> Path:
        return self.root / "data" / "umap" / f"{name}.parquet"

    def analysis(self, experiment: str) -> Path:
        return self.root / "data" / "dap" / experiment

    def report(self, experiment: str) -> Path:
        return self.reports / experiment

    def readers(self, experiment: str) -> Path:
        return self.root / "readers" / experiment

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def resolve(self, written: str) -> Path:
        """A path as a spec gives it."""
        return self.root / Path(written.replace("\\", "/")).expanduser()
