"""Which stored tiles and features survive a change of the package or of a library."""

import shutil

import pytest
from PIL import Image

from histodap.features import build as feature_build
from histodap.features import importing
from histodap.features.preprocessing import Preprocessing
from histodap.pipeline.plan import write_stage_files
from histodap.spec.encoder import Augmentation
from histodap.storage import versions
from histodap.storage.capsule import Capsule
from histodap.tiles import store as tile_store
from histodap.tiles.slide import Slide
from support import capsules, images
from support.capsules import QUICK, table_source

pytestmark = pytest.mark.usefixtures("empty_figures")

SLIDE_COUNT = 6
TILES, FEATURES, IMPORTED = "tiles/slides", "features/slides", "features/bags"


@pytest.fixture(scope="module")
def original(tmp_path_factory, tiny_encoder):
    directory = tmp_path_factory.mktemp("invalidation")
    images.slide_table(directory / "slides", SLIDE_COUNT)
    images.feature_table(directory / "bags", 8)
    datasets = {
        "slides": table_source("slides/slides.csv", tiles={"size": 64, "per_slide": 4}),
        "bags": table_source("bags/features.csv", content="features"),
    }
    encoded = {"dataset": "slides", "encoder": tiny_encoder, "unit": "tile"}
    experiments = {
        "encoded": QUICK | encoded | {"augment": {"views": 1}},
        "imported": QUICK | {"dataset": "bags"},
    }
    return build_shards(capsules.make(directory, datasets, experiments))


@pytest.fixture
def capsule(original, tmp_path):
    return Capsule(shutil.copytree(original.root, tmp_path / "copy"))


@pytest.fixture
def upgrade(monkeypatch):
    monkeypatch.setattr(versions, "get_package_digest", lambda: "another release")


@pytest.fixture
def encoded_tiles(monkeypatch):
    """The ids of the tiles that go through the encoder."""
    tile_ids = []
    encode_tiles = feature_build.encode_tiles

    def record_and_encode(extractor, augment, tiles):
        tiles = list(tiles)
        tile_ids.extend(tile_id for tile_id, _ in tiles if tile_id != "probe")
        return encode_tiles(extractor, augment, tiles)

    monkeypatch.setattr(feature_build, "encode_tiles", record_and_encode)
    return tile_ids


def build_shards(capsule):
    graph = capsules.prepare(capsule)
    write_stage_files(capsule)
    for name, stage in graph.stages.items():
        if stage.kind in ("download", "tiles", "features"):
            capsules.run_stage(capsule, name)
    return capsule


def read_files(capsule, pattern):
    data = capsule.root / "data"
    return {path.relative_to(data).as_posix(): path.read_bytes() for path in data.glob(pattern)}


def find_changes(capsule, pattern, action):
    """The paths under data/ that match `pattern`, and that `action` writes or removes."""
    before = read_files(capsule, pattern)
    action(capsule)
    after = read_files(capsule, pattern)
    return {path for path in before | after if before.get(path) != after.get(path)}


def get_stores(paths):
    return {"/".join(path.split("/")[:2]) for path in paths}


def get_stage_kinds(paths):
    return {path.removeprefix("plan/").removesuffix(".json").split("-")[0] for path in paths}


@pytest.mark.parametrize("function", ["get_package_digest", "get_numeric_library_versions"])
def test_an_upgrade_invalidates_only_the_stages_after_features(capsule, monkeypatch, function):
    monkeypatch.setattr(versions, function, lambda: "another release")
    changed = find_changes(capsule, "[dfpt]*/**/*.json", write_stage_files)
    assert get_stage_kinds(changed) == {"dap", "report", "index"}


def test_the_version_of_an_installed_library_is_part_of_the_software_digest(tmp_path):
    code = "from histodap.storage.versions import *; print(get_software_digest())"
    site = capsules.fake_library_release(tmp_path, "scikit-learn")
    assert capsules.shell(tmp_path, "python", "-c", code).strip() == versions.get_software_digest()
    upgraded = capsules.shell(tmp_path, "python", "-c", code, PYTHONPATH=str(site))
    assert upgraded.strip() != versions.get_software_digest()


