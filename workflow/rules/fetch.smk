rule fetch:
    """Download a Hub model or data set on the launching machine, for jobs that run on a cluster."""
    output:
        flow.marker("fetch"),
    log:
        flow.log("fetch"),
    localrule: True
    conda:
        flow.environment
    resources:
        local_cores=1,
    params:
        command=flow.fetch_command,
    shell:
        "({params.command}) > {log:q} 2>&1"
