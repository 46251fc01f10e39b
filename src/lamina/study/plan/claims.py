"""Which runs each claim rests on, grouped by seed. `lamina.report.claims` reads their figures and gives the verdict."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lamina.errors import InputError, suggest
from lamina.study.analysis import Source
from lamina.study.configs import Levels
from lamina.study.document import KeyPath
from lamina.study.grid import RUN_FIGURES
from lamina.study.load import Study
from lamina.study.matching import check_conditions, check_written, satisfies
from lamina.study.plan.parts import Part, Planning
from lamina.study.plan.runs import PlannedRun
from lamina.study.report_specs import Replicate, Side, Test
from lamina.study.schema.base import validate
from lamina.study.schema.claims import Condition, Figure
from lamina.study.titles import title_of

_FIGURE = "figure."
_SELECTABLE = {"dataset", "model", "seed"}
"""These can be selected like axes, whichever axis sets them."""

Subject = tuple[PlannedRun, ...]
"""What has a figure: one run, or one for each role of a `Source`."""
_Settings = dict[tuple[Any, ...], list[Subject]]
"""Subjects by their values of the free axes."""


class _UntestableError(InputError):
    """Its arguments are the place in the study, and the problem."""


@dataclass(frozen=True)
class _Side:
    figure: Figure
    source: Source | None
    conditions: dict[str, Any]

    @property
    def roles(self) -> tuple[str, ...]:
        """What a key starts with to be about one of a subject's runs alone."""
        return tuple(f"{role}." for role in self.source.roles) if self.source and len(self.source.roles) > 1 else ("",)

    def conditions_on(self, role: str) -> dict[str, Any]:
        shared = {key: value for key, value in self.conditions.items() if not key.startswith(self.roles)}
        return shared | {key.removeprefix(role): v for key, v in self.conditions.items() if key.startswith(role)}

    def holds(self, subject: Subject) -> bool:
        return all(run.matches(self.conditions_on(role)) for role, run in zip(self.roles, subject, strict=True))


def plan_claims(plannings: Sequence[Planning], parts: Sequence[Part], metrics: Collection[str]) -> list[Test]:
    """`metrics` are those of the `layers` table."""
    study = plannings[0].study
    tests = []
    for position, claim in enumerate(study.file.claims):
        planner = _Planner(study, claim, ("claims", position), plannings, parts, metrics)
        given = [
            planned
            for number, condition in enumerate(claim.given)
            for planned in replace(planner, claim=condition, where=(*planner.where, "given", number)).tests()
        ]
        for values, test in planner.tests():
            # Where both are tested apart on an axis, each value answers only for its own condition.
            own = [condition for theirs, condition in given if all(values.get(k, v) == v for k, v in theirs.items())]
            tests.append(test.model_copy(update={"given": own}))
    return tests


def find_controls(study: Study, runs: Sequence[PlannedRun]) -> set[str]:
    """The ids of the runs that are not meant to learn."""
    for position, conditions in enumerate(study.file.controls):
        if not study.document.touches("grid"):
            check_written(study.document, ("controls", position), conditions, study.levels)
    return {run.id for run in runs if any(run.falls_under(one) for one in study.file.controls)}


