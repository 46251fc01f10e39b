"""Why two runs cannot be stitched, as far as that is known before any job starts."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from lamina.analyses.stitching.settings import Stitching
from lamina.registry import tasks_with
from lamina.store.records import digest_of
from lamina.study.hub import split_revision
from lamina.study.plan.leakage import chose_weights, trainings
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.splits import portions_of
from lamina.study.sources import Sources


def obstacles(bottom: PlannedRun, top: PlannedRun, experiment: Stitching, sources: Sources) -> Iterator[str]:
    """Each with its cure. The first is the most basic, and later ones may rest on its absence."""
    yield from _of_tasks(bottom, top)
    yield from _of_models(bottom, top, experiment)
    yield from _of_tokens(bottom, top, sources)
    yield from _of_rows(bottom, top, sources)


def _of_tasks(bottom: PlannedRun, top: PlannedRun) -> Iterator[str]:
    if (task := top.config.dataset.task) not in (able := tasks_with(gives_probabilities=True, has_tags=False)):
        yield f"stitching has no penalty for {task}; it has for {', '.join(able)}"
    if bottom.config.dataset.traits.has_objects:
        yield f"the layers of '{bottom.config.model_name}' hold a detector's queries, which match no place in an image"
    if (below := bottom.config.input_kind.noun) != (above := top.config.input_kind.noun):
        names = f"'{bottom.config.model_name}' reads {below}, and '{top.config.model_name}' {above}"
        yield f"{names}, so they cannot be stitched; narrow the pairs with `where`"


def _of_models(bottom: PlannedRun, top: PlannedRun, experiment: Stitching) -> Iterator[str]:
    names = f"'{bottom.config.model_name}' and '{top.config.model_name}'"
    below, above = bottom.subject.model.family, top.subject.model.family
    if top.subject.has_trained_head is False:
        problem = f"the top of a stitched pair needs a trained head, and '{top.config.model_name}' has none"
        yield f"{problem}; choose trained runs with `top`"
    if below and above and below.has_positions != above.has_positions:
        yield f"{names} cannot be stitched: an MLP has one vector for an image, and the other one for each place in it"
    if below and above and below.pads_clips != above.pads_clips:
        problem = f"{names} cannot be stitched: only one pads every clip to one length, so their frames do not match"
        yield f"{problem}; narrow the pairs with `where`"
    if "random" in experiment.controls and (train := bottom.config.run.train) and train.layers[-1] != "last":
        yield "the bottom's `train.layers` may drop blocks that an untrained one has; take `random` out of `controls`"
    if experiment.tolerance > 1 and top.config.dataset.traits.higher_is_better:
        yield "`tolerance` is a share of the rows, from 0 to 1; for five points, write 0.05"
    # A shared readout comes with equal widths, which no CNN has.
    if above and above.shared_readout and experiment.kernel != [1]:
        yield f"`kernel` is that of a convolution, and '{top.config.model_name}' is no CNN; remove it"
    if below and top.config.dataset.traits.predicts_next_token and top.config.dataset.task not in below.tasks:
        yield f"'{bottom.config.model_name}' reads ahead, and would show a language model the token it is to predict"


def _of_tokens(bottom: PlannedRun, top: PlannedRun, sources: Sources) -> Iterator[str]:
    if not top.config.input_kind.is_tokenised or bottom.config.model.hf == top.config.model.hf:
        return
    if len({_vocabulary_of(run, sources) for run in (bottom, top)} - {""}) > 1:
        names = f"'{bottom.config.model_name}' and '{top.config.model_name}'"
        yield f"{names} tokenise text differently, so their tokens do not match; pair models with one tokenizer"


def _vocabulary_of(run: PlannedRun, sources: Sources) -> str:
    """A digest. Empty if it cannot be read here, which leaves the check to the job."""
    name, commit, config = run.config.model.hf, run.subject.model.commit, run.config
    if not name or (commit or "").startswith("provisional"):
        return ""

    def read() -> str:
        from huggingface_hub import hf_hub_download

        try:
            if commit:
                path = Path(hf_hub_download(split_revision(name)[0], "tokenizer.json", revision=commit))
            else:
                path = sources.paths(config.document, ("models", config.model_name, "hf"), [name])[0] / "tokenizer.json"
            return digest_of(json.loads(path.read_bytes())["model"]["vocab"])
        except Exception:  # The HTTP client's errors share no base with the Hub's own.
            return ""

    return sources.once(("vocabulary", run.subject.spec.model.hf, commit), read)


def _of_rows(bottom: PlannedRun, top: PlannedRun, sources: Sources) -> Iterator[str]:
    if "train" not in top.splits or not {"test", "validation"} & set(top.splits):
        problem = f"stitching needs training rows and held-out rows, and '{top.config.dataset_name}' lacks one of them"
        yield f"{problem}; add the file, or cut it with `split`"
    split, portions = top.held_out, functools.partial(portions_of, sources=sources)
    held_out = portions(top.config)[split]
    learns = any(held_out.may_overlap(portions(training)["train"]) for training in trainings(bottom.config))
    if learns or chose_weights(held_out, bottom.config, portions):
        problem = f"the bottom's weights come from rows that may include the top's {split} rows"
        yield f"{problem}; give both the same `files`, `label` and `split`, or files that share no row"
