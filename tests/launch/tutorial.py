"""Following docs/tutorial.md: its files are written and its commands run, and they must print what the page shows."""

import os
import re
import shlex
import signal
import subprocess

from tests.lab import ROOT
from tests.watch import free_port

POINTS, LAYERS = 2, 1
"""By how much the page says that accuracies and depths may differ on another processor."""
FIGURE = re.compile(r"(?<![\w.-])([+−]?\d+\.\d+|\d+(?: to \d+)?)(?![\w-]|\.\d)")


def follow(programs, folder, environment):
    """Returns the commands that it ran."""
    study, commands = folder / "study.yaml", []
    for language, text in re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), flags=re.DOTALL):
        if language == "yaml":
            # A later block replaces the file's end, from its own first line on.
            before = study.read_text().partition(text.splitlines()[0])[0] if study.exists() else ""
            study.write_text(before + text)
        elif language == "python":
            (folder / "use.py").write_text(text)
        else:
            command, *shown = text.removeprefix("$ ").splitlines()
            program, *arguments = shlex.split(command)
            assert_shows(shown, output_of([programs / program, *arguments], cwd=folder, env=environment))
            commands.append(command)
    return commands


def output_of(command, **options):
    if command[1] != "ui":
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
    # Only as far as its links; tests/tracking/test_view.py opens them in a browser.
    port = str(free_port())
    options |= {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*command, "--port", port], **options) as server:
        try:
            start, link = server.stdout.readline(), server.stdout.readline()
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    assert link.split()[0] == "study:"
    return start.replace(port, "5000")


def assert_shows(shown, printed):
    lines = iter(printed.splitlines())
    for line in shown:
        assert line == "..." or any(agrees(line, other) for other in lines), f"{line}\nis not in\n{printed}"


def agrees(shown, printed):
    """Words and counts are equal. Only a row of figures, or what was saved, has depths that may differ."""
    ours, theirs = (FIGURE.split(" ".join(line.split())) for line in (shown, printed))
    if ours[::2] != theirs[::2]:
        return False
    layers = LAYERS if shown.startswith("Saved") or any("." in figure for figure in ours[1::2]) else 0
    return all(near(*pair, layers) for pair in zip(ours[1::2], theirs[1::2], strict=True))


def near(shown, printed, layers):
    """A figure with one decimal is in points, and one with more is a share or a loss."""
    decimals = len(shown.partition(".")[2])
    tolerance = {0: layers, 1: POINTS}.get(decimals, POINTS / 100)
    ours, theirs = ([float(end) for end in one.replace("−", "-").split(" to ")] for one in (shown, printed))
    return all(abs(ours[end] - theirs[end]) <= tolerance for end in (0, -1))