@dataclass(frozen=True)
class _Planner:
    study: Study
    claim: Condition
    where: KeyPath
    plannings: Sequence[Planning]
    parts: Sequence[Part]
    metrics: Collection[str]

    def tests(self) -> list[tuple[dict[str, Any], Test]]:
        """Each with its values of the axes in `each`."""
        claim = self.claim
        about = claim.model_dump(include={"claim", "source", "published", "where", "compare", "expect", "margin"})
        about |= {"figure": claim.figure.identity(), "than": claim.than or 0.0}
        sets = {axis.name: axis.keys for axis in self.study.axes}
        about["compares_strategies"] = bool(claim.compare) and all(
            sets.get(key) == {"train.layers"} for key in claim.compare
        )
        try:
            tests = list(self._tests())
        except _UntestableError as error:
            # Cutting a study down from the command line should not need its claims rewritten.
            document = self.study.document
            if document.touches("claims") or not (document.touches("grid") or document.touches("analyses")):
                raise document.error(*error.args) from None
            tests = [({}, {"problem": f"--set leaves it untestable ({error.args[1]})"})]
        return [(values, Test(**about, **test, setting=title_of(values, values) or None)) for values, test in tests]

    def _tests(self) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        sides = [self._side(position) for position in range(2 if self.claim.compare else 1)]
        if len({side.roles for side in sides}) > 1:
            raise self._error("compare", problem="a pair of runs can be compared only with another")
        self._check_axes(sides[0].roles)
        for values in self._each(sides[0]):
            narrowed = [replace(side, conditions=side.conditions | values) for side in sides]
            if any(self._left_out(side) for side in narrowed):
                yield values, {"problem": "--only leaves out runs that it rests on"}
            else:
                yield values, {"sides": self._groups(narrowed)}

    def _error(self, *keys: str | int, problem: str) -> InputError:
        return _UntestableError((*self.where, *keys), problem)

    def _side(self, position: int) -> _Side:
        own = {key: values[position] for key, values in self.claim.compare.items()}
        changes = {key.removeprefix(_FIGURE): value for key, value in own.items() if key.startswith(_FIGURE)}

        def refuse(path: KeyPath, problem: str) -> InputError:
            compared = not path or path[0] in changes
            keys = ("compare", *(f"{_FIGURE}{key}" for key in path[:1])) if compared else ("figure", *path)
            return self._error(*keys, problem=problem)

        figure = validate(type(self.claim.figure), self.claim.figure.model_dump() | changes, refuse, {})
        columns = sorted([*RUN_FIGURES, *(name for p in self.plannings for name in p.analysis.record.columns)])
        if figure.column and figure.column not in columns:
            raise refuse(("column",), f"not a figure in the runs table; {suggest(figure.column, columns)}")
        source = self._source(figure, refuse) if figure.metric else None
        conditions = self.claim.where | {key: v for key, v in own.items() if not key.startswith(_FIGURE)}
        return _Side(Figure(**figure.model_dump(include=set(Figure.model_fields))), source, conditions)

    def _source(self, figure: Figure, refuse: Callable[[KeyPath, str], InputError]) -> Source | None:
        """That of the analysis whose keys the figure has; or else `layers`, or a table by run and layer."""
        further, sources = figure.identity().keys() - Figure.model_fields.keys(), list[Source]()
        for planning, record in ((planning, planning.analysis.record) for planning in self.plannings):
            if record.claims and further & record.claims.figure.model_fields.keys():
                sources = [record.claims.source(planning, figure, refuse)]
                break
            if any(part.step.kind in record.steps for part in self.parts) or not planning.analysis.is_built_in:
                by_layer = {name: own for name, own in record.tables.items() if own.keys() >= {"run", "layer"}}
                sources += [Source(name, [key for key in own if own[key] is float]) for name, own in by_layer.items()]
        layers = () if further else self.metrics
        known = {name: source for source in sources for name in source.metrics} | dict.fromkeys(layers)
        tables = [source.table for source in sources if figure.metric in source.metrics]
        if len(tables := tables + ["layers"] * (figure.metric in layers)) > 1:
            raise refuse(("metric",), f"is in the tables {' and '.join(tables)}; rename it in your own analysis")
        if figure.metric not in known:
            problem = "not a metric that this study computes; correct it, or ask for it under `analyses`"
            raise refuse(("metric",), f"{problem}; {suggest(figure.metric, known)}")
        return known[str(figure.metric)]

    def _check_axes(self, roles: tuple[str, ...]) -> None:
        claim = self.claim
        known = [
            {f"{role}{axis}": level for role in ("", *roles) for axis, level in row.items()}
            for row in self.study.levels
        ]
        compared = [(key, v) for key, values in claim.compare.items() if not key.startswith(_FIGURE) for v in values]
        for key, value in claim.where.items():
            check_conditions({key: value}, known, lambda axis, problem: self._error("where", axis, problem=problem))
        for key, value in compared:
            check_conditions({key: value}, known, lambda axis, problem: self._error("compare", axis, problem=problem))
        for key in claim.each:
            if key not in known[0]:
                raise self._error("each", problem=f"'{key}' is not an axis; {suggest(key, known[0])}")

    def _chosen(self, side: _Side) -> dict[tuple[str, ...], Subject]:
        runs, source = {run.id: run for run in self.plannings[0].runs}, side.source
        subjects: list[tuple[str, ...]] = [(run,) for run in runs]
        if source and source.roles != ("run",):
            labels = (part.labels for part in self.parts if part.labels.items() >= source.labels.items())
            subjects = [
                tuple(str(own[role]) for role in source.roles) for own in labels if own.keys() >= {*source.roles}
            ]
        return {ids: subject for ids in subjects if side.holds(subject := tuple(runs[run] for run in ids))}

    def _left_out(self, side: _Side) -> list[Levels]:
        """The cells that `--only` left out, and that might have had a part in this side."""
        within = side.source.among if side.source else {}
        return [
            row
            for row in self.study.left_out
            if satisfies(row, within) and any(satisfies(row, side.conditions_on(role)) for role in side.roles)
        ]

    def _each(self, side: _Side) -> list[dict[str, Any]]:
        """The values of the axes in `each` that the first side has. Null matches them all, so it gets no row."""
        cells = [[run.levels for run in subject] for subject in self._chosen(side).values()]
        cells += [[row] * len(side.roles) for row in self._left_out(side)]
        found: dict[tuple[Any, ...], dict[str, Any]] = {}
        for cell in cells:
            levels = dict(cell[-1]) | _with_roles(side.roles, cell)
            values = {key: levels[key] for key in self.claim.each if levels[key] is not None}
            found[tuple(values.items())] = values
        whole = [one for one in found.values() if not any(one.items() < other.items() for other in found.values())]
        return whole or [{}]

    def _groups(self, sides: Sequence[_Side]) -> list[Side]:
        chosen = [self._chosen(side) for side in sides]
        if len(sides) == 2 and sides[0].conditions != sides[1].conditions:
            # The compared axis has no effect on a run that is on both sides, which would only dilute the effect.
            both = chosen[0].keys() & chosen[1].keys()
            chosen = [{ids: subject for ids, subject in own.items() if ids not in both} for own in chosen]
        for side, own in zip(sides, chosen, strict=True):
            if not own:
                named = filter(None, side.source.labels.values()) if side.source else ()
                noun = "".join(["pair" if len(side.roles) > 1 else "run", *(f" of '{name}'" for name in named)])
                wanted = " and ".join(f"{key}={value}" for key, value in side.conditions.items())
                raise self._error(problem=f"no {noun} has {wanted}{', on this side alone' * (len(sides) - 1)}")
            lacking = (subject[0] for subject in own.values() if side.figure.split not in (None, *subject[0].splits))
            if run := next(lacking, None):
                problem = f"a run on '{run.config.dataset_name}' has no {side.figure.split} split"
                raise self._error("figure", "split", problem=f"{problem}; choose from: {', '.join(run.splits)}")
        free = self._free_axes(sides[0].roles)
        settings = [_by_setting(list(own.values()), sides[0].roles, free) for own in chosen]
        others = settings[::-1] if len(sides) == 2 else [None]
        return [
            Side(figure=side.figure, source=side.source, replicates=self._replicates(own, other, free))
            for side, own, other in zip(sides, settings, others, strict=True)
        ]

    def _free_axes(self, roles: tuple[str, ...]) -> list[str]:
        """The axes that set neither the seed nor what is compared."""
        fixed = {"seed", *self.claim.compare}
        return [
            f"{role}{axis.name}"
            for role in roles
            for axis in self.study.axes
            if not any(name in fixed or f"{role}{name}" in fixed for name in (axis.name, *axis.keys & _SELECTABLE))
        ]

    def _replicates(self, own: _Settings, other: _Settings | None, free: Sequence[str]) -> list[Replicate]:
        """A subject counts once for each counterpart on the other side, so both sides average the same settings."""
        by_seeds: dict[tuple[int, ...], list[list[str]]] = {}
        drawn: dict[frozenset[tuple[int, ...]], str] = {}
        for setting, subjects in own.items():
            title = title_of(dict(zip(free, setting, strict=True)), free)
            weight = 1 if other is None else sum(_agree(setting, theirs) for theirs in other)
            if not weight:
                cure = "narrow the claim with `where`, or add the axis that differs to `compare`"
                raise self._error("compare", problem=f"the setting '{title}' is on one side only; {cure}")
            for subject in subjects:
                by_seeds.setdefault(_seeds(subject), []).extend([[run.id for run in subject]] * weight)
            drawn[frozenset(map(_seeds, subjects))] = title
        if () in by_seeds and len(by_seeds) > 1:
            cure = "narrow the claim with `where`; an axis with no effect on that model matches any value"
            raise self._error(problem=f"a model as it comes would be averaged with runs that have seeds; {cure}")
        if len(drawn) > 1:
            one, another, *_ = drawn.values()
            cure = "narrow the claim with `where`, or test them apart with `each`"
            raise self._error(problem=f"'{one}' and '{another}' would be averaged, but their seeds differ; {cure}")
        return [Replicate(seeds=list(seeds), subjects=members) for seeds, members in sorted(by_seeds.items())]


def _with_roles(roles: Sequence[str], cell: Sequence[Levels]) -> Levels:
    return {f"{role}{axis}": level for role, row in zip(roles, cell, strict=True) for axis, level in row.items()}


def _by_setting(subjects: Sequence[Subject], roles: Sequence[str], free: Sequence[str]) -> _Settings:
    settings: _Settings = {}
    for subject in subjects:
        levels = _with_roles(roles, [run.levels for run in subject])
        settings.setdefault(tuple(levels[key] for key in free), []).append(subject)
    return settings


def _agree(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return all(mine is None or theirs is None or mine == theirs for mine, theirs in zip(one, other, strict=True))


def _seeds(subject: Subject) -> tuple[int, ...]:
    """Empty if nothing is random. In a pair, a run with no seed goes with its partner's."""
    seeds = [run.config.seed for run in subject if run.config.seed is not None]
    return tuple(seeds * len(subject))[: len(subject)]
