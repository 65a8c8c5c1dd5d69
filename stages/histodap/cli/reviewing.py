"""Commands for checking and tracing results. They need no slides, weights or GPU."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from histodap.cli import options
from histodap.cli.app import Experiments, app, here
from histodap.errors import HistodapError

if TYPE_CHECKING:
    from histodap.report.folder import ReportFolder


def _reports(names: list[str] | None) -> list["ReportFolder"]:
    from histodap.audit.outdated import current_reports
    from histodap.spec.library import Library

    return current_reports(Library(here()), names or [])


@app.command(cls=options.StrictCommand)
def audit(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="For the page and tables.")
    ],
    predictions: Annotated[
        list[Path] | None,
        Argument(metavar="[PREDICTIONS]...", help="Files, or a folder of folds for each model."),
    ] = None,
    splits: Annotated[
        Path | None, Option(metavar="PATH", help="A file, or a folder of them.")
    ] = None,
    table: Annotated[
        Path | None, Option(metavar="FILE", help="Each id's patient, site or truth.")
    ] = None,
    claim: Annotated[
        list[str] | None,
        Option(metavar="METRIC=VALUE", help="A published number, such as auroc=0.93."),
    ] = None,
    path: Annotated[str | None, Option(metavar="COLUMN", help="The slide's id.")] = None,
    label: options.Label = None,
    score: Annotated[str | None, Option(metavar="COLUMN", help="The score, value or risk.")] = None,
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="Of two, the one to find.")
    ] = None,
    subset: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's train, val or test; or none.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's model or target; or none.")
    ] = None,
    task: options.TaskName = None,
    time: options.Time = None,
    event: options.Event = None,
    censored: options.Censored = None,
    donor: options.Donor = None,
    site: options.Site = None,
    sites: options.Sites = None,
    missing: options.Missing = None,
    not_missing: options.NotMissing = None,
) -> None:
    """Check any study's published predictions and splits. It needs no capsule or images."""
    from histodap.audit.published.findings import examine
    from histodap.audit.published.headings import Options
    from histodap.audit.published.output import require_free, summary, write_audit
    from histodap.audit.published.people import People
    from histodap.spec.dataset import TableSource
    from histodap.validation import validate_arguments

    require_free(output)
    status, true_values = options.status_options(event, censored)
    named = options.given(path=path, label=label, donor=donor, site=site, time=time, **status)
    columns = {
        role: None if own.lower() in ("none", "unknown") else own for role, own in named.items()
    }
    words = options.given(missing=missing, not_missing=not_missing, true_values=true_values)
    source = validate_arguments(
        TableSource, {"kind": "table", "path": ".", "columns": columns, **words}
    )
    chosen = Options(source, task or ("survival" if time else None), score, positive, subset, model)
    people = People(chosen, table, sites)
    people.is_one_each = (donor or "").lower() == "none"
    found = examine(predictions or [], splits, people, chosen, claim or [])
    write_audit(found, output)
    print(f"{summary(found)}\n\nPage: {output / 'report.html'}")
    if not found.is_clean:
        raise Exit(1)


@app.command()
def verify(
    claims: Annotated[
        str | None, Argument(metavar="[CLAIMS]", help="A claims file, or its name in specs/claims.")
    ] = None,
    experiment: Annotated[
        list[str] | None, Option("--experiment", "-e", help="Only this one; may be repeated.")
    ] = None,
    rerun: Annotated[
        bool, Option("--rerun", help="Also rebuild from the inputs, with no cache.")
    ] = False,
    tolerance: Annotated[float, Option(min=0, help="How far a rerun's scores may differ.")] = 0.02,
    details: Annotated[bool, Option("--details", help="Also list all that reproduced.")] = False,
) -> None:
    """Recompute every reported number, or check published ones."""
    from histodap.pipeline.verification import verify_capsule

    if not verify_capsule(here(), claims, experiment or [], tolerance if rerun else None, details):
        raise Exit(1)


@app.command()
def lineage(
    target: Annotated[
        str,
        Argument(
            help="An experiment, tile, slide, donor, or number (demo/results/svm/mcc_external)."
        ),
    ],
    as_json: Annotated[bool, Option("--json", help="Print all of it as JSON.")] = False,
    details: Annotated[bool, Option("--details", help="Also print it as a tree.")] = False,
    most: Annotated[int, Option(min=1, help="Entries of a long list to show in the tree.")] = 4,
) -> None:
    """Trace a result to its slides, or a slide or donor to its results."""
    from histodap.audit.lineage import trace
    from histodap.audit.lineage_summary import summarise
    from histodap.audit.tree import as_tree
    from histodap.storage.files import to_json

    node = trace(here(), target)
    rest = (
        ["", *as_tree(node, most)]
        if details
        else ["--details prints the tree, and --json all of it."]
    )
    print(to_json(node) if as_json else "\n".join([*summarise(target, node), *rest]))


@app.command()
def claim(
    name: Annotated[str, Argument(help="Writes specs/claims/NAME.yaml.")],
    experiments: Experiments = None,
    tolerance: Annotated[float, Option(min=0.0001, help="How far a rerun may differ.")] = 0.02,
) -> None:
    """Write a claims file from your results, for others to verify."""
    import re

    from histodap.audit.claims import write_claims
    from histodap.validation import NAME_PATTERN

    if not re.match(NAME_PATTERN, name):
        raise HistodapError(f"{name!r}: use letters, digits, - and _ only")
    count = write_claims(here().specs("claims") / f"{name}.yaml", _reports(experiments), tolerance)
    print(f"Wrote {count} claims to specs/claims/{name}.yaml")


@app.command("export-crate")
def export_crate(
    folder: Annotated[Path, Argument(metavar="DIR")],
    experiments: Experiments = None,
    licence: Annotated[
        str, Option("--license", help="Its terms, such as a licence's URL.")
    ] = "All rights reserved",
    with_images: Annotated[
        bool, Option("--with-images", help="Include the galleries of tissue.")
    ] = False,
) -> None:
    """Export reports as an RO-Crate, without images or local paths."""
    from histodap.audit.crate import export_crate

    export_crate(_reports(experiments), folder, licence, with_images)
    print(f"Wrote the crate to {folder}")
