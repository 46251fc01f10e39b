"""`lamina run`: start Snakemake on a launch, and show its progress."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from lamina.errors import InputError, suggest
from lamina.launch.folder import LAUNCHER, SCHEDULED, Launch, job_log, launching
from lamina.launch.outlook import print_caveats
from lamina.launch.progress import show_progress
from lamina.launch.summary import SNAKEMAKE_LOG, print_outcome
from lamina.launch.terminal import OUT, print_error
from lamina.shipped import PROFILES, SNAKEFILE
from lamina.store.layout import log_tail
from lamina.study.frozen import FrozenPlan


def snakemake_command(cores: int | None, profiles: Sequence[str], extra: Sequence[str]) -> list[str]:
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(SNAKEFILE)]
    command += ["--workflow-profile", str(PROFILES / "default")]
    for profile in profiles:
        command += ["--profile", _find_profile(profile)]
    if cores or not profiles:
        command += ["--cores", str(cores or "all")]
    return [*command, *extra]


def run_plan(
    frozen: FrozenPlan, command: Sequence[str], also: Callable[[Path], None] | None = None, *, steered: bool = False
) -> int:
    """Returns the exit status: 0, 1 for a failed job, 2 for bad input, 130 if interrupted.

    `steered`: the command has options of the user's, which may force steps that the plan takes for done.
    """
    with launching(frozen) as warnings:
        launch, status = Launch.create(frozen), 0
        print_caveats(frozen, warnings)
        try:
            if launch.has_work or steered:
                launch, status = _run_snakemake(launch, command, steered, also)
        except KeyboardInterrupt:
            print_error(
                "stopped. Finished steps are kept, and `lamina run` goes on from there, with no need to --refresh again"
            )
            return 130
        status = conclude(launch, also, succeeded=status == 0)
    if status == 0:
        shutil.rmtree(launch.folder, ignore_errors=True)
    return status


def conclude(launch: Launch, also: Callable[[Path], None] | None = None, *, succeeded: bool) -> int:
    """Print the outcome, and return the exit status. `succeeded` is Snakemake's own view."""
    if succeeded and (left := sum(not launch.is_done(key) for key in launch.frozen.todo)):
        OUT.print(f"Snakemake did what was asked. Steps left for a later run: {left}.")
        return 0
    status, log = print_outcome(launch, also), launch.folder / SNAKEMAKE_LOG
    # A failure to reach MLflow fails no study.
    if status or succeeded or not log.exists() or (launch.folder / job_log("track")).exists():
        return status
    print_error(f"Snakemake failed. The end of {log}:\n{log_tail(log)}")
    return 1


def pass_through(frozen: FrozenPlan, command: Sequence[str], scratch: Path) -> int:
    """Let Snakemake speak for itself, for a preview such as `--dry-run` or `--rulegraph`."""
    launch = Launch.create(frozen, scratch)
    return subprocess.run(_placed(command, launch), env=_environment(launch), check=False).returncode


def _environment(launch: Launch) -> dict[str, str]:
    return os.environ | launch.environment() | {LAUNCHER: str(os.getpid())}


def _placed(command: Sequence[str], launch: Launch) -> list[str]:
    """Snakemake works in the user's folder, if it can write there. A later `--directory` wins."""
    elsewhere = [] if os.access(Path.cwd(), os.W_OK) else ["--directory", str(launch.folder)]
    return [*command[:3], *elsewhere, *command[3:]]


def _run_snakemake(
    launch: Launch, command: Sequence[str], steered: bool, also: Callable[[Path], None] | None
) -> tuple[Launch, int]:
    """Returns the launch with what Snakemake forced, and its exit status."""
    # A script's background job ignores SIGINT. Snakemake would inherit that, and `_stop` could not stop it.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with (launch.folder / SNAKEMAKE_LOG).open("w") as log:
        process = subprocess.Popen(
            _placed(command, launch), env=_environment(launch), stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        if steered:
            while process.poll() is None and not (launch.folder / SCHEDULED).exists():
                time.sleep(0.1)
            launch = Launch.open(launch.plan_file)
        show_progress(launch, process, also)
    except KeyboardInterrupt:
        _stop(process)
        raise
    return launch, process.returncode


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
