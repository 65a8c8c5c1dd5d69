"""Commands that make a capsule and its results."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from histodap.cli.app import Experiments, app, here
from histodap.cli.options import (
    Censored,
    Donor,
    Event,
    Label,
    Missing,
    NotMissing,
    Site,
    Sites,
    StrictCommand,
    TaskName,
    Times,
    given,
    status_options,
)
from histodap.errors import HistodapError


@app.command(cls=StrictCommand)
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    table: Annotated[
        Path | None, Option(metavar="FILE", help="Slides, tiles or feature files, with labels.")
    ] = None,
    files: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where the table's ids are; alone, all its files."),
    ] = None,
    clinical: Annotated[
        Path | None, Option(metavar="FILE", help="A row per patient, to join on the donor.")
    ] = None,
    external: Annotated[
        Path | None, Option(metavar="FILE", help="As --table, for another cohort.")
    ] = None,
    external_files: Annotated[Path | None, Option(metavar="FOLDER", help="Its --files.")] = None,
    external_clinical: Annotated[
        Path | None, Option(metavar="FILE", help="Its --clinical.")
    ] = None,
    path: Annotated[str | None, Option(metavar="COLUMN", help="The file, or its id.")] = None,
    label: Label = None,
    task: TaskName = None,
    time: Times = None,
    event: Event = None,
    censored: Censored = None,
    donor: Donor = None,
    site: Site = None,
    sites: Sites = None,
    splits: Annotated[
        str | None,
        Option(metavar="PATH", help="A published split: a file, a folder, a column, or `none`."),
    ] = None,
    regions: Annotated[
        Path | None, Option(metavar="FOLDER", help="GeoJSON or XML annotations of each slide.")
    ] = None,
    region_class: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Take only such annotations.")
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="FOLDER", help="An image of each slide's tissue.")
    ] = None,
    mask_value: Annotated[
        list[int] | None, Option(metavar="N", help="A pixel value that means tissue in the masks.")
    ] = None,
    keep_normal_slides: Annotated[
        bool,
        Option("--keep-normal-slides", help="Keep TCGA's normal tissue under a tumour's label."),
    ] = False,
    missing: Missing = None,
    not_missing: NotMissing = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="To predict from without the image.")
    ] = None,
    subgroup: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="To break the results down by.")
    ] = None,
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A baseline or subgroup whose numbers are category codes."),
    ] = None,
    encoder: Annotated[
        str | None, Option(metavar="NAME", help="Such as uni, a timm name, or a hub id.")
    ] = None,
    heads: Annotated[
        str | None, Option(metavar="svm,rf", help="Of svm, rf, fch, logistic, ridge, cox, abmil.")
    ] = None,
    repeats: Annotated[int | None, Option(metavar="N", help="Repeats of cross-validation.")] = None,
) -> None:
    """Make a capsule: the demo, or an experiment on your table."""
    from histodap.pipeline.init import init_capsule
    from histodap.pipeline.new_dataset import TableOptions

    listed = None if heads is None else [head.strip().lower() for head in heads.split(",")]
    choices = given(
        encoder=encoder, heads=listed, repeats=repeats, baseline=baseline, subgroups=subgroup
    )
    own = given(
        path=table, files=files, clinical=clinical, sites=sites, regions=regions, masks=masks
    )
    theirs = given(path=external, files=external_files, clinical=external_clinical)
    if splits and (Path(splits).exists() or "/" in splits):
        own["splits"], splits = Path(splits), None
    covariates = list(dict.fromkeys([*(baseline or ()), *(subgroup or ())]))
    first_time = time[0] if time else None
    choices = given(task=task or ("survival" if time else None)) | choices
    status, true_values = status_options(event, censored)
    options = TableOptions(
        given(
            path=path, label=label, donor=donor, site=site, fold=splits, time=first_time, **status
        ),
        given(
            missing=missing,
            not_missing=not_missing,
            covariates=covariates,
            categorical=categorical,
            true_values=true_values,
            fallback_times=time and time[1:],
            region_classes=region_class,
            mask_values=mask_value,
        ),
        keep_normal_slides,
    )
    for description in init_capsule(folder, own, theirs, options, choices):
        print(description)
    print(f"Made a capsule in {folder}. There, use `histodap check` and `histodap run`.")


@app.command()
def check(experiments: Experiments = None) -> None:
    """Validate specs and inputs; print the cohort, plan and download size."""
    from histodap.pipeline.check import check_inputs, validate_all
    from histodap.pipeline.graph import Graph
    from histodap.pipeline.run import require_own_data_folder
    from histodap.spec.library import Library

    library = Library(here())
    require_own_data_folder(library.capsule)
    print(validate_all(library))
    for line in check_inputs(Graph(library, experiments or library.active())):
        print(line, flush=True)


@app.command()
def run(
    experiments: Experiments = None,
    workers: Annotated[int | None, Option(min=1, help="Cores to use; by default all.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler to work on.")
    ] = None,
) -> None:
    """Compile dvc.yaml and reproduce it. Named experiments become active."""
    from histodap.pipeline.run import run

    run(here(), experiments or [], workers, scheduler)


@app.command("compile")
def compile_only() -> None:
    """Write dvc.yaml and the JSON Schemas, and run nothing."""
    from histodap.pipeline.init import schema_files
    from histodap.pipeline.run import prepare
    from histodap.storage.files import write_text

    prepare(here())
    for name, text in schema_files().items():
        write_text(here().root / name, text)


@app.command()
def link(dataset: str, folder: Path) -> None:
    """Let a folder on this machine stand in for a dataset's source."""
    from histodap.pipeline.run import edit_yaml
    from histodap.spec.library import Library

    library = Library(here())
    if library.dataset(dataset).source.kind == "synthetic":
        raise HistodapError(f"{dataset} is drawn, not downloaded, so it needs no folder")
    if not folder.is_dir():
        raise HistodapError(f"{folder}: no such folder")
    folders = library.links | {dataset: folder.resolve()}
    edit_yaml(library.capsule.links, "folders", {name: str(path) for name, path in folders.items()})


@app.command(hidden=True)
def stage(name: str) -> None:
    """Run one stage of dvc.yaml."""
    from histodap.pipeline.launcher import hand_over

    if (code := hand_over(name)) is not None:
        raise Exit(code)
    _run_here(name)


@app.command(hidden=True)
def launcher(address: str) -> None:
    """Run the stages that are handed over."""
    from histodap.pipeline.launcher import next_stage

    _run_here(next_stage(address))
    sys.stdout.flush()
    os._exit(0)  # unloading the libraries would take as long as some stages


def _run_here(name: str) -> None:
    from histodap.compute.watchdog import report_if_killed

    report_if_killed(name)
    if name == "plan":
        from histodap.pipeline.plan import write_stage_files

        write_stage_files(here())
    else:
        from histodap.pipeline.stages import run_stage

        run_stage(here(), name)
