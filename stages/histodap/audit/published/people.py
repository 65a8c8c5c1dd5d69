"""Finds the patient, site and truth of each id."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from histodap.audit.published.headings import ID_ROLES, Options, places_of
from histodap.audit.published.id_keys import IdKeys
from histodap.audit.published.tables import ModelTable, each
from histodap.datasets.clinical import read_hospitals, site_key
from histodap.datasets.columns import heading_key
from histodap.datasets.donors import patient_in, require_patients, site_in
from histodap.datasets.ids import id_key, whole_number
from histodap.datasets.missing import is_placeholder
from histodap.datasets.normalize import normalize_name
from histodap.datasets.split_files import PublishedSplits
from histodap.errors import HistodapError, format_list
from histodap.samples import INTERNAL
from histodap.storage.files import display_path
from histodap.storage.sheets import read_sheet

_FILE_ROLES = ID_ROLES[:-1]
_MIN_COPIED_SHARE = 0.9
_PATIENT_IN_NAME = re.compile(
    r"(?:^|[/\\])((?:patient|case|subject|donor|participant|pt|p)[-_ ]?\d+)[-_ /\\]"
    r"(?:node|slide|block|section|level|core|sample|scan|wsi|dx|region|roi|tile|patch)[-_ ]?\d",
    re.IGNORECASE,
)


def _parse_patient(text: str) -> str | None:
    """The patient of a name such as CAMELYON17's `patient_064_node_2`."""
    match = _PATIENT_IN_NAME.search(text)
    return match[1] if match else None


def _normalize_donor(text: str) -> str | None:
    return None if is_placeholder(text) else patient_in(text) or _parse_patient(text) or text


