"""Weights and archives from a local server: revisions, refusals and dropped connections."""

import pytest
from huggingface_hub import constants

from histodap import HistodapError
from histodap.datasets.sources import DataSource
from histodap.features.weights import find_weights, model_config
from histodap.spec.encoder import Encoder
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from support import capsules
from support.capsules import QUICK

COMMIT = "a1" * 20
UNI_WEIGHTS = "MahmoodLab/UNI/resolve/main/model.safetensors"


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("time.sleep", lambda _: None)
    server.extra_headers = {"X-Repo-Commit": COMMIT, "ETag": '"etag"'}
    return server


def download_weights(directory, name="uni"):
    return find_weights(Encoder(name=name), Capsule(directory))[0]


@pytest.mark.parametrize("name", ["uni", "MahmoodLab/UNI", "hf-hub:MahmoodLab/UNI"])
@pytest.mark.parametrize("revision", ["v1", COMMIT, "refs/pr/1"])
def test_the_named_revision_is_fetched(hub, tmp_path, name, revision):
    hub.files[UNI_WEIGHTS] = b"main"
    hub.files[UNI_WEIGHTS.replace("main", revision.replace("/", "%2F"))] = b"pinned"
    assert download_weights(tmp_path, f"{name}@{revision}").read_bytes() == b"pinned"


def test_the_configuration_comes_from_the_commit_of_the_weights(hub, tmp_path):
    hub.files[UNI_WEIGHTS] = b"weights"
    weights = download_weights(tmp_path)
    hub.extra_headers["ETag"] = '"config"'
    hub.files["MahmoodLab/UNI/resolve/main/config.json"] = b'{"version": 2}'
    hub.files[f"MahmoodLab/UNI/resolve/{COMMIT}/config.json"] = b'{"version": 1}'
    assert model_config(Encoder(name="uni"), weights, "config.json") == {"version": 1}


@pytest.mark.parametrize("faults", [["drop"] * 50, [None] + ["drop"] * 50, [None] + ["cut"] * 50])
def test_a_dropped_hub_connection_is_a_plain_error(hub, tmp_path, faults):
    hub.files[UNI_WEIGHTS] = b"weights" * 100
    hub.faults[UNI_WEIGHTS] = list(faults)
    with pytest.raises(HistodapError, match=r"MahmoodLab/UNI \(.*(disconnected|closed)"):
        download_weights(tmp_path)


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "GatedRepo"}])
def test_a_refusal_by_the_hub_gives_its_reason(hub, tmp_path, headers):
    hub.faults[UNI_WEIGHTS] = [403] * 5
    hub.extra_headers = headers | {"X-Error-Message": "Your request awaits review"}
    with pytest.raises(HistodapError, match="answered 403: Your request awaits review"):
        download_weights(tmp_path)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (403, "answered 403: Forbidden Unusual traffic & blocked [2J"),
        ("drop", "Connection aborted"),
    ],
)
def test_a_failed_archive_download_gives_its_reason(server, tmp_path, fault, expected):
    server.faults["tiles.zip"] = [fault] * 10
    server.error_body = (
        b"<html><style>p {color: red}</style><h1>Forbidden</h1>\n"
        b"<p>Unusual traffic &amp; blocked\x1b[2J</p></html>"
    )
    source = {"kind": "archive", "url": f"{server.url}/tiles.zip", "checksum": "md5:" + "0" * 32}
    experiment = QUICK | {"dataset": "main"}
    capsule = capsules.make(
        tmp_path, {"main": {"source": source, "content": "tiles"}}, {"main": experiment}
    )
    with pytest.raises(HistodapError) as raised:
        DataSource.of(Library(capsule), "main").listing()
    assert expected in str(raised.value)
