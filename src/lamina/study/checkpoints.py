"""A model whose `weights` are a glob or a list: one run for each checkpoint, along the axis `weights`."""

import glob
import os
from dataclasses import replace
from pathlib import Path

from lamina.study.configs import Config
from lamina.study.grid import Axis, Choice
from lamina.study.sources import find_paths

AXIS = "weights"


def expand_checkpoints(axes: list[Axis], configs: list[Config]) -> tuple[list[Axis], list[Config]]:
    """Afterwards each model has at most one checkpoint. Those of a glob are in natural order: `e2` before `e10`."""
    models = {config.model_name: config for config in configs}
    choices = {name: _choices(config) for name, config in models.items()}
    expanded = []
    for config in configs:
        if choices[config.model_name] and any(axis.name == AXIS for axis in axes):
            raise config.model_error(AXIS, f"makes the axis '{AXIS}', which the grid already has; rename the grid's")
        expanded += [
            replace(config, cell=config.cell | {AXIS: choice}, model=config.model.model_copy(update=choice.settings))
            for choice in choices[config.model_name]
        ] or [config]
    every = tuple(choice for own in choices.values() for choice in own)
    return [*axes, Axis(AXIS, every, named=True)] if every else axes, expanded


def _choices(config: Config) -> list[Choice]:
    patterns, where = config.model.weights or [], ("models", config.model_name, AXIS)
    if len(patterns) < 2 and not any(glob.has_magic(pattern) for pattern in patterns):
        return []
    paths: list[Path] = []
    for pattern in patterns:
        try:
            paths += find_paths(pattern, config.document.bases(where))
        except FileNotFoundError:
            # Planning refuses it, or in a preview gives it a provisional id.
            paths.append(config.document.bases(where)[-1] / pattern)
    common = os.path.commonpath([path.parent for path in paths])
    return [Choice(path.relative_to(common).as_posix(), {AXIS: [str(path)]}, where) for path in dict.fromkeys(paths)]
