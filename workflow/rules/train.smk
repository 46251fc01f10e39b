rule train:
    """Train one run."""
    input:
        flow.inputs("train"),
    output:
        flow.marker("train"),
    log:
        flow.log("train"),
    priority: 1
    conda:
        flow.environment
    threads: flow.threads("train")
    resources:
        **flow.resources("train"),
    params:
        command=flow.command("train"),
    shell:
        STEP
