"""Recovers the tissue selection of a model that was saved without it."""

from dataclasses import replace

from histodap.inference.saved_model import SavedModel
from histodap.inference.tissue_selection import describe_tissue_selection
from histodap.report.folder import ReportFolder
from histodap.storage.parquet import read_table


def restore_tissue_selection(saved: SavedModel, report: ReportFolder) -> SavedModel:
    """Releases up to 0.2.0 stated it only in the report."""
    if saved.card.tissue_selection:
        return saved
    dataset = report.provenance["spec"]["dataset"]
    files = read_table(report.record / "inputs.parquet")
    source = report.provenance["datasets"][dataset]["source"]
    selection = describe_tissue_selection(source, files[files.dataset == dataset])
    return replace(saved, card=saved.card.model_copy(update={"tissue_selection": selection}))
