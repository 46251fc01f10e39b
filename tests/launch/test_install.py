"""lamina outside its checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.lab import ROOT
from tests.launch.tutorial import follow

pytestmark = pytest.mark.slow

ON_THE_WHEEL = """
import lamina

module layers:
    snakefile: lamina.SNAKEFILE
    config: {"study": "study.yaml"}

use rule * from layers as layers_*

rule mine:
    input: "results/study/tables/runs.csv"
    output: "mine.csv"
    shell: "cp {input} {output}"
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(tmp_path, source):
    """Returns the folder of its programs, an empty one to work in, and an environment that knows of no checkout."""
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
    return home / "bin", empty, plain


def test_the_tutorial_prints_what_its_page_shows_from_a_wheel(tmp_path):
    programs, folder, plain = install(tmp_path, "wheel")
    commands = follow(programs, folder, plain | {"COLUMNS": "120"})
    assert [command.split()[1] for command in commands] == ["run", "status", "run", "ui", "export", "use.py"]
    assert "Accuracy by layer" in (folder / "results/study/report.html").read_text()
    assert all((folder / f"results/study/figures/accuracy-test.{kind}").exists() for kind in ("png", "pdf"))

    (folder / "Snakefile").write_text(ON_THE_WHEEL)
    call(programs / "python", "-m", "snakemake", "--cores", "2", "mine.csv", cwd=folder, env=plain)
    assert len((folder / "mine.csv").read_text().splitlines()) == 1 + 6


def test_an_install_from_git_has_the_workflow_the_default_study_and_the_template(tmp_path):
    programs, folder, plain = install(tmp_path, "git")
    assert "train" in call(programs / "lamina", "run", "--dry-run", cwd=folder, env=plain)
    call(programs / "lamina", "init", cwd=folder, env=plain)
    assert (folder / "study.yaml").read_text() == (ROOT / "config/template.yaml").read_text()
