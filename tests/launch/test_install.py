"""lamina outside its checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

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


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


def install(tmp_path):
    """Returns the folder of its programs. A git URL gives the same wheel, so one install stands for both."""
    copy = tmp_path / "source"
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message=all"]):
        call("git", *command, cwd=copy)
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", copy)
    (wheel,) = (copy / "dist").glob("*.whl")
    call(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", f"git+{copy.as_uri()}", cwd=tmp_path
    )
    assert contents(tmp_path / wheel.name) == contents(wheel)

    # A new environment that borrows the dependencies. A path in a .pth file does not bring the editable lamina along.
    home = tmp_path / "environment"
    venv.create(home)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(home / "bin/python", "-m", "pip", "install", "--no-deps", "--no-compile", "--ignore-installed", wheel)
    shutil.rmtree(copy)
    return home / "bin"


def test_an_installed_lamina_prints_what_the_tutorial_shows_in_an_empty_folder(tmp_path):
    programs, folder = install(tmp_path), tmp_path / "an empty folder"
    folder.mkdir()
    plain = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "COLUMNS": "120"}}
    snakefile = call(programs / "python", "-c", "import lamina.shipped as s; print(s.SNAKEFILE)", **plain)
    assert snakefile.startswith(str(programs.parent))
    assert "vit-6x48" in call(programs / "lamina", "status", **plain)  # With no study file, that is the default study.
    call(programs / "lamina", "init", **plain)
    assert (folder / "study.yaml").read_text() == (ROOT / "config/template.yaml").read_text()
    (folder / "study.yaml").unlink()

    commands = follow(programs, folder, plain["env"])
    assert [command.split()[1] for command in commands] == ["run", "status", "run", "ui", "export", "use.py"]
    assert "Accuracy by layer" in (folder / "results/study/report.html").read_text()
    assert all((folder / f"results/study/figures/accuracy-test.{kind}").exists() for kind in ("png", "pdf"))

    (folder / "Snakefile").write_text(ON_THE_WHEEL)
    call(programs / "python", "-m", "snakemake", "--cores", "2", "mine.csv", **plain)
    assert len((folder / "mine.csv").read_text().splitlines()) == 1 + 6
