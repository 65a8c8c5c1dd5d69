"""Turns a model's text into a task, targets, calls and scores."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from histodap.audit.published.headings import Options
from histodap.audit.published.subsets import find_training_partitions
from histodap.audit.published.tables import SCORE, ModelTable, each
from histodap.compute.arrays import Array
from histodap.datasets.missing import missing_words
from histodap.datasets.normalize import normalize_name, usual_spelling
from histodap.datasets.outcomes import survival_labels
from histodap.errors import HistodapError, format_list, suggest
from histodap.samples import INTERNAL
from histodap.tasks.base import Task
from histodap.tasks.classification import Classification
from histodap.tasks.numbers import NUMBER, parse_numbers, require_stated_task
from histodap.tasks.registry import TASKS

_POSITIVE = ("1", "true", "yes", "positive", "pos")


@dataclass(frozen=True)
class Published:
    """One model's predictions, a row each."""

    name: str
    unit: str
    task: Task
    rows: pd.DataFrame
    """With `id`, `key`, `label`, `donor`, `site`, `fold` and `partition`."""
    calls: Array | None
    scores: Array | None
    notes: list[str]
    listed_rows: pd.DataFrame
    """`rows`, and those without a truth, which still show leaks."""
    notices: dict[str, str]
    """By check name, which rows are left out or repeated."""

    @property
    def training_partitions(self) -> set[str]:
        return find_training_partitions(self.listed_rows.partition.unique().tolist())

    def take(self, kept: Array) -> "Published":
        calls, scores = (None if own is None else own[kept] for own in (self.calls, self.scores))
        return replace(self, rows=self.rows.iloc[kept], calls=calls, scores=scores)


def parse(table: ModelTable, options: Options) -> Published:
    try:
        return _parse(table, options)
    except HistodapError as error:
        is_placed = any(str(error).startswith(own) for own in table.rows.file.unique())
        raise HistodapError(
            f"{'' if is_placed else f'{table.rows.file.iloc[0]}: '}{error}"
        ) from None


def format_lines(rows: pd.DataFrame) -> str:
    return format_list(rows.file + ":" + rows.line.astype("str"), 3)


