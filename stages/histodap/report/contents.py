"""Every file that a report shows, from its record and provenance alone.

The report stage writes these, and `verify` derives them again.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from histodap.heads import HEADS
from histodap.report import figures
from histodap.report.flow import participant_flow
from histodap.report.folder import quoted_head, stated_specs, table_name
from histodap.report.pages import TEST_SETS, Numbers, render_page
from histodap.report.pseudonyms import Pseudonyms
from histodap.report.tables import quoted_predictions
from histodap.samples import INTERNAL, available_level
from histodap.spec.analysis import SweepSettings
from histodap.spec.public import encoders_in
from histodap.spec.uses import recipe_notes
from histodap.splits.base import CROSS_VALIDATION
from histodap.stats.predictions import BY_SITE, Analysis, ModelKey, Predictions
from histodap.stats.scoring import Scorer, best_first
from histodap.stats.sites import explain_site_determining_label, get_share_from_training_sites
from histodap.stats.tables import Tables
from histodap.storage.files import to_json
from histodap.storage.parquet import read_table
from histodap.storage.sheets import frame_text, round_for_storage

_METRICS = ["mcc_internal", "mcc_external", "acc_internal", "acc_external", "mcc", "acc"]
_METRICS += [
    f"{own}_{side}"
    for own in ("cindex", "pearson", "r2", "mae")
    for side in ("internal", "external")
]


def table_files(tables: Tables) -> dict[str, str]:
    return {table_name(name): frame_text(table.reset_index()) for name, table in tables.items()}


def format_predictions(
    record: Analysis, pseudonyms: Pseudonyms | None = None, model: ModelKey | None = None
) -> str:
    """The text of predictions.csv. `pseudonyms` restores the real ids."""
    predictions = quoted_predictions(record, model)
    return frame_text(pseudonyms.restore(predictions) if pseudonyms else predictions)


def metrics_file(results: pd.DataFrame) -> dict[str, str]:
    """For `dvc metrics`, which joins nested keys with dots."""
    metrics = {
        " ".join(map(str, key)) if isinstance(key, tuple) else key: row.dropna().to_dict()
        for key, row in results.filter(_METRICS).map(round_for_storage).iterrows()
    }
    return {"metrics.json": to_json(metrics)}


def draw_figures(record: Predictions[Any], tables: Tables, record_folder: Path) -> dict[str, str]:
    """SVG text by title."""
    if isinstance(record.settings, SweepSettings):
        from histodap.report import sweep_figures  # statsmodels is slow to import

        return sweep_figures.draw_all(record, tables)
    embedding = record_folder / "embedding.parquet"
    points = read_table(embedding) if embedding.exists() else pd.DataFrame()
    profiles = read_table(record_folder / "profiles.parquet")
    return figures.draw_all(record, tables, quoted_head(tables["results"]), points, profiles)


def page(
    record: Predictions[Any],
    tables: Tables,
    drawn: Mapping[str, str],
    provenance: Mapping[str, Any],
    files: pd.DataFrame,
) -> str:
    experiment, _, [use, *_] = stated_specs(provenance)
    verdicts = tables["checks"].verdict
    context = {
        "provenance": provenance,
        "record": record,
        "n": Numbers(tables),
        "figures": drawn,
        "failed": int((verdicts == "fail").sum()),
        "known": available_level(record.samples[record.samples.part == INTERNAL], "donor"),
        "flow": list(participant_flow(files, provenance)),
        "asked_encoders": encoders_in(provenance["spec"]),
        "tiling": use.tiling,
        "recipe_notes": recipe_notes(experiment, use),
        "skipped": files[files.problem.notna()].to_dict("records"),
    }
    if isinstance(record.settings, SweepSettings):
        return render_page("sweep.html", context)
    model = best_first(record)[0]
    has_site_effect = "site_effect" in tables and tables["site_effect"].verdict.iloc[0] == "found"
    # The headline allows for a measured site effect, so that alone does not void it.
    is_allowed_for = has_site_effect and not explain_site_determining_label(record)
    is_by_site = tables["results"].quoted_score.iloc[0] == "by_site"
    quoted_part = BY_SITE if is_by_site else record.external or CROSS_VALIDATION
    context |= {
        "best": quoted_head(tables["results"]),
        "main": CROSS_VALIDATION,
        "by_site": BY_SITE,
        "is_quotable": (verdicts == "fail").sum() == is_allowed_for,
        "share_from_training_sites": get_share_from_training_sites(
            record.samples, record.external or ""
        ),
        "title_of": figures.head_title,
        "baseline_phrase": HEADS[record.task.default_head].phrase,
        "phrase": HEADS[model.head].phrase,
        "encoder": provenance["encoders"][record.encoders.index(model.encoder)],
        "tested": Scorer(record, quoted_part),
        "quoted_part": quoted_part,
        "cluster": Scorer(record, CROSS_VALIDATION).level,
        "test_cluster": record.external and Scorer(record, record.external).level,
        "test_set": TEST_SETS[record.externals.get(record.external or "")],
        "leakage_names": figures.leakage_names(record),
    }
    return render_page(f"{record.task.name}.html", context)
