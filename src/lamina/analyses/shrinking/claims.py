"""Claims about one way of shrinking. A figure's `layer` is the number of blocks kept."""

from collections.abc import Callable

from lamina.analyses.shrinking.settings import Choice, Repair
from lamina.errors import InputError
from lamina.study.analysis import Source
from lamina.study.document import KeyPath
from lamina.study.plan.parts import Planning
from lamina.study.schema.claims import Figure


class WayFigure(Figure):
    choose: Choice | None = None
    """With this or `repair`, the claim is about smaller models, and `layer` is the number of blocks kept."""
    repair: Repair | None = None
    """Either of the two may be left out if `analyses.shrinking` lists only one."""


def source(planning: Planning, figure: WayFigure, refuse: Callable[[KeyPath, str], InputError]) -> Source:
    where = {}
    for key in ("choose", "repair"):
        listed = getattr(planning.settings, key, [])
        where[key] = getattr(figure, key) or (listed[0] if len(listed) == 1 else None)
        if where[key] not in listed:
            raise refuse((key,), f"name one that `analyses.shrinking` lists: {', '.join(listed) or 'there is none'}")
    return Source("shrinking", ("value", "change", "parameters", "speedup_measured"), layer="keep", where=where)
