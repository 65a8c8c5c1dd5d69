"""The pages, as a real browser shows them."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pandas as pd
import pytest

from support import capsules, images
from support.capsules import QUICK, table_source

HOSTILE = ("<script>document.title='owned'</script>$\\x$", "=1+1")
PROBE = """<script>addEventListener("load", () => document.body.setAttribute(
  "data-probe", JSON.stringify({
  title: document.title, scripts: document.scripts.length,
  images: [...document.images].map(image => image.naturalWidth),
  fetched: performance.getEntriesByType("resource").length,
  overflow: document.documentElement.scrollWidth > innerWidth,
  text: document.body.innerText})))</script>"""


@pytest.fixture(scope="module")
def capsule(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("pages")
    dataset = table_source(images.tile_table(folder, labels=HOSTILE))
    base = QUICK | {"dataset": "main", "encoder": tiny_encoder}
    experiments = {"main": base | {"umap": True}, "by_tile": base | {"split": "tile"}}
    return capsules.build(capsules.make(folder / "c", {"main": dataset}, experiments))


@pytest.fixture
def browse(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--window-size=600,900",
    ]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def browse(page):
        alone = tmp_path / page.name
        alone.write_text(page.read_text() + PROBE)
        printed = subprocess.run(
            [chromium, *flags, "--dump-dom", alone.as_uri()],
            capture_output=True,
            text=True,
            timeout=120,
        )
        seen = json.loads(unescape(re.search(r'data-probe="([^"]*)"', printed.stdout)[1]))
        assert seen["scripts"] == 1 and seen["title"] != "owned"
        assert all(seen["images"]) and not seen["fetched"] and not seen["overflow"]
        return seen

    return browse


def test_the_report_stands_alone_and_opens_with_its_verdict(capsule, browse):
    seen, row = browse(capsule.report("main") / "report.html"), capsules.results(capsule).iloc[0]
    assert (
        f"The score to quote: MCC {row.mcc_external:.3f} (95% interval {row.mcc_external_low:.3f}"
        in seen["text"][:400].replace("−", "-")
    )
    assert len(seen["images"]) == 7 and all(label in seen["text"] for label in HOSTILE)
    assert (
        "1 × 3-fold cross-validation, stratified by class and keeping each donor on one side"
        in seen["text"]
    )


def test_a_leaky_report_says_not_to_quote_it(capsule, browse):
    text = browse(capsule.report("by_tile") / "report.html")["text"]
    assert (
        "Do not quote this score" in text[:300]
        and "Split by donor, the same head scores" in text[:1400]
    )


def test_only_the_gallery_holds_tissue(capsule, browse):
    assert len(browse(capsule.report("main") / "gallery.html")["images"]) >= 8
    assert "image/jpeg" not in (capsule.report("main") / "report.html").read_text()


def test_the_index_and_its_exports_cover_inactive_experiments(capsule, browse):
    capsule.params.write_text("experiments: [main]")
    capsules.build(capsule, until="download")
    capsules.run_stage(capsule, "index")
    score = capsules.results(capsule, "by_tile").mcc_internal[0]
    assert f"{score:.3f}" in browse(capsule.reports / "index.html")["text"]
    assert f"| by\\_tile | {score:.3f} (" in (capsule.reports / "_index/mcc.md").read_text()
    assert re.search(r"by\\_tile & [\d.]+\\% \(", (capsule.reports / "_index/acc.tex").read_text())
    assert pd.read_csv(capsule.reports / "_index/mcc.csv").mcc_internal[0] == score
    assert "'=1+1" in set(pd.read_csv(capsule.report("main") / "tables/classes.csv").label)
