"""The result of one check."""

from typing import Literal, NamedTuple

type Verdict = Literal["pass", "fail", "notice", "not checked"]


class Check(NamedTuple):
    name: str
    verdict: Verdict
    sentence: str
