"""Numbers as tables hold them: the one parser for labels, times and covariates."""

import re
from collections.abc import Collection
from statistics import median

from histodap.errors import HistodapError, format_list

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)(e(\+?\d{1,2}|-\d{1,3}))?", re.IGNORECASE)
MOST_CODES = 30
MAX_NUMERIC_CATEGORIES = 8
"""A covariate with more distinct numbers than this is a measurement."""
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GROUP_AND_DECIMAL_SEPARATORS = ((",", "."), (".", ","), (r"\s'’", "."), (r"\s'’", ","))
_GROUPED_NUMBERS = {
    (group, decimal): re.compile(rf"[-+−]?([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{decimal}]\d+)?")
    for group, decimal in _GROUP_AND_DECIMAL_SEPARATORS
}
_ANY_NUMBER = re.compile(
    "|".join(regex.pattern for regex in (NUMBER, *_GROUPED_NUMBERS.values())), re.IGNORECASE
)
_COMPARISON = r"(?:[<>]=?|[≤≥])\s*"
_BOUNDED_NUMBER = re.compile(
    rf"(?:{_COMPARISON})?(?P<number>{_ANY_NUMBER.pattern})\s*%?\+?", re.IGNORECASE
)
# Also matches digit groups and a unit, as in `1 200 mm3`, but no range such as `40-44`.
_QUANTITY = re.compile(
    rf"(?:{_COMPARISON}|[~$€£]\s*)?(?P<number>[-+−]?[.,]?\d[\d.,'’\s]*)(?:\+|%|[^\W\d_].*)?"
)


def is_number(text: str) -> bool:
    """Whether `text` is a number, with or without thousands separators."""
    return bool(_ANY_NUMBER.fullmatch(text))


def parse_numbers(texts: Collection[str], what: str) -> dict[str, float]:
    """A comma is a decimal point, unless the column leaves room for doubt."""
    distinct = set(texts)
    if odd := sorted(text for text in distinct if not is_number(text)):
        raise HistodapError(f"{what} must be numbers, and has {format_list(map(repr, odd))}")
    if not all(map(NUMBER.fullmatch, distinct)):
        return _parse_grouped_numbers(distinct, what)
    numbers = {text: _convert_to_float(text) for text in distinct}
    if ambiguous := _find_ambiguous_separators(numbers):
        raise HistodapError(
            f"{what} has {format_list(map(repr, ambiguous), 3)}, whose separator may mark decimals "
            "or thousands; write decimals with a point, and thousands without a separator"
        )
    return numbers


def _convert_to_float(text: str) -> float:
    return float(text.replace(",", ".").replace("−", "-"))


def _parse_grouped_numbers(texts: Collection[str], what: str) -> dict[str, float]:
    """Parse a column in which a value such as `1,200.5` shows the thousands separator."""
    for (group, _), regex in _GROUPED_NUMBERS.items():
        if all(map(regex.fullmatch, texts)):
            return {text: _convert_to_float(re.sub(f"[{group}]", "", text)) for text in texts}
    grouped = min(text for text in texts if not NUMBER.fullmatch(text))
    regex = next(regex for regex in _GROUPED_NUMBERS.values() if regex.fullmatch(grouped))
    other = min(text for text in texts if not regex.fullmatch(text))
    raise HistodapError(
        f"{what} has {grouped!r} and {other!r}, which use different separators; write decimals "
        "with a point, and thousands without a separator"
    )


def _find_ambiguous_separators(numbers: dict[str, float]) -> list[str]:
    with_comma = sorted(text for text in numbers if "," in text)
    with_point = sorted(text for text in numbers if "." in text)
    if with_comma:
        return with_comma if with_point or all(map(_THOUSANDS.fullmatch, with_comma)) else []
    integers = [abs(value) for text, value in numbers.items() if "." not in text]
    if integers and with_point and all(map(_THOUSANDS.fullmatch, with_point)):
        # As in 850, 990, 1.200: read as decimals, these would be far below the integers.
        largest_decimal = max(abs(numbers[text]) for text in with_point)
        if max(integers) < 1000 and median(integers) > max(100, largest_decimal):
            return with_point
    return []


def is_bounded_number(text: str) -> bool:
    """Whether `text` is a number, with or without a comparison or percent sign: `>89`, `90+`."""
    return bool(_BOUNDED_NUMBER.fullmatch(text))


def is_measurement(texts: Collection[str], max_codes: int = MAX_NUMERIC_CATEGORIES) -> bool:
    """Whether `texts` hold more than `max_codes` distinct numbers, with or without units."""
    numbers = {match["number"].strip() for text in texts if (match := _QUANTITY.fullmatch(text))}
    return len(numbers) > max_codes


def parse_covariate(texts: Collection[str], name: str) -> dict[str, float] | None:
    """Return the value of each text, or None if the covariate `name` is categorical.

    In a measurement, a bound such as `>89` is read as its number. Among few values it is a
    category, since `<50` and `>=50` must stay distinct.
    """
    description = f"the covariate {name!r}"
    if all(map(is_number, texts)):
        return parse_numbers(texts, description)
    if not is_measurement(texts):
        return None
    stripped = {
        text: match["number"] if (match := _BOUNDED_NUMBER.fullmatch(text)) else text
        for text in texts
    }
    if invalid := sorted(text for text in stripped if not is_bounded_number(text)):
        raise HistodapError(
            f"{description} has many distinct numbers, and values that are not plain numbers: "
            f"{format_list(map(repr, invalid))}. Correct them, or list them under `missing`. If "
            "the values are category codes, use `init --categorical COLUMN` (`categorical` in the "
            "dataset's source), or the dtype `category` in Python"
        )
    has_percent_sign = {text: "%" in text for text in stripped}
    if len(set(has_percent_sign.values())) > 1:
        with_sign = min(text for text in stripped if has_percent_sign[text])
        without_sign = min(text for text in stripped if not has_percent_sign[text])
        raise HistodapError(
            f"{description} has {with_sign!r} and {without_sign!r}, which may be on different "
            "scales; write every value with a percent sign, or none"
        )
    numbers = parse_numbers(stripped.values(), description)
    return {text: numbers[number] for text, number in stripped.items()}


def require_stated_task(labels: Collection[str], most: int, advice: str) -> None:
    """Refuse to take a measurement for classes. `most` whole numbers may still be codes."""
    distinct = set(labels)
    if len(distinct) > 10 and all(map(is_bounded_number, distinct)):
        has_fractions = any(re.search(r"[.,]\d*[1-9]", text) for text in distinct)
        if has_fractions or len(distinct) > most:
            raise HistodapError(
                f"the label is a number with {len(distinct):,} values; say whether the task is "
                f"regression or classification, with {advice}"
            )
