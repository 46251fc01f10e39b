"""What the terminal shows after a launch: the findings, and any failures."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from lamina.errors import InputError
from lamina.launch.folder import TRACKED, Launch, job_log
from lamina.launch.partial import report_the_rest
from lamina.launch.terminal import MOST_ROWS, OUT, print_error, print_table, print_warning
from lamina.launch.titles import step_titles
from lamina.store.disk import is_disk_fault, why_unwritable
from lamina.store.journal import JournalReader
from lamina.store.layout import log_tail
from lamina.store.records import read_record
from lamina.study.frozen import FrozenPlan
from lamina.study.load import load_study
from lamina.study.plan.build import StudyPlan, make_plan
from lamina.tracking.target import tracking_log

SNAKEMAKE_LOG = "snakemake.log"
MOST_FAILURES = 3


def finished_tables(launch: Launch) -> list[Path]:
    plan = launch.frozen.plan
    keys = [plan.tables_of(study) for study in plan.studies]
    return [launch.frozen.results.step(key).path for key in keys if launch.is_done(key)]


def print_outcome(launch: Launch, also: Callable[[Path], None] | None = None) -> int:
    """Each study's findings, and then any failures. Returns the exit status.

    First, `also` is given the folder of each study's tables. It may have been given them before.
    """
    if also:
        for folder in finished_tables(launch):
            also(folder)
    frozen, titles = launch.frozen, step_titles(launch.frozen.plan)
    missing, failures = {key for key in frozen.todo if not launch.is_done(key)}, _failures(launch)
    failed = {key: f"{titles[key]}: {one.cause}" for key, one in failures.items() if key in titles}
    if frozen.results.smoke and not missing:
        counts = Counter(step.kind for step in frozen.plan.steps.values())
        OUT.print(f"The smoke test passed: {', '.join(f'{count} {kind}' for kind, count in counts.items())}.")
    for study in () if frozen.results.smoke else frozen.plan.studies:
        page = frozen.results.study(study.name) / "report.html"
        whole = launch.is_done(study.report)
        if whole or (failures and not why_unwritable(page.parent) and report_the_rest(frozen, study, missing, failed)):
            _print_findings(page.parent)
            OUT.print(f"{'Report' if whole else 'Partial report'}: {page}")
        elif page.exists():
            print_warning(f"{page} is from an earlier run, and does not show the study as it is now")
        if frozen.todo and has_changed(frozen, study):
            problem = f"{study.file}, or a file that it names, changed during this run"
            print_warning(f"{problem}, and the report shows the study as it was at the start; run again")
    if not (launch.folder / TRACKED).exists() and not frozen.results.smoke:
        print_warning(f"MLflow is not up to date; the next run catches up. See {tracking_log(frozen.results)}")
    if missing:
        _print_failures(launch, failures, titles)
    return 0 if not missing else 2 if failures and all(one.refused for one in failures.values()) else 1


def has_changed(frozen: FrozenPlan, study: StudyPlan) -> bool:
    try:
        now = make_plan([load_study(study.file, study.overrides, study.only)], frozen.results, preview=True)
    except (InputError, OSError):
        return True
    return now.studies[0].report != study.report


class Failure(NamedTuple):
    cause: str
    log: Path | None = None
    """Where more is to be learned, if the cause does not say it all."""
    refused: bool = False


def _failures(launch: Launch) -> dict[str, Failure]:
    """Of the jobs that started and did not finish."""
    frozen, failures = launch.frozen, {}
    for key in frozen.todo:
        if launch.is_done(key) or not (launch.folder / job_log(key)).exists():
            continue
        folder = frozen.results.step(key)
        attempts = [attempt for attempt in JournalReader(folder.journal).attempts() if attempt.launch == frozen.launch]
        if not attempts or attempts[-1].outcome == "finished":
            failures[key] = Failure("the job failed", launch.folder / job_log(key))
        elif (last := attempts[-1]).outcome == "running":
            failures[key] = Failure("the job was killed, perhaps for lack of memory or time", folder.log)
        elif last.outcome == "refused" or is_disk_fault(last.error):
            failures[key] = Failure(str(last.error), refused=last.outcome == "refused")
        else:
            failures[key] = Failure(f"the job failed with {str(last.error).splitlines()[0][:200]}", folder.log)
    for log in sorted(launch.folder.glob(job_log("fetch/*"))):
        if not launch.is_done(key := f"fetch/{log.stem}"):
            failures[key] = Failure(log_tail(log, 3))
    return failures


def _print_failures(launch: Launch, failures: Mapping[str, Failure], titles: Mapping[str, str]) -> None:
    if fault := why_unwritable(launch.frozen.results.root):
        print_error(fault)
        return
    alike: dict[Failure, list[str]] = {}
    for key, failure in failures.items():
        alike.setdefault(failure, []).append(titles.get(key, "fetch"))
    for (cause, log, _), steps in list(alike.items())[:MOST_FAILURES]:
        words = f"{cause}. The end of {log}:\n{log_tail(log)}" if log else cause
        print_error(f"{steps[0]}{f' and {len(steps) - 1} more' if len(steps) > 1 else ''}: {words}")
    if unshown := sum(map(len, list(alike.values())[MOST_FAILURES:])):
        print_error(f"{unshown} more steps failed; their logs are in {launch.frozen.results.store}")
    if not failures and (own := launch.folder / SNAKEMAKE_LOG).exists():
        print_error(f"Snakemake stopped with steps left to do. The end of {own}:\n{log_tail(own)}")


def _print_findings(folder: Path) -> None:
    findings = read_record(folder / "findings.json")
    # The answer comes last, which is where the eye is when a command ends.
    for overviews, sentences in (
        ([*findings["overviews"], findings["claims"]], findings["sentences"]),
        (findings["answer_tables"], findings["answers"]),
    ):
        for overview in (table for table in overviews if table["rows"] and not table["folded"]):
            _print_overview(overview, with_note=overviews is findings["answer_tables"])
        for sentence in sentences:
            OUT.print(f"- {sentence}")
    for sentence in findings["standing"]:
        print_warning(sentence)
    for notice in findings["notices"][:MOST_FAILURES]:
        print_warning(notice)
    if len(findings["notices"]) > MOST_FAILURES:
        print_warning(f"the report lists all {len(findings['notices'])} notices")


def _print_overview(overview: Mapping[str, Any], *, with_note: bool) -> None:
    header, rows = overview["header"], overview["rows"][:MOST_ROWS]
    fits = sum(max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)) <= OUT.width
    kept = [at for at in range(len(header)) if fits or at not in overview["minor"]]
    cells = [
        [Text(row[at], style="bold" * ([down, at] in overview["bold"])) for at in kept] for down, row in enumerate(rows)
    ]
    OUT.print(f"\n{overview['title']}", style="bold")
    print_table([header[at] for at in kept], cells, overview["keys"])
    if len(overview["rows"]) > MOST_ROWS:
        OUT.print(f"... and {len(overview['rows']) - MOST_ROWS} more rows")
    if with_note and overview["note"]:
        OUT.print(overview["note"], style="dim")
