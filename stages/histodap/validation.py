"""The base of every spec model."""

from collections.abc import Callable, Hashable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from histodap.errors import HistodapError, suggest

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Text = Annotated[str, Field(min_length=1, max_length=4096)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Spec(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_key(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), cls.model_fields)
                raise at_key(str(key), f"unknown key {key!r}; {hint}")
        if not isinstance(data, dict):
            return data
        # A key with nothing after it has its default.
        fields = cls.model_fields
        return {k: v for k, v in data.items() if v is not None or fields[k].default is None}


def at_key(key: str, message: str) -> PydanticCustomError:
    """An error of a whole model that is reported on the line of one of its keys."""
    return PydanticCustomError("at_key", "{message}", {"key": key, "message": message})


def describe(error: ErrorDetails) -> str:
    key = next((step for step in reversed(error["loc"]) if isinstance(step, str)), "")
    if error["type"] == "at_key":
        return error["msg"]
    if error["type"] == "missing":
        return f"the key {key!r} is required"
    if error["type"] == "union_tag_not_found":
        return f"{key}: the key 'kind' is required"
    if error["type"] == "union_tag_invalid":
        return f"{key}: `kind` is {error['ctx']['tag']!r}; expected {error['ctx']['expected_tags']}"
    if error.get("ctx", {}).get("pattern") == NAME_PATTERN:
        return f"{key}: {error['input']!r:.80} is not a name of letters, digits, - and _"
    if error["type"] == "tuple_type":
        return f"{key}: expected a list, such as [a, b]"
    message = error["msg"].removeprefix("Value error, ").replace("Tuple", "The list")
    given = f", not {error['input']!r:.80}" if isinstance(error["input"], str) else ""
    return f"{key}: {message}{given}" if key else message


def validate_arguments[Model: BaseModel](model: type[Model], settings: Mapping[str, Any]) -> Model:
    """For settings that come from arguments, and so have no file and line."""
    try:
        return model.model_validate(settings)
    except ValidationError as error:
        raise HistodapError("; ".join(map(describe, error.errors()))) from None


def shorthand_for(key: str) -> Callable[[Any], Any]:
    """Let `value` stand for `{key: value}`."""
    return lambda data: {key: data} if isinstance(data, str) else data


def as_list(data: Any) -> Any:
    return [data] if isinstance(data, str | dict) else data


def _distinct[Element: Hashable](values: tuple[Element, ...]) -> tuple[Element, ...]:
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice")
    return values


Distinct = AfterValidator(_distinct)
