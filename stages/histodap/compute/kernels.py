"""How the few hand-written loops are compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, numba.njit(function, inline="always"))
