"""The final model on disk: JSON for what it needs, safetensors for what it learned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from histodap.dap.final_model import FinalModel
from histodap.errors import HistodapError, suggest
from histodap.heads import HEADS
from histodap.heads.model import Model
from histodap.heads.training import Weights
from histodap.inference.tissue_selection import TissueSelection
from histodap.spec.analysis import Unit
from histodap.spec.dataset import Tiling
from histodap.spec.encoder import Encoder
from histodap.storage.checksums import file_digest
from histodap.storage.files import read_json, reading, write_json
from histodap.storage.tensors import read_tensors, write_tensors
from histodap.tiles.scale import TileScale
from histodap.validation import Spec


class ModelCard(Spec):
    classes: list[str]
    heads: list[str]
    """Best first, by the internal score."""
    encoder: Encoder
    made_by: dict[str, Any]
    """The encoder's name, checksum and preprocessing, as the features stage recorded them."""
    width: int
    """Of the encoder's features."""
    tiling: Tiling
    scale: TileScale | None = None
    """Of the training tiles; None for feature files, and in version 1."""
    pool: Literal["tile", "slide"]
    unit: Unit | None = None
    """What it was trained on. Version 1 has only `pool`."""
    positive: int | None = None
    learned: list[str]
    """The steps between encoder and head, in order: `finetuned`, `transferred`, `adapter`."""
    seed: int
    task: str = "classification"
    tissue_selection: TissueSelection | None = None
    """None in models of releases up to 0.2.0."""

    @property
    def is_pooled(self) -> bool:
        return self.pool == "slide" or self.unit in ("slide", "donor")


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    card: ModelCard

    @classmethod
    def open(cls, folder: Path) -> Self:
        with reading(folder / "model.json"):
            return cls(folder, ModelCard.model_validate(read_json(folder / "model.json")))

    def save(self, models: dict[str, Model], learned: dict[str, Weights]) -> None:
        for name, tensors in (learned | {head: m.tensors() for head, m in models.items()}).items():
            write_tensors(self.folder / f"{name}.safetensors", tensors)
        write_json(self.folder / "model.json", self.card.model_dump(mode="json"))

    def checksums(self) -> dict[str, str]:
        """Of what it learned, by which a report knows its own model."""
        return {path.name: file_digest(path) for path in sorted(self.folder.glob("*.safetensors"))}

    def tensors(self, name: str) -> Weights:
        return read_tensors(self.folder / f"{name}.safetensors")

    @property
    def finetuned(self) -> Path | None:
        return self.folder / "finetuned.safetensors" if "finetuned" in self.card.learned else None

    def model(self, head: str | None = None) -> FinalModel:
        """By default with the head that was best internally."""
        card, head = self.card, head or self.card.heads[0]
        if head not in card.heads:
            raise HistodapError(f"the experiment has no head {head!r}; {suggest(head, card.heads)}")
        adapters = [self.tensors(name) for name in card.learned if name != "finetuned"]
        fitted = Model.from_tensors(HEADS[head], self.tensors(head))
        return FinalModel(card.classes, card.width, adapters, fitted, card.task)