class People:
    """The patient, site and truth of an id: from a table, from the splits, or from its name."""

    def __init__(self, options: Options, table: Path | None, hospitals: Path | None) -> None:
        self._options = options
        self._hospitals = read_hospitals(hospitals) if hospitals else None
        self._table_path = table
        self._table = pd.DataFrame()
        """The cells under each role, indexed by line."""
        self._keys = IdKeys([])
        self.facts: dict[str, dict[str, str]] = defaultdict(dict)
        self.headings: dict[str, str] = {}
        self.notes: list[str] = []
        self.unknown_reason = "Patients are unknown; `--table` or `--donor` gives them."
        self.is_one_each = False
        """Whether the user says that each id is another patient."""
        if table:
            self._read(table)

    @property
    def named_roles(self) -> set[str]:
        """The roles that the user named a column for, and the table has under that name."""
        return {
            role
            for role, heading in self._options.source.columns.items()
            if heading and heading_key(heading) == heading_key(self.headings.get(role, ""))
        }

    def _read(self, path: Path) -> None:
        def has_ids(cells: Sequence[str]) -> bool:
            has_barcodes = any("barcode" in heading_key(own) and len(own) < 40 for own in cells)
            is_known = has_barcodes or any(
                places_of(cells, role, self._options) for role in ID_ROLES
            )
            return is_known and sum(map(bool, cells)) > 1

        expected = "a column of slides or patients (`--donor COLUMN`)"
        sheet = read_sheet(path, has_ids, expected)
        roles = (*ID_ROLES, "site", "label", *self._options.source.label_columns)
        indices = {
            role: found[0]
            for role in roles
            if (found := places_of(sheet.header, role, self._options))
        }
        for index in range(len(sheet.header)):
            values = {cells[index] for _, cells in sheet.rows if not is_placeholder(cells[index])}
            if "donor" not in indices and values and all(map(patient_in, values)):
                indices["donor"] = index
        if not indices.keys() & set(ID_ROLES):
            raise HistodapError(f"{display_path(path)}:{sheet.header_line}: expected {expected}")
        self.headings = {role: sheet.header[index] for role, index in indices.items()}
        self._table = pd.DataFrame(
            {role: [cells[index] for _, cells in sheet.rows] for role, index in indices.items()},
            index=[line for line, _ in sheet.rows],
            dtype="str",
        )

    def index_sources(self, models: Sequence[ModelTable], splits: PublishedSplits | None) -> None:
        """Give every id its key, and collect the facts of the table and then of the splits."""
        sources: list[Iterable[str]] = [
            table[role].unique()
            for table in (self._table, *(model.rows for model in models))
            for role in _FILE_ROLES
            if role in table
        ]
        subsets = (
            [ids for split in splits.splits.values() for ids in split.values()] if splits else []
        )
        self._keys = IdKeys([*sources, set().union(*subsets)])
        if self._has_copied_donors(self._table, self.headings):
            self._table = self._table.drop(columns="donor")
        self._add_table_facts()
        if splits:
            facts = dict(splits.facts)
            pairs = pd.DataFrame(list(facts.get("donor", {}).items()), columns=["id", "donor"])
            if self._has_copied_donors(pairs, splits.headings):
                del facts["donor"]
            self.add(facts)
        for model in models:
            is_from_run = "partition" in model.rows and (model.rows.partition == INTERNAL).any()
            if not is_from_run and self._has_copied_donors(model.rows, model.headings):
                model.rows = model.rows.drop(columns="donor")

    def _has_copied_donors(self, table: pd.DataFrame, headings: Mapping[str, str]) -> bool:
        """Whether the donor column only repeats an id column, as CLAM's `case_id` often does."""
        if "donor" not in table or "donor" not in headings:
            return False
        for role in (role for role in _FILE_ROLES if role in table and role in headings):
            pairs = table.loc[table.donor != "", [role, "donor"]].drop_duplicates()
            is_equal = each(pairs[role], id_key) == each(pairs.donor, id_key)
            if headings[role] != headings["donor"] and is_equal.mean() >= _MIN_COPIED_SHARE:
                if pairs.donor[~is_equal].isin(pairs.donor[pairs.donor.duplicated()]).any():
                    continue  # it does group some slides
                extent = "every row" if is_equal.all() else f"{is_equal.mean():.0%} of the rows"
                finding = f"{headings['donor']!r} equals {headings[role]!r} in {extent}"
                self.unknown_reason = (
                    f"Patients are unknown, because {finding}. `--table` gives them, and "
                    "`--donor none` says that no patient has two slides."
                )
                self.notes.append(f"Not used as patients: {finding}.")
                return True
        return False

    def add(self, facts: Mapping[str, Mapping[str, str]]) -> None:
        """Facts that are already known take precedence."""
        for role, values in facts.items():
            added = {self._keys.get_key(text): value for text, value in values.items()}
            self.facts[role] = added | self.facts[role]

    def _add_table_facts(self) -> None:
        table = self._table
        id_roles = [role for role in _FILE_ROLES if role in table] or ["donor"]
        for role in set(table) - set(_FILE_ROLES):
            values = each(table[role], whole_number)
            values = values[~values.map(is_placeholder).astype(bool)]
            for id_role in id_roles:
                for line, text, value in zip(
                    values.index, table[id_role][values.index], values, strict=True
                ):
                    if (
                        text
                        and self.facts[role].setdefault(self._keys.get_key(text), value) != value
                    ):
                        assert self._table_path
                        raise HistodapError(
                            f"{display_path(self._table_path)}:{line}: {text!r} has another "
                            f"{role} above"
                        )
            if "donor" in table:
                by_donor = values.groupby(each(table.donor[values.index], id_key))
                # Under a prefix, since a patient's number may be another's slide's.
                unique = by_donor.first()[by_donor.nunique() == 1]
                self.facts[role] |= {f"/{key}": value for key, value in unique.items()}

    def complete(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Rows with `id`, given `key`, `slide_key`, `donor`, `site` and any truth they lack."""
        ids = rows.slide if "slide" in rows else rows.id
        keys = each(ids, self._keys.get_key)
        rows = rows.assign(slide_key=keys)
        rows["key"] = rows.id if "tile" in rows else each(rows.id, self._keys.get_key)
        rows["donor"] = self._find_donors(rows, ids)
        for role in self.facts.keys() - {"donor", *rows.columns}:
            rows[role] = self._look_up(rows, role)
        sites = rows.site.mask(rows.site == "") if "site" in rows else each(rows.donor, site_in)
        if self._options.source.columns.get("site", "") is None:
            sites = each(sites, lambda _: None)
        if (hospitals := self._hospitals) is not None:
            if unknown := [
                own for own in sites.dropna().unique() if site_key(own) not in hospitals
            ]:
                raise HistodapError(
                    f"`--sites` has no hospital for {format_list(map(repr, unknown))}"
                )
            sites = each(sites, lambda own: hospitals[site_key(own)])
        return rows.assign(site=sites)

    def _look_up(self, rows: pd.DataFrame, role: str) -> pd.Series:
        by_patient = each("/" + each(rows.donor, id_key), self.facts[role].get)
        return each(rows.slide_key, self.facts[role].get).fillna(by_patient)

    def _find_donors(self, rows: pd.DataFrame, ids: pd.Series) -> pd.Series:
        keys = rows.slide_key
        known = self.facts["donor"]
        prefix = "" if keys.isin(known.keys()).any() else "/"
        donors = each(keys, lambda key: _normalize_donor(known.get(prefix + key, "")))
        if "donor" in rows:
            stated = each(rows.donor, _normalize_donor)
            donors = stated.fillna(stated.groupby(keys).transform("first")).fillna(donors)
        require_patients(donors.dropna().unique(), is_guessed=False)
        donors = donors.fillna(each(ids, patient_in))
        parsed = each(ids, _parse_patient)
        is_conflicting = parsed.notna() & donors.notna() & (parsed != donors)
        if len(added := parsed[donors.isna()].dropna()) and not is_conflicting.any():
            donors = donors.fillna(parsed)
            self.notes.append(
                f"Patients were read from names: {ids[added.index[0]]!r} is of {added.iloc[0]!r}."
            )
        if self.is_one_each:
            donors = donors.fillna(ids)
        # As in a table, but here nobody can be asked to spell them alike.
        return donors.groupby(each(donors, str.casefold)).transform("first")

    def require_same_truth(self, model: ModelTable) -> None:
        """Refuse a label column that contradicts the table's column of the same name."""
        heading = model.headings.get("label")
        if not heading or heading_key(heading) != heading_key(self.headings.get("label", "")):
            return
        pairs = pd.DataFrame(
            {"file": model.rows.label, "table": self._look_up(model.rows, "label")}
        )
        pairs = pairs[~pairs.file.map(is_placeholder).astype(bool)].dropna()
        stated, expected = (each(pairs[source], normalize_name) for source in pairs)
        if not stated.isin(expected).any():
            return  # two codings, such as 0 and 1 against names
        numbers = [pd.to_numeric(labels, errors="coerce") for labels in (stated, expected)]
        is_rounded = np.isclose(numbers[0], numbers[1], rtol=0.001, atol=0.01)
        is_different = (stated != expected) & ~is_rounded
        if is_different.any():
            index = is_different.idxmax()
            row = model.rows.loc[index]
            raise HistodapError(
                f"{row.file}:{row.line}: {heading!r} is {row.label!r} here and "
                f"{pairs.table[index]!r} in `--table`; {is_different.sum():,} rows differ. If this "
                f"file's column holds predictions, use `--label {heading} --score {heading}`; "
                "otherwise keep the truth in only one of the files"
            )
