"""`histodap init`: a new capsule, for the demo or for a user's table."""

import io
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from histodap.datasets.listing import Listing
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.pipeline.new_dataset import NewDataset, Places, TableOptions, new_dataset
from histodap.pipeline.run import prepare
from histodap.spec.dataset import Dataset
from histodap.spec.encoder import DEFAULT_ENCODER, recipe_of
from histodap.spec.experiment import Experiment
from histodap.spec.schema import schemas
from histodap.spec.uses import uses_of
from histodap.storage.capsule import Capsule
from histodap.storage.files import display_path, to_json, write_text
from histodap.storage.git import exclude_locally
from histodap.tasks.numbers import is_number, require_stated_task
from histodap.validation import validate_arguments


def _starter(name: str) -> str:
    return (files("histodap.pipeline") / "starter" / name).read_text(encoding="utf-8")


def schema_files() -> dict[str, str]:
    return {f"specs/schema/{name}.json": to_json(schema) for name, schema in schemas().items()}


def dvc_files() -> dict[str, str]:
    return {
        ".dvc/config": _starter("dvc-config"),
        ".dvcignore": "*.partial\n",
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    }


def init_capsule(
    folder: Path,
    table: Places,
    external: Places,
    options: TableOptions,
    choices: Mapping[str, Any],
) -> list[str]:
    """Returns how each table was read. `choices` are keys of the experiment.

    Nothing is written unless all is well.
    """
    capsule = Capsule(folder.resolve())
    if (table or external or options != TableOptions()) and not table.keys() & {"path", "files"}:
        raise HistodapError("these options need --table or --files")
    if external and not external.keys() & {"path", "files"}:
        raise HistodapError("--external-clinical needs --external or --external-files")
    datasets: dict[str, NewDataset] = {}
    name = "main" if table else "demo"
    if choices.get("task") == "survival" and "time" not in options.columns:
        raise HistodapError("survival needs --time COLUMN, and --event COLUMN or --censored COLUMN")
    if table:
        tables = {"main": table} | ({"external": external} if external else {})
        datasets = {own: new_dataset(capsule, own, path, options) for own, path in tables.items()}
        if recipe := recipe_of(choices.get("encoder", "")):
            for tiles in (own.spec["tiles"] for own in datasets.values() if "tiles" in own.spec):
                tiles["size"] = recipe.tile_size
        texts = {
            f"specs/datasets/{own}.yaml": _yaml(dataset.spec, "dataset")
            for own, dataset in datasets.items()
        }
        if links := {own: str(d.link) for own, d in datasets.items() if d.link}:
            texts[capsule.relative(capsule.links)] = _yaml({"folders": links}, None)
        experiment: dict[str, Any] = {"dataset": "main"}
        experiment |= {"external": "external"} if external else {}
        experiment |= {"encoder": DEFAULT_ENCODER, "repeats": Experiment(dataset="main").repeats}
    else:
        texts = {"specs/datasets/demo.yaml": _starter("demo-dataset.yaml")}
        experiment = YAML().load(_starter("demo-experiment.yaml"))
    experiment.update(choices)
    settings = validate_arguments(Experiment, experiment)
    for dataset in datasets.values():
        _require_labels(dataset.listing, settings)
    if table:
        uses_of(settings, {own: Dataset.model_validate(d.spec) for own, d in datasets.items()})
    texts |= (
        schema_files()
        | dvc_files()
        | {
            f"specs/experiments/{name}.yaml": _yaml(experiment, "experiment" if table else None),
            "params.yaml": "# The active experiments: those that `dvc repro` builds.\n"
            f"experiments: [{name}]\n",
        }
    )
    shortcuts = {name: path for own in datasets.values() for name, path in own.shortcuts.items()}
    _write(capsule, texts, shortcuts)
    if shutil.which("git") and not any(
        (above / ".git").exists() for above in (capsule.root, *capsule.root.parents)
    ):
        subprocess.run(["git", "init", "--quiet"], cwd=capsule.root, check=True)
    _exclude_inputs(capsule, [*table.values(), *external.values()], datasets)
    prepare(capsule)
    return [
        "\n  ".join([f"Dataset {own}, of {d.listing.content}:", *d.listing.describe()])
        for own, d in datasets.items()
    ]


def _exclude_inputs(
    capsule: Capsule, sources: Sequence[Path], datasets: Mapping[str, NewDataset]
) -> None:
    """Tables and files inside the capsule hold identifiers, so git must not stage them."""
    paths = set(sources)
    for listing in (dataset.listing for dataset in datasets.values()):
        for path in (listing.root / entry.path for entry in listing.entries):
            # MIRAX keeps a slide's data in a directory of the slide's name.
            is_in_root = path.parent.absolute() == capsule.root
            paths |= {path, path.with_suffix("")} if is_in_root else {path.parent}
    # The last component is not resolved, since it may be a link inside the capsule.
    paths = {path.absolute().parent.resolve() / path.name for path in paths if path.exists()}
    if inside := [path for path in paths if capsule.root in path.parents]:
        exclude_locally(capsule.root, inside)


def _require_labels(listing: Listing, settings: Experiment) -> None:
    labels = {entry.label: entry.place for entry in listing.included}
    if settings.task is None:
        require_stated_task(labels, 10, "`--task`")
    if settings.task == "regression":
        odd = [f"{place}: {label!r}" for label, place in labels.items() if not is_number(label)]
        raise_if_any("For regression, the label must be a number", odd)


def _write(capsule: Capsule, texts: dict[str, str], shortcuts: dict[str, Path]) -> None:
    # histodap writes into these folders, and DVC deletes outputs there.
    own_folders = ["data/tiles", "data/features", "data/download", "data/dap", "reports", "store"]
    if taken := [
        name
        for name in (*texts, *shortcuts, "dvc.yaml", *own_folders)
        if (capsule.root / name).exists()
    ]:
        raise HistodapError(
            f"{display_path(capsule.root)} already has {format_list(taken)}; choose a new folder"
        )
    for name, text in texts.items():
        write_text(capsule.root / name, text)
    for name, path in shortcuts.items():
        (capsule.root / name).parent.mkdir(exist_ok=True)
        (capsule.root / name).symlink_to(path)
    with (capsule.root / ".gitignore").open("a", encoding="utf-8") as file:
        file.write("\n" * bool(file.tell()) + _starter("gitignore"))


def _yaml(content: Mapping[str, Any], schema: str | None) -> str:
    text, yaml = io.StringIO(), YAML()
    yaml.width = 4096
    yaml.dump(content, text)
    return (
        f"# yaml-language-server: $schema=../schema/{schema}.json\n" if schema else ""
    ) + text.getvalue()
