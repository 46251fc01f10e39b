"""lamina outside its checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.lab import ROOT

pytestmark = pytest.mark.slow

SMALLEST = ["--only", "model=vit-4x32", "--only", "train.objective=standard", "--only", "seed=0"]
ON_THE_WHEEL = """
import lamina

ONE = {"model": ["vit-4x32"], "train.objective": ["standard"], "seed": [0]}

module layers:
    snakefile: lamina.SNAKEFILE
    config: {"study": "digits", "grid": ONE, "run": {"train.epochs": 1}, "analyses": {"stitching": False}}

use rule * from layers as layers_*

rule mine:
    input: "results/digits/tables/runs.csv"
    output: "mine.csv"
    shell: "cp {input} {output}"
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_lamina_runs_in_an_empty_folder(tmp_path, source):
    copy = tmp_path / "source"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
        (requirement,) = (copy / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "--message=all"]):
            call("git", *command, cwd=copy)
        requirement = f"git+{copy.as_uri()}"

    # A new environment that borrows the dependencies. A path in a .pth file does not bring the editable lamina along.
    home = tmp_path / "environment"
    venv.create(home)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = home / "bin/python"
    call(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    shutil.rmtree(copy)

    empty = tmp_path / "an empty folder"
    empty.mkdir()
    plain = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    assert str(packages) in call(python, "-c", "import lamina.shipped as s; print(s.SNAKEFILE)", cwd=empty, env=plain)
    call(home / "bin/lamina", "run", *SMALLEST, "--set", "run.train.epochs=1", cwd=empty, env=plain)
    assert "Accuracy by layer" in (empty / "results/digits/report.html").read_text()
    (empty / "Snakefile").write_text(ON_THE_WHEEL)
    call(python, "-m", "snakemake", "--cores", "2", "mine.csv", cwd=empty, env=plain)
    assert len((empty / "mine.csv").read_text().splitlines()) == 1 + 1
    call(home / "bin/lamina", "init", cwd=empty, env=plain)
    assert (empty / "study.yaml").read_text() == (ROOT / "config/template.yaml").read_text()
