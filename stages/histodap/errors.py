"""The one error that users see."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

MAX_LISTED = 200


class HistodapError(ValueError):
    """A problem the user can fix. The CLI prints it without a traceback."""


class AbsentError(HistodapError):
    """An input is not on this machine, as opposed to being here and unusable."""


def format_problems(heading: str, problems: Sequence[str]) -> str:
    rest = [f"and {len(problems) - MAX_LISTED} more"] if len(problems) > MAX_LISTED else []
    return "\n  ".join([f"{heading}:", *problems[:MAX_LISTED], *rest])


def raise_if_any(heading: str, problems: Sequence[str]) -> None:
    """Raise one error for all the problems, so that they can be fixed in one go."""
    if problems:
        raise HistodapError(format_problems(heading, problems))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Name the nearest valid word, or else all of them."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    if nearest := get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]!r}?"
    return f"choose from: {', '.join(by_lower.values()) or '(none)'}"


def format_list(names: Iterable[object], limit: int = 5) -> str:
    """A short list for use in a sentence."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
