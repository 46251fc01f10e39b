"""The held-out rows that no part of a stitched network was trained on."""

import warnings
from collections.abc import Iterable

import numpy as np

from lamina.data.copies import NO_DIGEST
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, Notice
from lamina.study.schema.train import WHOLE, Train
from lamina.training.rows import training_rows


def unseen(held_out: PreparedSplit, trained: Iterable[tuple[PreparedSplit, Train]]) -> PreparedSplit:
    """Rows are told by their content. `trained` has each training split, with the `Train.row_choice` made of it."""
    digests, seen = held_out.column("digest"), np.zeros(len(held_out), bool)
    for split, choice in trained:
        # A language model's `samples` are windows, which cut across lines, so all its lines count.
        settings = WHOLE if split.summary.traits.predicts_next_token else choice
        seen |= np.isin(digests, split.column("digest")[training_rows(split.strata(), len(split), settings)])
    telling = digests != NO_DIGEST
    if not (seen := seen & telling).any():
        return held_out
    rows = f"{seen.sum():,} of the top's {len(held_out):,} {held_out.summary.split} rows"
    found = f"{rows} are also in the bottom's training split or the top's"
    if seen.sum() == telling.sum():
        raise InputError(f"{found}, which leaves none to measure on; give it rows that neither was trained on")
    warnings.warn(f"{found}, and are left out of the stitching figures", Notice, 1)
    return held_out.without(np.flatnonzero(seen))
