"""All that the study's folder shows: the page, its figures and its tables."""

import shutil
from dataclasses import asdict

from lamina.report.claims.wording import claim_tallies
from lamina.report.findings import Overview
from lamina.report.page import write_report
from lamina.report.tables import load_tables
from lamina.steps.job import Job
from lamina.store.records import write_record
from lamina.study.report_specs import ReportSpec


def run(job: Job) -> None:
    source = job.input("tables")
    tables = load_tables(source)
    findings = write_report(tables, job.out, job.spec(ReportSpec), job.analyses())
    notices = [*findings.notices, *tables["notices"]["notice"].unique(maintain_order=True)]
    claims = asdict(Overview("Claims", *claim_tallies(tables["claims"])))
    write_record(job.out / "findings.json", asdict(findings) | {"claims": claims, "notices": notices})
    for name in (f"{table}.{suffix}" for table in tables for suffix in ("parquet", "csv")):
        shutil.copyfile(source / name, job.out / "tables" / name)