def test_a_spot_check_encodes_a_few_tiles_once_per_upgrade(capsule, encoded_tiles, monkeypatch):
    write_stage_files(capsule)
    assert not encoded_tiles
    monkeypatch.setattr(versions, "get_package_digest", lambda: "another release")
    write_stage_files(capsule)
    assert len(encoded_tiles) == 8
    write_stage_files(capsule)
    assert len(encoded_tiles) == 8


def flip_tiles(monkeypatch):
    read_tile = Slide.tile
    flip = Image.Transpose.FLIP_LEFT_RIGHT
    monkeypatch.setattr(Slide, "tile", lambda *args: read_tile(*args).transpose(flip))


def skip_normalisation(monkeypatch):
    monkeypatch.setattr(Preprocessing, "normalised", lambda _, values: values)


def drop_augmentation(monkeypatch):
    """As if the stage did not pass its setting on."""
    builder = feature_build.FeatureBuilder

    def create_builder(tiles, slides, extractor, _, *args):
        return builder(tiles, slides, extractor, Augmentation(), *args)

    monkeypatch.setattr(feature_build, "FeatureBuilder", create_builder)


def scale_imported_features(monkeypatch):
    read = importing.Importer.read

    def read_scaled(*args):
        outcome, tensors = read(*args)
        return outcome, tensors | {"features": 2 * tensors["features"]}

    monkeypatch.setattr(importing.Importer, "read", read_scaled)


def change_parquet_layout(monkeypatch):
    monkeypatch.setattr(tile_store, "_BYTES_PER_GROUP", 1)


@pytest.mark.parametrize(
    ("change", "failed", "recomputed"),
    [
        (change_parquet_layout, set(), set()),
        (flip_tiles, {TILES}, {TILES, FEATURES}),
        (skip_normalisation, {FEATURES}, {FEATURES}),
        (drop_augmentation, {FEATURES}, {FEATURES}),
        (scale_imported_features, {IMPORTED}, {IMPORTED}),
    ],
)
def test_shards_are_recomputed_only_if_an_upgrade_changes_them(
    capsule, upgrade, monkeypatch, change, failed, recomputed
):
    change(monkeypatch)
    # DVC reruns a stage whose ledger has changed.
    assert get_stores(find_changes(capsule, "**/shards.json", write_stage_files)) == failed
    assert get_stores(find_changes(capsule, "**/shards/*", build_shards)) == recomputed
    upgraded = read_files(capsule, "**/shards/*")
    for directory in recomputed:
        shutil.rmtree(capsule.root / "data" / directory)
    assert read_files(build_shards(capsule), "**/shards/*") == upgraded


def test_a_stage_that_gains_a_slide_does_not_mix_old_and_new_features(
    capsule, upgrade, monkeypatch
):
    before = read_files(capsule, f"{FEATURES}/*/shards/*")
    images.slide_table(capsule.root / "slides", SLIDE_COUNT + 1)
    skip_normalisation(monkeypatch)
    after = read_files(build_shards(capsule), f"{FEATURES}/*/shards/*")
    assert len(after) == SLIDE_COUNT + 1 and not before.keys() & after.keys()


@pytest.mark.parametrize(
    ("algorithm", "stage_kind"),
    [
        ("download", "download"),
        ("tiles", "tiles"),
        ("encoding", "features"),
        ("import", "features"),
    ],
)
def test_a_new_algorithm_version_reruns_its_stage_and_keeps_equal_shards(
    capsule, monkeypatch, encoded_tiles, algorithm, stage_kind
):
    version = versions.ALGORITHM_VERSIONS[algorithm]
    monkeypatch.setitem(versions.ALGORITHM_VERSIONS, algorithm, version + 1)
    changed = find_changes(capsule, "plan/*", write_stage_files)
    assert get_stage_kinds(changed) == {stage_kind, "report"}
    assert not find_changes(capsule, "**/shards/*", build_shards) and not encoded_tiles


def test_a_spot_check_without_the_slides_says_so_and_changes_nothing(capsule, upgrade, capsys):
    shutil.rmtree(capsule.root / "slides")
    assert not find_changes(capsule, "**/shards.json", write_stage_files)
    assert "tiles-slides was stored by other software, and cannot be" in capsys.readouterr().err
