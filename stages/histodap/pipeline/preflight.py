"""Lays out a study from its file listings alone, so that a hopeless one stops early."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from histodap.compute.progress import say
from histodap.dap.layout import lay_out
from histodap.datasets.identity import require_unseen
from histodap.datasets.listing import Listing
from histodap.datasets.selection import (
    choose_unit,
    pool,
    require_one_label_per_donor,
    roles_of,
    select,
)
from histodap.errors import HistodapError
from histodap.features.weights import find_weights, require_preprocessing
from histodap.pipeline.graph import Graph
from histodap.pipeline.plan import weights_of
from histodap.pipeline.stages import Features
from histodap.samples import INTERNAL
from histodap.spec.experiment import Sweep
from histodap.spec.uses import Use, recipe_notes, settle
from histodap.stats.predictions import Predictions
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import digest
from histodap.storage.files import display_path, read_versioned_json, write_text
from histodap.storage.versions import get_software_digest
from histodap.tasks.numbers import MOST_CODES, require_stated_task
from histodap.tiles import scale
from histodap.tiles.images import decode

_STAND_IN_TILES = 30


def preview_study(
    graph: Graph, name: str, listings: Mapping[str, Listing]
) -> Predictions[Any] | None:
    """The study as it will be split, or None while a dataset has yet to be listed."""
    experiment = graph.experiments[name]
    if not set(experiment.datasets) <= listings.keys():
        return None
    uses = graph.uses[name]
    try:
        kinds = {listings[own].content == "features" for own in experiment.datasets}
        if len(kinds) > 1:
            raise HistodapError("feature files and images cannot be mixed in one experiment")
        samples = _tiles(graph, name, listings)
        if experiment.task is None:
            require_stated_task(samples.label.unique(), MOST_CODES, "`task`")
        if kinds == {False} and len(uses) > 1:
            _require_one_scale(uses, listings)
        source = experiment.encoders[0].adapter_from
        if source and set(graph.experiments[source].datasets) <= listings.keys():
            seen = _tiles(graph, source, listings)
            require_unseen(seen[seen.part == INTERNAL], samples, source)
        require_one_label_per_donor(samples, experiment)
        unit = choose_unit(samples, uses[0], listings[experiment.dataset].content == "tiles")
        layout = lay_out(pool(samples, unit)[0], roles_of(uses), settle(experiment, unit, uses[0]))
        is_cut = listings[experiment.dataset].content == "slides"
        for note in [*layout.notes, *(recipe_notes(experiment, uses[0]) if is_cut else ())]:
            say(f"{name}: {note}")
        return layout
    except HistodapError as error:
        place = graph.library.files("experiments")[name]
        guesses = listings[experiment.dataset].guesses
        raise HistodapError(f"{display_path(place)}: {error}{guesses}") from None


def _tiles(graph: Graph, name: str, listings: Mapping[str, Listing]) -> pd.DataFrame:
    experiment = graph.experiments[name]
    uses = graph.uses[name]
    # Tiles are not cut yet, so each slide stands for a few; a sweep counts them, so for all.
    most = max(experiment.sizes) if isinstance(experiment, Sweep) else _STAND_IN_TILES
    return select(uses, [_index(listings[use.dataset], use, most) for use in uses])


def _require_one_scale(uses: Sequence[Use], listings: Mapping[str, Listing]) -> None:
    scales = {}
    for use in uses:
        listing = listings[use.dataset]
        if listing.content == "slides":
            scales[use.dataset] = scale.scale_of_slides(use)
            continue
        entries = listing.included
        spread = entries[:: len(entries) // scale.TILES_TO_MEASURE + 1]
        try:
            images = [decode(listing.root / entry.path) for entry in spread]
        except OSError:
            return  # the tiles stage names such files, and the analysis compares the rest
        stated = pd.Series([entry.mpp for entry in entries])
        scales[use.dataset] = scale.scale_of_tiles(use, images, stated)
    scale.require_one_scale(scales)


def check_encoders(graph: Graph, name: str, listings: Mapping[str, Listing]) -> bool:
    """Try each of the experiment's encoders, unless it reads feature files. Says whether it did."""
    experiment = graph.experiments[name]
    listing = listings.get(experiment.dataset)
    if (listing or graph.datasets[experiment.dataset]).content == "features":
        return False
    for stage in graph.stages[f"dap-{name}"].after:
        try:
            if isinstance(stage.settings, Features):
                _check_encoder(stage.settings, graph.capsule)
        except HistodapError as error:
            key = "encoders" if isinstance(experiment, Sweep) else "encoder"
            place = graph.library.document("experiments", name).place(key)
            raise HistodapError(f"{place}: {error}") from None
    return True


def _check_encoder(settings: Features, capsule: Capsule) -> None:
    """Once for each state of its settings, weights and code, since loading torch takes seconds."""
    encoder, facts = settings.encoder, capsule.features(settings.folder) / "features.json"
    if encoder is None:
        return
    weights = weights_of(capsule, settings)
    with suppress(HistodapError):  # features that it has made prove it, unless version 1 made them
        made, version = read_versioned_json(facts)
        if version > 1 and weights in (None, made["encoder"].get("sha256")):
            return
    if not facts.exists():  # a study that has its features keeps the preprocessing that made them
        require_preprocessing(encoder)
    state = [encoder.model_dump(), weights, get_software_digest()]
    passed = capsule.scratch / f"encoder-{digest(state)[:16]}"
    if not passed.exists():
        from histodap.features.loading import require_working

        require_working(encoder, find_weights(encoder, capsule)[0])
        write_text(passed, "")


def _index(listing: Listing, use: Use, most: int) -> pd.DataFrame:
    files = pd.DataFrame(map(vars, listing.included)).astype(
        dict.fromkeys(("donor", "slide", "covariates"), "str")
    )
    # Until the files are hashed, their paths tell which are the same.
    files["sha256"] = [os.path.normpath(listing.root / path) for path in files.path]
    is_whole = listing.content == "tiles" or use.pool == "slide"
    rows = files.loc[files.index.repeat(1 if is_whole else min(most, use.tiling.per_slide or 1))]
    rows = rows.reset_index(drop=True).rename(columns={"name": "file"})
    return rows.assign(tile=rows.file if is_whole else rows.file + "@" + rows.index.astype(str))
