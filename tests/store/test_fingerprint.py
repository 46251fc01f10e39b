"""A step's fingerprint covers the code that it can run, and no other."""

import re
import sys
from pathlib import Path

import pytest

from lamina.steps.runner import run_step
from lamina.store import fingerprint
from lamina.store.outlines import Outlines
from lamina.study.analyses import built_in
from lamina.study.plan.code import entries_of, words_of
from tests.lab import TINY_STUDY

STUDY = {
    "run": {"train": {"objective": "aligned", "layers": "down-1", "augment": ["flip"]}},
    "grid": {"seed": [0, 1]},
    "analyses": {
        **{name: {} for name in ("profile", "skipping", "exits")},
        "selection": {"scores": ["cca", "nc3"]},
        "similarity": {"measures": ["rsa"], "pairs": {"name": "p", "vary": "seed"}},
        "stitching": {"name": "s", "vary": "seed", "top": {"seed": 0}, "controls": [], "fit": "task", "steps": 1},
    },
}
MODELS = {"train", "cache", "skip", "stitch", "timing"}


def prints(lab):
    return {key: code.fingerprint for key, code in lab.freeze(lab.write(STUDY)).plan.code.items()}


def changed(before, after):
    return {key.partition("/")[0] for key in before if before[key] != after[key]}


@pytest.mark.parametrize(
    ("file", "kinds"),
    [
        ("training/weightings.py", {"train"}),
        ("models/families/timm_vit.py", MODELS),
        ("models/head.py", MODELS),
        ("models/general/text.py", set()),
        ("tasks/detection.py", set()),
        ("analyses/stitching/figures.py", {"report"}),
        ("report/canvas.py", {"report"}),
        ("report/templates/report.html", {"report"}),
        ("analyses/stitching/task_loss.py", {"stitch"}),
        ("launch/summary.py", set()),
    ],
)
def test_an_edit_reaches_the_steps_that_can_run_it(lab, source, file, kinds):
    before = prints(lab)
    source(file, "CHANGED = 1\n")
    assert changed(before, prints(lab)) == kinds


def test_an_edit_to_the_general_adapter_reaches_the_steps_of_its_models(lab, source):
    path = lab.write(base=TINY_STUDY | {"models": {"m": {"timm": "test_convnext", "pretrained": False}}})
    before = {key: code.fingerprint for key, code in lab.freeze(path).plan.code.items()}
    source("models/general/traced.py", "CHANGED = 1\n")
    after = {key: code.fingerprint for key, code in lab.freeze(path).plan.code.items()}
    assert changed(before, after) == {"train", "cache"}


def test_an_edit_to_a_measure_reaches_no_step_that_prepares_or_trains(lab, source):
    before = prints(lab)
    source("measures/formulas/collapse.py", "CHANGED = 1\n")
    source("measures/formulas/cka.py", "CHANGED = 1\n")
    assert {"analyse", "select"} <= (found := changed(before, prints(lab)))
    assert not found & {"prepare", "train", "cache"}


def test_a_new_family_and_a_moved_file_change_nothing(lab, source):
    before, copy = prints(lab), fingerprint.PACKAGE
    table = (copy / "study/architectures.py").read_text()
    entry = '"new": Family("lamina.models.families.new:build", _IMAGE), "mlp": Family('
    (copy / "study/architectures.py").write_text(table.replace('"mlp": Family(', entry))
    assert '"new"' in (copy / "study/architectures.py").read_text()
    source("models/families/new.py", "def build(blueprint): ...\n")
    (copy / "training/weightings.py").rename(copy / "models/shares.py")
    for file in copy.rglob("*.py"):
        file.write_text(file.read_text().replace("lamina.training.weightings", "lamina.models.shares"))
    assert prints(lab) == before


@pytest.mark.slow
def test_every_file_whose_functions_a_step_calls_is_in_its_fingerprint_and_none_is_parsed_in_a_job(lab, monkeypatch):
    frozen = lab.freeze(lab.write(STUDY))
    fingerprints = fingerprint.Fingerprints(Outlines(lab.results))
    records = {one.reference: one for one in built_in()}
    plumbing = re.compile(
        rf"({'|'.join(part.replace('.', '/') for part in fingerprint.PLUMBING)}|steps/gpus|study/(dotted|plugins))[/.]"
    )
    monkeypatch.setattr("lamina.steps.train.check_enough", lambda job: None)
    for key, step in frozen.plan.steps.items():
        called = set()
        with monkeypatch.context() as patch:
            patch.setattr(Outlines, "of", None)
            sys.setprofile(lambda frame, event, _, called=called: event == "call" and called.add(frame.f_code))
            try:
                assert run_step(frozen, key) == 0
            finally:
                sys.setprofile(None)
        ran = {Path(code.co_filename) for code in called if code.co_flags & 1 and not code.co_name.startswith("<")}
        _, covered = fingerprints.of(
            entries_of(step, [records[r] for r in frozen.plan.code[key].analyses]), words_of(step)
        )
        missed = [
            path.relative_to(fingerprint.PACKAGE) for path in ran - covered if path.is_relative_to(fingerprint.PACKAGE)
        ]
        assert [str(path) for path in missed if not plumbing.match(str(path))] == [], key
