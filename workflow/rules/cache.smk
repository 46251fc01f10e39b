rule cache:
    """Store one network's features at every layer, on one split."""
    input:
        flow.inputs("cache"),
    output:
        flow.marker("cache"),
    log:
        flow.log("cache"),
    conda:
        flow.environment
    threads: flow.threads("cache")
    resources:
        **flow.resources("cache"),
    params:
        command=flow.command("cache"),
    shell:
        STEP
