"""Commands that put a finished experiment to use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from histodap.cli.app import app, here
from histodap.errors import HistodapError

if TYPE_CHECKING:
    from histodap.inference.saved_model import SavedModel
    from histodap.stats.predictions import Analysis

reader = Typer(
    no_args_is_help=True, help="Compare the model with a human reader.", rich_markup_mode=None
)
app.add_typer(reader, name="reader")


def _record(experiment: str) -> "Analysis":
    from histodap.report.folder import ReportFolder

    folder = ReportFolder.named(here(), experiment)
    folder.require_final_model()
    folder.require_real_ids()
    return folder.read_record()


def _load_model(experiment: str) -> "SavedModel":
    from histodap.audit.outdated import warn_if_outdated
    from histodap.report.folder import ReportFolder
    from histodap.report.model import reported_model
    from histodap.report.tissue_selection import restore_tissue_selection
    from histodap.spec.library import Library

    saved = reported_model(here(), experiment)
    warn_if_outdated(Library(here()), experiment)
    return restore_tissue_selection(saved, ReportFolder.named(here(), experiment))


InputFiles = Annotated[
    list[Path],
    Argument(metavar="INPUT...", help="Tiles, slides, feature files, or folders of them."),
]
HeadName = Annotated[str | None, Option(help="By default the head that was best internally.")]
Mpp = Annotated[
    float | None,
    Option(min=0.05, max=20, help="µm/px of tiles, or of slides that do not state it."),
]
Regions = Annotated[
    Path | None, Option(help="A directory of annotations, or a table of boxes, to cut inside.")
]
RegionClasses = Annotated[
    list[str] | None, Option(metavar="CLASS", help="By default the classes of training.")
]
Masks = Annotated[Path | None, Option(metavar="DIR", help="A directory with each slide's mask.")]
MaskValues = Annotated[
    list[int] | None, Option(metavar="N", help="By default the mask values of training.")
]
AllTissue = Annotated[
    bool,
    Option("--all-tissue", help="Do not require the regions or masks that training had."),
]


@app.command()
def predict(
    experiment: str,
    inputs: InputFiles,
    head: HeadName = None,
    mpp: Mpp = None,
    donors: Annotated[
        Path | None,
        Option(help="A table of files and their donors; by default from TCGA barcodes."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A new CSV file; by default it is printed.")
    ] = None,
    regions: Regions = None,
    region_class: RegionClasses = None,
    masks: Masks = None,
    mask_value: MaskValues = None,
    all_tissue: AllTissue = False,
) -> None:
    """Label new tiles, slides and patients with an experiment's final model."""
    from histodap.inference.new_inputs import NewInputs
    from histodap.inference.predict import predict
    from histodap.inference.tissue_selection import TissueOptions
    from histodap.storage.files import write_text
    from histodap.storage.git import exclude_locally
    from histodap.storage.sheets import frame_text

    if output and output.exists():
        raise HistodapError(f"{output} already exists; choose a new name")
    tissue = TissueOptions(regions, region_class or (), masks, mask_value or (), all_tissue)
    new = NewInputs(_load_model(experiment), here(), inputs, mpp, donors, tissue)
    text = frame_text(predict(new, head))
    if output:
        write_text(output, text)
        if output.resolve().is_relative_to(here().root):  # it holds file names and ids
            exclude_locally(here().root, [output.resolve()])
    else:
        print(text, end="")


@app.command()
def heatmap(
    experiment: str,
    inputs: InputFiles,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="A new folder.")],
    head: HeadName = None,
    label: Annotated[
        str | None, Option(help="The class to show; by default the positive or predicted one.")
    ] = None,
    mpp: Mpp = None,
    regions: Regions = None,
    region_class: RegionClasses = None,
    masks: Masks = None,
    mask_value: MaskValues = None,
    all_tissue: AllTissue = False,
) -> None:
    """Draw attention and class evidence over slides, as PNG and as GeoJSON for QuPath."""
    from histodap.inference.heatmap import write_heatmaps
    from histodap.inference.new_inputs import NewInputs
    from histodap.inference.tissue_selection import TissueOptions

    tissue = TissueOptions(regions, region_class or (), masks, mask_value or (), all_tissue)
    new = NewInputs(_load_model(experiment), here(), inputs, mpp, tissue=tissue)
    count = len(write_heatmaps(new, head, label, output))
    print(f"Wrote the heatmaps of {count:,} slide{'s' * (count > 1)} to {output}")


@app.command("export-tiles")
def export_tiles(dataset: str, folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a dataset's tiles as class folders of PNG files."""
    from histodap.tiles.export import export_tiles
    from histodap.tiles.store import TileSet

    print(f"Wrote {export_tiles(TileSet(here().tiles(dataset)), folder):,} tiles to {folder}")


@reader.command("export")
def export_sample(
    experiment: str,
    folder: Annotated[Path, Argument(metavar="DIR")],
    per_class: Annotated[
        int, Option(min=1, help="At most; every class gets the same number.")
    ] = 100,
    unit: Annotated[
        Literal["tile", "slide"], Option(help="A slide is shown as a sheet of its tiles.")
    ] = "tile",
) -> None:
    """Export a blinded, class-balanced sample of the external set, with an answer sheet."""
    from histodap.pipeline.graph import read_inputs
    from histodap.report.reader_study import export_sample

    record, inputs = _record(experiment), read_inputs(here(), experiment)
    count = export_sample(record, inputs, unit, per_class, folder, here().readers(experiment))
    print(f"Wrote {count} items to {folder}. The reader fills in answers.csv from classes.txt.")


@reader.command("score")
def score_sheet(experiment: str, sheet: Path) -> None:
    """Score a filled answer sheet, and the model, on the same items."""
    from histodap.report.reader_page import write_comparison
    from histodap.report.reader_study import score_sheet
    from histodap.storage.checksums import file_digest
    from histodap.storage.files import display_path

    record, keys = _record(experiment), here().readers(experiment)
    sample, tables = score_sheet(record, sheet, keys)
    # Named by the sheet's content, so that a second reader never overwrites the first.
    page = write_comparison(
        keys / sample / file_digest(sheet)[:8], experiment, tables, record.classes
    )
    print(f"{tables['scores'].round(3).to_string()}\n\nPage: {display_path(page)}")
