"""Which of its tasks a saved model has a head for. It imports no torch, so a refusal is quick."""

from dataclasses import dataclass, replace
from typing import Any

from lamina.errors import InputError
from lamina.registry import TASKS, tasks_with
from lamina.study.architectures import FAMILIES, hf_family
from lamina.study.configs import Config
from lamina.study.places import ADAPTER_CONFIG
from lamina.study.plan.hf_source import pin_hf
from lamina.study.plan.models import PinnedModel, pin_model
from lamina.study.sources import Sources

_ADAPTER_HEADS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}


@dataclass(frozen=True)
class Source:
    name: str
    pinned: PinnedModel
    task: str
    locations: dict[str, list[list[str]]]
    """As in `Sources`."""
    multi_label: bool
    """Whether each class has a probability of its own."""


def source_of(name: str, draft: Config, sources: Sources) -> Source:
    """`draft` is a run of the model on any data."""
    not_text = InputError(f"'{name}' is no model of text alone, so it cannot be traced; try `lamina inspect`")
    if not draft.model.hf:
        raise not_text
    found = pin_hf(draft, draft.model.hf, sources, wanted=None)
    about = found.base.about["config"]
    family = FAMILIES.entries[hf_family(about["model_type"], "No code that comes with a model is run here")]
    if family.inputs != ("text",):
        raise not_text
    places = [one.place for one in (found.adapter, found.base) if one and one.place]
    config: dict[str, Any] = next(filter(None, (place.settings("config.json") for place in places)), {})
    adapter = (places[0].settings(ADAPTER_CONFIG) or {}) if found.adapter else {}
    saved = [_ADAPTER_HEADS[kind]] if (kind := adapter.get("task_type")) in _ADAPTER_HEADS else about["architectures"]
    label = "number" if len(about["labels"]) == 1 and not found.adapter else "class"
    tasks = (one for one in TASKS.entries.values() if one.inputs == family.inputs and one.label == label)
    headed = next((one.name for one in tasks if any(own.endswith(one.saved_as) for own in saved)), None)
    task = headed or tasks_with(predicts_next_token=True)[0]
    run = replace(draft, dataset=draft.dataset.model_copy(update={"task": task}))
    if task not in family.tasks or (pinned := pin_model(run, sources)).has_trained_head is False:
        raise no_head(name, f", as it was saved as {saved[0]}" if saved else "")
    if config.get("problem_type") == "regression" and len(about["labels"]) > 1:
        raise InputError(f"'{name}' estimates several numbers, so it has no top prediction; try `lamina inspect`")
    return Source(name, pinned, task, sources.locations, config.get("problem_type") == "multi_label_classification")


def no_head(name: str, why: str = "") -> InputError:
    cure = "name a causal language model or a trained classifier, or use `lamina inspect` for its geometry and probes"
    return InputError(f"'{name}' has no head that reads the next token or a class from these layers{why}; {cure}")
