"""Decides which column of a table of predictions plays which role."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from histodap.datasets.columns import find_heading_index, heading_key, is_heading_of
from histodap.datasets.ids import whole_number
from histodap.datasets.missing import is_placeholder
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list
from histodap.spec.dataset import SURVIVAL_COLUMNS, TableSource

_NAMES = {
    "tile": r"(tile|patch)(id|name)?",
    "id": r"id|(sample|image)(id|name)?|name|barcode",
    "label": r"y|ytrue|(true|actual|gt|groundtruth)(label|class|value)?|truth|targets?|observed",
    "call": r"yhat|ypred|pred(icted|ictions?|s)?(label|class|value)?|call",
    "score": r"p|y?(prob|proba|probs|probability|score)s?|value"
    r"|pred(icted)?(prob|probability|score)"
    r"|(pred(icted)?)?(risk|hazard)(score)?",
    "fold": r"split",
    "partition": r"partition|subset|set",
}
_OF_A_CLASS = re.compile(
    r"(?:p|y?_?prob|proba|probability|y?_?score|y_pred)[_ ](.+)|(?:y_pred|p|prob)(\d+)", re.I
)
_ROLES = (
    "tile",
    "slide",
    "path",
    "id",
    "donor",
    "site",
    "label",
    "call",
    "score",
    "fold",
    "partition",
)
ID_ROLES = ("tile", "slide", "path", "id", "donor")


@dataclass(frozen=True)
class Options:
    """What the user said of the columns."""

    source: TableSource
    task: str | None = None
    score: str | None = None
    positive: str | None = None
    subset: str | None = None
    model: str | None = None
    """Like `subset`, a column's heading, or `none`."""


def places_of(header: Sequence[str], role: str, options: Options) -> list[int]:
    named: dict[str, str | None] = {str(key): own for key, own in options.source.columns.items()}
    named |= {"score": options.score} if options.score else {}
    keys = list(map(heading_key, header))
    if role in named and (not named[role] or heading_key(named[role] or "") in keys):
        return [
            at
            for at, key in enumerate(keys)
            if named[role] and key == heading_key(named[role] or "")
        ]
    taken = {heading_key(own) for own in named.values() if own}
    exact = [at for at, key in enumerate(keys) if key == role]
    pattern = re.compile(_NAMES.get(role, role))
    alike = [
        at
        for at, key in enumerate(keys)
        if pattern.fullmatch(key) or is_heading_of(header[at], role)
    ]
    return [at for at in exact or alike if keys[at] not in taken]


def _find_prefixed_columns(header: Sequence[str]) -> dict[int, dict[str, int]]:
    """For each column `T` with several columns `T_SUFFIX`, their indices by suffix."""
    groups = {
        index: {
            other.removeprefix(f"{heading}_"): other_index
            for other_index, other in enumerate(header)
            if other.startswith(f"{heading}_")
        }
        for index, heading in enumerate(header)
        if heading
    }
    return {index: columns for index, columns in groups.items() if len(columns) > 1}


def _find_targets(header: Sequence[str], columns: Sequence[list[str]]) -> dict[int, dict[str, int]]:
    """STAMP's layout: by the index of each target `T`, the index of each `T_CLASS` by class."""
    targets: dict[int, dict[str, int]] = {}
    used: set[int] = set()
    groups = _find_prefixed_columns(header)
    # Longest first, because `KRAS_G12C_MUT` is no class of `KRAS`.
    for index in sorted(groups, key=lambda index: -len(header[index])):
        classes = {name: other for name, other in groups[index].items() if other not in used}
        values = {value for value in set(columns[index]) if not is_placeholder(value)}
        labels = {normalize_name(whole_number(value)) for value in values}
        names = {normalize_name(whole_number(name)) for name in classes}
        if len(classes) > 1 and (not labels or labels & names):
            targets[index] = {whole_number(name): other for name, other in classes.items()}
            used |= {index, *classes.values()}
    return targets


