rule cache:
    """Store one network's features at every layer, on one split."""
    input:
        ancient(plan.inputs("cache")),
    output:
        touch(plan.marker("cache")),
    log:
        plan.log("cache"),
    threads: plan.threads("cache")
    resources:
        **plan.resources("cache"),
    shell:
        STEP
