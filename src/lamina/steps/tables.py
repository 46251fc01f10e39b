"""The tables of one study, as it is now planned."""

import polars as pl

from lamina.registry import resolve
from lamina.report.claims.ablation import ablation_table
from lamina.report.claims.leaders import leader_tables
from lamina.report.claims.reading import Reader, without_spreads
from lamina.report.claims.verdicts import claims_table
from lamina.report.provenance import gather_provenance
from lamina.report.tables import gather_runs, gather_table, save_tables, with_plugin_labels
from lamina.steps.job import Job
from lamina.study.report_specs import TablesSpec


def run(job: Job) -> None:
    spec, results = job.spec(TablesSpec), job.frozen.results
    shown = [part for part in spec.parts if part.labels]
    tables = {
        name: with_plugin_labels(gather_table(name, columns, shown, results), spec.plugins)
        for name, columns in spec.columns.items()
    }
    tables["runs"] = gather_runs(spec.runs, shown, results)
    for analysis in job.analyses():
        tables |= resolve(analysis.finish)(tables) if analysis.finish else {}
    tables |= gather_provenance(spec, job.frozen)
    reader = Reader(tables, {run.run for run in spec.runs if run.control})
    tables = {name: without_spreads(table) for name, table in tables.items()}
    baselines = dict(spec.baselines)
    main = ablation_table(spec.runs, baselines, reader)
    others = (one.compared for one in job.analyses() if reader.metrics & {*one.compared.values()})
    further = [ablation_table(spec.runs, baselines, reader, instead) for instead in others]
    tables["ablation"] = pl.concat([main, *further])
    tables |= leader_tables(spec.runs, baselines, main, reader)
    tables["claims"] = claims_table(spec.claims, reader)
    save_tables(tables, job.out)
