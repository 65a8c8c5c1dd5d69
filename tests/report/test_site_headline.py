"""A report's headline, and its name for an external set, where features have a site effect."""

import re

import numpy as np
import pytest

from support import capsules, images
from support.capsules import cli, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")


def write_cohort(directory, name, sites, rng):
    """Synthetic. Alternate sites are moved up and down along the class difference."""
    rows = []
    for index, site in enumerate(np.repeat(sites, 40)):
        label = index % 2
        features = rng.normal(size=16)
        features[:4] += 1.5 * (label + 0.45 * (-1) ** site)
        features[4 + site] += 6
        images.write_features(directory / f"{name}{index}.h5", features[None])
        known_site = f"hospital {site}" if index else ""  # one gap must not disable the check
        rows.append(
            (f"{name}{index}.h5", "ab"[label], f"{name}-{index}", known_site, 40 + index % 31)
        )
    table = images.write_table(directory / f"{name}.csv", rows, "path,label,donor,site,age")
    dataset = table_source(table, content="features")
    dataset["source"]["covariates"] = ["age"]
    return dataset


@pytest.fixture(scope="module")
def capsule(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sites")
    rng = np.random.default_rng(0)
    sites = {"main": [0, 1, 2, 3], "later": [0, 1], "abroad": [4, 5]}
    datasets = {name: write_cohort(directory, name, sites[name], rng) for name in sites}
    plan = {"dataset": "main", "repeats": 1, "umap": False, "baseline": ["age"]}
    experiments = {"alone": plan} | {
        name: plan | {"external": name} for name in ("later", "abroad")
    }
    return capsules.build(capsules.make(directory / "c", datasets, experiments))


@pytest.mark.parametrize(
    ("name", "side", "phrase"),
    [
        ("alone", "by_site", "The two disagree"),
        ("later", "by_site", "later, a separate cohort from the training sites"),
        ("abroad", "external", "abroad, a cohort from other sites"),
    ],
)
def test_the_headline_is_a_score_at_unseen_sites(capsule, name, side, phrase):
    page = (capsule.report(name) / "report.html").read_text()
    text = " ".join(re.sub(r"<[^>]*>", "", page).replace("−", "-").split())
    row = capsules.results(capsule, name).iloc[0]
    assert row.quoted_score == side
    assert f"The score to quote: MCC {row[f'mcc_{side}']:.3f}" in text and phrase in text
    assert "The image adds to age" in text


def test_the_reports_verify(capsule):
    status, output = cli(capsule, "verify")
    assert status == 0 and output.startswith("Verified:"), output
