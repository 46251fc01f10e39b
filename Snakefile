# `snakemake --cores all [--configfile STUDY] [--config results=DIR]` does the same as `lamina run`.
import sys

from snakemake.utils import min_version

from lamina.launch.folder import TRACKED
from lamina.launch.rules import Rules

min_version("9.27")

plan = Rules(workflow)
PYTHON = sys.executable
STEP = "{PYTHON:q} -m lamina.steps {rule} {wildcards.id} --threads {threads} > {log} 2>&1"


workdir: plan.folder


wildcard_constraints:
    id="[a-z0-9-]+",


include: "workflow/rules/fetch.smk"
include: "workflow/rules/prepare.smk"
include: "workflow/rules/train.smk"
include: "workflow/rules/cache.smk"
include: "workflow/rules/analyse.smk"
include: "workflow/rules/stitch.smk"
include: "workflow/rules/exits.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/track.smk"


rule all:
    default_target: True
    input:
        plan.targets,


onstart:
    plan.start()


onsuccess:
    plan.finish(succeeded=True)


onerror:
    plan.finish(succeeded=False)
