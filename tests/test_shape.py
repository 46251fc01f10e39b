"""An analysis or a task is named in its own files, and in few others."""

import re
import subprocess
import sys

import pytest

from lamina.launch.folder import launching
from lamina.store.fingerprint import PACKAGE
from lamina.study.frozen import PLAN_VARIABLE


@pytest.mark.parametrize(
    ("name", "home", "most"), [("stitch", "analyses/stitching", 6), ("language-modelling", "-", 3)]
)
def test_few_files_name_it(name, home, most):
    others = [path for path in PACKAGE.rglob("*.py") if not path.is_relative_to(PACKAGE / home)]
    naming = [path.relative_to(PACKAGE) for path in others if re.search(name, path.read_text(), re.IGNORECASE)]
    assert 0 < len(naming) <= most, naming


@pytest.mark.slow
def test_steps_that_run_no_model_import_no_torch(lab):
    analyses = {name: {} for name in ("profile", "selection", "exits")}
    analyses["similarity"] = {"pairs": {"name": "p", "vary": "seed"}}
    study = lab.write({"run": {"train": {"layers": "down-1"}}, "grid": {"seed": [0, 1]}, "analyses": analyses})
    lab.run(study, report=True)
    light = [name for name, kind in lab.freeze(study).plan.kinds.items() if not kind.runs_model]
    frozen = lab.freeze(study, refresh=light)
    frozen.save(lab.folder / "plan.json")
    script = (
        "import sys\n"
        "from lamina.steps.runner import run_step\n"
        "from lamina.study.frozen import inherited_plan\n"
        "frozen = inherited_plan()\n"
        "print({run_step(frozen, key) for key in frozen.todo}, 'torch' in sys.modules)"
    )
    with launching(frozen):
        environment = lab.environment(**{PLAN_VARIABLE: str(lab.folder / "plan.json")})
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout == "{0} False\n", done.stderr
