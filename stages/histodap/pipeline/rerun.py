"""`histodap verify --rerun`: rebuilds experiments from their inputs, in a clean place."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from histodap.audit.findings import Finding, same, text_of
from histodap.errors import HistodapError
from histodap.pipeline.graph import Graph
from histodap.pipeline.init import dvc_files
from histodap.pipeline.run import dvc, prepare
from histodap.report.folder import ReportFolder, cells
from histodap.spec.dataset import SOURCE_PATHS
from histodap.spec.library import Library
from histodap.spec.public import encoders_in
from histodap.storage.capsule import Capsule
from histodap.storage.files import to_json, write_text

# The chosen feature count and the verdicts can flip on a difference far below any tolerance.
_SCORES = ("mcc", "acc", "balanced_acc", "auroc", "cindex", "pearson", "r2")


@contextmanager
def rebuilt(library: Library, names: Sequence[str]) -> Iterator[Capsule]:
    """A capsule with the same specs and inputs, after a run with no cache of any result."""
    original, graph = library.capsule, Graph(library, names)
    original.scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="rerun-", dir=original.scratch) as folder:
        clean = Capsule(Path(folder))
        for name, dataset in graph.datasets.items():
            spec = dataset.model_dump(mode="json", exclude={"extends"}, exclude_unset=True)
            for key in SOURCE_PATHS:
                _anchor(spec["source"], key, original)
            write_text(clean.specs("datasets") / f"{name}.yaml", to_json(spec))
        for name, experiment in graph.experiments.items():
            spec = experiment.model_dump(mode="json", exclude={"extends"})
            for encoder in encoders_in(spec):
                _anchor(encoder, "weights", original)
            write_text(
                clean.specs("experiments") / f"{name}.yaml",
                to_json(spec | ({"umap": False} if "umap" in spec else {})),
            )
        write_text(clean.params, to_json({"experiments": list(names)}))
        write_text(
            clean.links,
            to_json({"folders": {name: str(path) for name, path in library.links.items()}}),
        )
        for name, text in (
            dvc_files() | {".dvc/config.local": "[core]\n    no_scm = true\n"}
        ).items():
            write_text(clean.root / name, text)
        # Downloads are inputs, pinned by checksum, so they are not fetched a second time.
        clean.store.mkdir()
        for source in ("archives", "gtex"):
            if (original.store / source).exists():
                (clean.store / source).symlink_to(original.store / source)
        if (original.root / "pins").exists():
            shutil.copytree(original.root / "pins", clean.root / "pins")
        prepare(clean)
        if dvc(clean, "repro", "--force", "--no-run-cache"):
            raise HistodapError("the rerun stopped, for the reason above")
        yield clean


def _anchor(settings: dict[str, object], key: str, capsule: Capsule) -> None:
    if isinstance(written := settings.get(key), str):
        settings[key] = str(capsule.resolve(written))


def compare(stated: ReportFolder, rerun: ReportFolder, tolerance: float) -> Iterator[Finding]:
    if stated.provenance["inputs"] != rerun.provenance["inputs"]:
        yield Finding("differs", f"inputs of {stated.name}", "the rerun read other files")
    if [e.get("sha256") for e in stated.provenance["encoders"]] != [
        e.get("sha256") for e in rerun.provenance["encoders"]
    ]:
        yield Finding("differs", f"weights of {stated.name}", "the rerun loaded others")
    old, new = (dict(cells({"results": folder.table("results")})) for folder in (stated, rerun))
    scores = {
        p: v
        for p, v in old.items()
        if p.rpartition("/")[2].startswith(_SCORES) and isinstance(v, float)
    }
    wrong = [place for place, value in scores.items() if not same(value, new.get(place), tolerance)]
    for place in wrong:
        yield Finding(
            "differs",
            f"{stated.name}/{place}",
            f"the report has {text_of(old[place])}, the rerun {text_of(new.get(place))}",
        )
    if not wrong:
        largest = max(abs(value - float(new[place] or 0)) for place, value in scores.items())
        detail = (
            f"{len(scores)} scores within {tolerance:g}; the largest difference is {largest:.6f}"
        )
        yield Finding("reproduced", f"rerun of {stated.name}", detail)
