"""Choosing the one run that `lamina export` saves, and refusing one that cannot be."""

import os
from importlib.util import find_spec
from pathlib import Path

from lamina.analyses.exits.plan import why_no_exits, why_uncalibrated
from lamina.errors import InputError
from lamina.registry import PLUGIN, tasks_with
from lamina.study.load import Study
from lamina.study.plan.runs import PlannedRun, plan_runs
from lamina.study.sources import Sources


def check_unused(folder: Path) -> None:
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{folder} already exists, and an export never overwrites; name a new folder")
    if not (nearest := next(path for path in folder.absolute().parents if path.exists())).is_dir():
        raise InputError(f"{folder} cannot be made, because {nearest} is a file; name another folder")
    # It is written beside its place, and then moved there.
    if os.path.ismount(folder):
        raise InputError(f"{folder} is a mount point, which a folder cannot replace; name a new folder inside it")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{folder} cannot be made, because you may not write in {nearest}; name another folder")


def check_onnx_installed() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise InputError(f"--onnx needs {', '.join(missing)}; install the extra, with `pip install 'lamina[onnx]'`")


def run_to_export(study: Study, sources: Sources, *, with_exits: bool) -> PlannedRun:
    runs = plan_runs(study, sources)
    if len(runs) > 1:
        levels = {axis.name: dict.fromkeys(run.levels[axis.name] for run in runs) for axis in study.axes}
        values = {name: [str(level) for level in seen if level is not None] for name, seen in levels.items()}
        choices = [f"--only {name}={'|'.join(values[name])}" for name, seen in levels.items() if len(seen) > 1]
        raise InputError(f"{study.document.path}: {len(runs)} runs match, and one is exported; add {' '.join(choices)}")
    run = runs[0]
    if problem := _why_not(run) or (with_exits and (why_no_exits(run) or why_uncalibrated(run))):
        raise InputError(f"{study.document.path}: the run cannot be exported{' with exits' * with_exits}: {problem}")
    return run


def check_depth_can_be_chosen(run: PlannedRun) -> None:
    """A depth chosen on the reported rows would look better there than it is."""
    if not run.config.dataset.traits.gives_probabilities:
        raise InputError("the run has no accuracy by layer, and so no relative effective depth; give --depth")
    if problem := why_uncalibrated(run):
        raise InputError(f"give --depth, or rows to choose it on: {problem}")


def _why_not(run: PlannedRun) -> str | None:
    config = run.config
    if not config.dataset.traits.has_plain_output:
        able = ", ".join(tasks_with(has_plain_output=True))
        return f"'{config.dataset_name}' is {config.dataset.task}, and export is for {able}"
    if PLUGIN.fullmatch(config.model.family or ""):
        return "its family is a plug-in, and an export holds no code; take model.safetensors from its `train` step"
    if config.run.train and config.run.train.adapters:
        return "it has adapters, for which its library's checkpoint has no place; export a run that tunes the blocks"
    if not run.normed:
        return "its figures leave out the final norm, which a checkpoint always applies; remove `cache.norm: false`"
    return run.why_no_readout()
