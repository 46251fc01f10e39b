"""Planning and running a data set's `prepare` steps alone, through the real plan and runner."""

import numpy as np

from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.steps.runner import run_step
from lamina.store.journal import JournalReader
from lamina.store.layout import log_tail
from lamina.store.manifest import read_manifest
from lamina.study.frozen import FrozenPlan
from lamina.study.load import load_study
from lamina.study.plan.build import Plan
from lamina.study.plan.code import StepCode
from lamina.study.plan.requests import Need
from lamina.study.plan.splits import plan_splits
from lamina.study.sources import Sources
from lamina.study.state import Status
from tests.lab import TINY_VIT


class Bench:
    def __init__(self, lab):
        self.lab, self.folder = lab, lab.folder
        self.notices = []

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def plan(self, *, train=None, plugins=None, preview=False, **dataset):
        """The steps by split. No model takes part, so the study's own need not suit the task."""
        values = {"datasets": {"data": dataset}, "models": {"tiny": TINY_VIT}, "run": {"train": train}}
        self._study = load_study(self.lab.write(base=values | {"plugins": plugins or {}}), (), ())
        self._sources = Sources(self.lab.results, provisional=preview)
        steps = plan_splits(self._study.configs[0], self._sources)
        self.notices = list(self._sources.notices)
        return steps

    def ids(self, **dataset):
        return {split: step.id for split, step in self.plan(**dataset).items()}

    def prepare(self, *, threads=1, **dataset):
        steps, results = self.plan(**dataset), self.lab.results
        plan = Plan(
            steps={step.key: step for step in steps.values()},
            needs={step.key: Need() for step in steps.values()},
            locations=self._sources.locations,
            plugins={plugin.code.digest: plugin.code for plugin in self._study.plugins},
            code={step.key: StepCode("", [], []) for step in steps.values()},
        )
        frozen = FrozenPlan("test", self.folder, results, plan, dict.fromkeys(plan.steps, Status("todo")))
        for key in plan.steps:
            status, folder = run_step(frozen, key, threads), results.step(key)
            if status == 2:
                raise InputError(JournalReader(folder.journal).attempts()[-1].error)
            if status:
                raise RuntimeError(log_tail(folder.log, 40))
            self.notices += read_manifest(folder).notices
        return {split: PreparedSplit(results.step(step.key).path) for split, step in steps.items()}

    def read(self, files, **dataset):
        return self.prepare(files={"test": files}, **dataset)["test"]

    def said(self, words):
        return any(words in notice for notice in self.notices)


def labels_of(split):
    classes, labels = split.summary.classes, split.column("label").tolist()
    return [classes[label] for label in labels] if classes else labels


def rows_of(split):
    texts = [split.texts(column=name) for name in ("text", "text_pair") if split.has(name)]
    return list(zip(*texts, labels_of(split), strict=True))


def images_of(split):
    return split.images(np.arange(len(split)))
