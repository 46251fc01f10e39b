"""Training the kept blocks to give the full model's outputs and states."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.shrinking.rows import Rows, real
from lamina.analyses.shrinking.teacher import Teacher, stand_ins
from lamina.errors import notify
from lamina.models.layered import LayeredModel
from lamina.models.tuning import copy_changing, load_changing
from lamina.progress import counted
from lamina.tasks.examples import Batch
from lamina.training.checkpoint import Checkpoint

CHECKPOINT_SECONDS = 120
_WARM_UP = 0.1


def distil(
    teacher: Teacher,
    student: LayeredModel,
    blocks: Sequence[int],
    rows: Rows,
    check: Rows,
    lr: float,
    saved: Checkpoint,
) -> None:
    """A step a batch, without dropout. It is undone if it made the outputs on `check` worse."""
    trained = list(dict.fromkeys(parameter for block in student.blocks for parameter in block.parameters()))
    for parameter in trained:
        parameter.data = parameter.data.clone()
        parameter.requires_grad_()
    start, before = copy_changing(student), _divergence(teacher, student, check)
    optimiser = torch.optim.AdamW(trained, lr, betas=(0.9, 0.98), weight_decay=0, fused=True)
    progress, since = saved.restore(student, optimiser), time.monotonic()
    for step in counted(range(progress.step, len(rows)), "distilling"):
        done = (step + 1) / (len(rows) + 1)
        optimiser.param_groups[0]["lr"] = lr * float(np.interp(done, [0, _WARM_UP, 1], [0, 1, 0]))
        _loss(teacher, student, blocks, rows[step]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if time.monotonic() - since > CHECKPOINT_SECONDS:
            progress.step, since = step + 1, time.monotonic()
            saved.save(student, optimiser, progress)
    if not _divergence(teacher, student, check) <= before:
        notify("distillation took the model further from the full one, so it was undone; lower `lr`")
        load_changing(student, start)
    student.requires_grad_(False)


def _loss(teacher: Teacher, student: LayeredModel, blocks: Sequence[int], batch: Batch) -> Tensor:
    """The divergence of the outputs, plus each block's squared error relative to the state that it stands in for."""
    full = teacher.model
    with torch.no_grad():
        first, ends = full.embed(batch.inputs), stand_ins(blocks, full.depth)
        shares, kept = teacher.shares(first), real(first)
        wanted = [state.holding(state.hidden.clone()) for state in full.states(first) if state.layer in ends]
    found = list(student.states(student.embed(batch.inputs)))
    total, count = teacher.divergences(wanted[-1], [found[-1].hidden])
    loss = total[0] / count
    for ours, theirs in zip(found, wanted, strict=True):
        target = theirs.positions[kept]
        errors = (ours.positions[kept] - target).square().sum(dim=1) / target.square().sum(dim=1).clamp(min=1e-12)
        loss = loss + (errors * shares[kept]).mean()
    return loss


@torch.no_grad()
def _divergence(teacher: Teacher, student: LayeredModel, rows: Rows) -> float:
    total = 0.0
    for batch in rows:
        theirs, ours = (model.advance(model.embed(batch.inputs)) for model in (teacher.model, student))
        total += float(teacher.divergences(theirs, [ours.hidden])[0])
    return total
