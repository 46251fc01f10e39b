"""The plan as the Snakefile sees it: files, input functions, resources and commands."""

import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from snakemake.io import ancient, flag, local, report, touch

from lamina.launch.cluster import LOCAL_CORES, stays_here
from lamina.launch.fetch import downloads_of
from lamina.launch.flow import READ_AS_PATTERN
from lamina.launch.folder import TRACKED, job_log, sharers
from lamina.launch.memory import OURS, PUBLISHED
from lamina.launch.session import Session
from lamina.store.publish import CAPTIONS, published_files
from lamina.store.records import read_record
from lamina.study.frozen import PLAN_VARIABLE
from lamina.study.machine import is_cluster_job
from lamina.study.step import Step

STEP = "({params.command} --threads {threads}) > {log:q} 2>&1"
MOST_SHARED_THREADS = 16
_WRITTEN_OUT = ("prepare", "train", "cache", "tables", "report")
_RESOURCES = {"memory": "mem_mb", "time": "runtime", "gpus": "gpu"}
_FOR_GPUS = {
    "gpu_partition": "slurm_partition",
    "gpu_account": "slurm_account",
    "gpu_qos": "qos",
    "gpu_constraint": "constraint",
    "gpu_model": "gpu_model",
}
"""Among a site's default resources, those that hold only for a job with GPUs, and what each then stands for."""
_FALLBACK_MEMORY = 1000
_CONDA_ENVIRONMENT = sys.prefix if Path(sys.prefix, "conda-meta").is_dir() else None


