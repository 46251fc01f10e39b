"""Ids and defaults are promises: stored results are found by the first, and the second is left out of them."""

import json
import re
import subprocess
import sys
from pathlib import Path

from pydantic import BaseModel

from lamina.shipped import DEFAULT_STUDY
from lamina.study.analyses import built_in
from lamina.study.schema.base import AsGiven, Settings, Spec
from lamina.study.schema.train import RowChoice

GOLDEN = json.loads((Path(__file__).parent / "golden.json").read_text())


def released_defaults(schema=Settings):
    found = {}
    for subclass in schema.__subclasses__():
        if not subclass.__module__.startswith("lamina.") or subclass.__module__ == "lamina.study.analyses":
            continue
        if issubclass(subclass, Spec | AsGiven | RowChoice) or subclass.__name__.endswith("Spec"):
            continue
        for name, field in subclass.model_fields.items():
            if not field.is_required() and not isinstance(field.default, BaseModel):
                found[f"{subclass.__name__}.{name}"] = field.default
        found |= released_defaults(subclass)
    return found


def costly_ids(lab, study):
    return sorted(step.key for step in lab.freeze(study).plan.steps.values() if step.kind not in ("tables", "report"))


def test_the_default_study_keeps_its_ids(lab):
    assert costly_ids(lab, DEFAULT_STUDY) == GOLDEN["default study"]


def test_a_study_on_files_keeps_its_ids(lab):
    (lab.folder / "train.parquet").write_bytes(b"only hashed")
    study = lab.write(GOLDEN["study on files"]["study"], base={})
    assert costly_ids(lab, study) == GOLDEN["study on files"]["ids"]


def test_no_default_changes_and_every_new_one_is_recorded():
    """For a new setting, add its default to golden.json. It must be the behaviour from before the setting existed."""
    assert built_in()
    assert released_defaults() == GOLDEN["defaults"]


def test_writing_a_default_out_or_another_spelling_of_a_value_keeps_the_id(lab):
    terse = lab.write({"run": {"train": {"steps": None, "augment": ["flip", "crop"], "clip": 2}}})
    train = {"objective": "standard", "weighting": "linear", "augment": ["crop", "flip"], "clip": 2.0, "epochs": 2.0}
    verbose = lab.write({"run": {"seed": 0, "train": train, "cache": {"splits": "test"}}}, name="verbose")
    assert costly_ids(lab, terse) == costly_ids(lab, verbose)


def test_the_default_length_and_a_whole_number_with_a_point_keep_the_id(lab):
    unset = lab.write({"run": {"train": {"epochs": None}}})
    written = lab.write({"run": {"train": {"epochs": 10}, "model_args": {"mlp_ratio": 2.0}}}, name="written")
    assert costly_ids(lab, unset) == costly_ids(lab, written)


def test_no_label_reaches_an_id(lab):
    label = "zebra $(rm) ../{x}"
    changes = {"name": "zebra", "grid": {label: {label: {"seed": 1}}}, "analyses": {"similarity": None}}
    for step in lab.freeze(lab.write(changes)).plan.steps.values():
        assert re.fullmatch(r"[a-z0-9-]+", step.id)
        assert "zebra" not in step.id


def test_planning_imports_no_heavy_library(lab):
    script = (
        "import sys, lamina.cli\n"
        "sys.argv = ['lamina', 'status']\n"
        "try: lamina.cli.main()\n"
        "finally: print(sorted({'torch', 'timm', 'transformers', 'mlflow', 'matplotlib', 'polars'} & set(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=lab.folder, env=lab.environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[]")
