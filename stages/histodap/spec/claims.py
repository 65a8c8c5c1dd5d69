"""Published numbers to check a capsule against."""

from typing import Annotated, Literal

from pydantic import Field

from histodap.validation import Spec, Text

Tolerance = Annotated[float, Field(ge=0)]


class Claim(Spec):
    """One published number."""

    number: Annotated[Text, Field(pattern=r"^[^/]+/[^/]+/.+/[^/]+$")]
    """Its address, EXPERIMENT/TABLE/ROW/COLUMN, such as `demo/results/svm/mcc_external`."""
    value: float
    """As published. Accuracy is a fraction."""
    source: Text
    """Where it was published, such as `Table 4`."""
    tolerance: Tolerance | None = None
    """Overrides the file's tolerance."""


class Claims(Spec):
    """A file in specs/claims/. No stage writes it, so a rerun is not compared with itself."""

    publication: Text
    """The paper or report that the numbers come from."""
    kind: Literal["reproduction", "replication"] = "reproduction"
    """A replication is run on other data than the publication's."""
    note: str = ""
    """Printed above the outcome."""
    tolerance: Tolerance = 0.02
    """How far a number may lie from its claim."""
    claims: Annotated[tuple[Claim, ...], Field(min_length=1)]
    """The numbers."""
