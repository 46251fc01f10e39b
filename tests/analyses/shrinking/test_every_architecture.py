"""Any architecture is shrunk, repaired and loaded again by its library, or is refused by name.

The tests take a sample. Run with `python -m`, it takes all, or those that are named after it.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lamina.analyses.shrinking.choosing import greedy
from lamina.analyses.shrinking.distilling import distil
from lamina.analyses.shrinking.folding import NoSiteError, fold_gaps
from lamina.analyses.shrinking.smaller import load_smaller, save_smaller, with_blocks
from lamina.analyses.shrinking.teacher import as_teacher
from lamina.errors import InputError
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.study.schema.model import Model
from lamina.training.checkpoint import Checkpoint
from tests import architectures
from tests.analyses.shrinking.test_parts import batches
from tests.architectures import IMAGES, LANGUAGE, TEXT, Case
from tests.export.test_format import plain_model
from tests.zoo import CLASSES


def shrink(case, folder):
    """Returns whether the linear repair applied. Distillation follows in any case."""
    library, network = architectures.load(case, folder)
    teacher, rows, folded = as_teacher(network), batches(network, 1, rows=4), True
    if not network.model.shared_readout:
        raise InputError("its widths differ")
    batch = network.tokenizer(["the good dog ran under a tree"]) if network.tokenizer else rows[0].inputs
    with torch.no_grad():
        whole, (blocks,) = network.model(batch), greedy(teacher, rows, network.model.depth - 1)
    smaller = with_blocks(network, blocks)
    try:
        fold_gaps(teacher, smaller, blocks, rows, folder)
    except NoSiteError:
        smaller, folded = with_blocks(network, blocks), False
    distil(teacher, smaller, blocks, rows, rows, 1e-5, Checkpoint(folder / "checkpoint", "", ""))
    save_smaller(smaller, network.model, blocks, folder)
    settings = architectures.settings_of(case, library, folder) if case.library == "timm" else Model(hf=str(folder))
    with torch.no_grad():
        expected, stored = smaller(batch), replace(network, model=load_smaller(network, folder)[0])
        assert torch.equal(network.model(batch), whole)
        write_model(Export(stored, settings, None, False, None, {}), folder / "out", Card())
        if not network.has_trained_head:  # A body has no logits, and `write_model` has compared its features.
            return folded
        found = plain_model(folder / "out", case.task, CLASSES)(batch["tokens" if network.tokenizer else "pixels"])
    torch.testing.assert_close(getattr(found, "logits", found), expected, rtol=1e-3, atol=1e-3)
    return folded


@pytest.mark.parametrize(
    ("case", "folds"),
    [
        (Case("gpt_neox", LANGUAGE), True),
        (Case("mixtral", LANGUAGE), False),
        (Case("gemma2", LANGUAGE), False),
        (Case("modernbert", TEXT), True),
        (Case("beit_base_patch16_224", IMAGES, "timm"), True),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::lamina.errors.Notice")
def test_the_library_gives_what_lamina_measured(case, folds, tmp_path):
    assert shrink(case, tmp_path) == folds


def outcome(case):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        try:
            return "right" if shrink(case, Path(folder)) else "right, without the linear repair"
        except InputError as error:
            return f"refused: {error}"
        except Exception as error:
            return f"WRONG: {type(error).__name__}: {' '.join(str(error).split()):.300}"


if __name__ == "__main__":
    for case, refused in architectures.outcomes().items():
        if "load" not in refused and case.name in (sys.argv[1:] or [case.name]):
            print(case, outcome(case), flush=True)
