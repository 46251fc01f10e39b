"""The `prepare` steps of a run: one for each split, so that new test data never retrains."""

from typing import Any

from lamina.study.configs import Config
from lamina.study.schema.base import SplitName
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step

_CUT_ORDER: tuple[SplitName, ...] = ("test", "validation")
"""Test rows are cut first, so they are the same whether or not validation rows are held out."""


def plan_splits(config: Config, sources: Sources) -> dict[str, Step]:
    dataset = config.dataset
    provided = _pin(config, sources)
    cuts = _cuts(config, provided)
    reading = {key: value for key, value in dataset.identity().items() if key not in _PLANNED_HERE}
    steps: dict[str, Step] = {}
    for split in (*provided, *cuts):
        origin = "train" if split in cuts else split
        settings: dict[str, Any] = {"split": split, "source": provided[origin], "reading": reading}
        if origin == "train" and cuts:
            settings["cuts"] = {"test": cuts["test"]} if split == "test" else cuts
        if origin != "train" and "train" in provided:
            settings["classes_from"] = provided["train"]
        if split in dataset.limit:
            settings["limit"] = dataset.limit[split]
        steps[split] = make_step("prepare", f"{dataset.builtin or dataset.task} {split}", settings, {})
    return steps


_PLANNED_HERE = ("builtin", "files", "split", "limit", "metrics")


def _pin(config: Config, sources: Sources) -> dict[SplitName, dict[str, str]]:
    """The source of each split that the data set brings with it."""
    if builtin := config.dataset.builtin:
        return {split: {"builtin": builtin, "part": split} for split in ("train", "test")}
    return {
        split: {"files": sources.pin_files(config.document, config.place("data", "files", split), patterns)}
        for split, patterns in (config.dataset.files or {}).items()
    }


def _cuts(config: Config, provided: dict[SplitName, dict[str, str]]) -> dict[SplitName, float | str]:
    cuts: dict[SplitName, float | str] = {}
    for split in _CUT_ORDER:
        size = getattr(config.dataset.split, split)
        if size and split in provided:
            problem = f"the data set already has a {split} split; remove one of the two"
            raise config.document.error(config.place("data", "split", split), problem)
        if size:
            cuts[split] = size
        elif size is None and split == "validation" and config.run.train and split not in provided:
            cuts[split] = "default"
    if (cuts or config.run.train) and "train" not in provided:
        problem = "has no `train` split to train on or to cut other splits from"
        raise config.document.error(config.place("data", "files"), problem)
    return cuts
