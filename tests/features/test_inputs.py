"""The table of every tile, which for whole slides has millions of rows."""

import numpy as np

from histodap.pipeline.stages import Analysis
from histodap.storage.files import read_json
from support import capsules, images


def inputs_of(folder, tiles):
    """Two cohorts of synthetic bags, and each bag by its donor."""
    rng, datasets, bags = np.random.default_rng(0), {}, {}
    for name in ("main", "other"):
        rows = [(f"{name}{at}.h5", "ab"[at % 2], f"{name}{at}") for at in range(12)]
        for path, _, donor in rows:
            bags[donor] = rng.normal(size=(tiles, 4)).astype(np.float32)
            images.write_features(folder / path, bags[donor])
        table = images.write_table(folder / f"{name}.csv", rows)
        datasets[name] = capsules.table_source(
            table, content="features", tiles={"per_slide": tiles}
        )
    experiment = capsules.QUICK | {"dataset": "main", "external": ["other"]}
    capsule = capsules.build(capsules.make(folder / "c", datasets, {"main": experiment}), "dap")
    settings = read_json(capsule.stage_file("dap-main"))["settings"]
    return Analysis.model_validate(settings).inputs(capsule), bags


def test_a_files_checksum_is_not_held_once_for_each_tile(tmp_path):
    inputs, bags = inputs_of(tmp_path, 500)
    sizes = inputs.tiles.memory_usage(deep=True)[["shard", "sha256", "covariates"]]
    assert sizes.sum() < 8 * len(inputs.tiles)
    assert inputs.rows.select_dtypes("category").empty
    stored = inputs.bags(inputs.first_encoder)
    for at, donor in enumerate(inputs.rows.donor):
        assert np.array_equal(stored[at], bags[donor])
