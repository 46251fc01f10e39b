"""The network that a run studies: as it comes, or after a `train` step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lamina.study.configs import Config
from lamina.study.plan.applicability import check_applicable
from lamina.study.plan.models import PinnedModel, pin_model
from lamina.study.plan.splits import plan_splits
from lamina.study.schema.train import Train
from lamina.study.sources import Sources
from lamina.study.specs import CacheOptions, CacheSpec, PinnedSettings, SelectSpec, SubjectSpec, TrainSpec
from lamina.study.step import Step, make_step

_OF_WEIGHTS = ("weights", "weights_key", "ignore_weights", "head")


@dataclass(frozen=True)
class Subject:
    """What a step needs in order to load a network. `lamina.steps.subject` is the other end."""

    words: str
    spec: SubjectSpec
    model: PinnedModel
    training: Step | None = None
    earlier: tuple[Step, ...] = ()
    """What its training waits for, each after its inputs: the runs that it starts from, and the choice of `best`."""

    @property
    def has_trained_head(self) -> bool | None:
        """None if only loading it can tell."""
        return True if self.training else self.model.has_trained_head

    def inputs(self, role: str) -> dict[str, Step]:
        return {role: self.training} if self.training else {}

    def untrained(self, seed: int) -> "Subject":
        """The same architecture and preprocessing, with random weights."""
        model = {key: value for key, value in self.spec.model.identity().items() if key not in _OF_WEIGHTS}
        changes = {"snapshot": None, "seed": seed, "random": self.spec.model.pretrained}
        return Subject(
            f"{self.model.words} random", self._with(model, **changes), replace(self.model, has_trained_head=False)
        )

    def with_args(self, **args: object) -> "Subject":
        """The same weights, for `args` that change only how they are used. None leaves a key unset."""
        model = self.spec.model.identity()
        merged = {key: value for key, value in (model.pop("args", {}) | args).items() if value is not None}
        return replace(self, spec=self._with(model | ({"args": merged} if merged else {})))

    def _with(self, model: dict[str, Any], **changes: object) -> SubjectSpec:
        return self.spec.model_copy(update={"model": PinnedSettings.model_validate(model), **changes})


def plan_subject(config: Config, splits: Mapping[str, Step], sources: Sources) -> Subject:
    model, train = pin_model(config, sources), config.run.train
    pinned = PinnedSettings.model_validate(model.identity)
    family = model.family.name if model.family else None
    spec = SubjectSpec(model=pinned, seed=config.seed, commit=model.commit, reading=model.reading, family=family)
    if train is None:
        return Subject(model.words if config.seed is None else f"{model.words} random s{config.seed}", spec, model)
    words = f"{model.words} {train.objective} s{config.seed}"
    rows = {split: splits[split] for split in ("train", "validation") if split in splits}
    if train.keep == "best" and "validation" not in rows:
        problem = "`best` is chosen on validation rows, and `split` holds none out; remove one of the two"
        raise config.document.error(config.place("train", "keep"), problem)
    earlier = _plan_source(replace(config.source, model=config.model), sources) if config.source else ()
    start = {"start": earlier[-1]} if earlier else {}
    choice = _plan_choice(train, model, spec, rows["train"], start.get("start")) if train.selects else ()
    inputs = rows | start | ({"select": choice[-1]} if choice else {})
    # Sets apart the trainings whose boxes or similarities were once computed in bfloat16.
    exact = {"loss": "float32"} if train.precision == "bfloat16" and config.dataset.traits.batch_loss else {}
    training = make_step("train", words, TrainSpec(**dict(spec), train=train), inputs, **exact)
    if snapshot := config.run.snapshot:
        words, spec = f"{words} epoch {snapshot}", spec.model_copy(update={"snapshot": snapshot})
    return Subject(words, spec, model, training, (*earlier, *choice))


def _plan_choice(
    train: Train, model: PinnedModel, spec: SubjectSpec, rows: Step, start: Step | None
) -> tuple[Step, ...]:
    """The steps that find `best`. The seed is left out of them unless the weights before tuning depend on it."""
    seed = None if start or spec.model.published or spec.model.weights else spec.seed
    subject, most = spec.model_copy(update={"headless": True, "seed": seed}), train.select.rows
    options = CacheOptions(pooling=train.select.pooling, max_rows=min(most, train.samples or most))
    inputs = {"rows": rows} | ({"subject": start} if start else {})
    cache = make_step("cache", f"{model.words} train", CacheSpec(subject=subject, cache=options), inputs)
    return rows, cache, make_step("select", model.words, SelectSpec(score=train.select.score), {"cache": cache})


def _plan_source(config: Config, sources: Sources) -> tuple[Step, ...]:
    splits = plan_splits(config, sources)
    source = plan_subject(config, splits, sources)
    check_applicable(config, source.model)
    rows = (step for name, step in splits.items() if name != "test")
    return (*source.earlier, *rows, *filter(None, [source.training]))
