"""What a step that is still to do will take, going by like steps in the store."""

import contextlib
import functools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from lamina.store.digests import files_under
from lamina.store.journal import JournalReader
from lamina.store.layout import StepFolder
from lamina.store.manifest import read_manifest
from lamina.store.records import digest_of, read_record
from lamina.store.skipped import ending_of
from lamina.store.sweep import stored_steps
from lamina.study.frozen import FrozenPlan
from lamina.study.schema.prepare import Prepare
from lamina.study.step import Step

MOST_SAMPLES = 5
_DRAWS = ("seed", "sample_seed", "subset", "snapshot")
_OF_THE_PACE = ("batch_size", "samples", "layers", "adapters", "precision")
"""With the model, the data and the length, the settings in which two trainings must agree to be alike."""


@dataclass(frozen=True)
class Estimate:
    """None where there is nothing to go by."""

    seconds: float | None
    bytes: int | None


class _Cost(NamedTuple):
    seconds: float | None
    bytes: int
    gpus: int


class Estimates:
    """Steps are alike if they differ in their seeds alone, or in how the networks that they read were trained.

    Failing that, a training goes by others of its model, data and batch size, in proportion to its length. A time
    counts only if it was taken with as many GPUs.
    """

    def __init__(self, frozen: FrozenPlan) -> None:
        self._frozen = frozen
        self._steps = dict(frozen.plan.steps)
        for key in stored_steps(frozen.results):
            if key not in self._steps and not key.startswith(("tables/", "report/")):
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # Damaged, or just deleted.
                    self._steps[key] = Step(**read_record(frozen.results.step(key).spec))
        self._likeness: dict[tuple[str, bool], str] = {}
        self._alike: dict[str, list[str]] = defaultdict(list)
        for key in self._steps:
            for likeness in {self._like(key, loosely=False), self._like(key, loosely=True)}:
                self._alike[likeness].append(key)
        self._costs: dict[str, _Cost | None] = {}
        self._sizes: dict[str, int] = {}
        self._samples = functools.cache(self._sample)

    def of(self, key: str) -> Estimate:
        step, gpus = self._steps[key], self._frozen.plan.needs[key].gpus or 0
        seconds = size = None
        for likeness in dict.fromkeys(self._like(key, loosely=loosely) for loosely in (False, True)):
            paces, sizes = self._samples(likeness, gpus)
            seconds = median(paces) * _length(step) if seconds is None and paces else seconds
            size = round(median(sizes)) if size is None and sizes else size
        return Estimate(seconds, self._copied_bytes(step) if size is None else size)

    def look_again(self) -> None:
        """For steps that have finished since."""
        self._costs = {key: cost for key, cost in self._costs.items() if cost}
        self._samples.cache_clear()

    def source_bytes(self, step: Step) -> int | None:
        """Of the user's files that a `prepare` step reads."""
        digest = step.spec(Prepare).source.files if step.kind == "prepare" else None
        if digest is None or digest not in self._frozen.plan.locations:
            return None
        if digest not in self._sizes:
            paths = map(Path, self._frozen.plan.locations[digest][0])
            files = (file for path in paths for file in (files_under(path) if path.is_dir() else [path]))
            self._sizes[digest] = sum(file.stat().st_size for file in files)
        return self._sizes[digest]

    def _sample(self, likeness: str, gpus: int) -> tuple[list[float], list[int]]:
        """The seconds for each unit of length, and the sizes, of the first such steps that have finished."""
        paces, sizes = list[float](), list[int]()
        for other in self._alike[likeness]:
            if len(paces) < MOST_SAMPLES and (cost := self._cost(other)):
                sizes.append(cost.bytes)
                if cost.seconds is not None and cost.gpus == gpus:
                    paces.append(cost.seconds / _length(self._steps[other]))
        return paces, sizes

    def _copied_bytes(self, step: Step) -> int | None:
        """A prepared split is about as large as its files. What is cut from them counts with the rest."""
        if (size := self.source_bytes(step)) is None or (settings := step.spec(Prepare)).limit:
            return None
        return 0 if settings.split in settings.cuts else size

    def _like(self, key: str, *, loosely: bool) -> str:
        if (step := self._steps.get(key)) is None or step.kind in ("prepare", "tables", "report"):
            return key
        if (key, loosely) not in self._likeness:
            settings = _without_draws(step.settings)
            inputs = {role: self._as_input(other) for role, other in step.inputs.items()}
            if loosely and step.kind == "train":
                train, inputs = settings["train"], {"train": inputs["train"]}
                settings["train"] = ["steps" in train, *map(train.get, _OF_THE_PACE)]
            self._likeness[key, loosely] = digest_of([step.kind, settings, inputs])
        return self._likeness[key, loosely]

    def _as_input(self, key: str) -> str:
        if (step := self._steps.get(key)) and step.kind == "train":
            return digest_of([step.settings["model"], step.settings["train"].get("layers"), step.inputs["train"]])
        return self._like(key, loosely=False)

    def _cost(self, key: str) -> _Cost | None:
        if key not in self._costs:
            self._costs[key] = _cost_of(self._frozen.results.step(key))
        return self._costs[key]


def _cost_of(folder: StepFolder) -> _Cost | None:
    if not (manifest := read_manifest(folder)) or ending_of(folder.path):
        return None
    seconds = None
    for attempt in JournalReader(folder.journal).attempts():
        if attempt.id == manifest.attempt and attempt.ended:
            # A training that was resumed also records the time of its earlier attempts.
            trained = (point.value for point in attempt.points if point.key == "train_seconds")
            seconds = max([attempt.ended - attempt.started, *trained])
    size = sum(output["bytes"] for output in manifest.outputs.values())
    return _Cost(seconds, size, manifest.environment.get("gpus", 0))


def _without_draws(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: item if key == "model" else _without_draws(item) for key, item in value.items() if key not in _DRAWS
        }
    return value


def _length(step: Step) -> int:
    train = step.settings["train"] if step.kind == "train" else {}
    return int(train.get("steps") or train.get("epochs") or 1)
