"""Compressed tables, and slides named .qptiff."""

import gzip
import io
import tarfile
import zipfile

import pytest

from support.listings import create_files, get_init_error, init_listing

TABLE = b"slide_id,label,patient\ns0,a,P0\ns1,b,P1\n"


def create_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_tar():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("clinical.tsv"))
    return buffer.getvalue()


VALID_TABLES = {
    "t.csv": TABLE,
    "t.csv.gz": gzip.compress(TABLE),
    "t.TSV.GZ": gzip.compress(TABLE.replace(b",", b"\t")),
    "t.csv.zip": create_zip({"d/": b"", "d/t.csv": TABLE, "__MACOSX/d/._t.csv": b"\xff"}),
}
INVALID_TABLES = {
    "large.csv.gz": (gzip.compress(TABLE * 1000), "limit of 20,000 bytes"),
    "large.csv.zip": (create_zip({"t.csv": TABLE * 1000}), "limit of 20,000 bytes"),
    "truncated.csv.gz": (gzip.compress(TABLE)[:-12], "cannot be decompressed"),
    "plain.csv.gz": (TABLE, "cannot be decompressed"),
    "two.zip": (create_zip({"a.csv": TABLE, "b.csv": TABLE}), "found 'a.csv', 'b.csv'"),
    "nested.zip": (create_zip({"t.csv.gz": gzip.compress(TABLE)}), "found 't.csv.gz'"),
    "clinical.tar.gz": (create_tar(), "tar archive"),
}


@pytest.mark.parametrize("name", VALID_TABLES)
def test_table_of_qptiff_slides_is_read(tmp_path, name):
    (tmp_path / name).write_bytes(VALID_TABLES[name])
    create_files(tmp_path / "slides", ["s0.qptiff", "s1.qptiff"])
    listing = init_listing(tmp_path, "--table", name, "--files", "slides")
    actual = [(entry.path, entry.label, entry.donor) for entry in listing.included]
    assert actual == [("s0.qptiff", "a", "P0"), ("s1.qptiff", "b", "P1")]
    assert listing.content == "slides"


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_invalid_compressed_table_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("histodap.storage.sheets.MAX_BYTES", 20_000)
    content, expected_message = INVALID_TABLES[name]
    (tmp_path / name).write_bytes(content)
    message = get_init_error(tmp_path, "--table", name)
    assert name in message and expected_message in message
