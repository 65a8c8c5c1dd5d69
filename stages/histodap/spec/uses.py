"""How an experiment uses each of its datasets."""

from collections.abc import Mapping
from typing import Literal, cast

from histodap.errors import HistodapError
from histodap.spec.analysis import Unit
from histodap.spec.dataset import TILES_PER_SLIDE, Dataset, Pool, TableSource, Tiling
from histodap.spec.experiment import AnyExperiment, Experiment, Sweep
from histodap.spec.recipes import RECIPE_MPP
from histodap.validation import Spec


class Use(Spec):
    dataset: str
    labels: dict[str, str] | None = None
    role: Literal["external", "off target"] | None = None
    """None for the dataset that is learned from."""
    same_ids: bool | None = None
    tiling: Tiling = Tiling()
    tile_mpp: float | None = None
    pool: Pool = "tile"
    """That of the dataset that is learned from."""
    unit: Unit | None = None
    """What the experiment learns on; None where the cohort decides."""
    learns_per_tile: bool = True
    """Whether its task can."""


def cut_for(experiment: AnyExperiment, dataset: Dataset) -> Dataset:
    sizes = (own.recipe.tile_size for own in experiment.encoders if own.recipe)
    return dataset.cut_under(experiment.protocol, next(sizes, None))


def recipe_notes(experiment: AnyExperiment, use: Use) -> list[str]:
    """Of each encoder that gets other tiles from slides than its makers use."""
    return [
        f"{own.name} is meant for tiles of {own.recipe.tile_size} px at {RECIPE_MPP} µm/px, and "
        f"gets {use.tiling.size} px at {use.tiling.mpp} µm/px."
        for own in experiment.encoders
        if own.recipe and own.recipe.tile_size * RECIPE_MPP != use.tiling.size * use.tiling.mpp
    ]


def uses_of(experiment: AnyExperiment, datasets: Mapping[str, Dataset]) -> list[Use]:
    uses = [Use(dataset=experiment.dataset, labels=experiment.labels)]
    for external in experiment.external:
        role = "off target" if external.off_target else "external"
        uses.append(
            Use.model_validate(external.model_dump(exclude={"off_target"}) | {"role": role})
        )
    trained, unit = datasets[experiment.dataset], experiment.learns_on
    is_per_tile = unit == "tile" or (unit is None and trained.content == "tiles")
    for at, use in enumerate(uses):
        _require_task_of(datasets[use.dataset], use.dataset, experiment)
        cut = cut_for(experiment, datasets[use.dataset])
        per_slide = cut.tiles.per_slide or (TILES_PER_SLIDE if is_per_tile else None)
        shared = {"pool": trained.pool, "unit": unit, "tile_mpp": cut.tile_mpp}
        shared["learns_per_tile"] = experiment.task_type.learns_per_tile
        tiling = cut.tiles.model_copy(update={"per_slide": per_slide})
        uses[at] = use.model_copy(update=shared | {"tiling": tiling})
    return uses


def _require_task_of(dataset: Dataset, name: str, experiment: AnyExperiment) -> None:
    has_times = isinstance(dataset.source, TableSource) and dataset.source.has_times
    if has_times != (experiment.task == "survival"):
        raise HistodapError(
            f"dataset {name!r} has {'' if has_times else 'no '}times: `task: survival` goes with "
            "`columns: {time: COLUMN, event: COLUMN}` in each dataset's source, and only with that"
        )


def settle[Kind: Experiment | Sweep](experiment: Kind, unit: Unit, trained: Use) -> Kind:
    """With the defaults that follow from what its samples are."""
    settled = experiment.settled(unit)
    on_bags = [name for name, head in settled.named_heads().items() if head.takes_bags]
    if on_bags and (trained.pool == "slide" or experiment.encoders[0].adapter_from):
        raise HistodapError(
            f"`{on_bags[0]}` takes plain tiles; drop `pool: slide` and `adapter_from`"
        )
    return cast(Kind, settled)
