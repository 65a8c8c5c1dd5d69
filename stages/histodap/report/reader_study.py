"""The reader comparison: a blinded sample for a pathologist, and both scored on it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image

from histodap.compute.arrays import Array, encode_sorted, rng_for
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, raise_if_any, suggest
from histodap.features.inputs import Inputs
from histodap.stats import intervals
from histodap.stats.breakdown import confusion_matrix, confusion_rows
from histodap.stats.predictions import Analysis
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.tables import Row, Tables, estimate_columns, make_tables
from histodap.storage.checksums import digest
from histodap.storage.files import display_path, keep_out_of_git, new_folder, write_text
from histodap.storage.parquet import read_table, write_table
from histodap.storage.sheets import read_sheet, write_csv
from histodap.tasks.base import Outcome

ReadUnit = Literal["tile", "slide"]
RESAMPLED_SUBSETS, TILES_PER_SHEET = 10, 100


def _external_scorer(record: Analysis, unit: ReadUnit) -> Scorer:
    if record.external is None:
        raise HistodapError("the reader comparison uses the external set, and there is none")
    if (
        unit == "slide"
        and record.samples.slide.iloc[record.evaluations[record.external].rows].isna().any()
    ):
        raise HistodapError("the external set has no slide ids")
    tested = record.samples.iloc[record.evaluations[record.external].rows]
    is_mixed = (tested.groupby(unit).label.nunique() > 1).any()
    if is_mixed and not record.scores_as_published:
        raise HistodapError("some slides have several labels, so use `--unit tile`")
    return Scorer(record, record.external, unit)


def _balanced(truth: Array, per_class: int, rng: np.random.Generator) -> Array:
    labels, counts = np.unique(truth, return_counts=True)
    size = min(per_class, int(counts.min()))
    return rng.permutation(
        np.concatenate(
            [rng.choice(np.flatnonzero(truth == c), size, replace=False) for c in labels]
        )
    )


def _unit_names(scorer: Scorer) -> Array:
    """Each unit's first tile, which names it in a key."""
    rows = scorer.evaluation.rows[scorer.first_tiles]
    return np.asarray(scorer.predictions.samples.tile.to_numpy()[rows])


def export_sample(
    record: Analysis, inputs: Inputs, unit: ReadUnit, per_class: int, target: Path, keys: Path
) -> int:
    """The key stays in `keys`, so that `target` holds nothing that gives an answer away."""
    if not inputs.has_pixels:
        raise HistodapError("a reader needs images, and the samples are features or pooled slides")
    if not inputs.rows.tile.equals(record.samples.tile):
        raise HistodapError("the tiles have changed since the report; `histodap run` updates it")
    scorer = _external_scorer(record, unit)
    truth = scorer.outcomes(best_first(record)[0])[0].truth
    units = _balanced(truth, per_class, rng_for(record.settings.seed, "reader", unit, per_class))
    names = _unit_names(scorer)[units]
    sample = "R" + digest([unit, *names])[:6].upper()
    items = [f"{sample}-{number:04d}" for number in range(1, len(units) + 1)]
    with new_folder(target) as folder:
        keep_out_of_git(folder)
        keep_out_of_git(keys.parent)
        for item, own in zip(items, units, strict=True):
            images = inputs.images(
                scorer.evaluation.rows[(scorer.units == own) & (scorer.ranks < TILES_PER_SHEET)]
            )
            _contact_sheet([image for _, image in images]).save(
                folder / f"{item}.png", compress_level=1
            )
        write_csv(folder / "answers.csv", ["item", "answer"], ([item, ""] for item in items))
        write_text(folder / "classes.txt", "\n".join(record.classes) + "\n")
        write_table(
            keys / sample / "key.parquet",
            pd.DataFrame({"item": items, "tile": names, "unit": unit}),
        )
    return len(items)


