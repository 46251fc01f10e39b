"""The value of each axis against which the `ablation` table sets the others."""

from lamina.errors import suggest
from lamina.study.grid import Level, is_level
from lamina.study.load import Study
from lamina.study.matching import levels_on


def find_baselines(study: Study) -> dict[str, Level]:
    """For every axis but the seed, the value that `baseline` names, or else the first that a run has."""
    axes = {axis.name: axis for axis in study.axes if not axis.is_seed}
    found = {}
    for name, axis in axes.items():
        present = levels_on(name, study.levels)
        # An axis that only `include` brings is a change to the other runs.
        others = [level for level in present if axis.find(level) is None]
        levels = [choice.level for choice in axis.choices if choice.level in present]
        is_included = axis.choices[0].where[:2] == ("grid", "include")
        found[name] = [*(others if is_included else ()), *levels, axis.choices[0].level][0]
    for name, value in study.file.baseline.items():
        known = levels_on(name, study.levels) if name in axes else []
        if named := [level for level in known if is_level(value, level)]:
            found[name] = named[0]
        # Cutting the grid down from the command line should not need the study rewritten.
        elif study.document.touches("baseline") or not study.document.touches("grid"):
            problem = f"no run has the value {value!r}; {suggest(value, known)}"
            if name not in axes:
                is_seed = name == "seed" or any(axis.name == name for axis in study.axes)
                problem = "seeds are repeats, with no baseline" if is_seed else f"not an axis; {suggest(name, axes)}"
            raise study.document.error(("baseline", name), problem)
    return found
