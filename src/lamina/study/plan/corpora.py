"""The `tokenise` steps. A step that runs a language model waits for them, and they are in nobody's id."""

from collections.abc import Mapping

from lamina.study.architectures import FAMILIES
from lamina.study.plan.parts import Part
from lamina.study.schema.prepare import Prepare
from lamina.study.specs import PinnedSettings, SubjectSpec
from lamina.study.step import Step, make_step


def plan_corpora(part: Part, steps: Mapping[str, Step]) -> list[Step]:
    """One for each split of running text that the part reads. `steps` holds its inputs."""
    splits = (steps[key] for key in part.step.inputs.values() if key.startswith("prepare/"))
    return [
        make_step("tokenise", split.slug, _tokenizer(part), {"rows": split})
        for split in splits
        if split.spec(Prepare).reading.traits.predicts_next_token
    ]


def _tokenizer(part: Part) -> SubjectSpec:
    """Only what decides it, so that all seeds, sizes and trainings of a model share its tokens."""
    own = part.step.settings.get("subject") if part.step.kind == "cache" else None
    spec = SubjectSpec.model_validate(own) if own else part.owner.subject.spec
    model, reading = spec.model.identity(), spec.reading
    if spec.model.family in (None, *FAMILIES.entries):
        model = {key: value for key, value in model.items() if key in ("hf", "adapter", "trust_remote_code")}
        reading = {key: value for key, value in reading.items() if key in ("adapter_commit", "code_commits")}
    return SubjectSpec(model=PinnedSettings.model_validate(model), seed=None, commit=spec.commit, reading=reading)
