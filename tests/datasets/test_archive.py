import hashlib
import io
import os
import shutil
import tarfile
import zipfile

import pytest

from histodap import HistodapError
from histodap.datasets.build import locate, make_manifest
from histodap.datasets.fetch import fetch
from histodap.datasets.snapshot import take_snapshot
from histodap.datasets.sources import DataSource
from histodap.spec.dataset import Dataset
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from support.capsules import ROOT

FILES = {
    f"set/0{n}_{c}/{t}_s{s}.png": f"{c}{t}{s}".encode()
    for n, c in enumerate("AB")
    for t in "zyx"
    for s in (1, 2)
}
LITTER = {
    "set/00_A/._x_s1.png": b"",
    "set/.DS_Store": b"",
    "__MACOSX/set/00_A/w_s1.png": b"",
    "set/notes.txt": b"",
}


def packed(files, kind="zip"):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=content, mode="w:gz") as archive:
            for name, data in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def origin(folder, server, content, link=None, **more):
    server.files["set"] = content
    source = {
        "kind": "archive",
        "url": f"{server.url}/set",
        "checksum": f"md5:{hashlib.md5(content).hexdigest()}",
    }
    source |= {"folder": "set", "label": r"^\d+_(\w+)/", "slide": r"_(s\d)", "first": 2} | more
    return DataSource(Capsule(folder), "d", Dataset(source=source), link)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_linked_folder_and_the_url_give_one_manifest(tmp_path, server, kind):
    content = packed(FILES | LITTER, kind)
    _, downloaded = make_manifest(origin(tmp_path / "a", server, content))
    assert sorted(downloaded.files.path) == sorted(name[4:] for name in FILES if "/z" not in name)
    assert list(downloaded.files.sha256) == [
        hashlib.sha256(FILES[f"set/{p}"]).hexdigest() for p in downloaded.files.path
    ]
    for name, data in (FILES | LITTER).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    linked = origin(tmp_path / "b", server, content, tmp_path / "set")
    assert make_manifest(linked)[1].files.equals(downloaded.files)
    assert len(server.requests) == 1

    pinned = origin(
        tmp_path / "b",
        server,
        content,
        tmp_path / "set",
        files_sha256=take_snapshot(linked).fingerprint,
    )
    (tmp_path / "set/00_A/x_s1.png").write_bytes(b"another")
    with pytest.raises(HistodapError, match="does not hold the files that dataset 'd' pins"):
        make_manifest(pinned)


def test_a_damaged_file_in_the_store_is_restored(tmp_path, server):
    source = origin(tmp_path, server, packed(FILES))
    root, manifest = make_manifest(source)
    (root / "00_A/x_s1.png").write_bytes(b"damaged")
    assert (locate(source, manifest) / "00_A/x_s1.png").read_bytes() == b"Ax1"


@pytest.mark.parametrize(
    "name", ["../escaped.png", "set/00_A/../../../../../escaped_s1.png", "..\\escaped.png"]
)
def test_an_archive_cannot_write_outside_its_folder(tmp_path, server, name):
    with pytest.raises(HistodapError, match="points outside"):
        make_manifest(origin(tmp_path / "a", server, packed(FILES | {name: b"x"})))
    assert not list(tmp_path.rglob("*.png"))


def test_an_archive_that_expands_too_far_is_refused(tmp_path, server):
    with pytest.raises(HistodapError, match="100 times its packed size"):
        make_manifest(origin(tmp_path, server, packed({"set/00_A/x_s1.png": bytes(110_000_000)})))


def test_a_wrong_checksum_is_refused(tmp_path, server):
    with pytest.raises(HistodapError, match="its checksum is md5:"):
        make_manifest(origin(tmp_path, server, packed(FILES), checksum="md5:" + "0" * 32))


def test_a_download_that_would_not_fit_is_not_started(tmp_path, server):
    with pytest.raises(HistodapError, match="GB free"):
        make_manifest(
            origin(tmp_path, server, packed(FILES), bytes=shutil.disk_usage(tmp_path).total)
        )
    assert not server.requests


@pytest.mark.parametrize(
    "faults", [["cut"], ["cut", "html", 503, "cut"], ["cut", "no ranges"], [500, 429]]
)
def test_a_troubled_download_is_resumed(tmp_path, server, faults):
    server.files["f"], server.faults["f"] = os.urandom(900_000), list(faults)
    fetch(f"{server.url}/f", tmp_path / "f", 900_000, lambda _: None)
    assert (tmp_path / "f").read_bytes() == server.files["f"]
    assert (server.requests[-1][1] > 0) == ("cut" in faults)


@pytest.mark.parametrize(
    ("fault", "message"), [("html", "a web page"), (503, "answered 503"), (404, "answered 404")]
)
def test_a_hopeless_download_leaves_no_file(tmp_path, server, fault, message):
    server.files["f"], server.faults["f"] = b"data", [fault] * 20
    with pytest.raises(HistodapError, match=message):
        fetch(f"{server.url}/f", tmp_path / "f", None, lambda _: None)
    assert not (tmp_path / "f").exists()


def test_the_kather_spec_picks_and_pins_the_reference_subset(tmp_path, real_data):
    folder = real_data / "kather2016"
    _, manifest = make_manifest(
        DataSource(Capsule(tmp_path), "kather", Library(Capsule(ROOT)).dataset("kather"), folder)
    )
    listed = {
        ",".join(row) for row in manifest.files[["path", "label", "slide"]].itertuples(index=False)
    }
    assert listed == set((folder / "tiles.csv").read_text().split()[1:])


def test_a_download_names_histodap_and_waits_as_long_as_it_is_asked(tmp_path, server, monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    server.files["set"], server.faults["set"] = b"content", [429, 503]
    server.extra_headers = {"Retry-After": "42"}
    fetch(f"{server.url}/set", tmp_path / "a", None, lambda _: None)
    assert pauses == [42, 42] and (tmp_path / "a").read_bytes() == b"content"
    assert [agent.partition("/")[0] for agent in server.user_agents] == ["histodap"]

    server.faults["set"], server.extra_headers = [429], {"Retry-After": "7200"}
    with pytest.raises(HistodapError, match="asks to wait 120 minutes"):
        fetch(f"{server.url}/set", tmp_path / "b", None, lambda _: None)
