"""The two kinds of experiment: the Data Analysis Plan and the sample-size sweep."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from histodap.errors import format_list
from histodap.heads.base import Positive
from histodap.spec.analysis import AnalysisSettings, SweepSettings, Unit
from histodap.spec.encoder import Augmentation, Encoder, EncoderOrName
from histodap.validation import Distinct, Name, Spec, Text, as_list, at_key, shorthand_for

Names = Annotated[tuple[Name, ...], BeforeValidator(as_list, str | tuple[str, ...]), Distinct]
Labels = dict[Text, Text] | None


class External(Spec):
    """A test set from elsewhere. `external: NAME` is short for `external: [{dataset: NAME}]`."""

    dataset: Name
    """A dataset spec."""
    labels: Labels = None
    """Maps its labels to the experiment's classes; tiles with other labels are left out."""
    off_target: bool = False
    """Another task altogether, on which a specific model should be at chance."""
    same_ids: bool | None = None
    """Whether an id in both cohorts is one patient. By default it is, unless both count 1, 2, 3."""


ExternalOrName = Annotated[External, BeforeValidator(shorthand_for("dataset"), str | External)]


Encoders = Annotated[tuple[EncoderOrName, ...], Field(min_length=1, max_length=20)]
OneOrSeveral = Annotated[
    Annotated[EncoderOrName, Tag("encoder")] | Annotated[Encoders, Tag("list")],
    Discriminator(lambda given: "list" if isinstance(given, list | tuple) else "encoder"),
]


class Finetuning(Spec):
    """Retrain the encoder inside each fold; the heads then use its features."""

    blocks: Annotated[int, Field(ge=1, le=100)] | Literal["all"] = 1
    """How many of the last blocks to retrain."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 5
    """Passes over the training tiles."""
    lr: Positive = 1e-4
    """Adam's learning rate."""
    batch: Annotated[int, Field(ge=1, le=4096)] = 32
    """Tiles per step."""


def _require_plain(encoders: tuple[Encoder, ...], key: str) -> None:
    if any(encoder.adapter_from for encoder in encoders):
        raise at_key(key, "encoders that are compared must be plain, without `adapter_from`")
    if any(encoders.count(encoder) > 1 for encoder in encoders):
        raise at_key(key, "an encoder is listed twice")


class Study(Spec):
    extends: Name | None = None
    """Another experiment whose keys this one starts from."""
    description: str = ""
    """A sentence for the report."""
    dataset: Name
    """The dataset to learn from."""
    labels: Labels = None
    """Renames or merges its labels; tiles with other labels are left out."""
    external: Annotated[
        tuple[ExternalOrName, ...],
        BeforeValidator(as_list, str | External | tuple[str | External, ...]),
        Field(max_length=20),
    ] = ()
    """Test sets from elsewhere. The first that is on target gives the external score."""

    @property
    def datasets(self) -> list[str]:
        return [self.dataset, *(external.dataset for external in self.external)]

    @model_validator(mode="after")
    def _uses_each_dataset_once(self) -> Self:
        if len(set(self.datasets)) < len(self.datasets):
            raise at_key("external", "a dataset can be used only once in an experiment")
        return self


class Experiment(AnalysisSettings, Study):
    """A file in specs/experiments/ that runs the Data Analysis Plan."""

    as_published: ClassVar[dict[str, Any]] = AnalysisSettings.as_published | {
        "augment": {"views": 4}
    }

    kind: Literal["dap"] = "dap"
    """The kind of experiment."""
    encoder: OneOrSeveral = Encoder()
    """The network that encodes tiles, or a list to compare; unused for feature files."""
    augment: Augmentation = Augmentation()
    """Extra views for training."""
    finetune: Finetuning | None = None
    """Retrain the encoder inside each fold."""
    compare_with: Names = ()
    """Experiments on the same tiles and folds, such as other encoders, to compare in pairs."""
    umap: bool = True
    """Draw the UMAP projection."""

    @model_validator(mode="after")
    def _finetunes_plain_encoder(self) -> Self:
        if len(self.encoders) > 1:
            _require_plain(self.encoders, "encoder")
        if self.finetune and (len(self.encoders) > 1 or self.learns_on != "tile"):
            raise at_key("finetune", "fine-tuning takes one encoder, and `unit: tile`")
        if self.finetune and (
            self.adapter != "off" or self.augment.views or self.encoders[0].adapter_from
        ):
            raise at_key(
                "finetune",
                "fine-tuning replaces the Adapter and draws its own views; set `adapter: off` "
                "and `augment: {views: 0}`, and drop `adapter_from`",
            )
        return self

    @property
    def encoders(self) -> tuple[Encoder, ...]:
        return self.encoder if isinstance(self.encoder, tuple) else (self.encoder,)

    @property
    def learns_on(self) -> Unit | None:
        return super().learns_on or ("tile" if self.finetune else None)

    def describe(self) -> list[str]:
        return [
            f"unit: {self.unit or 'to be seen'}",
            f"heads: {format_list(self.heads or ['to be seen'])}",
            f"{self.repeats} x {self.folds} cross-validation",
        ]


class Sweep(SweepSettings, Study):
    """A file in specs/experiments/ that runs Holland's sample-size study."""

    kind: Literal["sweep"]
    """The kind of experiment."""
    encoders: Encoders = (Encoder(),)
    """The networks to compare."""

    augment: ClassVar[Augmentation] = Augmentation()
    compare_with: ClassVar[tuple[str, ...]] = ()
    umap: ClassVar[bool] = False

    def describe(self) -> list[str]:
        fits = len(self.sizes) * len(self.encoders) * self.replicates
        return [f"{fits} logistic models, on {format_list(self.sizes, 10)} {self.vary}"]

    @model_validator(mode="after")
    def _has_distinct_plain_encoders(self) -> Self:
        _require_plain(self.encoders, "encoders")
        return self


AnyExperiment = Experiment | Sweep


def parse_experiment(data: dict[str, Any]) -> AnyExperiment:
    return (Sweep if data.get("kind") == "sweep" else Experiment).model_validate(data)


class Params(Spec):
    """params.yaml."""

    experiments: Names = ()
    """The active experiments: those that `dvc repro` builds."""


class Links(Spec):
    """local.yaml, which `histodap link` writes and git ignores."""

    folders: dict[Name, Text] = {}
    """For each dataset, a folder on this machine that stands in for its source."""
