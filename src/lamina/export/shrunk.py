"""Saving the smaller model that a study makes."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina.analyses.shrinking.defaults import Costs, costs_of
from lamina.analyses.shrinking.smaller import load_smaller
from lamina.analyses.shrinking.teacher import as_teacher
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.export.library import library_of
from lamina.export.plain import check_generation
from lamina.export.run import load_run
from lamina.models.build import build_empty
from lamina.models.network import Origin, Shape
from lamina.store.records import read_record
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.runs import PlannedRun
from lamina.study.schema.model import Model
from lamina.study.sources import Sources

_CHOSEN = {
    "top": "by cutting off the top",
    "influence": "by their influence",
    "span": "by removing the span that changes the state least",
    "greedy": "by a greedy search",
}
_REPAIRED = {
    "none": "Their weights are as they were.",
    "linear": "A linear map across each gap, fitted on '{}', was folded into their weights.",
    "distil": "They were then trained on '{}' to give the full model's outputs and states.",
}


def foresee(run: PlannedRun, sources: Sources) -> Costs:
    """From the architecture, with random weights. One that no library could load again is refused before any work."""
    spec, task = run.subject.spec, run.config.dataset.traits
    settings = Model.model_validate(spec.model.identity() | {"head": "new"})
    origin = Origin(lambda digest: Path(sources.locations[digest][0][0]), spec.commit, **spec.reading)
    network = build_empty(settings, Shape(["a", "b"] if task.has_classes else [], 3, None, task.name), 0, origin)
    has_head = task.predicts_next_token or bool(run.subject.model.has_trained_head)
    export = Export(replace(network, has_trained_head=has_head), settings, None, False, None, {})
    library_of(export, needed=True)
    if task.predicts_next_token:
        check_generation(export)
    return costs_of(network)


def export_shrunk(
    frozen: FrozenPlan, run: PlannedRun, folder: Path, way: tuple[str, str], reasons: Sequence[str], *, onnx: bool
) -> list[str]:
    """The study has one smaller model, made this `way`. Returns what was saved, and then any remarks."""
    (step,) = (step for step in frozen.plan.steps.values() if step.kind == "shrink")
    with contextlib.redirect_stderr(io.StringIO()):  # The study has just shown the same notices.
        export = load_run(frozen, run)
    full = as_teacher(export.network).network
    smaller, blocks = load_smaller(full, frozen.results.step(step.key).path)
    saved = f"block{'s' * (len(blocks) > 1)} {', '.join(map(str, blocks))} of {full.model.depth}"
    done = [f"It keeps {saved}, chosen {_CHOSEN[way[0]]}.", _REPAIRED[way[1]].format(run.config.dataset_name)]
    tables = read_record(frozen.results.step(frozen.plan.studies[0].report).path / "findings.json")["answer_tables"]
    table = tables[-1]
    card = Card(
        [*(done if smaller.depth < full.model.depth else [f"It keeps {saved}."]), *reasons],
        [dict(zip(table["header"], row, strict=True)) for row in table["rows"]],
        f"{table['title']}. {table['note']}",
    )
    return [saved, *write_model(replace(export, network=replace(full, model=smaller)), folder, card, onnx=onnx)]
