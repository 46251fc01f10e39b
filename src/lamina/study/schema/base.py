"""What all settings share: strict types, no unknown keys, and the form in which they enter an id."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError, to_jsonable_python

from lamina.errors import InputError, suggest
from lamina.registry import PLUGIN, Registry
from lamina.study.document import KeyPath

T = TypeVar("T")
S = TypeVar("S", bound="Settings")
SMOKE_STEPS = 3
"""The batches that a smoke test trains on."""


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def check_label(label: str) -> str:
    if not label.strip() or not all(character.isprintable() or character in "\xa0\u200d" for character in label):
        raise ValueError(f"{label!r} is not a usable name; write one line of printable text")
    return label


def named_in(registry: Registry[Any]) -> AfterValidator:
    """For `Annotated[str, ...]`: one of the registry's names, or the label of one of the study's plug-ins."""

    def check(name: str, info: ValidationInfo) -> str:
        if info.context is None:  # In a job, where the plan has already replaced labels.
            return name if PLUGIN.fullmatch(name) else registry.check(name)
        plugins: Mapping[str, str] = info.context if registry.takes_plugins else {}
        if name in plugins and name in registry.entries:
            raise InputError(f"'{name}' is both a plug-in and a built-in {registry.noun}; rename the plug-in")
        return plugins.get(name) or Registry(registry.noun, {**registry.entries, **plugins}).check(name)

    check.names = tuple(registry.entries)  # type: ignore[attr-defined]  # For the reference page.
    return AfterValidator(check)


Natural = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Label = Annotated[str, BeforeValidator(_as_text), AfterValidator(check_label)]
SplitName = Literal["train", "validation", "test"]
Pooling = Literal["readout", "mean", "first", "last"]
Several = Annotated[list[T], BeforeValidator(_as_list)]
"""A list, or its only item alone."""
Unordered = Annotated[Several[T], AfterValidator(lambda items: sorted(set(items)))]
"""Items whose order means nothing, and so stays out of ids."""


class Settings(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        fields = cls.model_fields
        for key in values:
            if key not in fields:
                hint = "nest the keys; dots belong in `grid`" if "." in key else suggest(key, fields)
                raise PydanticCustomError("unknown_key", "unknown key; {hint}", {"key": key, "hint": hint})
        # A section whose lines are all commented out reads as null.
        return {
            key: value
            for key, value in values.items()
            if value is not None or not isinstance(fields[key].default, Settings | dict | list)
        }

    def unused(self) -> set[str]:
        """The keys that have no effect, given the other settings."""
        return set()

    def smoke(self, rows: int) -> dict[str, Any]:
        """The values that cut the work down to a few batches in a smoke test, where a split has about `rows` rows."""
        return {}

    def cut_down(self, rows: int) -> Self:
        """With those values, also in the settings within."""
        inner = {key: _cut_down(value, rows) for key, value in self}
        changes = {key: value for key, value in (inner | self.smoke(rows)).items() if value != getattr(self, key)}
        return self.model_copy(update=changes)

    def resolved(self) -> dict[str, Any]:
        """Every setting that has an effect, defaults included."""
        return self.model_dump(mode="json", exclude=self.unused())

    def identity(self) -> dict[str, Any]:
        """The settings as they enter an id: without those at their default.

        So a new setting leaves old ids alone, provided that its default is the old behaviour. A released default
        can never change, and tests/study/golden.json holds them all.
        """
        return self.model_dump(mode="json", exclude=self.unused(), exclude_defaults=True)

    def uses(self) -> set[str]:
        """Names of tasks and families whose code a step runs, and that its stored settings do not hold."""
        values = (item for _, value in self for item in _as_list(value))
        return {name for value in values if isinstance(value, Settings) for name in value.uses()}


class Spec(Settings):
    """What one step depends on, beside its inputs. The planner makes it, and the job parses it back."""

    def identity(self) -> dict[str, Any]:
        """Required fields, and those that differ from their default."""
        fields = type(self).model_fields
        return {
            name: _stored(value) for name, value in self if value != fields[name].default and not fields[name].exclude
        }


class AsGiven(Settings):
    """Settings that the planner has already reduced: each key that it gives enters the id."""

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


def _cut_down(value: Any, rows: int) -> Any:
    if isinstance(value, list):
        return [_cut_down(item, rows) for item in value]
    return value.cut_down(rows) if isinstance(value, Settings) else value


def _stored(value: Any) -> Any:
    if isinstance(value, list):
        return [_stored(item) for item in value]
    return value.identity() if isinstance(value, Settings) else to_jsonable_python(value)


def validate(
    schema: type[S],
    values: Any,
    refuse: Callable[[KeyPath, str], InputError],
    plugins: Mapping[str, str],
    advise: Callable[[KeyPath], str | None] = lambda where: None,
) -> S:
    """Check `values`. `refuse` is given the place and the problem, and makes the error.

    `plugins` maps the study's labels for its plug-ins to the names that settings hold in their place. `advise` may know
    better than the keys beside it what an unknown key was meant to be.
    """
    try:
        return schema.model_validate(values, context=plugins)
    except ValidationError as error:
        raise refuse(*_explain(error.errors(), values, advise)) from None


def _explain(problems: list[ErrorDetails], values: Any, advise: Callable[[KeyPath], str | None]) -> tuple[KeyPath, str]:
    # For a key with several forms pydantic reports each; the one that got furthest is the one that the user meant.
    first = _place(problems[0], values)
    rivals = [problem for problem in problems if _place(problem, values)[: len(first)] == first]
    problem = max(rivals, key=lambda rival: (len(_place(rival, values)), not rival["type"].endswith("_type")))
    where, found = _place(problem, values), problem["input"]
    match problem["type"]:
        case "unknown_key":
            better = None if "." in str(where[-1]) else advise(where)
            return where, f"unknown key; {better}" if better else problem["msg"]
        case "value_error":
            return where, str(problem["ctx"]["error"])
        case "missing":
            return where, f"the key '{problem['loc'][-1]}' is missing"
        case "too_short":
            return where, "is empty; give at least one"
        case "literal_error":
            options = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return where, f"unknown value {found!r}; {suggest(found, options)}"
        case "model_type" | "dict_type":
            return where, f"should be a mapping of keys to values, not {found!r}"
    return where, f"{problem['msg'].removeprefix('Input ')}, not {'nothing' if found is None else repr(found)}"


def _place(problem: ErrorDetails, values: Any) -> KeyPath:
    """Pydantic's location without the parts that are its own, such as the names of a union's members."""
    where: list[str | int] = []
    for part in problem["loc"]:
        if (isinstance(values, dict) and part in values) or (isinstance(values, list) and isinstance(part, int)):
            where.append(part)
            values = values[part]  # type: ignore[index]
    return (*where, problem["ctx"]["key"]) if problem["type"] == "unknown_key" else tuple(where)