class Rules:
    """Every path is `local`, which keeps Snakemake from adding a module's prefix: the results folder has it already."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._session = workflow, Session.of(workflow)
        self._flow = self._session.flow()
        self._plan, self._results = self._flow.launch.frozen.plan, self._flow.launch.frozen.results
        self._studies = {study.name: study for study in self._plan.studies}
        self.further_kinds = [kind for kind in self._plan.kinds if kind not in _WRITTEN_OUT]
        self.tracked = self._ours(touch(f"{self._flow.folder}/{TRACKED}"), "track")
        self.track_log = local(f"{self._flow.folder}/{job_log('track')}")
        # A Snakefile that includes this one may have its own `all`, before the include or after it.
        self.has_target_rule = not (workflow.modifier.is_main_snakefile() and workflow.is_rule("all"))
        add_rule = workflow.add_rule
        workflow.add_rule = lambda rule, allow_overwrite=False: add_rule(rule, allow_overwrite or self._yields_to(rule))

    def _yields_to(self, rule: Any) -> bool:
        return self._workflow.is_rule(rule.name) and self.targets in self._workflow.get_rule(rule.name).input

    def targets(self, wildcards: Any) -> list[str]:
        launch, files = self._flow.launch, []
        for name, study in self._studies.items():
            if READ_AS_PATTERN.search(name):
                files.append(local(self._flow.marker(study.report)))
                continue
            folder = f"{self._flow.results}/{name}"
            page = report(local(f"{folder}/report.html"), category="Report", labels={"study": name})
            # Which tables and figures a report will have is known once it is made. It then writes them all.
            known = launch.is_done(study.report) or not self._session.is_executing
            listed = sorted(published_files(self._results.study(name))) if known else []
            files += [
                page,
                *(local(f"{folder}/{file}") for file in listed if file.endswith((".parquet", ".csv", ".png", ".pdf"))),
            ]
        # While steps run, the follower keeps MLflow up to date; the `track` rule is for when none does.
        is_behind = self._session.is_executing and not self._flow.waiting and launch.has_work
        return [*files, *[local(self._flow.marker("track"))] * is_behind]

    def marker(self, kind: str) -> Any:
        return self._ours(touch(self._flow.marker(f"{kind}/{{id,[a-z0-9-]+}}")), kind)

    def log(self, kind: str) -> Any:
        return local(f"{self._flow.folder}/{job_log(f'{kind}/{{id}}')}")

    def _ours(self, path: Any, kind: str) -> Any:
        return flag(local(path), OURS, (self._flow.launch.frozen.launch, kind))

    def describe(self, kind: str) -> None:
        """A rule that is made in a loop can have no docstring of its own."""
        rule = getattr(self._workflow.globals["rules"], kind).rule
        rule.docstring = self._plan.kinds[kind].summary

    def inputs(self, kind: str) -> Callable[[Any], list[str]]:
        def markers(wildcards: Any) -> list[str]:
            if not self._workflow.is_main_process:
                return []
            step = self._plan.steps[f"{kind}/{wildcards.id}"]
            self._flow.is_asked_for |= kind == "report"
            after = [] if self._flow.launch.is_done(step.key) else self._plan.after.get(step.key, [])
            keys = sorted({*step.inputs.values(), *self._downloads(step), *after})
            return [ancient(local(self._flow.marker(key))) for key in keys]

        return markers

    def _downloads(self, step: Step) -> list[str]:
        """A local job fetches its own model and data. One on a cluster finds them fetched."""
        if self._workflow.local_exec or self._flow.launch.is_done(step.key):
            return []
        return [f"fetch/{download}" for download in downloads_of(self._plan, step)]

    def published(self, pattern: str) -> Any:
        """Files in a study's folder."""
        names = "|".join(re.escape(name) for name in self._studies if not READ_AS_PATTERN.search(name))
        return self._ours(f"{self._flow.results}/{{study,{names or '(?!)'}}}/{pattern}", PUBLISHED)

    def published_log(self, pattern: str) -> Any:
        return local(f"{self._flow.folder}/{job_log(f'{{study}}/{pattern}')}")

    def report_of(self, wildcards: Any) -> Any:
        marker = ancient(local(self._flow.marker(self._studies[wildcards.study].report)))
        return marker if self._workflow.is_main_process else []

    def about_figure(self, what: str) -> Callable[[Any], str]:
        def text(wildcards: Any) -> str:
            path = self._results.study(wildcards.study) / CAPTIONS
            return str((read_record(path)["figures"] if path.exists() else {}).get(wildcards.figure, {}).get(what, ""))

        return text

    def figure_labels(self, wildcards: Any) -> dict[str, str]:
        """Snakemake would read braces in a label as a wildcard."""
        return {"figure": self.about_figure("title")(wildcards).translate(str.maketrans("{}", "()"))}

    def command(self, kind: str) -> Callable[[Any], str]:
        def text(wildcards: Any) -> str:
            is_shared = is_cluster_job() and (self._flow.launch.folder / sharers(f"{kind}/{wildcards.id}")).exists()
            return self._python("lamina.launch.share" if is_shared else "lamina.steps", kind, wildcards.id)

        return text

    def fetch_command(self, wildcards: Any) -> str:
        return self._python("lamina.launch.fetch", wildcards.id)

    def track_command(self, wildcards: Any) -> str:
        return self._python("lamina.tracking")

    def publish_command(self, wildcards: Any, output: Any) -> str:
        step = self._python("lamina.steps", *self._studies[wildcards.study].report.split("/"))
        problem = f"error: the study makes no {output[0]}; see {Path(output[0]).parent} for what it does make"
        return f"({step}) && test -e {shlex.quote(output[0])} || {{ echo {shlex.quote(problem)} >&2; exit 1; }}"

    def _python(self, module: str, *arguments: str) -> str:
        """In the launch's folder, since Python looks for modules in the working folder first."""
        launch = self._flow.launch
        variables = f"{PLAN_VARIABLE}={shlex.quote(str(launch.plan_file))}" + " HF_HUB_OFFLINE=1" * is_cluster_job()
        command = shlex.join([sys.executable, "-m", module, *arguments])
        return f"cd {shlex.quote(str(launch.folder))} && {variables} exec {command}"

    def environment(self, wildcards: Any) -> str | None:
        """Jobs must run the lamina that planned them. So their conda environment is Snakemake's own, if it has one."""
        return _CONDA_ENVIRONMENT

    def resources(self, kind: str) -> dict[str, Callable[..., Any]]:
        """Only those that the study or the site sets, because a rule's own resources replace the site's defaults."""
        needs = [need for key, need in self._plan.needs.items() if self._plan.steps[key].kind == kind]
        resources = {
            theirs: self._resource(kind, ours, theirs)
            for ours, theirs in _RESOURCES.items()
            if any(getattr(need, ours) for need in needs)
        }
        for named, theirs in _FOR_GPUS.items():
            if (on_gpus := self._for_gpus(named, theirs)) is not None:
                resources[theirs] = self._by_device(
                    kind, on_gpus, self._defaults.get("" if named == theirs else theirs)
                )
        resources[LOCAL_CORES] = lambda wildcards: int(stays_here(self._plan, f"{kind}/{wildcards.id}"))
        return resources

    @property
    def _defaults(self) -> Any:
        return self._workflow.resource_settings._parsed_default_resources

    def _for_gpus(self, named: str, theirs: str) -> Any:
        """A site that names no partition for GPUs, but one for training, has its GPUs there."""
        if named in self._defaults.keys():  # noqa: SIM118
            return self._defaults[named]
        by_rule = self._workflow.resource_settings._parsed_overwrite_resources
        training = by_rule.get(self._workflow.modifier.avail_rulename("train") or "train", {})
        return dict(training.items()).get(theirs) if theirs == "slurm_partition" else None

    def _by_device(self, kind: str, on_gpus: Any, otherwise: Any) -> Callable[..., Any]:
        def value(wildcards: Any, **context: Any) -> Any:
            chosen = on_gpus if self._plan.needs[f"{kind}/{wildcards.id}"].gpus else otherwise
            return chosen.evaluate(wildcards, **context).value

        return value

    def _resource(self, kind: str, ours: str, theirs: str) -> Callable[..., Any]:
        default = self._defaults.get(theirs)

        def value(wildcards: Any, **context: Any) -> Any:
            asked = getattr(self._plan.needs[f"{kind}/{wildcards.id}"], ours)
            found = default.evaluate(wildcards, **context).value if asked is None else asked
            # Snakemake takes None for any resource but memory.
            return found or (_FALLBACK_MEMORY if ours == "memory" else None)

        return value

    def threads(self, kind: str) -> Callable[[Any], int]:
        """Unless the study says: one, but local steps other than training share this machine's cores."""

        def count(wildcards: Any) -> int:
            if asked := self._plan.needs[f"{kind}/{wildcards.id}"].threads:
                return asked
            if kind == "train" or not self._workflow.is_main_process or not self._workflow.local_exec:
                return 1
            return min(
                MOST_SHARED_THREADS,
                max(1, (self._workflow.resource_settings.cores or 1) // max(1, self._flow.waiting[kind])),
            )

        return count
