"""Tables that say where the results came from: the data, the settings, the steps and their notices."""

import json
from collections.abc import Sequence

import polars as pl

from lamina.data.prepared import PreparedSplit
from lamina.report.tables import Tables
from lamina.store.layout import Results
from lamina.store.manifest import read_manifest
from lamina.study.frozen import FrozenPlan
from lamina.study.report_specs import RunRow, TablesSpec
from lamina.study.state import is_outdated


def gather_provenance(spec: TablesSpec, frozen: FrozenPlan) -> Tables:
    runs, parts = spec.runs, spec.parts
    results, steps, notices = frozen.results, [], []
    manifests = {part.step: read_manifest(results.step(part.step)) for part in parts}
    # For each step, the kinds of the outdated ones among itself and all that it was built on.
    behind: dict[str, set[str]] = {}
    for key, manifest in manifests.items():
        own = {key.partition("/")[0]} if manifest and is_outdated(frozen.plan, key, manifest) else set()
        behind[key] = own.union(*(behind[other] for other in frozen.plan.steps[key].inputs.values()))
    for key, owner in dict.fromkeys((part.step, part.owner) for part in parts):
        if manifest := manifests[key]:
            kind, _, step_id = key.partition("/")
            written = (name.removesuffix(".parquet") for name in manifest.outputs)
            tables = ", ".join(name for name in written if name in (*spec.columns, "runs"))
            outdated = ", ".join(sorted(behind[key])) or None
            steps.append((owner, kind, step_id, manifest.code, json.dumps(manifest.environment), tables, outdated))
            notices += [(owner, kind, text) for text in manifest.notices]
    settings = [
        (run.run, key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for run in runs
        for key, value in run.settings.items()
    ]
    data, overlaps = _data(runs, {part.step for part in parts}, results)
    return {
        "data": data,
        "settings": _text_table(settings, "run", "setting", "value"),
        "steps": _text_table(steps, "run", "step", "id", "code", "environment", "tables", "rests_on_outdated"),
        "notices": _text_table([*notices, *overlaps], "run", "step", "notice"),
    }


def _text_table(rows: Sequence[tuple[str | None, ...]], *names: str) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")


def _data(
    runs: Sequence[RunRow], prepared: set[str], results: Results
) -> tuple[pl.DataFrame, list[tuple[str, str, str]]]:
    """One row for each split, and a notice for each run whose held-out rows also occur among its training rows."""
    sharing: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]] = {}
    for run in runs:
        sharing.setdefault((run.dataset, tuple(run.splits), tuple(run.shifted)), []).append(run.run)
    rows, notices = [], []
    for (dataset, keys, shifted), owners in sharing.items():
        splits = [PreparedSplit(results.step(key).path) for key in keys if key in prepared]
        training = next((split for split in splits if split.summary.split == "train"), None)
        named = [(dataset, split.summary.split, split) for split in splits]
        if shifted and shifted[1] in prepared:
            named.append((shifted[0], "shifted", PreparedSplit(results.step(shifted[1]).path)))
        for name, role, split in named:
            about = split.summary
            shared = None if training is None or split is training else split.rows_also_in(training)
            counts = json.dumps(dict(zip(about.classes, about.class_counts, strict=True)), ensure_ascii=False)
            columns = json.dumps(about.columns, ensure_ascii=False)
            rows.append((name, role, split.id, about.rows, shared, counts, columns))
            if shared:
                notice = (
                    f"{shared} of the {about.rows} {role} rows of '{name}' are also among the training rows, "
                    "so figures on them may be too good"
                )
                notices += [(owner, "prepare", notice) for owner in owners]
    text, whole = pl.String, pl.Int64
    schema = {"dataset": text, "split": text, "id": text, "rows": whole, "also_in_train": whole}
    schema |= {"class_counts": text, "columns": text}
    return pl.DataFrame(list(dict.fromkeys(rows)), schema=schema, orient="row"), notices
