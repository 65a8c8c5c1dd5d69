"""The settings of the Data Analysis Plan, shared by specs and `histodap.evaluate`."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from histodap.errors import HistodapError
from histodap.heads import HEADS, HeadSettings
from histodap.heads.base import Head, Width
from histodap.heads.logistic import Logistic
from histodap.tasks.base import Task
from histodap.tasks.classification import Classification
from histodap.tasks.registry import TASKS
from histodap.validation import Distinct, Spec, Text, as_list, at_key

if TYPE_CHECKING:
    HeadName = str
    TaskName = str
else:
    TaskName = Literal[tuple(TASKS)]
    HeadName = Literal[tuple(HEADS)]
Split = Literal["donor", "slide", "site", "tile", "given"]
Unit = Literal["tile", "slide", "donor"]
Share = Annotated[float, Field(gt=0, le=1)]
Columns = Annotated[tuple[Text, ...], BeforeValidator(as_list, str | tuple[str, ...]), Distinct]


class Protocol(Spec):
    """What `protocol: paper` changes is listed in `as_published`; a key you set still wins."""

    as_published: ClassVar[dict[str, Any]] = {}

    protocol: Literal["default", "paper"] = "default"
    """`paper` switches on all the published choices, flaws included."""
    split: Split | None = None
    """What stays together. By default the table's own split, else the donor, else the slide."""
    seed: int = 0
    """Seeds every split, shuffle and fit."""
    class_weight: Literal["balanced", "none"] = "balanced"
    """`balanced` gives each class the same weight, however rare. Networks always do."""

    @model_validator(mode="before")
    @classmethod
    def _apply_protocol(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("protocol") == "paper":
            return cls.as_published | data
        return data


class AnalysisSettings(HeadSettings, Protocol):
    as_published: ClassVar[dict[str, Any]] = {
        "split": "tile",
        "unit": "tile",
        "heads": ("fch", "svm", "rf"),
        "adapter": "once",
        "interval": "paper",
        "class_weight": "none",
    }

    task: TaskName | None = None
    """What the label is. By default a class; a number with many values must say."""
    heads: (
        Annotated[
            tuple[HeadName, ...],
            Field(min_length=1),
            BeforeValidator(as_list, HeadName | tuple[HeadName, ...]),
            Distinct,
        ]
        | None
    ) = None
    """The models to compare. By default `svm` and `rf` per tile, and else the task's linear one."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 10
    """How often cross-validation is repeated, each time with other folds."""
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """Folds per repeat."""
    fractions: Annotated[tuple[Share, ...], Field(min_length=1, max_length=50)] | None = None
    """Shares of the ranked features to try. By default [0.1, 0.25, 0.5, 1] per tile, else [1]."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """The share of groups held out without an external set. By default 0.2 per tile, else 0."""
    unit: Unit | None = None
    """What is learned and scored. By default the donor, else the slide."""
    positive: Text | None = None
    """Of two classes, the one that sensitivity refers to. By default the rarer."""
    baseline: Columns = ()
    """Covariates, such as age and stage, from which a second model predicts without the image."""
    subgroups: Columns = ()
    """Covariates by which results are broken down."""
    interval: Literal["donors", "paper"] = "donors"
    """`paper` reports the bootstrap of fold scores and its naive agreement rule."""
    margin: Annotated[float, Field(gt=0, le=1)] = 0.1
    """How far the internal and the external score may differ and still agree."""
    controls: bool = True
    """Run random labels, random ranking and the leakage gap."""
    adapter: Literal["off", "per-fold", "once"] = "off"
    """Train DAPPER's Adapter inside each fold, or once before cross-validation as published."""
    adapter_features: Width = 1000
    """The Adapter's width."""

    @property
    def task_type(self) -> type[Task]:
        return TASKS[self.task] if self.task else Classification

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        task = self.task_type
        fitting = [name for name, head in HEADS.items() if task.name in head.tasks]
        for name in (name for name in self.heads or () if name not in fitting):
            raise at_key(
                "heads", f"`{name}` is not for {task.name}; choose from: {', '.join(fitting)}"
            )
        is_per_tile = self.learns_on == "tile" or self.adapter != "off" or self.positive
        if is_per_tile and not task.learns_per_tile:
            raise at_key(
                "task",
                f"{task.name} is learned per slide or donor, under the default protocol, with no "
                "`adapter`, `finetune` or `positive`",
            )
        return self

    def named_heads(self) -> dict[str, Head]:
        return {name: getattr(self, name) for name in self.heads or ()}

    @property
    def learns_on(self) -> Unit | None:
        """None where the cohort decides. As published, a slide or donor is a vote of its tiles."""
        if self.protocol == "paper" or (self.unit is None and self.split == "tile"):
            return "tile"
        return self.unit

    def settled(self, level: Unit) -> Self:
        """With the defaults for a cohort whose samples are tiles, or pooled slides or donors."""
        unit = self.unit or level
        is_pooled = unit != "tile" and self.protocol != "paper"
        settled = self.model_copy(
            update={
                "unit": unit,
                "heads": self.heads
                or ((self.task_type.default_head,) if is_pooled else ("svm", "rf")),
                "fractions": self.fractions or ((1.0,) if is_pooled else (0.1, 0.25, 0.5, 1.0)),
            }
        )
        on_bags = [name for name in self.heads or () if name in HEADS and HEADS[name].takes_bags]
        if not is_pooled and (on_bags or self.baseline):
            asked = on_bags[0] if on_bags else "baseline"
            raise HistodapError(
                f"`{asked}` needs `unit: slide` or `donor`, and the default protocol"
            )
        if on_bags and self.adapter != "off":
            raise HistodapError(f"`{on_bags[0]}` learns its own features; set `adapter: off`")
        return settled

    @model_validator(mode="before")
    @classmethod
    def _read_adapter_switch(cls, data: Any) -> Any:
        switch = {"true": "per-fold", "on": "per-fold", "false": "off"}
        if isinstance(data, dict) and (word := str(data.get("adapter")).lower()) in switch:
            return data | {"adapter": switch[word]}
        return data


class SweepSettings(Protocol):
    as_published: ClassVar[dict[str, Any]] = {"split": "tile", "class_weight": "none"}

    vary: Literal["images", "donors"] = "images"
    """What `sizes` counts."""
    sizes: Annotated[
        tuple[Annotated[int, Field(ge=2)], ...], Field(min_length=2, max_length=50), Distinct
    ] = (10, 30, 50, 100, 200, 500, 1000)
    """The sizes of the nested, class-balanced subsets."""
    replicates: Annotated[int, Field(ge=2, le=200)] = 11
    """Models per size and encoder."""
    test_share: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """The share of each subset kept for the internal score."""
    positive: str | None = None
    """Of two classes, the one that sensitivity refers to; by default classes are averaged."""
    margin: Annotated[float, Field(gt=0, le=1)] = 0.02
    """The curve has levelled off once no larger size gains more accuracy than this."""
    logistic: Logistic = Logistic()
    task: ClassVar[str] = "classification"
    task_type: ClassVar[type[Task]] = Classification
    unit: ClassVar[Unit] = "tile"
    learns_on: ClassVar[Unit] = "tile"

    def settled(self, level: Unit) -> Self:
        return self

    def named_heads(self) -> dict[str, Head]:
        return {"logistic": self.logistic}

    @model_validator(mode="after")
    def _has_own_split(self) -> Self:
        if self.split == "given":
            raise at_key("split", "a sweep draws its own splits; choose donor, slide or tile")
        return self
