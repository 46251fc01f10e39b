rule train:
    """Train one run."""
    input:
        ancient(plan.inputs("train")),
    output:
        touch(plan.marker("train")),
    log:
        plan.log("train"),
    priority: 1
    threads: plan.threads("train")
    resources:
        **plan.resources("train"),
    shell:
        STEP
