import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from histodap import HistodapError
from histodap.datasets.listing import shortest_names
from histodap.datasets.table import read_listing
from histodap.spec.dataset import Dataset
from histodap.storage.sheets import csv_text, unescaped

CLEAN = "path,label,donor,mpp\nx/a.svs,NA,007,0.25\nx/b.svs,None,07,\nx/é.svs,0,7,0.5\n"


def read(path, text=None, **source):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_listing(
        {"path": path}, Dataset(source={"kind": "table", "path": "-", **source})
    ).entries


def test_ids_and_labels_are_text(tmp_path):
    found = [(e.label, e.donor, e.mpp) for e in read(tmp_path / "t.csv", CLEAN)]
    assert found == [("NA", "007", 0.25), ("None", "07", None), ("0", "7", 0.5)]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("0.", "0,"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Cohort of 2026,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("path,label,donor,mpp", "Path,LABEL, Patient ID,MPP"),
        CLEAN.replace("x/", ".\\x\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("é", "e\u0301"),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_entries(tmp_path, saved):
    assert read(tmp_path / "saved.csv", saved) == read(tmp_path / "clean.csv", CLEAN)


def test_excel_and_parquet(tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("slides")
    rows = [
        ["x/a.svs", "NA", "007", 0.25],
        ["x/b.svs", "None", "07", None],
        ["x/é.svs", 0, 7.0, 0.5],
    ]
    for row in [["My cohort"], [], ["path", "label", "donor", "mpp"], *rows]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    clean = read(tmp_path / "t.csv", CLEAN)
    pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False).to_parquet(
        tmp_path / "t.parquet"
    )
    assert read(tmp_path / "t.xlsx") == read(tmp_path / "t.parquet") == clean
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(HistodapError, match="name one as `sheet`"):
        read(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", sheet="slides") == clean


def test_columns_can_be_mapped_or_ignored(tmp_path):
    [entry] = read(
        tmp_path / "t.csv",
        "wsi,dx,who,fold\na.svs,x,p,1",
        columns={"path": "wsi", "label": "dx", "donor": "who", "fold": None},
    )
    assert (entry.path, entry.label, entry.donor, entry.slide, entry.fold) == (
        "a.svs",
        "x",
        "p",
        "a",
        None,
    )


def test_spellings_of_a_label_are_one_class(tmp_path):
    entries = read(
        tmp_path / "t.csv", "path,label\na.svs,Tumor\nb.svs,tumor \nc.svs,TUMOR\nd.svs,Tumor"
    )
    assert {entry.label for entry in entries} == {"Tumor"}


def test_similar_file_names_are_distinct_slides(tmp_path):
    paths = ["a.1.svs", "a.2.svs", "a b.svs", "é.svs", "x/a.svs", "y\\a.svs", "a.1.ndpi"]
    entries = read(tmp_path / "t.csv", "path,label\n" + "".join(f"{path},x\n" for path in paths))
    assert len({entry.slide for entry in entries}) == len({entry.name for entry in entries}) == 7


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,label,slide,donor\na.png,x,s,p\nb.png,x,s,q",
            r"'s' is under several donors: 'p' \(t.csv row 2\), 'q' \(t.csv row 3\)",
        ),
        ("path,label\na.png,x\n\n./a.png,x", "a.png is listed twice: t.csv row 2 and t.csv row 4"),
        ("path,label,donor\na.png,x,p1\nb.png,x,P1", "one donor or several"),
        ("path,label,donor\na.png,x,p\nb.png,y,", "row 3: donor left empty"),
        ("path,label\na.png,1\nb.png,1.0", "one label or several"),
        ("path,label\na.png,Tumor\nb.png,Tumor.", "one label or several"),
        ("path,label,mpp\na.svs,x,20x", "row 2: mpp is '20x'"),
        ("path,label,split\na.svs,x,tset", "row 2: split is 'tset'"),
        ("path,label\na.png,x,y", "t.csv:2: more cells than the header"),
        ('path,label\na.png,"x\nb.png,y', "row 2: .*quote left open"),
        ("path,label,patient,case\na.png,x,1,2", "'patient', 'case' could each be the donor"),
        (
            "path,diagnosis\na.png,x",
            "no header row with the columns 'path' .* and 'label' .*; found 'path', 'diagnosis'",
        ),
        ("path,label\n", "lists no slides"),
        ("path,label\né.png,x".encode("cp1252"), "t.csv:2: not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_rows(tmp_path, text, message):
    with pytest.raises(HistodapError, match=message):
        read(tmp_path / "t.csv", text)


@given(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join), min_size=1))
def test_names_are_unique_tails_of_paths(paths):
    names = shortest_names(sorted(paths))
    assert len(set(names)) == len(paths)
    assert all(path.endswith(name) for path, name in zip(sorted(paths), names, strict=True))


@given(st.text("=+-@'\"a, \t", min_size=1))
def test_written_text_is_never_a_formula_and_reads_back(text):
    [_, [cell, _]] = csv.reader(csv_text(["a", "b"], [[text, 1]]).splitlines())
    assert cell[0] not in "=+-@\t" and unescaped(cell) == text
