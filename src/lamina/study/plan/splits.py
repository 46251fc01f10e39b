"""The `prepare` steps of a run: one for each split, so that new test data never retrains."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from lamina.registry import is_input_file
from lamina.study.configs import Config
from lamina.study.plan.companions import companions_of, places_within
from lamina.study.plan.hub_data import pin_hub_splits
from lamina.study.plan.leakage import check_shifted, check_source
from lamina.study.plan.models import pin_model
from lamina.study.plan.portions import Portion
from lamina.study.schema.base import SplitName
from lamina.study.schema.data import COLUMNS, MISSING, PERHAPS_MISSING, UNLABELLED
from lamina.study.schema.prepare import CUT_ORDER, Prepare, Reading, Size, Source
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step

_SOURCE_KEYS = ("builtin", "files", "hub", "subset", "hub_splits", "sheet")
_NOT_READING = (*_SOURCE_KEYS, "also_classes", "coarse", "split", "limit", "metrics", "positive")

Provided = dict[SplitName, Source]


def plan_splits(config: Config, sources: Sources) -> dict[str, Step]:
    dataset = config.dataset
    provided = _pin(config, sources)
    cuts = _cuts(config, provided)
    if config.source:
        check_source(config, functools.partial(portions_of, sources=sources))
    own = [split for split in CUT_ORDER if split in provided]
    if dataset.split.group is not None and "train" in provided and own:
        sources.notices.append(
            f"`split.group` parts only the rows that `split` cuts, and '{config.dataset_name}' comes with its own "
            f"{' and '.join(own)} rows. Check that they share no `{dataset.split.group}` with the training rows, or "
            "list all files under `train` and cut them with `split`."
        )
    steps: dict[str, Step] = {}
    reading, odd = _reading(config), _odd_classes(config, sources)
    labelled: SplitName = "test" if dataset.unlabelled_train else "train"
    for split in (*provided, *cuts):
        origin = _origin(config, split) if split in cuts else split
        taken = {name: size for name, size in cuts.items() if _origin(config, name) == origin}
        settings = Prepare(
            split=split,
            source=provided[origin],
            reading=reading if origin == "train" else reading.model_copy(update={"unlabelled_train": False}),
            cuts={"test": taken["test"]} if split == "test" and "test" in taken else taken,
            group=dataset.split.group if taken or _is_folded_by_group(config, split, provided) else None,
            classes_from=provided.get(labelled) if origin != labelled and dataset.traits.label else None,
            limit=dataset.limit.get(split),
        )
        words = f"{dataset.builtin or dataset.task} {split}"
        step = make_step("prepare", words, settings, {})
        if dataset.coarse:
            settings = settings.model_copy(update={"coarse": dataset.coarse, "rows_id": step.id})
            step = make_step("prepare", f"{words} coarse", settings, {})
        steps[split] = replace(step, settings=settings.model_copy(update={"also_classes": odd}).identity())
    return steps


def _reading(config: Config) -> Reading:
    return Reading(**{key: value for key, value in config.dataset.identity().items() if key not in _NOT_READING})


def _odd_classes(config: Config, sources: Sources) -> list[str]:
    """The classes that the study or the model declares, and whose names would otherwise mark a missing label."""
    model, marks = config.model, PERHAPS_MISSING | UNLABELLED
    if not config.dataset.traits.has_row_classes:
        return []
    labels = model.head if isinstance(model.head, list) else pin_model(config, sources).labels if model.hf else ()
    odd = [name for name in labels if name and (name.casefold() in MISSING or name in marks)]
    return sorted({*config.dataset.also_classes, *odd})


def same_rows(one: Step, other: Step) -> bool:
    """Whether two `prepare` steps differ in their labels at most."""
    return (one.spec(Prepare).rows_id or one.id) == (other.spec(Prepare).rows_id or other.id)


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
    # The columns of inputs decide which rows are copies, and those move together.
    reading = dataset.model_dump(include={"task", "reader", "header", "max_seconds", *COLUMNS})
    reading["group"] = dataset.split.group
    portions: dict[str, Portion] = {}
    for origin, source in provided.items():
        holders, order = _holders(config, origin, source, sources), {"source": source, **reading}
        rest = Portion(holders, order, grouped=dataset.split.group is not None, sheet=source.sheet)
        for split, size in cuts.items():
            if _origin(config, split) == origin:
                portions[split], rest = rest.cut(size)
        portions[origin] = rest
    return portions


def _holders(config: Config, split: SplitName, source: Source, sources: Sources) -> frozenset[Hashable]:
    """Each file counts, since two lists or globs may share only some. Images that a table names are not its rows."""
    if not config.dataset.files:
        return frozenset([(source.builtin, source.hub, source.hub_folder, source.subset, source.part)])
    paths = sources.paths(config.document, config.place("data", "files", split), config.dataset.files[split])
    tables = [path for path in paths if path.is_file() and not is_input_file(path.name)]
    return frozenset(sources.once(path, functools.partial(sources.digests.of, [path])) for path in tables or paths)


def _pin(config: Config, sources: Sources) -> Provided:
    """The source of each split that the data set brings with it."""
    if builtin := config.dataset.builtin:
        return {split: Source(builtin=builtin, part=split) for split in ("train", "test")}
    if hub := config.dataset.hub:
        return pin_hub_splits(config, hub, sources)
    return {split: _pin_files(config, split, names, sources) for split, names in (config.dataset.files or {}).items()}


def _pin_files(config: Config, split: SplitName, patterns: Sequence[str], sources: Sources) -> Source:
    where = config.place("data", "files", split)
    digest = sources.pin_files(config.document, where, patterns)
    paths = sources.paths(config.document, where, patterns)
    if config.dataset.reader:
        return Source(files=digest, names=[path.name for path in paths])
    if companions := companions_of(paths, reading := _reading(config)):
        digest = sources.pin_files(config.document, where, [*patterns, *map(str, companions)])
    packed = [Path(path.stem).suffix.lower() for path in paths if path.suffix.lower() == ".gz"]
    sheet = sheets.get(split) if isinstance(sheets := config.dataset.sheet, dict) else sheets
    within = places_within([*paths, *companions], reading)
    return Source(files=digest, packed=packed if any(packed) else [], sheet=sheet, within=within)


def _is_folded_by_group(config: Config, split: SplitName, provided: Provided) -> bool:
    """Whether a probe on an uncut split would be cross-validated. Other uncut files need not have the column."""
    if not config.dataset.traits.has_labelled_features:
        return False
    return "train" not in provided or split == config.dataset.split.validation_from == "train"


def _origin(config: Config, cut: SplitName) -> SplitName:
    return config.dataset.split.validation_from if cut == "validation" else "train"


def _cuts(config: Config, provided: Provided) -> dict[SplitName, Size]:
    cuts: dict[SplitName, Size] = {}
    for split in CUT_ORDER:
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
    if config.dataset.unlabelled_train and config.run.train:
        raise config.document.error(config.place("data", "unlabelled_train"), "training needs labels; remove it")
    if (config.run.train or any(_origin(config, cut) == "train" for cut in cuts)) and "train" not in provided:
        problem = "has no `train` split to train on or to cut other splits from"
        raise config.document.error(config.place("data", "hub" if config.dataset.hub else "files"), problem)
    return cuts
