"""The one way in which labels and ids are read, from a table or from Python."""

import unicodedata
from collections import Counter
from collections.abc import Iterable


def normalize_name(text: str) -> str:
    """What is left of a name once case and spacing are set aside."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def usual_spelling(texts: Iterable[str]) -> dict[str, str]:
    """For each text, the commonest of those that differ from it only in case or spacing."""
    counts = Counter(texts)
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        usual.setdefault(normalize_name(text), text)
    return {text: usual[normalize_name(text)] for text in counts}
