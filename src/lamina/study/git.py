"""The commit that a study is launched from."""

import subprocess
from pathlib import Path


def source_of(file: Path) -> dict[str, str]:
    """Of the repository that holds the study's file, or else the working folder."""
    return {"name": str(file)} | (_checkout(file.parent) or _checkout(Path.cwd()))


def _checkout(folder: Path) -> dict[str, str]:
    """Empty without git, a repository, or a first commit."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return {}
    lines = done.stdout.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# branch."))
    if headers["branch.oid"] == "(initial)":
        return {}
    branch = {} if headers["branch.head"] == "(detached)" else {"branch": headers["branch.head"]}
    dirty = any(not line.startswith("#") for line in lines)
    return {"commit": headers["branch.oid"], "dirty": str(dirty).lower()} | branch