def _find_incomplete_rows(rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Masks of the rows that lack a subset or a fold, where comparable rows have one."""
    lacks_subset = (rows.partition == "") & (rows.partition != "").any()
    has_folds = (rows.fold != "").groupby(rows.partition).transform("any")
    return {
        "subset": lacks_subset,
        "fold": (rows.fold == "") & has_folds & ~lacks_subset,
    }


def _describe_training_rows(rows: pd.DataFrame) -> dict[str, str]:
    is_training = rows.partition.isin(find_training_partitions(rows.partition.unique().tolist()))
    names = format_list(map(repr, rows.partition[is_training].unique()))
    if is_training.all():
        raise HistodapError(
            f"every row is a training row ({names}); use `--subset none` if these are "
            "out-of-fold predictions"
        )
    sentence = f"{is_training.sum():,} training rows ({names}) are excluded from the quoted scores."
    return {"training_rows": sentence} if is_training.any() else {}


def _parse(table: ModelTable, options: Options) -> Published:
    rows = table.rows
    rows = rows.assign(**{own: "" for own in ("fold", "partition") if own not in rows})
    name = options.task or _task_of(table)
    labels = (
        _survival_labels(rows, table, options) if name == "survival" else _labels(rows, options)
    )
    notes = [
        ", ".join(f"{role}: {own!r}" for role, own in table.headings.items()) + ".",
        *table.notes,
    ]
    if labels.isna().all():
        raise HistodapError("no row has a truth")
    masks = _find_incomplete_rows(rows)
    listed_rows = rows.assign(label=labels)[~(masks["subset"] | masks["fold"])]
    exclusions = [
        f"{mask.sum():,} of {len(rows):,} rows have no {role}: {format_lines(rows[mask])}."
        for role, mask in (masks | {"truth": labels.isna()}).items()
        if mask.any()
    ]
    rows = listed_rows.dropna(subset="label")
    if len(row_counts := rows.partition.value_counts()) > 1:
        counts = (f"{partition!r}: {count:,}" for partition, count in row_counts.items())
        notes.append(f"Rows by subset: {format_list(counts, 12)}.")
    notices = _describe_training_rows(rows)
    if exclusions:
        notices["excluded_rows"] = " ".join([*exclusions, "They are not scored."])
    is_repeated = rows.duplicated(["partition", "fold", "key"])
    if table.unit != "tile" and is_repeated.any():
        # Such rows are tiles or slides without ids of their own.
        table = replace(table, unit="slide" if table.unit == "donor" else "tile")
        notices["repeated_ids"] = (
            f"{is_repeated.sum():,} rows repeat an id within a fold, so a row is taken for a "
            f"{table.unit}: {format_lines(rows[is_repeated])}."
        )
    elif table.unit == "slide" and (each(rows.donor, str.casefold) == rows.key).all():
        table = replace(table, unit="donor")
    if name == "classification":
        task, calls, scores = _classified(rows, table, options, notes)
        return Published(
            table.name, table.unit, task, rows, calls, scores, notes, listed_rows, notices
        )
    other = TASKS[name].of(rows[["label"]].assign(part=INTERNAL))
    if not (columns := rows.columns.intersection(["score", "call"]).sort_values()).size:
        raise HistodapError(
            f"no column is known to hold the {other.outputs[0]}; use `--score COLUMN`"
        )
    scores = _numbers(rows, columns[-1])[:, None]
    calls = np.zeros(len(rows), int)
    return Published(
        table.name, table.unit, other, rows, calls, scores, notes, listed_rows, notices
    )


def _task_of(table: ModelTable) -> str:
    if "time" in table.rows:
        return "survival"
    if table.headings.get("score") == "value" and "partition" in table.rows:
        return "regression"  # histodap's own
    if "label" in table.rows:
        require_stated_task(table.rows.label.dropna().unique(), 30, "`--task`")
    return "classification"


def _labels(rows: pd.DataFrame, options: Options) -> pd.Series:
    if "label" not in rows:
        raise HistodapError(
            "no column is known to hold the truth. Name it with `--label COLUMN`, in this file or "
            "in `--table`; for survival, use `--time COLUMN` and `--event` or `--censored COLUMN`"
        )
    cells = rows.label.fillna("")
    missing = missing_words(
        cells.unique(), "label" if options.task != "regression" else "covariate", options.source
    )
    usual = usual_spelling(cells.unique())
    return each(cells, lambda own: None if own in missing else usual[own])


def _survival_labels(rows: pd.DataFrame, table: ModelTable, options: Options) -> pd.Series:
    source = options.source
    if not source.has_times:
        source = source.model_copy(update={"columns": {"time": "time", "event": "event"}})
    if lacking := [role for role in source.label_columns if role not in rows]:
        named = format_list(repr(source.columns[role]) for role in lacking)
        raise HistodapError(
            f"no column {named}; use `--time COLUMN`, and `--event` or `--censored COLUMN`"
        )
    cells: dict[str, list[str]] = {
        role: rows[role].fillna("").tolist() for role in source.label_columns
    }
    labels, _ = survival_labels(
        cells, {str(k): own or "" for k, own in source.columns.items()}, source
    )
    return pd.Series(labels, rows.index, "str").replace("", None)


def _numbers(rows: pd.DataFrame, column: str) -> Array:
    values = pd.to_numeric(rows[column].str.replace(",", "."), errors="coerce").to_numpy(float)
    if not np.isfinite(values).all():
        row = rows.iloc[np.isfinite(values).argmin()]
        raise HistodapError(
            f"{row.file}:{row.line}: the {column} is {row[column]!r}; expected a number"
        )
    if rows[column].str.contains(",").any():  # may separate thousands
        numbers = parse_numbers(rows[column].unique(), f"the {column}")
        return np.asarray(rows[column].map(numbers), float)
    return np.asarray(values)


def _classified(
    rows: pd.DataFrame, table: ModelTable, options: Options, notes: list[str]
) -> tuple[Classification, Array | None, Array | None]:
    by_class = {normalize_name(c.removeprefix(SCORE)): c for c in rows if c.startswith(SCORE)}
    names = {normalize_name(own): own for own in rows.label.unique()}
    if by_class and not names.keys() & by_class.keys():
        raise HistodapError(
            f"the truth is {format_list(map(repr, names.values()))}, and the scores are of "
            f"{format_list(map(repr, by_class))}"
        )
    names = {key: column.removeprefix(SCORE) for key, column in by_class.items()} | names
    if "call" in rows:
        called = {normalize_name(own): own for own in rows.call.unique()}
        if (
            "score" not in rows
            and len(called) > len(names) + 2
            and all(map(NUMBER.fullmatch, called))
        ):
            rows = rows.rename(columns={"call": "score"})
        elif (
            not called.keys() & names.keys()
            or "" in called
            or len(called.keys() - names.keys()) > 1
        ):
            row = rows[~each(rows.call, normalize_name).isin(names.keys())].iloc[0]
            raise HistodapError(
                f"{row.file}:{row.line}: the call {row.call!r} is not one of the classes"
            )
        else:
            names = called | names
    classes = sorted(names.values())
    if len(classes) < 2:
        raise HistodapError(f"every row is of the class {classes[0]!r}")
    keys, is_bare = list(map(normalize_name, classes)), "score" in rows and not by_class
    positive = _positive(
        rows, keys, options.positive, is_bare, "predicted" in table.headings.values()
    )
    scores = calls = None
    if by_class.keys() >= set(keys):
        scores = np.column_stack([_numbers(rows, by_class[key]) for key in keys])
    elif by_class or is_bare:
        if len(classes) != 2:
            unscored = rows[~each(rows.label, normalize_name).isin(by_class.keys())]
            rarest = unscored.label.value_counts().index[-1:]
            row = next(unscored[unscored.label.isin(rarest)].itertuples(), None)
            place = f"{row.file}:{row.line}: the truth is {row.label!r}; " if row else ""
            raise HistodapError(
                f"{place}each class needs a score: {format_list(map(repr, classes))}"
            )
        assert positive is not None
        own = _numbers(rows, "score" if is_bare else next(iter(by_class.values())))
        at = positive if is_bare else keys.index(next(iter(by_class)))
        scores = np.column_stack([own, 1 - own] if at == 0 else [1 - own, own])
        notes.append(f"The score is taken to rise with the class {classes[at]!r}.")
    if "call" in rows:
        calls = pd.Index(keys).get_indexer(each(rows.call, normalize_name))
    elif scores is not None and (not is_bare or ((scores >= 0) & (scores <= 1)).all()):
        calls = scores.argmax(axis=1)
        notes.append("There are no calls, so each is the class with the highest score.")
    return Classification(classes, positive), calls, scores


def _positive(
    rows: pd.DataFrame, keys: list[str], stated: str | None, is_needed: bool, is_ours: bool
) -> int | None:
    if stated is not None:
        if len(keys) != 2 or normalize_name(stated) not in keys:
            raise HistodapError(f"`--positive` must be one of two classes; {suggest(stated, keys)}")
        return keys.index(normalize_name(stated))
    if len(keys) != 2:
        return None
    is_ours = is_ours and (rows.partition == INTERNAL).any()
    if not is_ours and (usual := [at for at, key in enumerate(keys) if key in _POSITIVE]):
        return usual[0]
    if is_needed:
        raise HistodapError(
            f"say with `--positive` whether the score is of {keys[0]!r} or {keys[1]!r}"
        )
    # As in a run: the rarer, and of equals the later.
    labels = rows.label[rows.partition == INTERNAL] if is_ours else rows.label
    sizes = each(labels, normalize_name).value_counts()
    return min((1, 0), key=lambda at: sizes.get(keys[at], 0))
