"""The outcome of checking one thing."""

import math
from dataclasses import dataclass
from typing import Literal

from histodap.report.folder import Value

Status = Literal["reproduced", "differs", "not run", "not checked", "notice"]


@dataclass(frozen=True)
class Finding:
    status: Status
    subject: str
    detail: str = ""
    needs_earlier_release: bool = False

    @property
    def is_failure(self) -> bool:
        return self.status in ("differs", "not run")

    def __str__(self) -> str:
        return f"{self.status:<11}  {self.subject}{': ' if self.detail else ''}{self.detail}"


def same(first: Value, second: Value, tolerance: float) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-9, abs_tol=tolerance + 1e-12)
    return first == second


def text_of(value: Value) -> str:
    return (
        f"{value:.6g}" if isinstance(value, float) else "nothing" if value is None else repr(value)
    )
