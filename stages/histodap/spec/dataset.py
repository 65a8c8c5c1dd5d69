"""A dataset: where its files come from, and how slides are cut into tiles."""

import re
from collections.abc import Mapping
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from histodap.validation import Distinct, Name, Sha256, Spec, Text, as_list

Column = Literal[
    "path",
    "label",
    "slide",
    "donor",
    "site",
    "mpp",
    "scanner",
    "region",
    "split",
    "fold",
    "time",
    "event",
    "censored",
]
Content = Literal["slides", "tiles", "features"]
Pool = Literal["tile", "slide"]
SURVIVAL_COLUMNS: tuple[Column, ...] = ("time", "event", "censored")
TILES_PER_SLIDE = 100
MPP_RANGE = (0.05, 20.0)
SAME_SCALE = 0.02
"""Resolutions this close count as equal, and their pixels are not resampled."""


def _has_one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if groups != 1:
        raise ValueError("the pattern needs exactly one (group) around the part to take")
    return pattern


def _stays_inside(folder: str) -> str:
    if folder.startswith("/") or ".." in folder.split("/"):
        raise ValueError("expected a folder inside the archive")
    return folder


Pattern = Annotated[Text, AfterValidator(_has_one_group)]
Words = Annotated[tuple[Text, ...], BeforeValidator(as_list, str | tuple[str, ...])]
OMIT_IF_EMPTY = Field(exclude_if=not_)
"""For a key that released capsules lack: dumping its default would rerun their stages."""
Url = Annotated[Text, Field(pattern=r"^https?://")]


class TableSource(Spec):
    """A CSV, TSV, Excel or Parquet table with a row per slide, tile or feature file."""

    kind: Literal["table"]
    path: Text | None = None
    """The table, relative to the capsule. Paths inside it are relative to the table."""
    files: Text | None = None
    """The folder in which to look for the table's ids. Without a table, all are taken."""
    skip_absent: bool = False
    """Go on without rows that have no file in `files`. Reports list them."""
    max_absent: Annotated[int | None, Field(ge=0, exclude_if=lambda count: count is None)] = None
    """Stop if more rows than this have no file; without `path`, more patients of `clinical`."""
    clinical: Text | None = None
    """A table with a row per patient, which is joined on the donor."""
    sites: Text | None = None
    """A table that gives the hospital of each site code."""
    splits: Text | None = None
    """A published split: a file, or a folder of them."""
    regions: Text | None = None
    """A folder with GeoJSON or XML annotations for each slide. Tiles are cut inside them."""
    region_classes: Words = ()
    """Take only annotations of these classes."""
    masks: Text | None = None
    """A folder with an image of each slide's tissue, to use in place of histodap's mask."""
    mask_values: Annotated[tuple[int, ...], OMIT_IF_EMPTY] = ()
    """The pixel values that mean tissue in `masks`; by default all but 0."""
    columns: dict[Column, Text | None] = {}
    """Your name for each of histodap's columns; null ignores that column."""
    fallback_times: Annotated[Words, OMIT_IF_EMPTY] = ()
    """More time columns. Where `time` is missing, the first of these with a value is used."""
    sheet: Text | None = None
    """The Excel sheet, needed only when several have the columns."""
    missing: Words = ()
    """More words that stand for a missing value, such as `NA`."""
    true_values: Words = ()
    """The words that mean yes in the `event` or `censored` column, such as `Dead`."""
    covariates: Words = ()
    """Columns to keep for `baseline` and `subgroups`. Their values go into the report's record."""
    categorical: Annotated[Words, OMIT_IF_EMPTY] = ()
    """Those of `covariates` whose numbers are category codes, such as a hospital's."""
    not_missing: Words = ()
    """Words that look like a missing value, but are a class or an id."""
    keep_normal_slides: Annotated[bool, OMIT_IF_EMPTY] = False
    """Keep TCGA slides of normal tissue even if their label is one that tumour slides have."""

    @model_validator(mode="after")
    def _lists_files(self) -> Self:
        if not (self.path or self.files):
            raise ValueError("the key 'path' or 'files' is required")
        require_time_and_status(self.columns)
        if self.fallback_times and not self.has_times:
            raise ValueError("`fallback_times` needs a `time` column")
        if unknown := sorted(set(self.categorical) - set(self.covariates)):
            raise ValueError(
                f"`categorical` lists {unknown[0]!r}, which is not in `covariates` "
                "(`--baseline` or `--subgroup`)"
            )
        return self

    @property
    def has_times(self) -> bool:
        return bool(self.columns.get("time"))

    @property
    def label_columns(self) -> list[Column]:
        """The roles that a label is made of."""
        return [role for role in SURVIVAL_COLUMNS if self.columns.get(role)] or ["label"]


