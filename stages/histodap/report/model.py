"""Finds the final model that a report describes."""

from dataclasses import replace
from pathlib import Path

from histodap.dap.record import read_classes
from histodap.errors import HistodapError, format_list
from histodap.inference.saved_model import SavedModel
from histodap.report.folder import ReportFolder
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from histodap.storage.files import read_json
from histodap.storage.parquet import read_table
from histodap.tiles.scale import TileScale

_CARD = "model.json"


def compute_model_checksums(directory: Path) -> dict[str, str]:
    paths = [directory / _CARD, *sorted(directory.glob("*.safetensors"))]
    return {path.name: file_digest(path) for path in paths}


def _list_changed_files(saved: SavedModel, folder: ReportFolder) -> list[str]:
    provenance = folder.provenance
    expected, actual = provenance.get("model", {}), compute_model_checksums(saved.folder)
    changed = []
    if _CARD not in expected:
        # Earlier releases did not hash the card, so it is compared with the report.
        del actual[_CARD]
        is_same_encoder = any(
            saved.card.made_by.items() <= encoder.items() for encoder in provenance["encoders"]
        )
        if not is_same_encoder or saved.card.classes != read_classes(folder.record):
            changed.append(_CARD)
    if expected:
        return changed + sorted(n for n in expected | actual if expected.get(n) != actual.get(n))
    # Version 1 lists no model, but the analysis keeps a record beside it.
    records = folder.record, saved.folder.with_name("record")
    plans = [read_json(record / "record.json")["plan"] for record in records]
    rankings = [read_table(record / "rankings.parquet") for record in records]
    if plans[0] != plans[1] or not rankings[0].equals(rankings[1]):
        changed.append("its record")
    return changed


def reported_model(capsule: Capsule, experiment: str) -> SavedModel:
    """Git brings a report and DVC its model, so after a checkout the two may not match."""
    folder, analysis = ReportFolder.named(capsule, experiment), capsule.analysis(experiment)
    provenance = folder.provenance
    folder.require_final_model()
    saved = SavedModel.open(analysis / "model")
    if changed := _list_changed_files(saved, folder):
        raise HistodapError(
            f"the model in {capsule.relative(analysis)} is not the one that the report describes "
            f"(it differs in {format_list(changed)}); "
            "`dvc checkout` or `histodap run` brings the two together"
        )
    content = provenance["datasets"][provenance["spec"]["dataset"]]["content"]
    if saved.card.unit or saved.card.scale or content == "features":
        return saved
    # Version 1 has no scale, and never pooled images.
    tiling = saved.card.tiling
    scale = TileScale(pixels=tiling.size, mpp=tiling.mpp, is_cut=True)
    update = {"scale": scale if content == "slides" else None, "pool": "tile"}
    return replace(saved, card=saved.card.model_copy(update=update))
