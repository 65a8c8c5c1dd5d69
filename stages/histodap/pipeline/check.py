"""`histodap check`: validates specs and inputs, and says what a run would do."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from histodap.compute.hardware import describe_device
from histodap.datasets.build import make_manifest
from histodap.datasets.catalog import refuse_unusable
from histodap.datasets.listing import Listing
from histodap.datasets.sources import DataSource
from histodap.errors import format_list
from histodap.features.importing import Importer
from histodap.pipeline.graph import Graph
from histodap.pipeline.ownership import require_inputs_outside_outputs
from histodap.pipeline.preflight import check_encoders, preview_study
from histodap.spec.experiment import AnyExperiment
from histodap.spec.library import Library
from histodap.stats.predictions import Predictions
from histodap.tasks.numbers import MOST_CODES
from histodap.tiles.build import inspect
from histodap.tiles.shard import Tiler


def validate_all(library: Library) -> str:
    datasets, experiments = library.files("datasets"), library.files("experiments")
    for name in datasets:
        library.dataset(name)
    Graph(library, experiments)
    return f"Specs are valid: {len(datasets)} datasets, {len(experiments)} experiments."


def check_inputs(graph: Graph) -> Iterator[str]:
    """Lines to print. Raises at the first dataset or study that cannot be used."""
    require_inputs_outside_outputs(graph)
    yield describe_device()
    listings: dict[str, Listing] = {}
    tiles: dict[str, list[int]] = {}
    for name, dataset in graph.datasets.items():
        origin = DataSource.of(graph.library, name)
        listing, to_download = origin.preview()
        size = "of unknown size" if to_download is None else f"{to_download / 1e6:,.0f} MB"
        yield f"\nDataset {name} ({dataset.source.kind}), download {size}"
        if listing:
            listings[name] = listing
            yield _cohort(listing)
        if origin.is_users:
            root, manifest = make_manifest(origin)
            files = manifest.to_read(root)
            if manifest.content == "features":
                outcomes = Importer(dataset.tiles, dataset.pool).inspect(files)
            else:
                outcomes = inspect(files, Tiler(manifest.content, dataset.tiles))
            tiles[name] = [
                own.facts.get("tiles", 1) for own in outcomes.values() if not own.problem
            ]
            if not dataset.skip_unusable:
                refuse_unusable(manifest, outcomes)
            yield from (
                f"  left out: {file}: {o.problem}" for file, o in outcomes.items() if o.problem
            )
    for name, experiment in graph.experiments.items():
        yield f"\nExperiment {name}"
        layout = preview_study(graph, name, listings)
        if check_encoders(graph, name, listings):
            yield f"  encoder: {format_list(encoder.name for encoder in experiment.encoders)}"
            yield from (f"  {line}" for line in _costs(graph, name, listings, tiles))
        yield from (f"  {line}" for line in _describe(experiment, layout))


def _costs(
    graph: Graph, name: str, listings: dict[str, Listing], tiles: dict[str, list[int]]
) -> Iterator[str]:
    """`tiles` holds the number that each file of the user's own datasets can give."""
    from histodap.pipeline.estimate import estimate_encoding

    experiment = graph.experiments[name]
    for use in (use for use in graph.uses[name] if use.dataset in tiles):
        count = sum(min(own, use.tiling.per_slide or own) for own in tiles[use.dataset])
        tiling = use.tiling if listings[use.dataset].content == "slides" else None
        views = 0 if use.role else experiment.augment.views
        for encoder in experiment.encoders:
            cost = estimate_encoding(graph.capsule, encoder, views, count, tiling)
            yield f"{use.dataset} with {cost}"


def _cohort(listing: Listing) -> str:
    files = pd.DataFrame(map(vars, listing.included)).rename(columns={"name": "file"})
    counted = [
        column for column in ("donor", "slide", "site", "file") if files[column].notna().any()
    ]
    table = files[counted].nunique().to_frame("(all)").T
    if files.label.nunique() <= MOST_CODES:  # more are values or times
        table = pd.concat([files.groupby("label")[counted].nunique(), table])
    lines = table.add_suffix("s").to_string().splitlines()
    lines = [f"The files are {listing.content}.", *listing.describe(), *lines]
    return "\n".join(f"  {line}" for line in lines)


def _describe(experiment: AnyExperiment, layout: Predictions[Any] | None) -> Iterator[str]:
    yield from (layout.settings if layout else experiment).describe()
    if layout is not None:
        level = layout.level
        yield "split: as given in the table" if layout.split == "given" else f"split: by {level}"
        for partition, rows in layout.samples.groupby("part", sort=False):
            count = rows[level].nunique() if level != "tile" else 0
            role = " (external)" if partition in experiment.datasets else ""
            yield f"{partition}{role}" + (f": {count} {level}s" if count else "")