def require_time_and_status(columns: Mapping[Column, str | None]) -> None:
    time, event, censored = (bool(columns.get(role)) for role in SURVIVAL_COLUMNS)
    if time != event + censored:
        raise ValueError(
            "survival needs a `time` column, and either `event` (1 for an event) or `censored` "
            "(1 for none); they are opposites, so neither is guessed"
        )


SOURCE_PATHS = ("path", "files", "clinical", "sites", "splits", "regions", "masks")
"""The keys of a source that name a place on the disk."""


class ClassFolders(Spec):
    label: Pattern = r"^([^/]+)/"
    """Takes the label from a file's path below the folder; by default its first folder."""
    slide: Pattern | None = None
    """Takes the slide id from that path."""
    donor: Pattern | None = None
    """Takes the donor id from that path."""
    first: Annotated[int, Field(ge=1)] | None = None
    """Keep only this many files of each slide and class, the first by file name."""


class FolderSource(ClassFolders):
    """A folder with a subfolder per class."""

    kind: Literal["folders"]
    path: Text
    """The folder, relative to the capsule."""
    keep_normal_slides: Annotated[bool, OMIT_IF_EMPTY] = False
    """Keep TCGA slides of normal tissue even if their label is one that tumour slides have."""


class ArchiveSource(ClassFolders):
    """A zip or tar archive of class folders, downloaded by URL."""

    kind: Literal["archive"]
    url: Url
    """Where to download it."""
    checksum: Annotated[str, Field(pattern=r"^(md5:[0-9a-f]{32}|sha256:[0-9a-f]{64})$")]
    """`md5:...` or `sha256:...` of the archive."""
    bytes: Annotated[int, Field(ge=1)] | None = None
    """Its size, for the free-space check."""
    folder: Annotated[str, AfterValidator(_stays_inside)] = ""
    """The folder in the archive that holds the class folders."""
    files_sha256: Sha256 | None = None
    """Pins the chosen files, so that a linked folder is proven to hold the same ones."""


class GtexSource(Spec):
    """GTEx slides from the NCI Imaging Data Commons."""

    kind: Literal["gtex"]
    tissues: Annotated[tuple[Text, ...], Field(min_length=1), Distinct]
    """Tissue names as the GTEx portal or IDC spells them. They become the labels."""
    slides_per_tissue: Annotated[int, Field(ge=1, le=2000)] = 26
    """How many slides to draw from each tissue."""
    seed: int = 0
    """Seeds the draw."""
    slides: Annotated[tuple[Text, ...], Distinct] = ()
    """Draw only from these slide ids, such as GTEX-1117F-0126."""
    index_url: Url | None = None
    """A mirror of IDC's index tables; by default those of the installed `idc-index-data`."""
    files_url: Url = "https://idc-open-data.s3.amazonaws.com"
    """Where the DICOM files are."""


class KimiaSource(Spec):
    """The test patches of KIMIA Path24, from the HDF5 file that its makers give on request."""

    kind: Literal["kimia24"]
    path: Text = "inputs/Kimia_Path24.h5"
    """The file, relative to the capsule."""


