"""Chooses GTEx slides, and the pyramid levels to fetch, from IDC's index tables."""

from collections.abc import Iterable
from pathlib import Path

import idc_index_data
import pandas as pd

from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.spec.dataset import SAME_SCALE, GtexSource
from histodap.storage.checksums import digest

RELEASE: str = idc_index_data.__version__
INDEX_URL = f"https://github.com/ImagingDataCommons/idc-index-data/releases/download/{RELEASE}"
INDEX_FILES = ("sm_index.parquet", "sm_instance_index.parquet")
_SERIES = "SeriesInstanceUID"

# The portal's names for the tissues that IDC calls something else.
IDC_NAMES = {
    "Adipose - Subcutaneous": "Adipose tissue",
    "Adipose - Visceral (Omentum)": "Omentum",
    "Artery - Aorta": "Aorta",
    "Artery - Coronary": "Coronary artery",
    "Artery - Tibial": "Tibial artery",
    "Bladder": "Urinary bladder",
    "Brain - Cerebellum": "Cerebellum",
    "Brain - Cortex": "Cerebral cortex",
    "Breast - Mammary Tissue": "Breast",
    "Cervix - Ectocervix": "Exocervix",
    "Cervix - Endocervix": "Endocervix",
    "Colon - Sigmoid": "Sigmoid colon",
    "Colon - Transverse": "Transverse colon",
    "Esophagus - Gastroesophageal Junction": "Gastroesophageal junction",
    "Esophagus - Mucosa": "Esophageal mucous membrane",
    "Esophagus - Muscularis": "Esophageal muscle",
    "Heart - Atrial Appendage": "Auricular appendage",
    "Heart - Left Ventricle": "Heart",
    "Kidney - Cortex": "Renal cortex",
    "Kidney - Medulla": "Renal medulla",
    "Muscle - Skeletal": "Skeletal muscle",
    "Nerve - Tibial": "Tibial nerve",
    "Skin - Not Sun Exposed (Suprapubic)": "Skin of suprapubic region",
    "Skin - Sun Exposed (Lower leg)": "Skin of lower leg",
    "Small Intestine - Terminal Ileum": "Ileum",
}


def read_slides(folder: Path) -> pd.DataFrame:
    """A row per paraffin GTEx slide: series id, `series` (its folder), slide, donor, tissue."""
    series = pd.read_parquet(
        idc_index_data.IDC_INDEX_PARQUET_FILEPATH,
        columns=[_SERIES, "PatientID", "SeriesDescription", "crdc_series_uuid"],
        filters=[("collection_id", "==", "gtex")],
    )
    names = {"ContainerIdentifier": "slide", "primaryAnatomicStructure_CodeMeaning": "tissue"}
    slides = pd.read_parquet(folder / INDEX_FILES[0], columns=[_SERIES, *names])
    paraffin = series[~series.SeriesDescription.str.startswith("FZ")]
    names |= {"PatientID": "donor", "crdc_series_uuid": "series"}
    return paraffin.merge(slides, on=_SERIES).rename(columns=names).dropna(subset="tissue")


def choose_slides(slides: pd.DataFrame, source: GtexSource) -> pd.DataFrame:
    """Each slide's place in the draw is its own, so a larger draw contains every smaller one."""
    aliases = {normalize_name(portal): normalize_name(idc) for portal, idc in IDC_NAMES.items()}
    wanted = {
        aliases.get(normalize_name(name), normalize_name(name)): name for name in source.tissues
    }
    if len(wanted) < len(source.tissues):
        raise HistodapError("`tissues` names one tissue twice, in the portal's and IDC's spelling")
    known = set(slides.tissue.map(normalize_name))
    if unknown := [name for key, name in wanted.items() if key not in known]:
        real = ", ".join(sorted(set(slides.tissue.str.strip())))
        raise HistodapError(
            f"IDC has no GTEx tissue {format_list(map(repr, unknown))}; it has: {real}"
        )
    if source.slides:
        slides = slides[slides.slide.isin(_idc_ids(source.slides, set(slides.slide)))]
    slides = slides.assign(label=slides.tissue.map(normalize_name).map(wanted)).dropna(
        subset="label"
    )
    drawn = slides.assign(place=[digest([source.seed, slide]) for slide in slides.slide])
    drawn = drawn.sort_values(["place", "series"]).drop_duplicates("slide")
    counts = drawn.label.value_counts().reindex(source.tissues, fill_value=0)
    short = counts[counts < (1 if source.slides else source.slides_per_tissue)]
    raise_if_any("Too few GTEx slides", [f"{name} has {count}" for name, count in short.items()])
    return drawn.groupby("label").head(source.slides_per_tissue).sort_values("slide")


def _idc_ids(portal_ids: Iterable[str], known: set[str]) -> set[str]:
    """IDC sometimes ends an id in 25 where the portal has 26."""
    matched = {
        slide: slide[:-2] + "25" if slide not in known and slide.endswith("26") else slide
        for slide in portal_ids
    }
    raise_if_any(
        "IDC has no such slides", [slide for slide, id_ in matched.items() if id_ not in known]
    )
    return set(matched.values())


def choose_levels(folder: Path, slides: pd.DataFrame, mpp: float) -> pd.DataFrame:
    """For each slide, the coarsest level that is fine enough and the coarsest of all for its mask.

    Returns a row per file, finest first within a slide.
    """
    names = {"crdc_instance_uuid": "instance", "instance_size": "bytes"}
    files = pd.read_parquet(
        folder / INDEX_FILES[1],
        columns=[_SERIES, "ImageType", "PixelSpacing_0", "TotalPixelMatrixColumns", *names],
        filters=[(_SERIES, "in", list(slides[_SERIES]))],
    ).rename(columns=names)
    files = files[[kinds[2] == "VOLUME" for kinds in files.ImageType]].merge(slides, on=_SERIES)
    raise_if_any("IDC lists no pyramid for", sorted(set(slides.slide) - set(files.slide)))
    chosen = []
    for _, levels in files.sort_values(["PixelSpacing_0", "instance"]).groupby("slide"):
        fine_enough = max(1, (levels.PixelSpacing_0 * 1000 <= mpp * (1 + SAME_SCALE)).sum())
        picked = levels.iloc[sorted({fine_enough - 1, len(levels) - 1})]
        scale = levels.TotalPixelMatrixColumns.iloc[0] / picked.TotalPixelMatrixColumns.iloc[0]
        chosen.append(picked.assign(level0_scale=scale))
    return pd.concat(chosen, ignore_index=True)
