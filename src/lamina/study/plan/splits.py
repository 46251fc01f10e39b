"""The `prepare` steps of a run: one for each split, so that new test data never retrains."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.study.configs import Config
from lamina.study.plan.companions import IMAGE_SUFFIXES, companions_of, places_within
from lamina.study.plan.hub_data import pin_hub_splits
from lamina.study.plan.leakage import check_shifted, check_source
from lamina.study.plan.models import pin_model
from lamina.study.plan.portions import Portion
from lamina.study.schema.base import SplitName
from lamina.study.schema.data import CLASSIFICATION, MISSING, PERHAPS_MISSING, UNLABELLED
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step

_CUT_ORDER: tuple[SplitName, ...] = ("test", "validation")
"""Test rows are cut first, so they are the same whether or not validation rows are held out."""

_SOURCE_KEYS = ("builtin", "files", "hub", "subset", "hub_splits", "sheet")
_NOT_READING = (*_SOURCE_KEYS, "also_classes", "coarse", "split", "limit", "metrics", "positive")

Provided = dict[SplitName, dict[str, Any]]


def plan_splits(config: Config, sources: Sources) -> dict[str, Step]:
    dataset = config.dataset
    provided = _pin(config, sources)
    cuts = _cuts(config, provided)
    if config.source:
        check_source(config, functools.partial(portions_of, sources=sources))
    reading = {key: value for key, value in dataset.identity().items() if key not in _NOT_READING}
    steps: dict[str, Step] = {}
    for split in (*provided, *cuts):
        origin = _origin(config, split) if split in cuts else split
        settings: dict[str, Any] = {"split": split, "source": provided[origin], "reading": reading}
        if taken := {name: size for name, size in cuts.items() if _origin(config, name) == origin}:
            settings["cuts"] = {"test": taken["test"]} if split == "test" and "test" in taken else taken
        if dataset.split.group is not None and (taken or _is_folded_by_group(config, split, provided)):
            settings["group"] = dataset.split.group
        if origin != "train" and "train" in provided and dataset.task not in ("language-modelling", "image-text"):
            settings["classes_from"] = provided["train"]
        if split in dataset.limit:
            settings["limit"] = dataset.limit[split]
        words = f"{dataset.builtin or dataset.task} {split}"
        steps[split] = make_step("prepare", words, (), {}, **settings)
        if dataset.coarse:
            relabelled = settings | {"coarse": dataset.coarse, "rows_id": steps[split].id}
            steps[split] = make_step("prepare", f"{words} coarse", (), {}, **relabelled)
    # These decide only whether a label is refused, never what the rows are, so they stay out of the id.
    declared = {"also_classes": names} if (names := _odd_classes(config, sources)) else {}
    return {
        split: replace(step, settings=step.settings | declared, uses=frozenset([dataset.task]))
        for split, step in steps.items()
    }


def _odd_classes(config: Config, sources: Sources) -> list[str]:
    """The classes that the study or the model declares, and whose names would otherwise mark a missing label."""
    model, marks = config.model, PERHAPS_MISSING | UNLABELLED
    if config.dataset.task not in CLASSIFICATION:
        return []
    labels = model.head if isinstance(model.head, list) else pin_model(config, sources).labels if model.hf else ()
    odd = [name for name in labels if name and (name.casefold() in MISSING or name in marks)]
    return sorted({*config.dataset.also_classes, *odd})


def same_rows(one: Step, other: Step) -> bool:
    """Whether two `prepare` steps differ in their labels at most."""
    return bool(one.settings.get("rows_id", one.id) == other.settings.get("rows_id", other.id))


def plan_shifted(config: Config, second: Config, sources: Sources) -> Step:
    """The rows of `second`, the data set in `test_on`."""
    name, where = second.dataset_name, config.place("test_on")
    if second.dataset.task != config.dataset.task:
        problem = f"'{name}' is {second.dataset.task}, and the run is {config.dataset.task}"
        raise config.document.error(where, f"{problem}; for a new task, use `train.start_from`")
    if not (config.run.train or config.model.published):
        problem = "needs a run that trains, or a published model; for others, make `dataset` an axis"
        raise config.document.error(where, problem)
    splits = plan_splits(second, sources)
    if (held_out := "test" if "test" in splits else "validation") not in splits:
        raise config.document.error(where, f"'{name}' has no test split; add the file, or cut one with `split`")
    check_shifted(config, portions_of(second, sources)[held_out], functools.partial(portions_of, sources=sources))
    return splits[held_out]


def portions_of(config: Config, sources: Sources) -> dict[str, Portion]:
    dataset, provided = config.dataset, _pin(config, sources)
    cuts = _cuts(config, provided)
    # The columns of texts and images decide which rows are copies, and those move together.
    reading = dataset.model_dump(include={"task", "reader", "header", "label", "image", "text", "text_pair"})
    reading["group"] = dataset.split.group
    portions: dict[str, Portion] = {}
    for origin, source in provided.items():
        holders, order = _holders(config, origin, source, sources), {"source": source, **reading}
        rest = Portion(holders, order, grouped=dataset.split.group is not None)
        for split, size in cuts.items():
            if _origin(config, split) == origin:
                portions[split], rest = rest.cut(size)
        portions[origin] = rest
    return portions


def _holders(config: Config, split: SplitName, source: dict[str, Any], sources: Sources) -> frozenset[Hashable]:
    """Each file counts, since two lists or globs may share only some. Images that a table names are not its rows."""
    if not config.dataset.files:
        return frozenset([tuple(value for key, value in source.items() if key != "commit")])
    paths = sources.paths(config.document, config.place("data", "files", split), config.dataset.files[split])
    tables = [path for path in paths if path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES]
    return frozenset(sources.once(path, functools.partial(sources.digests.of, [path])) for path in tables or paths)


def _pin(config: Config, sources: Sources) -> Provided:
    """The source of each split that the data set brings with it."""
    if builtin := config.dataset.builtin:
        return {split: {"builtin": builtin, "part": split} for split in ("train", "test")}
    if hub := config.dataset.hub:
        return pin_hub_splits(config, hub, sources)
    return {split: _pin_files(config, split, names, sources) for split, names in (config.dataset.files or {}).items()}


def _pin_files(config: Config, split: SplitName, patterns: Sequence[str], sources: Sources) -> dict[str, Any]:
    where = config.place("data", "files", split)
    digest = sources.pin_files(config.document, where, patterns)
    paths = sources.paths(config.document, where, patterns)
    # A digest holds only a file's last suffix. Where more of the name can change the rows, it goes into the id too.
    if config.dataset.reader:
        return {"files": digest, "names": [path.name for path in paths]}
    if companions := companions_of(paths, config.dataset.task):
        digest = sources.pin_files(config.document, where, [*patterns, *map(str, companions)])
    packed = [Path(path.stem).suffix.lower() for path in paths if path.suffix.lower() == ".gz"]
    source: dict[str, Any] = {"files": digest, "packed": packed} if any(packed) else {"files": digest}
    sheets = config.dataset.sheet
    if sheet := sheets.get(split) if isinstance(sheets, dict) else sheets:
        source["sheet"] = sheet
    within = places_within([*paths, *companions], config.dataset.task)
    return source | {"within": within} if within else source


def _is_folded_by_group(config: Config, split: SplitName, provided: Provided) -> bool:
    """Whether a probe on an uncut split would be cross-validated. Other uncut files need not have the column."""
    if config.dataset.task not in (*CLASSIFICATION, "regression"):
        return False
    return "train" not in provided or split == config.dataset.split.validation_from == "train"


def _origin(config: Config, cut: SplitName) -> SplitName:
    return config.dataset.split.validation_from if cut == "validation" else "train"


def _cuts(config: Config, provided: Provided) -> dict[SplitName, float | str]:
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
    if config.dataset.split.validation_from == "test" and ("test" not in provided or "validation" in provided):
        problem = "applies only to a data set that comes with a test split and no validation split; remove it"
        raise config.document.error(config.place("data", "split", "validation_from"), problem)
    if (config.run.train or any(_origin(config, cut) == "train" for cut in cuts)) and "train" not in provided:
        problem = "has no `train` split to train on or to cut other splits from"
        raise config.document.error(config.place("data", "hub" if config.dataset.hub else "files"), problem)
    return cuts