class SyntheticSource(Spec):
    """Synthetic H&E-like slides that histodap draws itself."""

    kind: Literal["synthetic"]
    donors: Annotated[int, Field(ge=2, le=1000)] = 40
    """How many donors to invent."""
    tissues_per_donor: Annotated[int, Field(ge=1, le=4)] = 3
    """Slides per donor, each of another of the four tissues."""
    pixels: Annotated[int, Field(ge=256, le=4096)] = 768
    """The side of a slide, at 0.5 µm/px."""
    seed: int = 0
    """Seeds the drawing."""
    labels: Literal["tissue", "biomarker"] = "tissue"
    """`biomarker` labels each donor by a small focus in a slide, and adds sites, age and sex."""


Source = TableSource | FolderSource | ArchiveSource | GtexSource | KimiaSource | SyntheticSource


class Tiling(Spec):
    """How slides are cut. Ready-made tiles pass through untouched."""

    size: Annotated[int, Field(ge=16, le=4096)] = 512
    """The side of a tile in pixels. An encoder with a recipe brings its own default."""
    mpp: Annotated[float, Field(ge=0.05, le=16)] = 0.5
    """Micrometres per pixel of the tiles, whatever the slide was scanned at."""
    per_slide: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """At most this many tiles of each slide. By default 100 in a study per tile, and else all."""
    min_tissue: Annotated[float, Field(gt=0, le=1)] = 0.85
    """The least share of a tile that must be tissue."""
    pieces: Literal["all", "largest"] | None = None
    """Which pieces of tissue to sample; by default all, and the largest under `protocol: paper`."""
    leave_out_pen: bool = True
    """Keep tiles off pen. Switch it off for a stain that is taken for ink."""
    apply_icc: Annotated[bool, OMIT_IF_EMPTY] = False
    """Convert each slide's colours to sRGB with its ICC profile, where it has one."""
    max_unreadable: Annotated[float, Field(ge=0, le=1)] = 0.05
    """A slide fails when more than this share of its tiles, and more than a few, are damaged."""
    seed: int = 0
    """Seeds the choice of tiles."""


class Dataset(Spec):
    """A file in specs/datasets/. Its name is the file's."""

    extends: Name | None = None
    """Another dataset whose keys this one starts from."""
    description: str = ""
    """A sentence for reports."""
    credit: str = ""
    """Whose data this is and on what terms; reports print it."""
    source: Annotated[Source, Field(discriminator="kind")]
    """Where the files come from; `kind` picks one of the sources."""
    content: Content | None = None
    """What the files are; by default histodap looks at them."""
    one_slide_per_donor: bool = False
    """States that no patient has two slides, so that a slide's id can serve as its donor's."""
    tiles: Tiling = Tiling()
    """How slides are cut."""
    tile_mpp: Annotated[float, Field(ge=0.05, le=20)] | None = None
    """Micrometres per pixel of ready-made tiles, which `predict` needs to cut slides like them."""
    pool: Pool = "tile"
    """Keep a row of features per tile, or average each slide's. External sets follow suit."""
    skip_unusable: bool = False
    """Go on without missing, damaged or blank files. Reports list them."""
    identifiers: Annotated[Literal["public", "private"] | None, OMIT_IF_EMPTY] = None
    """`public` lets ids and file names into reports. By default only public data has them."""

    def cut_under(self, protocol: str, size: int | None = None) -> Self:
        """With the pieces that an experiment's protocol asks for, and its encoder's tile size."""
        as_published = protocol == "paper" and self.content in (None, "slides")
        pieces = self.tiles.pieces or ("largest" if as_published else "all")
        size = self.tiles.size if size is None or "size" in self.tiles.model_fields_set else size
        tiles = self.tiles.model_copy(update={"pieces": pieces, "size": size})
        return self.model_copy(update={"tiles": tiles})
