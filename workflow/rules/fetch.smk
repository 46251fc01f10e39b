rule fetch:
    """Download a Hub model on the launching machine, for jobs that run on a cluster."""
    output:
        touch(plan.marker("fetch")),
    log:
        plan.log("fetch"),
    localrule: True
    shell:
        "{PYTHON:q} -m lamina.launch.fetch {wildcards.id} > {log} 2>&1"
