rule prepare:
    """Read one split of a data set into the prepared form."""
    input:
        flow.inputs("prepare"),
    output:
        flow.marker("prepare"),
    log:
        flow.log("prepare"),
    priority: 2
    conda:
        flow.environment
    threads: flow.threads("prepare")
    resources:
        **flow.resources("prepare"),
    params:
        command=flow.command("prepare"),
    shell:
        STEP
