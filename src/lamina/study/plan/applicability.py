"""Refusing, before any job starts, the settings that make no sense for a run's model or task."""

from collections.abc import Iterator, Sequence

from lamina.study.architectures import TRAITS, Family
from lamina.study.configs import Config
from lamina.study.load import Study
from lamina.study.plan.models import PinnedModel
from lamina.study.schema.data import CLASSIFICATION
from lamina.study.schema.tuning import FULL
from lamina.study.sources import Sources

NEED_EQUAL_WIDTHS = ("cosine", "cosine_raw")
_READ_INNER_LAYERS = ("aligned", "alternating", "cosine", "per-layer")

_TRAINING_TASKS = {
    "estimator": ("language-modelling",),
    "distillation": (*CLASSIFICATION, "regression", "language-modelling"),
    "label_smoothing": (*CLASSIFICATION, "language-modelling"),
    "mixup": ("image-classification",),
    "label_noise": CLASSIFICATION,
}
"""The settings of `train` that only some tasks have a use for."""

_Problem = tuple[tuple[str, ...], str]
"""A path under `run`, and what is wrong there."""


def check_applicable(config: Config, model: PinnedModel) -> None:
    family, task = model.family, config.dataset.task
    if family and task not in family.tasks:
        able = [name for name, other in TRAITS.items() if task in other.tasks]
        problem = f"'{config.model_name}' does {' and '.join(family.tasks)}, and '{config.dataset_name}' is {task}"
        raise config.document.error(config.place("model"), f"{problem}; the families for that are {', '.join(able)}")
    given = config.model.preprocess.identity()
    if family and not family.takes_images and given:
        raise config.model_error("preprocess", "is about images; a text model's length is the data's `max_length`")
    if family and "prompt" in given and not (task == "image-classification" and "image-text" in family.tasks):
        raise config.model_error("preprocess.prompt", "applies only to CLIP on labelled images; remove it")
    for path, problem in (*_of_task(config), *_of_training(config), *(_of_family(config, family) if family else ())):
        raise config.document.error(config.place(*path), problem)


def check_cosine(study: Study, models: Sequence[PinnedModel], sources: Sources) -> None:
    similarity = study.file.analyses.similarity
    uneven = [model.words for model in models if model.family and not model.family.shared_readout]
    if not uneven or not similarity or not set(similarity.measures) & set(NEED_EQUAL_WIDTHS):
        return
    problem = f"the sample-wise cosine needs equal widths, and those of {uneven[0]} differ by layer"
    where = ("analyses", "similarity", "measures")
    if len(uneven) == len(models) and "measures" in similarity.model_fields_set:
        raise study.document.error(where, f"{problem}; remove it, and use cka, which takes any")
    sources.notices.append(f"{study.document.error(where, problem)}, so it is left out for such models.")


def _of_task(config: Config) -> Iterator[_Problem]:
    task, cache, train = config.dataset.task, config.run.cache, config.run.train
    if train and train.augment and task in ("text-classification", "language-modelling"):
        yield ("train", "augment"), f"changes images, and '{config.dataset_name}' is text; remove it"
    if train and train.augment and task == "detection":
        yield ("train", "augment"), "would move the image and leave its boxes behind; remove it for detection"
    if task == "language-modelling" and cache.pooling != "readout":
        yield ("cache", "pooling"), "does not apply to language modelling, where each token is a sample; remove it"
    if task != "language-modelling" and cache.skip_first:
        yield ("cache", "skip_first"), f"applies to language modelling, and '{config.dataset_name}' is {task}"


def _of_training(config: Config) -> Iterator[_Problem]:
    task, given = config.dataset.task, config.run.train.identity() if config.run.train else {}
    for key, tasks in _TRAINING_TASKS.items():
        if key in given and task not in tasks:
            yield ("train", key), f"applies to {', '.join(tasks)}, and '{config.dataset_name}' is {task}; remove it"
    if "accumulate" in given and task == "image-text":
        yield ("train", "accumulate"), "would change the contrastive loss, which compares a batch's rows; remove it"
    if "accumulate" in given and task == "detection":
        yield ("train", "accumulate"), "would change the loss, which is divided by a batch's boxes; remove it"
    if given.get("objective") == "simclr" and task != "image-classification":
        yield ("train", "objective"), f"'simclr' is for labelled images, and '{config.dataset_name}' is {task}"
    if config.run.train and config.run.train.selects and task not in CLASSIFICATION:
        yield ("train", "layers"), f"`best` needs classes, and '{config.dataset_name}' is {task}; give numbers"


def _of_family(config: Config, family: Family) -> Iterator[_Problem]:
    name, train, pooling = config.model_name, config.run.train, config.run.cache.pooling
    if train and train.objective in _READ_INNER_LAYERS and not family.shared_readout:
        problem = f"'{train.objective}' needs one readout for all layers, and the widths of '{name}' differ by layer"
        yield ("train", "objective"), f"{problem}; use `standard`, or leave these runs out with `grid.exclude`"
    if train and train.objective in ("per-layer", "simclr") and "image-text" in family.tasks:
        yield ("train", "objective"), f"'{train.objective}' needs a classifier, and '{name}' has none; use `aligned`"
    if train and train.adapters and not family.adapters:
        able = ", ".join(key for key, other in TRAITS.items() if other.adapters)
        yield ("train", "adapters"), f"'{name}' has no place for them; the families that have are {able}"
    if train and train.layers[-1] != "last" and not family.shared_readout:
        yield ("train", "layers"), f"the head of '{name}' fits only its last layer; end the list with `last`"
    if train and (train.layers != FULL or train.frozen_layers is not None) and "image-text" in family.tasks:
        yield ("train",), f"'{name}' has two towers, so it trains whole; remove `layers` and `frozen_layers`"
    if train and train.selects and train.select.pooling not in family.poolings:
        yield ("train", "select", "pooling"), f"does not apply to '{name}'; choose from: {', '.join(family.poolings)}"
    if train and train.augment and not family.takes_images:
        yield ("train", "augment"), f"changes images, and '{name}' reads text; remove it"
    if pooling not in family.poolings:
        yield ("cache", "pooling"), f"'{pooling}' does not apply to '{name}'; choose from: {', '.join(family.poolings)}"