def _choose_target(header: Sequence[str], targets: Collection[int], options: Options) -> int:
    name = options.source.columns.get("label")
    named = places_of(header, "label", options) if name else []
    named = [index for index in named if heading_key(header[index]) == heading_key(name or "")]
    listed = format_list(repr(header[index]) for index in sorted(targets))
    if named and named[0] not in targets:
        raise HistodapError(
            f"the label is {name!r}, and the scores are of {listed}; use `--score COLUMN`"
        )
    if not named and len(targets) > 1:
        raise HistodapError(f"it has the targets {listed}; choose one with `--label COLUMN`")
    return next(iter(named or targets))


def _find_class_scores(header: Sequence[str]) -> dict[str, int]:
    """The index of each column such as `p_1` or `prob_MSI`, by class."""
    indices: dict[str, int] = {}
    for index, heading in enumerate(header):
        if match := _OF_A_CLASS.fullmatch(heading):
            name = match[1] or match[2]
            if (first := indices.setdefault(name, index)) != index:
                raise HistodapError(
                    f"{header[first]!r}, {heading!r} could each be the score of {name!r}; use "
                    "`--score COLUMN`, or a copy that has one"
                )
    return indices


def is_header(cells: Sequence[str], options: Options) -> bool:
    has_output = (
        any(map(_OF_A_CLASS.fullmatch, cells))
        or _find_prefixed_columns(cells)
        or any(places_of(cells, own, options) for own in ("call", "score"))
    )
    return bool(has_output) and sum(map(bool, cells)) > 1


def find_roles(
    header: Sequence[str],
    columns: Sequence[list[str]],
    options: Options,
    table_roles: Collection[str],
) -> tuple[dict[str, int], dict[str, int]]:
    """The column index of each role, and of each class's score.

    `table_roles` are those that `--table` has under the heading that the user named.
    """
    roles: dict[str, int] = {}
    for role in _ROLES:
        if len(found := places_of(header, role, options)) > 1:
            option = (
                f"`--{role} COLUMN`"
                if role in ("label", "donor", "site", "score")
                else "a copy that has one"
            )
            raise HistodapError(
                f"{format_list(repr(header[at]) for at in found)} could each be the {role}; use "
                f"{option}"
            )
        roles |= {role: found[0]} if found else {}
    # histodap's own file says what its columns mean.
    is_ours = {"partition", "label", "predicted", "risk", "time", "event"} <= set(header)
    keys = list(map(heading_key, header))
    for role in SURVIVAL_COLUMNS:
        name = options.source.columns.get(role) or (role if is_ours else "")
        if name and heading_key(name) in keys:
            roles[role] = keys.index(heading_key(name))
    if options.score:
        find_heading_index(header, options.score)
    by_class = {} if options.score else _find_class_scores(header)
    if not (options.score or by_class) and (targets := _find_targets(header, columns)):
        target = _choose_target(header, targets, options)
        by_class = targets[target]
        roles["label"] = target
        if (call_heading := f"pred_{header[target]}") in header:
            roles["call"] = header.index(call_heading)
    _remove_overridden_roles(header, roles, by_class, options, table_roles)
    return roles, by_class


def _remove_overridden_roles(
    header: Sequence[str],
    roles: dict[str, int],
    by_class: dict[str, int],
    options: Options,
    table_roles: Collection[str],
) -> None:
    """A named column of the table overrides a guess, and a prediction is never the truth."""
    outputs = {roles[role] for role in ("score", "call") if role in roles} | {*by_class.values()}
    names = {str(role): name for role, name in options.source.columns.items()}
    for role in [role for role in ("label", *SURVIVAL_COLUMNS, "site", "donor") if role in roles]:
        heading = header[roles[role]]
        is_output = roles[role] in outputs
        is_guess = heading_key(heading) != heading_key(names.get(role) or "")
        is_only_id = roles.keys() & set(ID_ROLES) == {role}
        if role in table_roles and (is_output or is_guess) and not is_only_id:
            del roles[role]
        elif is_output:
            raise HistodapError(
                f"{heading!r} would be both the {role} and the score; name another column for "
                f"one, or give the {role} in `--table`"
            )
