"""Why two runs cannot be stitched, as far as that is known before any job starts."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path

from lamina.store.records import digest_of
from lamina.study.architectures import TRAITS
from lamina.study.hub import split_revision
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.stitching import Stitching
from lamina.study.sources import find_paths
from lamina.study.step import Step

WITH_A_PENALTY = ("image-classification", "text-classification", "language-modelling")


def obstacles(bottom: PlannedRun, top: PlannedRun, experiment: Stitching) -> Iterator[str]:
    """Each with its cure. The first is the most basic, and later ones may rest on its absence."""
    yield from _of_tasks(bottom, top)
    yield from _of_models(bottom, top, experiment)
    yield from _of_rows(bottom, top)


def held_out_rows(run: PlannedRun) -> Step:
    return run.splits.get("test") or run.splits["validation"]


def _of_tasks(bottom: PlannedRun, top: PlannedRun) -> Iterator[str]:
    if (task := top.config.dataset.task) not in WITH_A_PENALTY:
        yield f"stitching has no penalty for {task}; it has for {', '.join(WITH_A_PENALTY)}"
    if bottom.config.dataset.task == "detection":
        yield f"the layers of '{bottom.config.model_name}' hold a detector's queries, which match no place in an image"
    if (below := _input_of(bottom)) != (above := _input_of(top)):
        names = f"'{bottom.config.model_name}' reads {below}, and '{top.config.model_name}' {above}"
        yield f"{names}, so they cannot be stitched; narrow the pairs with `where`"


def _input_of(run: PlannedRun) -> str:
    return "images" if "image" in run.config.dataset.task and run.config.model.args.get("tower") != "text" else "text"


def _of_models(bottom: PlannedRun, top: PlannedRun, experiment: Stitching) -> Iterator[str]:
    names = f"'{bottom.config.model_name}' and '{top.config.model_name}'"
    below, above = bottom.subject.model.family, top.subject.model.family
    if top.subject.has_trained_head is False:
        problem = f"the top of a stitched pair needs a trained head, and '{top.config.model_name}' has none"
        yield f"{problem}; choose trained runs with `top`"
    if below and above and (below is TRAITS["mlp"]) != (above is TRAITS["mlp"]):
        yield f"{names} cannot be stitched: an MLP has one vector for an image, and the other one for each place in it"
    # A shared readout comes with equal widths, which no CNN has.
    if above and above.shared_readout and experiment.kernel != [1]:
        yield f"`kernel` is that of a convolution, and '{top.config.model_name}' is no CNN; remove it"
    if below and top.config.dataset.task == "language-modelling" and "language-modelling" not in below.tasks:
        yield f"'{bottom.config.model_name}' reads ahead, and would show a language model the token it is to predict"
    if _input_of(top) == "text" and bottom.config.model.hf != top.config.model.hf:
        vocabularies = {_vocabulary_of(bottom), _vocabulary_of(top)}
        if len(vocabularies - {None}) > 1:
            yield f"{names} tokenise text differently, so their tokens do not match; pair models with one tokenizer"


def _vocabulary_of(run: PlannedRun) -> str | None:
    """A digest. None if it cannot be read here, which leaves the check to the job."""
    name, commit, config = run.config.model.hf, run.subject.model.commit, run.config
    if not name or (commit or "").startswith("provisional"):
        return None
    return _vocabulary(name, commit, tuple(config.document.bases(("models", config.model_name, "hf"))))


@functools.cache
def _vocabulary(name: str, commit: str | None, bases: tuple[Path, ...]) -> str | None:
    from huggingface_hub import hf_hub_download

    try:
        if commit:
            path = Path(hf_hub_download(split_revision(name)[0], "tokenizer.json", revision=commit))
        else:
            path = find_paths(name, bases)[0] / "tokenizer.json"
        return digest_of(json.loads(path.read_bytes())["model"]["vocab"])
    except Exception:  # The HTTP client's errors share no base with the Hub's own.
        return None


def _of_rows(bottom: PlannedRun, top: PlannedRun) -> Iterator[str]:
    if "train" not in top.splits or not {"test", "validation"} & set(top.splits):
        problem = f"stitching needs training rows and held-out rows, and '{top.config.dataset_name}' lacks one of them"
        yield f"{problem}; add the file, or cut it with `split`"
    held_out = held_out_rows(top).settings
    learnt = [*bottom.subject.earlier, *([bottom.splits["train"]] if bottom.subject.training else [])]
    for rows in (step.settings for step in learnt if step.kind == "prepare" and step.settings["split"] == "train"):
        cuts = rows.get("cuts", {})
        withheld = all(cuts.get(split) == size for split, size in held_out.get("cuts", {"whole": True}).items())
        if rows["source"] == held_out["source"] and not withheld:
            problem = f"the bottom is trained on rows that are among the top's {held_out['split']} rows"
            yield f"{problem}; give both the same `split`"
