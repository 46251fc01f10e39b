"""The tables of one study, as it is now planned."""

from lamina.report.claims.verdicts import claims_table
from lamina.report.provenance import gather_provenance
from lamina.report.tables import (
    COLUMNS,
    gather_runs,
    gather_table,
    save_tables,
    with_connectivity,
    with_measured_speed,
    with_plugin_labels,
)
from lamina.steps.job import Job


def run(job: Job) -> None:
    runs, parts, results = job.settings["runs"], job.settings["parts"], job.frozen.results
    controls = {run["run"] for run in runs if "control" in run}
    shown = [part for part in parts if part["labels"]]
    tables = {name: with_plugin_labels(gather_table(name, shown, results), job.settings["plugins"]) for name in COLUMNS}
    tables["exits"] = with_measured_speed(tables["exits"], tables["timing"])
    tables["stitching"] = with_connectivity(tables["stitching"])
    tables["runs"] = gather_runs(runs, shown, results)
    tables["claims"] = claims_table(job.settings.get("claims", []), tables, controls)
    save_tables(tables | gather_provenance(runs, parts, job.frozen), job.out)
