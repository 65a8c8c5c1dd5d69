"""Puts together all that an audit finds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from histodap.audit.published import leaks, scores
from histodap.audit.published.claims import judge, parse_claim
from histodap.audit.published.headings import Options
from histodap.audit.published.leaks import Check
from histodap.audit.published.model_files import read_models
from histodap.audit.published.parsing import Published, format_lines, parse
from histodap.audit.published.people import People
from histodap.audit.published.scores import Scored
from histodap.datasets.columns import heading_key
from histodap.datasets.split_files import read_splits
from histodap.errors import HistodapError, format_list
from histodap.stats.classification import calibration_bins
from histodap.stats.tables import Row

RESULT_COLUMNS = ["model", "metric", "unit", "value", "low", "high"]
RESULT_COLUMNS += ["convention", "partition", "quoted", "count"]


@dataclass
class Findings:
    checks: list[Check] = field(default_factory=list)
    rows: dict[str, list[Row]] = field(default_factory=dict)
    """By table."""
    models: list[Scored] = field(default_factory=list)
    """Each on the partition to quote."""
    files: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How the files were read."""

    def add(self, table: str, rows: Iterator[Row]) -> None:
        self.rows.setdefault(table, []).extend(rows)

    @property
    def results(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows.get("results", []), columns=RESULT_COLUMNS)

    @property
    def is_clean(self) -> bool:
        return not any(check.verdict in ("fail", "differs") for check in self.checks)


def examine(
    predictions: Sequence[Path],
    splits: Path | None,
    people: People,
    options: Options,
    claims: Sequence[str],
) -> Findings:
    if not (predictions or splits):
        raise HistodapError("give files of predictions, or `--splits`, or both")
    stated, found, split_rows = list(map(parse_claim, claims)), Findings(), None
    published = read_splits(splits, options.source) if splits else None
    tables = read_models(predictions, options, people.named_roles)
    used = [
        *people.headings.values(),
        *(own for table in tables for own in table.headings.values()),
    ]
    for role, heading in options.source.columns.items():
        is_in_splits = published and role in published.facts
        if heading and heading_key(heading) not in map(heading_key, used) and not is_in_splits:
            raise HistodapError(f"`--{role} {heading}`: no file has that column")
    if people.headings:
        found.notes.append(
            f"Table: {', '.join(f'{r}: {h!r}' for r, h in people.headings.items())}."
        )
    people.index_sources(tables, published)
    models = []
    for table in tables:
        table.rows = people.complete(table.rows)
        people.require_same_truth(table)
        models.append(parse(table, options))
        found.files += [path for path in table.files if path not in found.files]
        found.notes.append(f"{table.name}: {' '.join(models[-1].notes)}")
    if published:
        for rows in (
            model.rows.drop_duplicates("key") for model in models if "donor" in model.rows
        ):
            known = rows.dropna(subset="donor")
            ids = known.slide if "slide" in known else known.id
            people.add({"donor": dict(zip(ids, known.donor, strict=True))})
        split_rows = leaks.split_rows(published, people)
        found.files += published.files
        found.checks += leaks.split_checks(split_rows, people.unknown_reason)
        found.add("folds", leaks.fold_rows(split_rows))
        found.add("balance", leaks.balance_rows(split_rows))
    for model in models:
        suffix = f" of {model.name}" if len(models) > 1 else ""
        checks = _examine_model(found, model, split_rows, people.unknown_reason)
        found.checks += [own._replace(name=own.name + suffix) for own in checks]
    skipped: list[str] = []
    found.add("pairs", scores.pair_rows(found.models, skipped))
    if skipped:
        found.checks.append(Check("pairs", "not checked", f"{format_list(skipped, 3)}."))
    if not models:
        found.checks.append(Check("scores", "not checked", "No predictions were given."))
    found.notes += dict.fromkeys(people.notes)
    training = [(model.name, name) for model in models for name in model.training_partitions]
    found.checks = [*(judge(claim, found.results, training) for claim in stated), *found.checks]
    return found


def _examine_model(
    found: Findings, model: Published, splits: pd.DataFrame | None, unknown_reason: str
) -> list[Check]:
    partitions = scores.by_partition(model)
    for at, (name, own) in enumerate(partitions.items()):
        found.add("results", scores.result_rows(name, own, at == 0))
    scored, checks = next(iter(partitions.values())), list[Check]()
    found.models.append(scored)
    if splits is None:
        check, leaked = leaks.across_folds(model, unknown_reason)
        checks += [check, *([leaks.overlap_check(scored.model.rows)] if scored.n_folds > 1 else [])]
    else:
        check, leaked = leaks.against_splits(scored, splits)
        checks.append(check)
    checks.append(_patients(scored))
    checks += [Check(name, "notice", sentence) for name, sentence in model.notices.items()]
    if leaked is not None and 0 < (marked := leaked[scored.model.rows.index].to_numpy()).mean() < 1:
        groups = {"also trained on": marked, "the others": ~marked}
        key = {"model": model.name}
        found.add(
            "leaked",
            (
                key | {"patients": name} | scores.subset_scores(scored, own)
                for name, own in groups.items()
            ),
        )
    found.add("sites", scores.site_rows(scored))
    bins = calibration_bins(scored.outcomes("", scores.POOLED)[0], model.task.positive)
    found.add("calibration", ({"model": model.name} | row for row in bins))
    if model.task.learns_per_tile and not any(
        row["model"] == model.name for row in found.rows["calibration"]
    ):
        checks.append(Check("calibration", "not checked", "The file has no probabilities."))
    if scored.model.rows.site.isna().all():
        checks.append(
            Check("sites", "not checked", "Sites are unknown, so there are no scores by site.")
        )
    return checks


def _patients(scored: Scored) -> Check:
    name, unit, rows = "patients", scored.model.unit, scored.model.rows
    if "donor" not in scored.ids:
        over = f"over {next(iter(scored.ids))}s, and too narrow if a patient has several"
        unknown = f"{rows.donor.isna().sum():,} of {len(rows):,} rows have no patient"
        return Check(
            name,
            "not checked",
            f"{unknown}, so intervals are {over if scored.has_interval else 'left out'}.",
        )
    if len(unknown_rows := rows[rows.donor.isna()]):
        return Check(
            name,
            "notice",
            f"{len(unknown_rows):,} of {len(rows):,} rows have no patient, so each of their ids "
            f"counts as another: {format_lines(unknown_rows)}.",
        )
    count, patients = rows.key.nunique(), rows.donor.nunique()
    if unit == "donor" or count == patients == len(rows):
        return Check(name, "pass", f"The predictions are of {patients:,} patients.")
    mixed = (
        "" if "donor" in scored.units else " Some have several truths, so none is scored as one."
    )
    return Check(name, "notice", f"The {count:,} {unit}s are of {patients:,} patients.{mixed}")
