"""Refusing, before any job starts, the settings that make no sense for a run's model or task."""

from collections.abc import Iterator

from lamina.registry import INPUTS, TASKS
from lamina.study.architectures import Family
from lamina.study.configs import Config
from lamina.study.plan.models import PinnedModel
from lamina.study.schema.tuning import FULL

_Problem = tuple[tuple[str, ...], str]
"""A path under `run`, and what is wrong there."""


def check_applicable(config: Config, model: PinnedModel) -> None:
    family, task = model.family, config.dataset.task
    if family and task not in family.tasks:
        problem = f"'{config.model_name}' does {', '.join(family.tasks)}, and '{config.dataset_name}' is {task}"
        raise config.document.error(config.place("model"), f"{problem}; choose another model, or another `task`")
    given = config.model.preprocess.identity()
    if family and given and not (kind := INPUTS.entries[family.inputs[0]]).has_pixels:
        cure = "a text model's length is the data's `max_length`" if kind.is_tokenised else "remove it"
        raise config.model_error("preprocess", f"is about images; {cure}")
    if family and "prompt" in given and not (config.dataset.traits.has_classes and family.has_two_towers):
        raise config.model_error("preprocess.prompt", "applies only to CLIP on labelled images; remove it")
    for path, problem in (*_of_task(config), *(_of_family(config, family) if family else ())):
        raise config.document.error(config.place(*path), problem)


def _of_task(config: Config) -> Iterator[_Problem]:
    task, cache, train = config.dataset.traits, config.run.cache, config.run.train
    data, given = f"'{config.dataset_name}' is {task.name}", train.identity() if train else {}
    if task.scores_each_token and cache.pooling != "readout":
        yield ("cache", "pooling"), f"does not apply to {task.name}, where each {task.sample} is a sample; remove it"
    if cache.skip_first and not task.predicts_next_token:
        yield ("cache", "skip_first"), f"applies to language modelling, and {data}"
    for key, value in given.items():
        name = value if key == "objective" else key
        if name not in task.training and (able := [one.name for one in TASKS.entries.values() if name in one.training]):
            what = f"'{value}' applies" if key == "objective" else "applies"
            yield ("train", key), f"{what} to {', '.join(able)}, and {data}; remove it"
    if "accumulate" in given and task.batch_loss:
        yield ("train", "accumulate"), f"would change {task.batch_loss}, which is no mean over rows; remove it"
    if train and task.embeds and train.objective == "per-layer":
        yield ("train", "objective"), f"'per-layer' needs a classifier, and {data}; use `aligned`"
    if train and task.embeds and train.batch_size < 2:
        yield ("train", "batch_size"), f"is 1, and {task.batch_loss} compares the rows of a batch; raise it"
    if train and train.selects and not task.has_classed_features:
        yield ("train", "layers"), f"`best` needs classes, and {data}; give numbers"


def _of_family(config: Config, family: Family) -> Iterator[_Problem]:
    name, train, pooling = config.model_name, config.run.train, config.run.cache.pooling
    if train and train.reads_inner_layers and not family.shared_readout:
        problem = f"'{train.objective}' needs one readout for all layers, and the widths of '{name}' differ by layer"
        yield ("train", "objective"), f"{problem}; use `standard`, or leave these runs out with `grid.exclude`"
    if train and train.objective in ("per-layer", "simclr") and family.has_two_towers:
        yield ("train", "objective"), f"'{train.objective}' needs a classifier, and '{name}' has none; use `aligned`"
    if train and train.adapters and not family.adapters:
        yield ("train", "adapters"), f"'{name}' has no place for them, as a transformer of one width has; remove it"
    if train and train.layers[-1] != "last" and not family.shared_readout:
        yield ("train", "layers"), f"the head of '{name}' fits only its last layer; end the list with `last`"
    if train and (train.layers != FULL or train.frozen_layers is not None) and family.has_two_towers:
        yield ("train",), f"'{name}' has two towers, so it trains whole; remove `layers` and `frozen_layers`"
    if train and train.selects and train.select.pooling not in family.poolings:
        yield ("train", "select", "pooling"), f"does not apply to '{name}'; choose from: {', '.join(family.poolings)}"
    if pooling not in family.poolings:
        yield ("cache", "pooling"), f"'{pooling}' does not apply to '{name}'; choose from: {', '.join(family.poolings)}"
