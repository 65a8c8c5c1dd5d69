"""The report stage."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import histodap
from histodap.dap.record import read_record
from histodap.datasets.area import area_digest
from histodap.errors import HistodapError
from histodap.features.inputs import Inputs
from histodap.report import contents
from histodap.report.folder import PREDICTIONS_FILE, ReportFolder
from histodap.report.gallery import gallery_page
from histodap.report.model import compute_model_checksums
from histodap.report.privacy import has_public_identifiers, minimise_inputs, pseudonymise_record
from histodap.report.pseudonyms import KEY_FILE
from histodap.report.tables import tables_from
from histodap.stats.tables import Tables
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import digest, file_digest
from histodap.storage.files import atomic_write, write_json, write_text
from histodap.storage.git import set_ignored
from histodap.storage.parquet import read_table, write_table

_INPUT_COLUMNS = ["name", "slide", "donor", "site", "label", "mpp", "split", "fold", "origin"]
_INPUT_COLUMNS += [
    "sha256",
    "parts",
    "bytes",
    "scanned_mpp",
    "tiles",
    "problem",
    "covariates",
    "area",
]
_LOCAL_FILES = (PREDICTIONS_FILE, KEY_FILE)
"""Unless identifiers are public, these alone hold them."""


def build_report(
    capsule: Capsule,
    name: str,
    described: Mapping[str, Any],
    inputs: Inputs,
) -> None:
    """`described` is what the plan knows of the experiment: `spec`, `datasets` and `stages`."""
    folder, spec = ReportFolder(capsule.report(name)), described["spec"]
    capsule.scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="report-", dir=capsule.scratch) as scratch:
        draft, files = ReportFolder(Path(scratch)), _listed_files(inputs, described["datasets"])
        shutil.copytree(capsule.analysis(name) / "record", draft.record)
        for other in spec.get("compare_with", ()):
            shutil.copytree(capsule.analysis(other) / "record", draft.record / "baselines" / other)
        if spec.get("umap"):
            shutil.copyfile(capsule.embedding(name), draft.record / "embedding.parquet")
        pseudonyms = None
        if has_public_identifiers(described["datasets"], files):
            write_table(draft.record / "inputs.parquet", files)
        else:
            write_table(draft.record / "inputs.parquet", minimise_inputs(files, inputs.tiles))
            pseudonyms = pseudonymise_record(draft.record)
            pseudonyms.write(draft.path / KEY_FILE)
            files = read_table(draft.record / "inputs.parquet")
        record = read_record(draft.record)
        tables = tables_from(record)
        provenance = _provenance(name, described, inputs, files, tables, pseudonyms is not None)
        if (model := capsule.analysis(name) / "model").exists():
            provenance["model"] = compute_model_checksums(model)
        drawn = contents.draw_figures(record, tables, draft.record)
        texts = contents.table_files(tables) | contents.metrics_file(tables["results"])
        if spec["kind"] != "sweep":
            texts[PREDICTIONS_FILE] = contents.format_predictions(record, pseudonyms)
        texts |= {f"figures/{title}.svg": svg for title, svg in drawn.items()}
        texts["report.html"] = contents.page(record, tables, drawn, provenance, files)
        for file, text in texts.items():
            write_text(draft.path / file, text)
        outputs = _publish(draft.path, folder, is_private=pseudonyms is not None)
    if pseudonyms:
        provenance["local_outputs"] = {f: outputs.pop(f) for f in _LOCAL_FILES if f in outputs}
    write_text(folder.path / "gallery.html", gallery_page(name, record, inputs, pseudonyms))
    write_json(folder.provenance_file, provenance | {"outputs": outputs})


def _publish(draft: Path, folder: ReportFolder, is_private: bool) -> dict[str, str]:
    """Replace the last report's files, and no others: users save their own beside them."""
    drafts = {p.relative_to(draft).as_posix(): p for p in sorted(draft.rglob("*")) if p.is_file()}
    with suppress(HistodapError):
        written = {p.relative_to(folder.path).as_posix(): p for p in folder.path.rglob("*")}
        previous = folder.provenance["outputs"] | folder.local_outputs
        for name in (previous.keys() & written.keys()) - drafts.keys():
            written[name].unlink()
    folder.path.mkdir(parents=True, exist_ok=True)
    # Before the files are written, so that no interruption leaves them exposed.
    set_ignored(folder.path, _LOCAL_FILES, is_private)
    for name, path in drafts.items():
        with atomic_write(folder.path / name) as scratch:
            shutil.copyfile(path, scratch)
    return {name: file_digest(path) for name, path in drafts.items()}


def input_checksums(files: pd.DataFrame) -> dict[str, dict[str, Any]]:
    return {
        dataset: {
            "files": len(own),
            "sha256": digest(dict(zip(own.name, own.sha256.fillna(""), strict=True))),
        }
        for dataset, own in files.groupby("dataset", sort=False)
    }


def _listed_files(inputs: Inputs, datasets: Mapping[str, Any]) -> pd.DataFrame:
    """Every file of the experiment's datasets. A path is kept only if it is the store's own."""
    frames = []
    for use, store in zip(inputs.uses, inputs.stores[inputs.first_encoder], strict=True):
        name, files = use.dataset, store.catalog.files()
        # A tile that was only located may prove unreadable when it is encoded.
        counts = store.compact_index().file.value_counts()
        files["tiles"] = files.name.map(counts).fillna(0).astype(int)
        files["covariates"] = files.get("covariates", pd.Series(None, files.index, "str"))
        # The outlines stay out of the report, which holds only what tells them from others.
        files["area"] = (
            files.reindex(columns=["area"]).area.map(area_digest, "ignore").astype("str")
        )
        is_stored = datasets[name]["source"]["kind"] not in ("table", "folders")
        stored_as = files.path if is_stored else pd.Series(None, files.index, "str")
        frames.append(files[_INPUT_COLUMNS].assign(dataset=name, stored_as=stored_as))
    return pd.concat(frames, ignore_index=True)


def _provenance(
    name: str,
    described: Mapping[str, Any],
    inputs: Inputs,
    files: pd.DataFrame,
    tables: Tables,
    is_pseudonymised: bool,
) -> dict[str, Any]:
    return {
        "experiment": name,
        "histodap": histodap.__version__,
        "spec": described["spec"],
        "datasets": {
            dataset: described["datasets"][dataset] | {"content": tiles.content}
            for dataset, tiles in inputs.tile_sets.items()
        },
        "identifiers": "pseudonyms" if is_pseudonymised else "public",
        "inputs": input_checksums(files),
        "without_slides": {name: own.without_slides for name, own in inputs.tile_sets.items()},
        "encoders": [
            stores[0].facts["encoder"]
            | {key: stores[0].facts[key] for key in ("width", "views")}
            | {"devices": sorted({own for store in stores for own in store.facts["devices"]})}
            for stores in inputs.stores.values()
        ],
        "stages": described["stages"],
        "tables": {name: list(table.index.names) for name, table in tables.items()},
    }
