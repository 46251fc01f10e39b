"""The steps that make a smaller model."""

import torch

from lamina.analyses.shrinking.choosing import WAYS
from lamina.analyses.shrinking.distilling import distil
from lamina.analyses.shrinking.folding import NoSiteError, fold_gaps
from lamina.analyses.shrinking.rows import draw
from lamina.analyses.shrinking.settings import ChoiceSpec, ShrinkSpec
from lamina.analyses.shrinking.smaller import BLOCKS_FILE, save_smaller, with_blocks
from lamina.analyses.shrinking.teacher import load_teacher
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.steps.job import Job
from lamina.store.records import digest_of, read_record, write_record
from lamina.training.checkpoint import Checkpoint

_STRETCHES, _STRETCH_ROWS = 4_096, 8
_MOST_PASSES, _CHECK_TOKENS = 10, 1_024


def _training_rows(job: Job) -> PreparedSplit:
    """Few enough that memory does not grow with the data. Running text is mapped from a file as it is."""
    split = PreparedSplit(job.input("rows")).with_any_labels()
    return split if split.summary.traits.predicts_next_token else split.thinned(_STRETCHES, _STRETCH_ROWS)


def choose(job: Job) -> None:
    spec = job.spec(ChoiceSpec)
    teacher, examples = load_teacher(job, spec.subject, _training_rows(job))
    with torch.no_grad():
        kept = WAYS[spec.choose](teacher, draw(teacher.model, examples, spec.tokens, brief=True), spec.fewest)
    write_record(job.out / BLOCKS_FILE, {"kept": [*kept, list(range(1, teacher.model.depth + 1))]})


def shrink(job: Job) -> None:
    spec = job.spec(ShrinkSpec)
    teacher, examples = load_teacher(job, spec.subject, _training_rows(job))
    full = teacher.model
    if spec.keep > full.depth:
        raise InputError(f"`analyses.shrinking.keep` has {spec.keep}, and the model has {full.depth} blocks; lower it")
    blocks = next(one for one in read_record(job.input("choice") / BLOCKS_FILE)["kept"] if len(one) == spec.keep)
    smaller = with_blocks(teacher.network, blocks)
    if spec.tokens and spec.keep < full.depth:
        try:
            fold_gaps(teacher, smaller, blocks, draw(full, examples, spec.tokens), job.out)
        except NoSiteError as error:
            if not spec.distillation:
                raise
            notify(f"distillation starts from the blocks as they are, since {error.problem}")
            smaller = with_blocks(teacher.network, blocks)
        if how := spec.distillation:
            made_from = digest_of([job.input_digests(), job.kind.revision])
            checkpoint = Checkpoint(job.folder.checkpoint, made_from, job.code.fingerprint)
            rows = draw(full, examples, how.tokens, seeds=range(1, _MOST_PASSES + 1))
            check = draw(full, examples, min(how.tokens, _CHECK_TOKENS), seeds=[_MOST_PASSES + 1], brief=True)
            distil(teacher, smaller, blocks, rows, check, how.lr, checkpoint)
    save_smaller(smaller, full, blocks, job.out)
