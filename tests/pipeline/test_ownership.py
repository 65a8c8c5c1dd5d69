"""No stage may own a path that holds an input."""

import shutil

import pytest

from histodap.pipeline.plan import active_graph, compile_pipeline
from support import capsules, images
from support.capsules import QUICK, cli, shell, table_source, write_spec

REFUSAL = "A run would delete or overwrite these inputs"
TILES_OUTPUT = "data/tiles/ext"


@pytest.fixture
def capsule(tmp_path):
    images.slide_table(tmp_path / "cohort", 4)
    dataset = table_source("cohort/slides.csv")
    return capsules.make(tmp_path, {"ext": dataset}, {"main": QUICK | {"dataset": "ext"}})


def set_source(capsule, name="ext", **keys):
    source = {"kind": "table", "path": "cohort/slides.csv", **keys}
    write_spec(capsule, "datasets", name, {"source": source})


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("input")
    return path


def assert_refused(capsule, output=TILES_OUTPUT):
    status, message = cli(capsule, "compile")
    assert status == 1 and REFUSAL in message and f"is in {output}, which stage" in message
    assert not (capsule.root / "dvc.yaml").exists()


@pytest.mark.parametrize("output", [TILES_OUTPUT, "data/dap/main", "reports/main"])
def test_a_table_in_an_output_is_refused(capsule, output):
    shutil.copytree(capsule.root / "cohort", capsule.root / output)
    set_source(capsule, path=f"{output}/slides.csv")
    assert_refused(capsule, output)


@pytest.mark.parametrize("key", ["masks", "regions", "splits", "files", "clinical", "sites"])
@pytest.mark.parametrize("dataset", ["ext", "inactive"])
def test_each_source_path_is_checked(capsule, key, dataset):
    (capsule.root / TILES_OUTPUT / "masks").mkdir(parents=True)
    set_source(capsule, dataset, **{key: f"{TILES_OUTPUT}/masks"})
    assert_refused(capsule)


def test_weights_are_checked(capsule):
    create_file(capsule.analysis("main") / "weights.bin")
    encoder = {"name": "uni", "weights": "data/dap/main/weights.bin"}
    write_spec(capsule, "experiments", "main", QUICK | {"dataset": "ext", "encoder": encoder})
    assert_refused(capsule, "data/dap/main")


def test_a_linked_directory_is_checked(capsule):
    shutil.copytree(capsule.root / "cohort", capsule.root / TILES_OUTPUT)
    assert cli(capsule, "link", "ext", TILES_OUTPUT)[0] == 0
    assert_refused(capsule)


@pytest.mark.parametrize("reference", ["table cell", "symlink"])
def test_one_slide_in_an_output_is_refused(capsule, reference):
    (capsule.root / TILES_OUTPUT).mkdir(parents=True)
    slide = capsule.root / "cohort/s1.tiff"
    moved = slide.rename(capsule.root / TILES_OUTPUT / "s1.tiff")
    if reference == "symlink":
        slide.symlink_to(moved)
    else:
        capsules.replace_in(slide.with_name("slides.csv"), "s1.tiff", f"../{TILES_OUTPUT}/s1.tiff")
    assert_refused(capsule)


@pytest.mark.parametrize(
    ("symlink", "target"),
    [
        ("masks/s0.png", f"{TILES_OUTPUT}/masks/s0.png"),
        ("masks", f"{TILES_OUTPUT}/masks"),
        (f"{TILES_OUTPUT}/masks", "masks"),
        (TILES_OUTPUT, "masks"),
    ],
)
def test_symlinks_into_and_out_of_an_output_are_followed(capsule, symlink, target):
    target = capsule.root / target
    create_file(target if target.suffix else target / "s0.png")
    (capsule.root / symlink).parent.mkdir(parents=True, exist_ok=True)
    (capsule.root / symlink).symlink_to(target)
    set_source(capsule, masks="masks")
    assert_refused(capsule)


def test_inputs_next_to_an_output_are_accepted(capsule):
    (capsule.root / TILES_OUTPUT).mkdir(parents=True)
    shutil.copytree(capsule.root / "cohort", capsule.root / "data/tiles/ext-slides")
    set_source(capsule, path="data/tiles/ext-slides/slides.csv")
    assert cli(capsule, "compile")[0] == 0


def test_every_entry_point_refuses_before_anything_is_deleted(capsule):
    directory = shutil.copytree(capsule.root / "cohort", capsule.analysis("main"))
    set_source(capsule, path="data/dap/main/slides.csv")
    compile_pipeline(active_graph(capsule))  # as an earlier release did
    assert REFUSAL in cli(capsule, "check")[1]
    assert REFUSAL in cli(capsule, "run")[1]
    assert REFUSAL in shell(capsule.root, "dvc", "repro", ok=False)
    assert [path.stat().st_nlink for path in directory.iterdir()] == [1] * 5
