"""What each step asks of the machine."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from lamina.study.load import Study
from lamina.study.matching import check_written
from lamina.study.plan.leakage import trainings
from lamina.study.plan.runs import PlannedRun
from lamina.study.step import Step


@dataclass(frozen=True)
class Need:
    """None leaves the matter to lamina or to the site's profile."""

    gpus: int | None = None
    threads: int | None = None
    memory: int | None = None
    """Megabytes."""
    time: int | None = None
    """Minutes."""
    processes: int | None = None
    checkpoint: float | None = None
    """Seconds."""
    compile: bool | None = None

    def covering(self, other: "Need") -> "Need":
        """For a step that several runs share: the larger of each."""
        if other == self:
            return self
        pairs: Iterable[tuple[Any, Any]] = zip(asdict(self).values(), asdict(other).values(), strict=True)
        return Need(*(max((value for value in pair if value is not None), default=None) for pair in pairs))


def need_of(study: Study, run: PlannedRun, kind: str, step: Step) -> Need:
    """`kind` is a key under `resources`. A training that the run starts from also gets what its own data set does."""
    resources = study.file.resources

    def asked(run: PlannedRun) -> Need:
        layers = [resources, *(override for override in resources.overrides if run.falls_under(override.where))]
        requests = (getattr(layer, kind) for layer in layers)
        return Need(**{key: value for request in requests for key, value in request if value is not None})

    need, earlier = asked(run), [one.key for one in reversed(run.subject.earlier) if one.kind == "train"]
    if step.key in earlier:
        source = list(trainings(run.config))[1 + earlier.index(step.key)]
        need = need.covering(asked(replace(run, levels=run.levels | {"dataset": source.dataset_name}, aliases=())))
    if kind == "train" and (need.processes or need.gpus or 1) > 1:
        _check_divisible(study, run, need)
    return need


def _check_divisible(study: Study, run: PlannedRun, need: Need) -> None:
    """Resources are in no id, so they may not change a loss. A run's sources are trained with its resources."""
    for config in trainings(run.config):
        objective = config.run.train.objective if config.run.train else ""
        if loss := config.dataset.traits.batch_loss or (objective == "simclr" and "the contrastive loss"):
            key = "processes" if need.processes else "gpus"
            problem = f"`train.{key}` divides each batch, which would change {loss}"
            cure = "set it to 1, under `overrides` if only for such runs"
            raise study.document.error(("resources",), f"{problem}, in training on '{config.dataset_name}'; {cure}")


def check_overrides(study: Study) -> None:
    """Cutting the grid down from the command line should not need them rewritten."""
    if study.document.touches("grid") and not study.document.touches("resources", "overrides"):
        return
    for position, override in enumerate(study.file.resources.overrides):
        check_written(study.document, ("resources", "overrides", position, "where"), override.where, study.levels)
