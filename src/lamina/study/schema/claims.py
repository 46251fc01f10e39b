"""`claims`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, field_validator, model_validator

from lamina.study.schema.base import Label, Positive, Settings, Several, SplitName

_NAMED_LAYER = r"first([-+][0-9]+)?|middle([-+][0-9]+)?|last(-[0-9]+)?"


def _check_layer(layer: Any) -> Any:
    is_number = type(layer) is int and layer >= 0
    if not is_number and not (isinstance(layer, str) and re.fullmatch(_NAMED_LAYER, layer)):
        raise ValueError(f"{layer!r} is not a layer; give a number, or first, middle or last, as in last-1")
    return layer


def _place(layer: int | str, depth: int) -> int:
    name, offset = re.findall(r"([a-z]*)(.*)", str(layer))[0]
    return {"": 0, "first": 1, "middle": (depth + 1) // 2, "last": depth}[name] + int(offset or 0)


def _check_ends(ends: list[int | str]) -> list[int | str]:
    # Where a name falls depends on the depth, so only a range that is backwards at any depth is refused.
    if len(ends) != 2 or all(_place(ends[0], depth) > _place(ends[1], depth) for depth in (3, 10_000)):
        raise ValueError("give the two ends of a range, the lower first, as in [first, middle]")
    return ends


_Layer = Annotated[int | str, BeforeValidator(_check_layer)]
_Published = Annotated[Label, BeforeValidator(lambda value: str(value) if type(value) is float else value)]


class Figure(Settings):
    """One number for each run, or for each pair of runs: a `column`, or a `metric` with `layer` or `over`."""

    column: Label | None = None
    """A column of the `runs` table."""
    metric: Label | None = None
    """A metric of the `layers` table, or a column of an analysis's own table."""
    layer: _Layer | None = None
    """A number, or `first`, `middle` or `last` with an offset if you like, as in `last-1`. `middle` is layer 6 of 11 or
    12, where in `train.layers` it is 7 of 12."""
    over: Literal["mean", "sum", "min", "max", "argmin", "argmax", "smallest-rise", "trend"] | None = None
    """How the values of several layers become one. `argmin` and `argmax` give a layer, `smallest-rise` the least step
    from one layer to the next, and `trend` Spearman's correlation with depth."""
    layers: Annotated[list[_Layer], AfterValidator(_check_ends)] | None = None
    """The first and the last of the layers that `over` reads. Unset: all."""
    split: SplitName | Literal["shifted"] | None = None
    """Unset: the first of `test`, `validation` and `train` on which the run has the metric."""

    @model_validator(mode="after")
    def _is_one_number(self) -> Self:
        given = {key for key, value in self if value is not None}
        if "column" in given:
            if others := sorted(given - {"column"}):
                raise ValueError(f"`{others[0]}` does not apply to a `column`, which is one number a run; remove it")
        elif "metric" not in given:
            raise ValueError("give `metric`, as in {metric: accuracy, layer: last}, or `column`")
        elif len(given & {"layer", "over"}) != 1:
            raise ValueError("give exactly one of `layer`, as in `layer: last`, and `over`, as in `over: mean`")
        if "layers" in given and "over" not in given:
            raise ValueError("`layers` applies only with `over`; remove it")
        return self


class Condition(Settings):
    """What a claim presupposes. It has a claim's keys, but needs no words, and has no `given` of its own."""

    claim: Label | None = None
    """The statement, in words."""
    source: Label | None = None
    """Who made it."""
    published: _Published | None = None
    """The figure that they give, which is shown and not tested."""
    figure: Figure
    """What is measured. Under `compare`, this is the first side's."""
    where: dict[str, Any] = {}
    """Only runs with these values of axes. For pairs of runs, a key may start with `bottom.` or `top.`. A run on which
    an axis has no effect matches any value, and is left out if that would put it on both sides."""
    compare: dict[str, Any] = {}
    """For an axis, or a key of the figure as in `figure.layer`, two values. The effect is the first less the second."""
    each: Several[str] = []
    """Axes for each of whose values the claim is tested apart. Other free axes are averaged within each seed."""
    expect: Literal["higher", "lower", "equal"]
    """How the effect stands to `than`."""
    than: float | None = None
    """The bound. Unset, it is 0 for a comparison."""
    margin: Positive | None = None
    """With `equal`: how far from `than` the whole interval may lie."""

    @field_validator("compare")
    @classmethod
    def _has_two_sides(cls, compare: dict[str, Any]) -> dict[str, Any]:
        for key, values in compare.items():
            if not isinstance(values, list) or len(values) != 2 or values[0] == values[1]:
                raise ValueError(f"give '{key}' two different values, as in {{train.objective: [aligned, standard]}}")
        return compare

    @model_validator(mode="after")
    def _can_be_tested(self) -> Self:
        if not self.compare and self.than is None:
            raise ValueError("give `compare` for two groups, or `than` for a bound on one")
        if self.expect == "equal" and self.margin is None:
            raise ValueError("no interval shows exact equality; give the `margin` within which it counts as equal")
        if self.expect != "equal" and self.margin is not None:
            raise ValueError("`margin` applies only to `expect: equal`; to ask for a gap of some size, give `than`")
        keys = [*self.where, *self.compare, *self.each]
        if repeated := next((key for key in self.compare if keys.count(key) > 1), None):
            raise ValueError(f"'{repeated}' is compared, so it cannot also be in `where` or `each`")
        return self


class Claim(Condition):
    """A statement that the report tests: a comparison of two groups, or a bound on one. See [claims.md](claims.md)."""

    claim: Label
    """The statement, in words."""
    given: Several[Condition] = []
    """Conditions in the form of claims. Unless all are supported, the claim is inconclusive and not `testable`."""
