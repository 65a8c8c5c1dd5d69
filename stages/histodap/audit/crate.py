"""Exports reports as an RO-Crate 1.3, without private identifiers, local paths or images."""

import mimetypes
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from histodap.dap.record import read_record
from histodap.errors import HistodapError
from histodap.report.contents import format_predictions
from histodap.report.folder import PREDICTIONS_FILE, ReportFolder
from histodap.report.pages import TEST_SETS
from histodap.report.privacy import has_public_identifiers
from histodap.storage.checksums import file_digest
from histodap.storage.files import new_folder, to_json, write_text
from histodap.storage.parquet import read_table

_SPECIFICATION = "https://w3id.org/ro/crate/1.3"
Entity = dict[str, Any]


def _references(entities: Sequence[Entity]) -> list[Entity]:
    return [{"@id": entity["@id"]} for entity in entities]


def export_crate(
    folders: Sequence[ReportFolder], target: Path, licence: str, with_images: bool
) -> None:
    """The crate is also a capsule in which `histodap verify` and `lineage` work."""
    for folder in folders:
        _require_no_private_identifiers(folder)
    with new_folder(target) as crate:
        write_text(crate / "params.yaml", "experiments: []\n")
        if with_images:
            write_text(crate / ".gitignore", "gallery.html\n")
        entities: dict[str, Entity] = {}
        for folder in folders:
            specs = _write_specs(folder, crate)
            names = [*folder.provenance["outputs"], "provenance.json", "environment.json"]
            names += ["gallery.html"] * with_images
            copies = [
                crate / "reports" / folder.name / name
                for name in names
                if (folder.path / name).is_file()
            ]
            for copy in copies:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(
                    folder.path / copy.relative_to(crate / "reports" / folder.name), copy
                )
            if PREDICTIONS_FILE in folder.local_outputs:
                copies.append(crate / "reports" / folder.name / PREDICTIONS_FILE)
                write_text(copies[-1], format_predictions(read_record(folder.record)))
            own = _run(
                folder,
                [_file(path, crate) for path in specs],
                [_file(path, crate) for path in copies],
            )
            entities |= {entity["@id"]: entity for entity in own}
        root = {
            "@id": "./",
            "@type": "Dataset",
            "name": f"histodap study: {', '.join(folder.name for folder in folders)}",
            "description": "Reports, predictions and splits, for `histodap verify` to check.",
            "datePublished": datetime.now(UTC).date().isoformat(),
            "license": licence,
            "hasPart": _references([e for e in entities.values() if e["@type"] == "File"]),
            "mentions": _references([e for e in entities.values() if e["@type"] == "CreateAction"]),
        }
        descriptor = {
            "@id": "ro-crate-metadata.json",
            "@type": "CreativeWork",
            "about": {"@id": "./"},
            "conformsTo": {"@id": _SPECIFICATION},
        }
        context = f"{_SPECIFICATION}/context"
        write_text(
            crate / "ro-crate-metadata.json",
            to_json({"@context": context, "@graph": [descriptor, root, *entities.values()]}),
        )


def _require_no_private_identifiers(folder: ReportFolder) -> None:
    """Earlier releases wrote real ids into every report."""
    files = read_table(folder.record / "inputs.parquet")
    if not (
        folder.is_pseudonymised or has_public_identifiers(folder.provenance["datasets"], files)
    ):
        raise HistodapError(
            f"the report {folder.name!r} is of an earlier release, and holds ids and file names. "
            "`histodap run` replaces them by pseudonyms, unless each dataset spec says "
            "`identifiers: public`"
        )


def _write_specs(folder: ReportFolder, crate: Path) -> list[Path]:
    """Resolved, since the user's own files may name local folders."""
    specs = {f"resolved/{folder.name}/experiment.json": folder.provenance["spec"]}
    specs |= {
        f"resolved/{folder.name}/dataset-{name}.json": own
        for name, own in folder.provenance["datasets"].items()
    }
    for name, spec in specs.items():
        write_text(crate / "specs" / name, to_json(spec))
    return [crate / "specs" / name for name in specs]


def _file(path: Path, crate: Path) -> Entity:
    return {
        "@id": path.relative_to(crate).as_posix(),
        "@type": "File",
        "name": path.name,
        "contentSize": str(path.stat().st_size),
        "encodingFormat": mimetypes.guess_type(path)[0] or "application/vnd.apache.parquet",
        "sha256": file_digest(path),
    }


def _run(folder: ReportFolder, specs: list[Entity], results: list[Entity]) -> list[Entity]:
    provenance = folder.provenance
    version = provenance["histodap"]
    software = {
        "@id": f"#histodap-{version}",
        "@type": "CreativeWork",  # a SoftwareApplication must have a URL
        "name": "histodap",
        "version": version,
    }
    sources = [
        {
            "@id": f"#dataset-{name}",
            "@type": "CreativeWork",
            "name": name,
            "description": own["description"],
            "creditText": own["credit"],
            "sha256": provenance["inputs"][name]["sha256"],
        }
        for name, own in provenance["datasets"].items()
    ]
    sources += [
        {
            "@id": f"#weights-{own['sha256'][:16]}",
            "@type": "CreativeWork",
            "name": own["name"],
            "sha256": own["sha256"],
        }
        for own in provenance["encoders"]
        if "sha256" in own
    ]
    action = {
        "@id": f"#run-{folder.name}",
        "@type": "CreateAction",
        "name": folder.name,
        "description": f"Test set: {TEST_SETS[folder.test_set]}.",
        "instrument": {"@id": software["@id"]},
        "object": _references([*specs, *sources]),
        "result": _references(results),
    }
    return [action, software, *sources, *specs, *results]