def _contact_sheet(images: list[Image.Image]) -> Image.Image:
    """Also used for one tile, since a new image carries none of the old one's metadata."""
    across, (width, height) = math.ceil(len(images) ** 0.5), images[0].size
    gap = 4 * (len(images) > 1)
    size = (across * (width + gap), math.ceil(len(images) / across) * (height + gap))
    sheet = Image.new("RGB", size, "white")
    for at, image in enumerate(images):
        sheet.paste(
            image.resize((width, height)),
            (at % across * (width + gap), at // across * (height + gap)),
        )
    return sheet


def score_sheet(record: Analysis, sheet: Path, keys: Path) -> tuple[str, Tables]:
    """The sample's name, and the reader's and the best head's scores on its items."""
    sample, key = _read_answers(sheet, keys, record.classes)
    scorer, best = _external_scorer(record, key.unit.iloc[0]), best_first(record)[0]
    units = pd.Index(_unit_names(scorer)).get_indexer(key.tile)
    if (units < 0).any():
        raise HistodapError(
            f"the experiment's external set has changed since {sample} was exported"
        )
    outcome = scorer.outcomes(best)[0]
    items = outcome.take(units)
    items = replace(items, clusters=encode_sorted(items.clusters))
    answers = {"reader": replace(items, predicted=key.answer.to_numpy()), best.head: items}
    scores: list[Row] = [
        {"who": who, "items": len(units)} for who in (*answers, f"{best.head} minus reader")
    ]
    for name in ("mcc", "acc"):
        metric = scorer.metrics[name]
        reader, head = (
            intervals.jackknife(metric, [own], record.scores_as_published)
            for own in answers.values()
        )
        estimates = [intervals.interval(own, metric.lowest) for own in (reader, head)]
        estimates.append(intervals.paired_interval(head, reader))
        for row, estimate in zip(scores, estimates, strict=True):
            row |= (
                estimate_columns(name, estimate) if scorer.has_interval else {name: estimate.value}
            )
    confusion = (
        {"who": who, **cell, "count": count}
        for who, own in answers.items()
        for cell, count in confusion_rows(
            confusion_matrix([own], len(record.classes)), record.classes
        )
    )
    subsets = _resampled(outcome, int(np.bincount(items.truth).max()), scorer)
    return sample, make_tables(
        {
            "scores": (["who"], scores),
            "confusion": (["who", "label", "predicted"], confusion),
            "subsets": (["subset"], subsets),
        }
    )


def _resampled(outcome: Outcome, per_class: int, scorer: Scorer) -> Iterator[Row]:
    for subset in range(1, RESAMPLED_SUBSETS + 1):
        rng = rng_for(scorer.predictions.settings.seed, "subset", subset)
        drawn = outcome.take(_balanced(outcome.truth, per_class, rng))
        yield {"subset": subset} | {name: scorer.metrics[name](drawn) for name in ("mcc", "acc")}


def _read_answers(path: Path, keys: Path, classes: list[str]) -> tuple[str, pd.DataFrame]:
    wanted = ("item", "answer")
    sheet = read_sheet(
        path,
        lambda cells: set(wanted) <= set(map(normalize_name, cells)),
        "the columns 'item' and 'answer'",
    )
    item_at, answer_at = (list(map(normalize_name, sheet.header)).index(name) for name in wanted)
    known = {folder.name: folder for folder in keys.glob("R*")}
    sample = sheet.rows[0][1][item_at].upper().partition("-")[0] if sheet.rows else ""
    if sample not in known:
        raise HistodapError(
            f"{display_path(path)}: its items are of no sample exported from this experiment"
        )
    key = read_table(known[sample] / "key.parquet")
    numbers, items = (
        {normalize_name(label): at for at, label in enumerate(classes)},
        set(key["item"]),
    )
    answers: dict[str, int | None] = {}
    problems = []
    for line, cells in sheet.rows:
        item, answer = cells[item_at].upper(), cells[answer_at]
        if item not in items or item in answers:
            problems.append(
                f"row {line}: {item!r} is {'listed twice' if item in answers else 'not an item'}"
            )
        elif normalize_name(answer) not in numbers:
            problems.append(f"row {line}: {answer!r} is not a class; {suggest(answer, classes)}")
        answers[item] = numbers.get(normalize_name(answer))
    problems += [f"{item} is missing" for item in key["item"] if item not in answers]
    raise_if_any(f"{display_path(path)} cannot be scored", problems)
    return sample, key.assign(answer=key["item"].map(answers))
