"""`lamina run`: start Snakemake on a launch, and show its progress."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from lamina.errors import InputError, suggest
from lamina.launch import summary
from lamina.launch.folder import LAUNCHER, Launch, launching
from lamina.launch.progress import show_progress
from lamina.shipped import PROFILES, SNAKEFILE
from lamina.study.frozen import FrozenPlan


def snakemake_command(cores: int | None, profiles: Sequence[str], extra: Sequence[str]) -> list[str]:
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE)]
    command += ["--workflow-profile", str(PROFILES / "default")]
    for profile in profiles:
        command += ["--profile", _find_profile(profile)]
    if cores or not profiles:
        command += ["--cores", str(cores or "all")]
    return [*command, *extra]


def run_plan(frozen: FrozenPlan, command: Sequence[str], also: Callable[[Path], None] | None = None) -> int:
    """Returns the exit status: 0, 1 for a failed job, 2 for bad input, 130 if interrupted."""
    with launching(frozen) as warnings:
        launch = Launch.create(frozen)
        summary.print_caveats(frozen, warnings)
        status = _run_snakemake(launch, command) if launch.has_work else 0
        if status == 130:
            summary.print_error(
                "stopped. Finished steps are kept, and `lamina run` goes on from there, with no need to --refresh again"
            )
            return status
        status = summary.print_outcome(launch, also)
    if status == 0:
        shutil.rmtree(launch.folder, ignore_errors=True)
    return status


def pass_through(frozen: FrozenPlan, command: Sequence[str], scratch: Path) -> int:
    """Let Snakemake speak for itself, for a preview such as `--dry-run` or `--rulegraph`."""
    launch = Launch.create(frozen, scratch)
    return subprocess.run(command, env=os.environ | launch.environment(), check=False).returncode


def _run_snakemake(launch: Launch, command: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (launch.folder / summary.SNAKEMAKE_LOG).open("w") as log:
        environment = os.environ | launch.environment() | {LAUNCHER: str(os.getpid())}
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        show_progress(launch, process)
    except KeyboardInterrupt:
        _stop(process)
        return 130
    return 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Snakemake cancels cluster jobs when it is interrupted, but waits for local ones."""
    with contextlib.suppress(psutil.Error):
        snakemake = psutil.Process(process.pid)
        jobs = snakemake.children(recursive=True)
        snakemake.send_signal(signal.SIGINT)
        for job in jobs:
            with contextlib.suppress(psutil.Error):
                if "lamina.steps" in job.cmdline():
                    job.terminate()
    process.wait()


def _find_profile(profile: str) -> str:
    """A path, one of Snakemake's own named profiles, or one that ships with lamina, in that order."""
    from snakemake.common import get_appdirs

    shipped = [path.name for path in sorted(PROFILES.iterdir()) if path.name != "default"]
    folders = get_appdirs()
    for base in (Path.cwd(), Path(folders.user_config_dir), Path(folders.site_config_dir), PROFILES):
        if (base / profile).exists():
            return str(base / profile)
    raise InputError(f"--profile {profile}: no such folder or named profile; {suggest(profile, shipped)}")
